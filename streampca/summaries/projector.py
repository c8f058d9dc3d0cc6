"""Rows along a set of directions: the one kernel behind scores and the polish."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.summaries.base import Array, NonFinite
from streampca.summaries.centring import Workspace, subtract_row

# BLAS sums this many float32 squares accurately, and float64 sums the rest.
_RUN = 4096


class Projected(NamedTuple):
    """`rows` is (values − centre)·multipliers, valid until the workspace is used again."""

    rows: Array
    coordinates: Array
    squares: float


def sum_of_squares(values: Array) -> float:
    flat = values.reshape(-1)
    whole = len(flat) - len(flat) % _RUN
    total = float(flat[whole:] @ flat[whole:])
    if whole:
        runs = flat[:whole].reshape(-1, _RUN)
        total += float(np.vecdot(runs, runs).sum(dtype=np.float64))
    return total


@dataclass(frozen=True, eq=False)
class Projector:
    directions: Array
    centre: Array
    # What rounding the centre to float32 lost, where that is enough to matter.
    remainder: Array | None
    multipliers: Array | None

    @classmethod
    def onto(
        cls,
        directions: Array,
        centre: Array,
        multipliers: Array,
        variances: Array,
        dtype: np.dtype[Any],
    ) -> Projector:
        """`variances` are those of the columns, before they are multiplied."""
        rounded = centre.astype(dtype)
        remainder = centre - rounded
        return cls(
            directions.astype(dtype, copy=False),
            rounded,
            remainder.astype(dtype) if (remainder**2 > 1e-13 * variances).any() else None,
            multipliers.astype(dtype) if (multipliers != 1).any() else None,
        )

    def project(self, values: Array, workspace: Workspace) -> Projected:
        with np.errstate(all="ignore"):
            rows = subtract_row(
                values, self.centre, workspace.take(values.shape, self.centre.dtype)
            )
            if self.remainder is not None:
                subtract_row(rows, self.remainder, rows)
            if self.multipliers is not None:
                rows *= self.multipliers
            squares = sum_of_squares(rows)
        if not np.isfinite(squares):
            raise NonFinite
        return Projected(rows, rows @ self.directions.T, squares)

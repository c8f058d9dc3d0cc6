"""Rows along a set of directions: the one kernel behind scores and the polish."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streampca.blas import blas_threads
from streampca.summaries.arrays import (
    Rows,
    Workspace,
    beside,
    is_sparse,
    subtract_row,
    sum_of_squares,
)
from streampca.summaries.base import Array, NonFinite
from streampca.summaries.panels import add_product

# A sparse product runs at twice the speed while its dense side stays in the cache.
_SPARSE_PANEL = 32
# Each holds a panel's product, for which the plan has room.
_MOST_PANEL_THREADS = 4
_THREADED_ENTRIES = 2**16
# Sparse rows are multiplied before they are centred, which loses digits beyond this ratio of the
# squared mean to the variance.
_SPARSE_OFFSET = 100
# Up to this ratio, it costs dense rows at most one bit.
_DENSE_OFFSET = 3


class Projected(NamedTuple):
    """`rows` is (values − centre)·multipliers, valid until the workspace is used again.

    Sparse rows are multiplied but not centred.
    """

    rows: Rows
    coordinates: Rows
    squares: float


def suits_sparse_rows(centre: Array, multipliers: Array, variances: Array) -> bool:
    return _lies_within(_SPARSE_OFFSET, centre, multipliers, variances)


def _lies_within(ratio: float, centre: Array, multipliers: Array, variances: Array) -> bool:
    offset = centre * multipliers
    with np.errstate(over="ignore"):
        return bool(offset @ offset <= ratio * (variances * multipliers) @ multipliers)


@dataclass(frozen=True, eq=False)
class Projector:
    directions: Array
    centre: Array
    # What rounding the centre to float32 lost, where that is enough to matter.
    remainder: Array | None
    multipliers: Array | None
    # Whether rows may be multiplied as they are, and centred afterwards.
    near_zero: bool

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
            (multipliers == 1).all()
            and _lies_within(_DENSE_OFFSET, centre, multipliers, variances),
        )

    def project(self, values: Rows, workspace: Workspace) -> Projected:
        if is_sparse(values):
            return self._project_sparse(values)
        with np.errstate(all="ignore"):
            rows = self._centred(values, workspace)
            squares = sum_of_squares(rows)
        if not np.isfinite(squares):
            raise NonFinite
        return Projected(rows, rows @ workspace.beside(self.directions, rows).T, squares)

    def coordinates(self, values: Array, workspace: Workspace) -> Array:
        """Those of `project` alone, in fewer sweeps over dense rows."""
        with np.errstate(all="ignore"):
            if self.near_zero and values.dtype == self.centre.dtype:
                found = values @ self.directions.T
                subtract_row(found, self._centre_coordinates, found)
            else:
                found = self._centred(values, workspace) @ self.directions.T
            # A value that is not finite spreads to all of its row's coordinates.
            if not np.isfinite(sum_of_squares(found)):
                raise NonFinite
        return found

    def add_image(self, target: Rows, projected: Projected, weights: Array | None) -> None:
        """target += coordinatesᵀ·diag(weights)·rows, with the rows centred."""
        rows, coordinates, _ = projected
        if weights is not None:
            coordinates = coordinates * beside(weights, coordinates)[:, None]
        if not is_sparse(rows):
            add_product(target, coordinates.T, rows)
            return

        def add_panel(panel: slice, _: Array) -> None:
            target[panel] += (rows.T @ np.ascontiguousarray(coordinates[:, panel])).T

        self._for_each_panel(add_panel, rows)
        add_product(target, -coordinates.sum(axis=0, dtype=np.float64)[:, None], self._offset[None])

    def _centred(self, values: Rows, workspace: Workspace) -> Rows:
        rows = workspace.take(values.shape, self.centre.dtype, values)
        subtract_row(values, workspace.beside(self.centre, rows), rows)
        if self.remainder is not None:
            subtract_row(rows, workspace.beside(self.remainder, rows), rows)
        if self.multipliers is not None:
            rows *= workspace.beside(self.multipliers, rows)
        return rows

    @cached_property
    def _centre_coordinates(self) -> Array:
        return self.directions @ self._offset

    @cached_property
    def _offset(self) -> Array:
        return self.centre if self.multipliers is None else self.centre * self.multipliers

    @cached_property
    def _panels(self) -> list[tuple[slice, Array]]:
        starts = range(0, len(self.directions), _SPARSE_PANEL)
        panels = (slice(start, start + _SPARSE_PANEL) for start in starts)
        return [(panel, np.ascontiguousarray(self.directions[panel].T)) for panel in panels]

    def _for_each_panel(self, work: Callable[[slice, Array], None], rows: Rows) -> None:
        """scipy multiplies on one core, and the budget may have allowed fewer tasks than cores."""
        threads = min(blas_threads.allowed, len(self._panels), _MOST_PANEL_THREADS)
        if threads == 1 or rows.nnz < _THREADED_ENTRIES:
            for panel in self._panels:
                work(*panel)
            return
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, *zip(*self._panels, strict=True)))

    def _project_sparse(self, values: Rows) -> Projected:
        rows, offset = (
            values.astype(self.centre.dtype, copy=self.multipliers is not None),
            self._offset,
        )
        with np.errstate(all="ignore"):
            if self.multipliers is not None:
                rows.data *= self.multipliers[rows.indices]
            squares = sum_of_squares(rows.data) + rows.shape[0] * sum_of_squares(offset)
            squares -= 2 * float((rows @ offset).sum(dtype=np.float64))
        if not np.isfinite(squares):
            raise NonFinite
        coordinates = np.empty((rows.shape[0], len(self.directions)), self.centre.dtype)

        def multiply(panel: slice, columns: Array) -> None:
            coordinates[:, panel] = rows @ columns

        self._for_each_panel(multiply, rows)
        coordinates -= self._centre_coordinates
        return Projected(rows, coordinates, max(squares, 0.0))

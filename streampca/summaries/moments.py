"""Each column's mean and sum of squares."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from streampca.summaries.arrays import Rows, Workspace, squares_along
from streampca.summaries.base import Array, Summary
from streampca.summaries.centring import (
    Centred,
    centre_block,
    check_range,
    per_weight,
)


@dataclass(frozen=True, eq=False)
class Moments:
    """By column: the weight observed, the mean, and the sum of squares about the mean.

    The mean is kept as origin + offset. One float64 would round a mean of 1e9 by 1e-7, and each
    merge would carry that into the variances.
    """

    observed: Array
    origin: Array
    offset: Array
    squares: Array

    @classmethod
    def empty(cls, d: int) -> Moments:
        return cls(*np.zeros((4, d)))

    @classmethod
    def of(cls, block: Centred, squares: Array | None = None) -> Moments:
        """`squares` are the column sums of block.rows², if the caller already has them."""
        with np.errstate(all="ignore"):
            if squares is None:
                squares = squares_along(block.rows, 0)
            check_range(block.rows, squares)
        offset = per_weight(block.sums, block.observed)
        about_mean = np.maximum(squares - block.sums * offset, 0)
        return cls(block.observed, block.centre, offset, about_mean)

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    def distance_to(self, other: Moments) -> Array:
        """The other mean minus this one."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    def link_to(self, other: Moments) -> Array:
        """The row c for which the scatter of both groups is the sum of theirs plus ccᵀ."""
        share = per_weight(other.observed, self.observed + other.observed)
        return np.sqrt(self.observed * share) * self.distance_to(other)

    def merged(self, other: Moments) -> Moments:
        observed = self.observed + other.observed
        share = per_weight(other.observed, observed)
        origin = np.where(self.observed > 0, self.origin, other.origin)
        distance = (other.origin - origin) + (other.offset - self.offset)
        step = share * distance
        squares = self.squares + other.squares + self.observed * step * distance
        return Moments(observed, origin, self.offset + step, squares)

    def decayed(self, factor: float) -> Moments:
        return replace(self, observed=self.observed * factor, squares=self.squares * factor)


@dataclass(kw_only=True, eq=False)
class ColumnSummary(Summary[Moments]):
    """Moments alone, for a fit that must know scales or means before its main pass."""

    moments: Moments
    _workspace: Workspace = field(default_factory=Workspace)

    def settle(self) -> None:
        self._workspace = Workspace()

    def _prepare(self, values: Rows, weights: Array | None) -> Moments:
        room = partial(self._workspace.take, values.shape, np.dtype(np.float64))
        return Moments.of(centre_block(values, weights, room, gaps=self.imputes))

    def _commit(self, prepared: Moments) -> None:
        self.moments = self.moments.merged(prepared)

    def _merge(self, later: Self) -> None:
        self._commit(later.moments)

    def _decay(self, factor: float) -> None:
        self.moments = self.moments.decayed(factor)

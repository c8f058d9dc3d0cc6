"""Products that take a block only if the wanted variances stay resolved.

More rows only raise a scatter's eigenvalues, so a floor once shown under them holds for ever, and
a block whose rounding is small beside it needs no further check.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.summaries.base import Array, OutOfRange, Precision
from streampca.summaries.covariance import (
    PRODUCT_EPSILONS,
    SOLVER_EPSILONS,
    BlockProduct,
    CovarianceSummary,
)
from streampca.summaries.floor import eigenvalue_floor
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import Moments
from streampca.summaries.spectrum import EPSILON, ROUNDING_TOLERANCE, View

_MARGIN = 1.1
# Float32 is tried again, after it was refused, once the weight has grown by this factor.
_RETRY_GROWTH = 1.25


@dataclass(frozen=True)
class Wanted:
    """`count` leading variances of a view, or those that hold that share; None for all."""

    count: int | float | None
    view_of: Callable[[Moments, float], View]
    float32_allowed: bool


@dataclass(eq=False)
class CheckedProducts:
    summary: CovarianceSummary
    # The wanted eigenvalues exceed `floor` in the view with these multipliers, which are zero
    # for the columns that were then constant.
    floor: float = 0.0
    multipliers: Array | None = None
    float32_from: float = 0.0

    def offer(self, values: Array, weights: Array | None, wanted: Wanted, *, gaps: bool) -> bool:
        """Whether the block was taken."""
        if not gaps and self.precision_for(values, wanted) == "float32":
            if self._add("float32", values, weights, wanted):
                return True
            self.float32_from = _RETRY_GROWTH * self.summary.weight
        return self._add("float64", values, weights, wanted)

    def offer_summary(self, later: CovarianceSummary, wanted: Wanted) -> bool:
        """As `offer`, for complete rows whose products are formed already."""
        block = BlockProduct(later.moments, later.scatter, np.zeros(1), later.rounding)
        if taken := self._stays_resolved(wanted, self.summary.weight + later.weight, block):
            self.summary.precision = later.precision
            self.summary.merge(later)
        return taken

    def precision_for(self, values: Array, wanted: Wanted) -> Precision:
        """The first to try."""
        suits = wanted.float32_allowed and np.can_cast(values.dtype, np.float32)
        return "float32" if suits and self.summary.weight >= self.float32_from else "float64"

    def decay(self, factor: float) -> None:
        self.summary.decay(factor)
        self.floor *= factor
        self.float32_from *= factor

    def settle(self) -> None:
        self.summary.settle()

    @property
    def moments(self) -> Moments:
        return self.summary.moments

    def _add(
        self, precision: Precision, values: Array, weights: Array | None, wanted: Wanted
    ) -> bool:
        self.summary.precision = precision
        weight = self.summary.weight + float(len(values) if weights is None else weights.sum())
        check = partial(self._stays_resolved, wanted, weight)
        try:
            return self.summary.add(values, weights, only_if=check)
        except OutOfRange:
            return False

    def _stays_resolved(
        self, wanted: Wanted, weight: float, block: BlockProduct | GapProducts
    ) -> bool:
        summary, count = self.summary, wanted.count
        moments = summary.moments.merged(block.moments)
        view = wanted.view_of(moments, weight)
        diagonal = view.diagonal(moments, weight)
        varying = diagonal > 0
        if not varying.any():
            return True
        rounding = summary.rounding + (block.rounding if isinstance(block, BlockProduct) else 0)
        # Products of gaps round too, and so does turning these into a factor to join another.
        rounding = rounding + 3 * PRODUCT_EPSILONS * EPSILON * moments.squares
        error = (rounding * view.multipliers * view.multipliers).max()
        error += (SOLVER_EPSILONS + 1) * EPSILON * diagonal.sum()
        needed = float(_MARGIN * error / ROUNDING_TOLERANCE)
        if isinstance(count, float):
            # Before the last kept variance, more than 1 − count of the total was still left.
            if needed > (1 - count) * diagonal.sum() / varying.sum():
                return False
            # If more than these are kept, half of that is left as noise, and needs no floor.
            count = math.ceil(2 / (1 - count))
        multipliers = view.multipliers * varying
        if needed <= self._floor_under(multipliers):
            return True

        # Without the link between the two groups, this is a little less than their scatter.
        scatter = summary.whole_scatter() + block.scatter
        if isinstance(block, BlockProduct):
            scatter -= np.outer(block.excess, block.excess)
        scatter *= multipliers
        scatter *= multipliers[:, None]
        if not view.center:
            mean_row = view.mean_row(moments, weight)
            scatter += np.outer(mean_row, mean_row)
        if not varying.all():
            scatter = scatter[np.ix_(varying, varying)]
        # With one more than is wanted, the noise variance is resolved too.
        if floor := eigenvalue_floor(scatter, None if count is None else count + 1, needed):
            self.floor, self.multipliers = floor, multipliers
        return floor > 0

    def _floor_under(self, multipliers: Array) -> float:
        """Nothing is known once a constant column has begun to vary."""
        if self.multipliers is None or not np.array_equal(multipliers > 0, self.multipliers > 0):
            return 0.0
        varying = multipliers > 0
        return self.floor * float((multipliers[varying] / self.multipliers[varying]).min()) ** 2

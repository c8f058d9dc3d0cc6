"""The incremental SVD: a factor F of few rows, whose FᵀF is the scatter or falls short of it.

Centred blocks are stacked under F. A full stack is rotated to its principal axes and cut to
`rank` rows. A rotation changes nothing, so the summary is exact until something is cut, and
afterwards FᵀF ≤ scatter ≤ FᵀF + dropped·I.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from streampca.summaries.arrays import (
    CACHED_VALUES,
    Rows,
    beside,
    empty_beside,
    float_dtype,
    namespace,
    on_host,
)
from streampca.summaries.base import PRECISIONS, Array, Precision, Summary, working_dtype
from streampca.summaries.centring import centre_block
from streampca.summaries.covariance import PRODUCT_EPSILONS
from streampca.summaries.factor import Factor, left_singular_pairs
from streampca.summaries.moments import Moments
from streampca.summaries.panels import recombine
from streampca.summaries.spectrum import EPSILON, Spectrum, View, along

# Each writing of float32 rows perturbs them by about this many epsilons.
_ROW_EPSILONS = 2
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


@dataclass(frozen=True, eq=False)
class Fixed:
    """What must be settled before the first row, since a cut cannot be rescaled or refilled."""

    scale: Array | None = None
    multipliers: Array | None = None
    fill: Array | None = None


class StackedBlock(NamedTuple):
    """A block whose centred rows lie just below the factor."""

    moments: Moments
    rows: Rows
    weights: Array | None


def stack_rows(rank: int, d: int) -> int:
    """How many new rows to stack under the factor between rotations, for the least work a row."""
    return max(2 * rank, 64) if rank < d else max(2 * d, CACHED_VALUES // d)


@dataclass(kw_only=True, eq=False)
class SvdSummary(Summary[StackedBlock]):
    precision: Precision
    rank: int
    moments: Moments
    # On a device only while blocks from there are being added.
    factor: Rows
    fixed: Fixed = field(default_factory=Fixed)
    # The sum, over all cuts, of the largest eigenvalue that was cut.
    dropped: float = 0.0
    # The coarsest arithmetic that has chosen what to cut, as an epsilon.
    cut_epsilon: float = 0.0
    # By column, in the input's units: the squared perturbation of the factor's entries, and the
    # rounding inherited from covariance summaries.
    jitter: Array
    rounding: Array
    # The GapFactor that an exact summary of rows with gaps was filled from.
    unfilled: Any = None
    _stack: Rows = None
    _expected_rows: int = 0

    @classmethod
    def empty(
        cls,
        d: int,
        precision: Precision,
        rank: int,
        *,
        fixed: Fixed | None = None,
        half_life: float | None = None,
        expected_rows: int = 0,
    ) -> SvdSummary:
        """With `expected_rows`, a factor that keeps every row need not be copied as it grows."""
        fixed = fixed or Fixed()
        return cls(
            precision=precision,
            rank=min(rank, d),
            moments=Moments.empty(d),
            factor=np.empty((0, d), working_dtype(precision)),
            fixed=fixed,
            jitter=np.zeros(d),
            rounding=np.zeros(d),
            half_life=half_life,
            imputes=fixed.fill is not None,
            _expected_rows=expected_rows,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_stack": None}

    @property
    def truncated(self) -> bool:
        return self.cut_epsilon > 0

    @property
    def may_truncate(self) -> bool:
        return self.rank < self.factor.shape[1]

    def product_rounding(self) -> Array:
        """The `rounding` of the scatter FᵀF, once that is formed."""
        squares = self.moments.squares
        # A perturbation of F moves the scatter by twice its geometric mean with the scatter.
        jitter = 2 * np.sqrt(self.jitter * squares)
        return self.rounding + jitter + PRODUCT_EPSILONS * EPSILON * squares

    def settle(self) -> None:
        self._compress()
        if not isinstance(self.factor, np.ndarray):
            self.factor, self._stack = on_host(self.factor), None
        elif self._stack is not None and len(self.factor) == self.rank:
            self.factor, self._stack = self.factor.copy(), None

    def spectrum(self, view: View, count: int | None) -> Spectrum:
        """The `count` leading eigenpairs, or all that are held."""
        d = self.factor.shape[1]
        diagonal = view.diagonal(self.moments, self.weight)
        most = min(int((diagonal > 0).sum()), self.n_rows - view.center)
        rescales = self.fixed.multipliers is None and (view.multipliers != 1).any()
        factor = Factor(
            self.factor,
            view.multipliers if rescales else None,
            None if view.center else view.mean_row(self.moments, self.weight),
        )
        values, vectors, rest, rounding, total_rounding = factor.eigenpairs(
            most if count is None else count,
            most,
            # The rule by which a float64 SVD's singular value is numerically zero.
            null_ratio=max(self.n_rows, d) * EPSILON,
        )
        largest = values.max(initial=0)
        jitter_by_column, inherited = (
            amounts * view.multipliers * view.multipliers
            for amounts in (self.jitter, self.rounding)
        )
        jitter = along(vectors, jitter_by_column)
        rounding = rounding + 2 * np.sqrt(values * jitter) + jitter + along(vectors, inherited)
        # A cut chosen from a Gram matrix cannot tell apart directions far below the largest.
        rounding += 0.1 * self.cut_epsilon * largest
        total = float(diagonal.sum())
        total_rounding += float(jitter_by_column.sum() + inherited.sum())
        lost = self.dropped > (max(self.n_rows, d) * EPSILON) ** 2 * largest
        if lost:
            rest = max(total - float(values.sum()), 0.0)
            total_rounding += 8 * float(np.finfo(self.factor.dtype).eps) * total
        return Spectrum(
            values=values,
            vectors=vectors,
            rounding=rounding,
            truncation=np.full(len(values), self.dropped if lost else 0.0),
            total=total,
            rest=rest if len(values) < most else 0.0,
            total_rounding=total_rounding,
            complete=len(values) == most or not (lost or rest > 0),
        )

    def _prepare(self, values: Rows, weights: Array | None) -> StackedBlock:
        xp, room = namespace(values), self._room(values.shape[0], values)
        if self.fixed.fill is not None and xp.any(missing := xp.isnan(values)):
            values = xp.where(missing, beside(self.fixed.fill, values, np.float64), values)
        block = centre_block(values, weights, lambda: room, gaps=False)
        return StackedBlock(Moments.of(block), block.rows, weights)

    def _commit(self, prepared: StackedBlock) -> None:
        moments, rows, weights = prepared
        # Measured from a point this far short of their mean, the rows carry the link between the
        # two groups, which then needs no row of its own.
        shift = self.moments.link_to(moments) / np.sqrt(moments.observed) - moments.offset
        shift = beside(shift, rows)
        rows += shift if weights is None else beside(np.sqrt(weights), rows)[:, None] * shift
        if self.fixed.multipliers is not None:
            rows *= beside(self.fixed.multipliers, rows)
        before, self.moments = self.moments, self.moments.merged(moments)
        self._extend(rows.shape[0])
        self._note_rewriting(self.moments.squares - before.squares)

    def _merge(self, later: Self) -> None:
        self.precision = max(self.precision, later.precision, key=PRECISIONS.index)
        self.rank = max(self.rank, later.rank)
        if self.weight > 0 and later.weight > 0:
            link = self.moments.link_to(later.moments)
            if self.fixed.multipliers is not None:
                link *= self.fixed.multipliers
            self._room(len(later.factor) + 1, link)[0] = link
            self._extend(1)
        self._room(len(later.factor), later.factor)[:] = later.factor
        self._extend(len(later.factor))
        self.moments = self.moments.merged(later.moments)
        self.dropped += later.dropped
        self.cut_epsilon = max(self.cut_epsilon, later.cut_epsilon)
        self.jitter = self.jitter + later.jitter
        self.rounding = self.rounding + later.rounding

    def _decay(self, factor: float) -> None:
        self.moments = self.moments.decayed(factor)
        self.factor *= math.sqrt(factor)
        self.dropped *= factor
        self.jitter, self.rounding = self.jitter * factor, self.rounding * factor
        self._note_rewriting(self.moments.squares)

    def _room(self, rows: int, like: Rows) -> Rows:
        """Free rows just below the factor, on the device of `like`."""
        d, dtype = self.factor.shape[1], working_dtype(self.precision)
        capacity = self.rank + stack_rows(self.rank, d)
        if self.factor.shape[0] + rows > capacity:
            self._compress()
        used, stack = self.factor.shape[0], self._stack
        if stack is None or float_dtype(stack) != dtype or stack.shape[0] < used + rows:
            if self.rank == d:
                capacity = min(capacity, max(2 * used + rows, self._expected_rows))
            stack = self._stack = empty_beside(like, (max(capacity, used + rows), d), dtype)
            stack[:used, :] = beside(self.factor, stack)
            self.factor = stack[:used, :]
        return stack[used : used + rows, :]

    def _extend(self, rows: int) -> None:
        self.factor = self._stack[: self.factor.shape[0] + rows, :]

    def _compress(self) -> None:
        stack, (rows, d) = self.factor, self.factor.shape
        if rows <= self.rank:
            return
        if self.rank == d:
            stack[:d] = np.linalg.qr(stack, mode="r")
        else:
            values, axes, epsilon = left_singular_pairs(stack, by_qr=self.precision == "qr")
            recombine(axes[: self.rank], stack)
            self.dropped += float(values[self.rank] + epsilon * values[0])
            self.cut_epsilon = max(self.cut_epsilon, epsilon)
        self.factor = stack[: self.rank, :]
        self._note_rewriting(self.moments.squares)

    def _note_rewriting(self, squares: Array) -> None:
        # Float64 rows round no worse than the SVD that they are held to.
        if float_dtype(self.factor) == np.float32:
            self.jitter = self.jitter + (_ROW_EPSILONS * _FLOAT32_EPSILON) ** 2 * squares

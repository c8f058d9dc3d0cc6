"""The exact summary: the d×d scatter about the mean, accumulated in float64."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streampca.summaries import arrays
from streampca.summaries.arrays import Rows, Workspace
from streampca.summaries.base import Array, Precision, Summary, working_dtype
from streampca.summaries.centring import centre_block
from streampca.summaries.eigen import leading_eigenpairs
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import Moments
from streampca.summaries.panels import add_product
from streampca.summaries.spectrum import EPSILON, Spectrum, View, along

# Rounding in a block's product moves the eigenvalue of direction v by at most this many epsilons
# of Σ vᵢ²·(sum of squares of column i). The most measured is 29, on images, whose repeated values
# round alike; continuous data gives about 2.
PRODUCT_EPSILONS = 64
SOLVER_EPSILONS = 8
_DEFERRED_ROWS = 64


def block_rows(d: int) -> int:
    """Few enough to stay in the cache, yet enough to be worth a sweep over the d×d sum."""
    return max(2 * arrays.CACHED_VALUES // d, 2048, min(4 * d, 8192))


class BlockProduct(NamedTuple):
    """A block's scatter about a centre near its mean: its true scatter plus excess·excessᵀ."""

    moments: Moments
    scatter: Rows
    excess: Array
    rounding: Array


@dataclass(kw_only=True, eq=False)
class CovarianceSummary(Summary[BlockProduct | GapProducts]):
    """`complete` and `scatter` cover the blocks without gaps, and `gaps` the others."""

    precision: Precision
    complete: Moments
    scatter: Array
    # By column; `along` turns it into a bound for a direction.
    rounding: Array
    gaps: GapProducts | None = None
    _rows: Workspace = field(default_factory=Workspace)
    _product: Workspace = field(default_factory=Workspace)
    # Outer products still to be added and subtracted; one at a time each would cost a d×d sweep.
    _links: list[Array] = field(default_factory=list)
    _excesses: list[Array] = field(default_factory=list)
    # Products summed on a device, and not yet brought back.
    _on_device: Rows = None
    may_truncate = False

    @classmethod
    def empty(
        cls, d: int, precision: Precision, *, half_life: float | None = None, imputes: bool = False
    ) -> CovarianceSummary:
        return cls(
            precision=precision,
            complete=Moments.empty(d),
            scatter=np.zeros((d, d)),
            rounding=np.zeros(d),
            half_life=half_life,
            imputes=imputes,
        )

    @property
    def moments(self) -> Moments:
        return self.complete if self.gaps is None else self.complete.merged(self.gaps.moments)

    def settle(self) -> None:
        self._rows, self._product = Workspace(), Workspace()
        self._apply_deferred()

    def whole_scatter(self) -> Array:
        """The scatter of all rows, gaps filled with the means. Not to be written to."""
        self._apply_deferred()
        if self.gaps is None:
            return self.scatter
        weight = float(self.complete.observed[0])
        complete = GapProducts.of_complete_rows(self.complete, self.scatter, weight)
        return complete.merged(self.gaps).scatter

    def spectrum(self, view: View, count: int | None) -> Spectrum:
        """The `count` leading eigenpairs, or all of them."""
        moments = self.moments
        diagonal = view.diagonal(moments, self.weight)
        # Constant columns and a shortage of rows give null directions that are known exactly.
        varying = np.flatnonzero(diagonal > 0)
        rank = min(len(varying), self.n_rows - view.center)
        count = rank if count is None else min(count, rank)
        matrix = self.whole_scatter()
        matrix = matrix.copy() if len(varying) == len(matrix) else matrix[np.ix_(varying, varying)]
        if (view.multipliers != 1).any():
            matrix *= view.multipliers[varying]
            matrix *= view.multipliers[varying, None]
        if not view.center:
            mean_row = view.mean_row(moments, self.weight)[None, varying]
            add_product(matrix, mean_row.T, mean_row)
        total = float(np.trace(matrix))
        values, found = leading_eigenpairs(matrix, count)
        del matrix
        vectors = np.zeros((count, len(diagonal)))
        vectors[:, varying] = found
        # Float64 sums and merges round too, in proportion to what they have gathered.
        by_column = self.rounding * view.multipliers * view.multipliers + EPSILON * diagonal
        solver = SOLVER_EPSILONS * EPSILON * values.max(initial=0)
        return Spectrum(
            values=np.maximum(values, 0),
            vectors=vectors,
            rounding=along(vectors, by_column) + solver,
            truncation=np.zeros(count),
            total=total,
            rest=0.0 if count == rank else max(total - float(values.sum()), 0.0),
            total_rounding=float(by_column.sum()) + 1e3 * solver,
            complete=count == rank,
        )

    def _prepare(self, values: Rows, weights: Array | None) -> BlockProduct | GapProducts:
        dtype = working_dtype("float64" if arrays.is_sparse(values) else self.precision)
        room = partial(self._rows.take, values.shape, dtype, values)
        block = centre_block(values, weights, room, gaps=self.imputes)
        if block.present is not None:
            return GapProducts.of(block)
        with np.errstate(all="ignore"):
            product = arrays.gram(block.rows, self._product)
        squares = arrays.diagonal(product)
        rounding = PRODUCT_EPSILONS * float(np.finfo(dtype).eps) * squares
        excess = block.sums / np.sqrt(block.observed[0])
        return BlockProduct(Moments.of(block, squares), product, excess, rounding)

    def _commit(self, prepared: BlockProduct | GapProducts) -> None:
        if isinstance(prepared, GapProducts):
            self._join_gaps(prepared)
            product_rounding = np.finfo(working_dtype(self.precision)).eps ** 2 + EPSILON
            self.rounding += PRODUCT_EPSILONS * product_rounding * prepared.moments.squares
            return
        self._excesses.append(prepared.excess)
        self._join(prepared.moments, prepared.scatter, prepared.rounding)

    def _merge(self, later: Self) -> None:
        later._apply_deferred()
        self._join(later.complete, later.scatter, later.rounding)
        if later.gaps is not None:
            self._join_gaps(later.gaps)

    def _decay(self, factor: float) -> None:
        self._apply_deferred()
        self.complete = self.complete.decayed(factor)
        self.scatter *= factor
        self.rounding *= factor
        self.gaps = self.gaps and self.gaps.decayed(factor)

    def _join(self, moments: Moments, scatter: Rows, rounding: Array) -> None:
        is_first = not self.complete.observed.any()
        self._links.append(self.complete.link_to(moments))
        self.complete = self.complete.merged(moments)
        if not isinstance(scatter, np.ndarray):
            self._on_device = scatter if self._on_device is None else self._on_device + scatter
        elif is_first:
            # Adding to pages that were never touched would fault on each of them twice.
            self.scatter[...] = scatter
        else:
            self.scatter += scatter
        self.rounding += rounding
        if len(self._links) >= _DEFERRED_ROWS:
            self._apply_deferred()

    def _join_gaps(self, gaps: GapProducts) -> None:
        self.gaps = gaps if self.gaps is None else self.gaps.merged(gaps)

    def _apply_deferred(self) -> None:
        if self._on_device is not None:
            self.scatter += arrays.on_host(self._on_device)
            self._on_device = None
        if self._links:
            rows = np.array(self._links + self._excesses)
            signs = np.repeat([1.0, -1.0], [len(self._links), len(self._excesses)])
            add_product(self.scatter, rows.T * signs, rows)
            self._links, self._excesses = [], []

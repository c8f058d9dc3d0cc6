"""An exact summary of rows that cannot be read again.

A fit that finds its arithmetic too coarse reads again. Here small blocks are gathered, and each
large one is committed in the cheapest arithmetic that keeps the wanted variances resolved: float32
products, float64 products, or a QR-based factor. Nothing is decomposed before `result`.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from streampca.summaries.arrays import CACHED_VALUES
from streampca.summaries.base import Array, NonFinite, OutOfRange, Summary
from streampca.summaries.checked import CheckedProducts, Wanted
from streampca.summaries.combine import PcaSummary, as_svd
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.gap_factor import GapFactor, can_refill
from streampca.summaries.moments import ColumnSummary, Moments
from streampca.summaries.side_by_side import WeightedRows, cut, summarise_on_threads, useful_threads
from streampca.summaries.svd import Fixed, SvdSummary

# With their summary, if several threads have made one.
Prepared = tuple[WeightedRows, CovarianceSummary | None]
# Sums of squares of such values stay finite over any number of rows.
_LARGEST = 1e140


def gathered_rows(d: int) -> int:
    """Enough rows for an efficient product, and for a scatter that is well clear of singular."""
    return max(4096, d + d // 8)


def check_values(values: Array, *, gaps: bool) -> None:
    """Raise whatever adding these values to a float64 summary could."""
    if values.dtype.kind != "f":
        return
    if values.flags.forc and values.itemsize > 2:
        flat = values.ravel("K")
        with np.errstate(all="ignore"):
            if float(flat @ flat) < _LARGEST**2:
                return
    if np.isinf(values).any() or (not gaps and np.isnan(values).any()):
        raise NonFinite
    if float(np.fmax.reduce(np.abs(values), axis=None, initial=0)) > _LARGEST:
        raise OutOfRange


def _is_moderate(moments: Moments) -> bool:
    """Whether their rows would pass `check_values`."""
    return bool((np.abs(moments.mean) + np.sqrt(moments.squares)).max() < _LARGEST)


@dataclass(kw_only=True, eq=False)
class OneReadSummary(Summary[Prepared]):
    n_features: int
    wanted: Wanted
    products: CheckedProducts | None = None
    # The blocks that products could not resolve: complete ones, and those with gaps.
    factor: SvdSummary | None = None
    gap_factor: GapFactor | None = None
    # The first `n_pending` rows of these wait for more.
    pending: Array = field(default_factory=lambda: np.empty((0, 0), np.float32))
    pending_weights: Array = field(default_factory=lambda: np.empty(0))
    n_pending: int = 0
    # The decay that the committed parts are yet to undergo; each would cost a d×d sweep.
    fade: float = 1.0
    threads: int = 1

    def after(self, earlier: PcaSummary) -> Self:
        """An empty summary's settings, with an exact summary's rows, which it takes over."""
        counts = {name: getattr(earlier, name) for name in ("n_rows", "weight", "elapsed")}
        if isinstance(earlier, CovarianceSummary):
            products = CheckedProducts(replace(earlier, half_life=None))
            return replace(self, products=products, **counts)
        factor = replace(earlier, half_life=None, precision="qr", fixed=Fixed(), _stack=None)
        if can_refill(earlier):
            return replace(self, gap_factor=GapFactor.of(factor), **counts)
        factor.factor = factor.factor.astype(np.float64, copy=False)
        return replace(self, factor=factor, **counts)

    def want(self, wanted: Wanted) -> None:
        """Hold later blocks to another demand."""
        self.wanted = wanted
        self.products = self.products and CheckedProducts(self.products.summary)

    @property
    def moments(self) -> Moments:
        pending = ColumnSummary(moments=Moments.empty(self.n_features), imputes=self.imputes)
        pending.add(*self._pending_rows())
        parts = (part.moments.decayed(self.fade) for part in self._parts())
        return reduce(Moments.merged, [*parts, pending.moments])

    def compacted(self) -> Self:
        """An independent copy in which no rows wait."""
        self.settle()
        held = copy.deepcopy((self.products, self.factor, self.gap_factor))
        done = replace(
            self,
            products=held[0],
            factor=held[1],
            gap_factor=held[2],
            pending=np.empty((0, 0), np.float32),
            pending_weights=np.empty(0),
            n_pending=0,
        )
        # One block takes no noticeable time in float64.
        done._take(*self._pending_rows(), replace(self.wanted, float32_allowed=False))
        done.settle()
        return done

    def result(self) -> PcaSummary:
        """An ordinary summary of the rows so far. This one is unchanged and can go on."""
        done, d = self.compacted(), self.n_features
        products = None if done.products is None else done.products.summary
        if products is not None and done.factor is None and done.gap_factor is None:
            return replace(products, **self.counts())
        factor = done.factor or SvdSummary.empty(d, "qr", d)
        gappy = [] if done.gap_factor is None else [done.gap_factor]
        if products is not None:
            weight = float(products.complete.observed.max())
            complete = replace(products, gaps=None, weight=weight, rounding=np.zeros(d))
            factor = as_svd(complete, factor).merge(factor) if weight else factor
            if (gaps := products.gaps) is None:
                factor.rounding = factor.rounding + products.rounding
            else:
                weight = max(products.weight - weight, float(gaps.moments.observed.max()))
                # First, since moving their origin would add to their rounding.
                gappy.insert(0, GapFactor.of_products(gaps, weight, products.rounding))
        if gappy:
            factor = reduce(GapFactor.merge, [*gappy, GapFactor.of(factor)]).filled()
        factor.settle()
        return replace(factor, **self.counts())

    def settle(self) -> None:
        for part in self._parts():
            part.settle()

    def _prepare(self, values: Array, weights: Array | None) -> Prepared:
        rows, whole = (values, weights), None
        if (threads := min(self.threads, useful_threads(*values.shape))) > 1:
            precision = self._products_or_new().precision_for(values, self.wanted)
            whole = summarise_on_threads(rows, threads, precision)
        if whole is None or not _is_moderate(whole.moments):
            check_values(values, gaps=self.imputes)
        return rows, whole

    def _commit(self, prepared: Prepared) -> None:
        rows, whole = prepared
        least = gathered_rows(self.n_features)
        if len(rows[0]) < least:
            self._gather(*rows)
            if self.n_pending >= least:
                self._take(*self._pending_rows(), self.wanted)
                self.n_pending = 0
            return
        self._catch_up()
        if whole and (products := self._products_or_new()).offer_summary(whole, self.wanted):
            self.products = products
            return
        for block in cut(
            rows, max(1, len(rows[0]) // max(least, CACHED_VALUES // self.n_features))
        ):
            self._take(*block, self.wanted)

    def _merge(self, later: Self) -> None:
        raise TypeError("Rows that are read once come in one sequence. Combine the results.")

    def _decay(self, factor: float) -> None:
        self.fade *= factor
        self.pending_weights[: self.n_pending] *= factor

    def _parts(self) -> list[CheckedProducts | SvdSummary | GapFactor]:
        return [part for part in (self.products, self.factor, self.gap_factor) if part is not None]

    def _pending_rows(self) -> WeightedRows:
        weights = self.pending_weights[: self.n_pending]
        return self.pending[: self.n_pending], None if (weights == 1).all() else weights

    def _gather(self, values: Array, weights: Array | None) -> None:
        start, stop = self.n_pending, self.n_pending + len(values)
        dtype = np.promote_types(self.pending.dtype if start else np.float32, values.dtype)
        if stop > len(self.pending) or dtype != self.pending.dtype:
            rows = np.empty((max(stop, 2 * start), self.n_features), dtype)
            shares = np.empty(len(rows))
            if start:
                rows[:start], shares[:start] = self.pending[:start], self.pending_weights[:start]
            self.pending, self.pending_weights = rows, shares
        self.pending[start:stop] = values
        self.pending_weights[start:stop] = 1 if weights is None else weights
        self.n_pending = stop

    def _products_or_new(self) -> CheckedProducts:
        return self.products or CheckedProducts(
            CovarianceSummary.empty(self.n_features, "float64", imputes=self.imputes)
        )

    def _catch_up(self) -> None:
        if self.fade != 1:
            for part in self._parts():
                part.decay(self.fade)
            self.fade = 1.0

    def _take(self, values: Array, weights: Array | None, wanted: Wanted) -> None:
        self._catch_up()
        if not len(values):
            return
        d = self.n_features
        gaps = self.imputes and values.dtype.kind == "f" and bool(np.isnan(values).any())
        if self.products is not None or len(values) > d:
            products = self._products_or_new()
            if products.offer(values, weights, wanted, gaps=gaps):
                self.products = products
                return
        if gaps:
            self.gap_factor = self.gap_factor or GapFactor.empty(d)
            self.gap_factor.add(values, weights)
        else:
            self.factor = self.factor or SvdSummary.empty(d, "qr", d)
            self.factor.add(values, weights)

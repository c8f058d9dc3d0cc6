"""An exact summary of rows that cannot be read again.

A fit that finds its arithmetic too coarse reads again. Here each block is instead committed in the
cheapest arithmetic that keeps the wanted variances resolved: float32 products, float64 products,
or the QR-based factor. More rows only raise a scatter's eigenvalues, so what was once shown to be
resolved needs checking again only when the rounding has grown.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streampca.summaries.base import Array, NonFinite, OutOfRange, Precision, Summary
from streampca.summaries.combine import PcaSummary, as_covariance, combine
from streampca.summaries.covariance import SOLVER_EPSILONS, BlockProduct, CovarianceSummary
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import Moments
from streampca.summaries.spectrum import EPSILON, ROUNDING_TOLERANCE, View
from streampca.summaries.svd import SvdSummary

Rows = tuple[Array, Array | None]
_MARGIN = 1.25


def gathered_rows(d: int) -> int:
    """Enough rows for a full-rank scatter and an efficient product."""
    return max(d + 1, 4096, 2**19 // d)


@dataclass(kw_only=True, eq=False)
class OneReadSummary(Summary[Rows]):
    """`count` leading variances are wanted, or a share of the total; None for all of them."""

    n_features: int
    count: int | float | None
    view_of: Callable[[Moments, float], View]
    float32_allowed: bool
    products: CovarianceSummary | None = None
    # Blocks that products could not resolve.
    factor: SvdSummary | None = None
    pending: list[Rows] = field(default_factory=list)
    pending_rows: int = 0
    # The last wanted eigenvalue of `products` is known to be at least this.
    floor: float = 0.0

    def result(self) -> PcaSummary:
        """An ordinary summary of the rows so far. This one is unchanged and can go on."""
        for part in (self.products, self.factor):
            if part is not None:
                part.settle()
        products, factor = copy.deepcopy((self.products, self.factor))
        done = replace(self, products=products, factor=factor, float32_allowed=False)
        done._flush()
        parts = [part for part in (done.products, done.factor) if part is not None]
        summary = parts[0] if parts else SvdSummary.empty(self.n_features, "qr", 1)
        if len(parts) == 2:
            has_gaps = done.products is not None and done.products.gaps is not None
            summary = combine(summary, as_covariance(parts[1]) if has_gaps else parts[1])
        summary.settle()
        return replace(summary, **self.counts())

    def _prepare(self, values: Array, weights: Array | None) -> Rows:
        largest = max(abs(float(values.max())), abs(float(values.min())))
        if not np.isfinite(largest):
            if not self.imputes or np.isinf(values).any():
                raise NonFinite
            largest = float(np.abs(np.nan_to_num(values)).max())
        if largest > 1e140:
            raise OutOfRange
        return values, weights

    def _commit(self, prepared: Rows) -> None:
        values, weights = prepared
        step = gathered_rows(self.n_features)
        for rows in np.array_split(np.arange(len(values)), max(1, len(values) // step)):
            where = slice(rows[0], rows[-1] + 1)
            self.pending_rows += len(rows)
            kept = values[where] if self.pending_rows >= step else values[where].copy()
            self.pending.append((kept, None if weights is None else weights[where].copy()))
            if self.pending_rows >= step:
                self._flush()

    def _merge(self, later: Self) -> None:
        raise TypeError("Rows that are read once come in one sequence. Combine the results.")

    def _decay(self, factor: float) -> None:
        self.floor *= factor
        self.pending = [
            (values, factor * (np.ones(len(values)) if weights is None else weights))
            for values, weights in self.pending
        ]
        for part in (self.products, self.factor):
            if part is not None:
                part.decay(factor)

    def _flush(self) -> None:
        if not self.pending:
            return
        values, weights = self.pending[0]
        if len(self.pending) > 1:
            values = np.concatenate([block for block, _ in self.pending])
            if any(given is not None for _, given in self.pending):
                weights = np.concatenate(
                    [np.ones(len(block)) if w is None else w for block, w in self.pending]
                )
        self.pending, self.pending_rows = [], 0
        has_gaps = self.imputes and bool(np.isnan(values).any())
        precisions: list[Precision] = ["float64"]
        if self.float32_allowed and np.can_cast(values.dtype, np.float32):
            precisions.insert(0, "float32")
        if has_gaps or self.products is not None or len(values) > self.n_features:
            products = self.products or CovarianceSummary.empty(
                self.n_features, "float64", imputes=self.imputes
            )
            for precision in precisions:
                products.precision = precision
                try:
                    taken = products.add(values, weights, only_if=self._stays_resolved(products))
                except OutOfRange:
                    continue
                if taken:
                    self.products = products
                    return
        self.factor = self.factor or SvdSummary.empty(self.n_features, "qr", self.n_features)
        self.factor.add(values, weights)

    def _stays_resolved(
        self, products: CovarianceSummary
    ) -> Callable[[BlockProduct | GapProducts], bool]:
        def check(block: BlockProduct | GapProducts) -> bool:
            if isinstance(block, GapProducts):
                return True  # No factor can hold gaps whose means are still unknown.
            moments = products.complete.merged(block.moments)
            weight = float(moments.observed[0])
            view = self.view_of(moments, weight)
            diagonal = view.diagonal(moments, weight)
            rounding = (products.rounding + block.rounding) * view.multipliers * view.multipliers
            error = rounding.max() + (SOLVER_EPSILONS + 1) * EPSILON * diagonal.sum()
            needed = _MARGIN * error / ROUNDING_TOLERANCE
            if isinstance(self.count, float):
                return bool(needed <= (1 - self.count) * diagonal.sum() / len(diagonal))
            if needed <= self.floor and (view.multipliers == 1).all():
                return True
            link = products.complete.link_to(block.moments)
            scatter = products.whole_scatter() + block.scatter
            scatter += np.outer(link, link) - np.outer(block.excess, block.excess)
            scatter *= np.outer(view.multipliers, view.multipliers)
            scatter += np.outer(*2 * [view.mean_row(moments, weight)])
            varying = diagonal > 0
            floor = _eigenvalue_floor(scatter[np.ix_(varying, varying)], self.count, needed)
            self.floor = max(self.floor, floor) if floor >= needed else self.floor
            return bool(floor >= needed)

        return check


def _eigenvalue_floor(scatter: Array, count: int | None, needed: float) -> float:
    """A value of at least `needed` below which eigenvalue `count` does not lie, or else 0."""
    if count is not None and count < len(scatter) // 2:
        # Any subspace's eigenvalues lie below the matrix's own, and this one is near the top.
        basis = np.random.default_rng(0).standard_normal((len(scatter), count))
        for _ in range(2):
            basis = np.linalg.qr(scatter @ basis)[0]
        scatter = basis.T @ scatter @ basis
    for floor in needed * np.array([1e6, 256, 16, 4, 2, 1]):
        try:
            np.linalg.cholesky(scatter - floor * np.eye(len(scatter)))
        except np.linalg.LinAlgError:
            continue
        return float(floor)
    return 0.0

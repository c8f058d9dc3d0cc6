"""Mean imputation in one read, at the precision of QR and with no d×d matrix.

With Z the data minus a fixed origin and zero at gaps, and M the mask of what is present, the
filled and centred rows are Z − M·diag(mean − origin). That is linear in [Z M], so a factor of
[Z M] gives a factor of those rows for whatever the means turn out to be.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streampca.summaries.arrays import squares_along
from streampca.summaries.base import Array, Summary
from streampca.summaries.centring import centre_block
from streampca.summaries.covariance import PRODUCT_EPSILONS, CovarianceSummary
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import Moments
from streampca.summaries.panels import graded_root
from streampca.summaries.spectrum import EPSILON
from streampca.summaries.svd import SvdSummary

_Block = tuple[Moments, Array, Array | None]


def can_refill(summary: object) -> bool:
    """Whether it is an svd summary whose gaps follow the means as more rows come."""
    return isinstance(summary, SvdSummary) and summary.imputes and summary.fixed.fill is None


@dataclass(kw_only=True, eq=False)
class GapFactor(Summary[_Block]):
    """`moments` are those of the values present, and give the origin. `both` is of [Z M]."""

    moments: Moments
    both: SvdSummary

    @classmethod
    def empty(cls, d: int, *, half_life: float | None = None, expected_rows: int = 0) -> GapFactor:
        both = SvdSummary.empty(2 * d, "qr", 2 * d, expected_rows=expected_rows)
        return cls(moments=Moments.empty(d), both=both, half_life=half_life, imputes=True)

    @classmethod
    def of(cls, summary: SvdSummary) -> GapFactor:
        """Of an exact summary, whose arrays it may take over."""
        counts = summary.counts() | {"imputes": True}
        if summary.unfilled is not None:
            return replace(summary.unfilled, **counts)
        moments, zeros = summary.moments, np.zeros_like(summary.rounding)
        both = _exact(
            np.hstack([summary.factor, np.zeros(summary.factor.shape)]),
            float(moments.observed.max()),
            np.concatenate([moments.offset, moments.observed > 0]),
            np.concatenate([summary.rounding, zeros]),
        )
        both.jitter = np.concatenate([summary.jitter, zeros])
        return cls(moments=moments, both=both, **counts)

    @classmethod
    def of_products(cls, products: GapProducts, weight: float, rounding: Array) -> GapFactor:
        moments, cross = products.moments, products.cross
        raw = np.block([[products.scatter, cross], [cross.T, products.overlap]])
        mean = np.concatenate([np.zeros_like(rounding), moments.observed / weight])
        rounding = np.pad(rounding, (0, len(rounding)))
        rounding += PRODUCT_EPSILONS * EPSILON * np.abs(np.diagonal(raw))
        both = _exact(graded_root(raw - weight * np.outer(mean, mean)), weight, mean, rounding)
        return cls(moments=moments, both=_moved(both, moments.offset), weight=weight, imputes=True)

    def filled(self) -> SvdSummary:
        """The summary under the present means, which keeps this one if there are gaps."""
        self.settle()
        d = len(self.moments.offset)
        factor, rounding = _shifted(self.both, -self.moments.offset)
        summary = replace(
            SvdSummary.empty(d, "qr", d),
            moments=self.moments,
            factor=factor,
            jitter=self.both.jitter[:d],
            rounding=rounding,
            unfilled=self if self.both.moments.squares[d:].any() else None,
            **self.counts(),
        )
        summary.settle()
        return summary

    def as_covariance(self) -> CovarianceSummary:
        summary = self.filled()
        mean_row = np.sqrt(self.both.weight) * self.both.moments.mean
        shifted, present = np.hsplit(np.vstack([self.both.factor, mean_row]), 2)
        shifted -= present * self.moments.offset
        products = shifted.T @ shifted, shifted.T @ present, present.T @ present
        return replace(
            CovarianceSummary.empty(len(summary.rounding), "float64"),
            gaps=GapProducts(self.moments, *products),
            rounding=summary.product_rounding(),
            **self.counts(),
        )

    def settle(self) -> None:
        self.both.settle()

    def _prepare(self, values: Array, weights: Array | None) -> _Block:
        block = centre_block(values, weights, partial(np.empty, values.shape), gaps=True)
        return Moments.of(block), values, weights

    def _commit(self, prepared: _Block) -> None:
        moments, values, weights = prepared
        # A column's origin is set by its first values, and then stays.
        self.moments = self.moments.merged(moments)
        present = ~np.isnan(values)
        shifted = np.where(present, values - self.moments.origin, 0)
        self.both.add(np.hstack([shifted, present]), weights)

    def _merge(self, later: Self) -> None:
        self.moments = self.moments.merged(later.moments)
        self.both.merge(_moved(later.both, later.moments.origin - self.moments.origin))

    def _decay(self, factor: float) -> None:
        self.moments = self.moments.decayed(factor)
        self.both.decay(factor)


def _exact(factor: Array, weight: float, mean: Array, rounding: Array) -> SvdSummary:
    width = len(mean)
    moments = Moments(np.full(width, weight), mean, np.zeros(width), squares_along(factor, 0))
    empty = SvdSummary.empty(width, "qr", width)
    return replace(empty, factor=factor, moments=moments, weight=weight, rounding=rounding)


def _shifted(both: SvdSummary, step: Array) -> tuple[Array, Array]:
    """The factor of Z + M·diag(step), and its rounding."""
    d = len(step)
    factor = both.factor[:, d:] * step
    factor += both.factor[:, :d]
    return factor, both.rounding[:d] + both.rounding[d:] * step * step


def _moved(both: SvdSummary, step: Array) -> SvdSummary:
    """With the origin moved back by `step`."""
    d, mean = len(step), both.moments.mean
    factor, rounding = _shifted(both, step)
    mean[:d] += mean[d:] * step
    factor, rounding = np.hstack([factor, both.factor[:, d:]]), np.r_[rounding, both.rounding[d:]]
    return replace(_exact(factor, both.weight, mean, rounding), jitter=both.jitter)

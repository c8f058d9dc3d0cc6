"""Merging summaries of either kind."""

from __future__ import annotations

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.covariance import PRODUCT_EPSILONS, CovarianceSummary
from streampca.summaries.gap_factor import GapFactor, can_refill
from streampca.summaries.panels import graded_root, inner
from streampca.summaries.spectrum import EPSILON
from streampca.summaries.svd import SvdSummary

PcaSummary = CovarianceSummary | SvdSummary


def combine(earlier: PcaSummary, later: PcaSummary) -> PcaSummary:
    """The summary of both; `earlier` may be overwritten. Fixed scales and fills must agree."""
    if isinstance(earlier, SvdSummary) and isinstance(later, SvdSummary):
        if can_refill(earlier) or can_refill(later):
            return GapFactor.of(earlier).merge(GapFactor.of(later)).filled()
        return earlier.merge(later)
    earlier, later = map(_with_gaps_as_products, (earlier, later))
    factored = next((s for s in (earlier, later) if isinstance(s, SvdSummary)), None)
    has_gaps = any(isinstance(s, CovarianceSummary) and s.gaps for s in (earlier, later))
    if factored is None or (
        not factored.truncated
        and factored.fixed.multipliers is None
        and (has_gaps or factored.precision != "qr")
    ):
        return as_covariance(earlier).merge(as_covariance(later))
    return as_svd(earlier, factored).merge(as_svd(later, factored))


def _with_gaps_as_products(summary: PcaSummary) -> PcaSummary:
    if isinstance(summary, SvdSummary) and can_refill(summary):
        return GapFactor.of(summary).as_covariance()
    return summary


def as_covariance(summary: PcaSummary) -> CovarianceSummary:
    """Only for a factor that is neither truncated nor rescaled."""
    if isinstance(summary, CovarianceSummary):
        return summary
    columns = summary.factor.T
    return CovarianceSummary(
        precision="float32" if summary.precision == "float32" else "float64",
        complete=summary.moments,
        scatter=inner(columns, columns),
        rounding=summary.product_rounding(),
        **summary.counts(),
    )


def as_svd(summary: PcaSummary, like: SvdSummary) -> SvdSummary:
    if isinstance(summary, SvdSummary):
        return summary
    moments, factor = summary.moments, graded_root(summary.whole_scatter())
    fixed = like.fixed
    if fixed.multipliers is not None:
        factor *= fixed.multipliers
    return SvdSummary(
        precision="qr" if like.precision == "qr" else "float64",
        rank=like.rank,
        moments=moments,
        factor=factor,
        fixed=fixed,
        jitter=np.zeros(len(factor)),
        rounding=summary.rounding + PRODUCT_EPSILONS * EPSILON * moments.squares,
        **summary.counts(),
    )


def whole_scatter(summary: PcaSummary) -> Array | None:
    """The scatter in the input's units, which may be the summary's own; None once truncated."""
    if isinstance(summary, SvdSummary) and (
        summary.truncated or summary.fixed.multipliers is not None
    ):
        return None
    return as_covariance(summary).whole_scatter()

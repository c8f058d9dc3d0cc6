"""Mean imputation in one read, at the precision of QR.

With Z the data minus a fixed origin and zero at gaps, and M the mask of what is present, the
filled and centred rows are Z − M·diag(mean − origin). That is linear in [Z M], so a factor of
[Z M] gives a factor of those rows for whatever the means turn out to be.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.covariance import PRODUCT_EPSILONS
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import ColumnSummary, Moments
from streampca.summaries.panels import graded_root
from streampca.summaries.spectrum import EPSILON
from streampca.summaries.svd import Fixed, SvdSummary


@dataclass(frozen=True, eq=False)
class GapFactor:
    columns: ColumnSummary
    both: SvdSummary

    @classmethod
    def empty(cls, d: int) -> GapFactor:
        columns = ColumnSummary(moments=Moments.empty(d), imputes=True)
        return cls(columns, SvdSummary.empty(2 * d, "qr", 2 * d))

    @property
    def moments(self) -> Moments:
        return self.columns.moments

    def add(self, values: Array, weights: Array | None) -> None:
        self.columns.add(values, weights)
        # A column's origin is set by its first values, and then stays.
        present = ~np.isnan(values)
        shifted = np.where(present, values - self.moments.origin, 0)
        self.both.add(np.hstack([shifted, present]), weights)

    def decay(self, factor: float) -> None:
        self.columns.decay(factor)
        self.both.decay(factor)

    def settle(self) -> None:
        self.columns.settle()
        self.both.settle()

    def rows_about(self, whole: Moments) -> Array:
        """A factor of the scatter about the means of `whole`, which also fill the gaps."""
        mean_row = np.sqrt(self.both.weight) * self.both.moments.mean
        shifted, present = np.hsplit(np.vstack([self.both.factor, mean_row]), 2)
        return shifted - present * ((whole.origin - self.moments.origin) + whole.offset)


def filled_factor(
    complete: SvdSummary, products: GapProducts | None, factor: GapFactor | None, rounding: Array
) -> SvdSummary:
    """One summary of complete rows and rows with gaps. `rounding` is that of `products`."""
    d = complete.factor.shape[1]
    others = complete.moments if factor is None else complete.moments.merged(factor.moments)
    whole = others if products is None else others.merged(products.moments)
    offset = np.sqrt(complete.moments.observed) * whole.distance_to(complete.moments)
    rows = [complete.factor, offset[None]]
    rounding = complete.rounding + rounding
    if factor is not None:
        rows.append(factor.rows_about(whole))
    if products is not None:
        # Merging with the others' moments alone moves these products to the common means.
        scatter = products.merged(GapProducts.of_complete_rows(others, np.zeros((d, d)), 0)).scatter
        rows.append(graded_root(scatter))
        rounding += PRODUCT_EPSILONS * EPSILON * np.abs(np.diagonal(scatter))
    return replace(
        SvdSummary.empty(d, "qr", d, fixed=Fixed(fill=whole.mean)),
        moments=whole,
        factor=np.vstack(rows),
        jitter=complete.jitter,
        rounding=rounding,
    )

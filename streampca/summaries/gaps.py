"""The scatter of rows with missing values, as if each had been filled with its column's mean.

With Z the data minus the observed means and zero at gaps, and M the mask of what is present, that
scatter is ZᵀZ. The means are known only at the end, so ZᵀM and MᵀM are kept too: moving the means
by δ turns Z into Z − M·diag(δ).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.centring import Centred
from streampca.summaries.moments import Moments


@dataclass(frozen=True, eq=False)
class GapProducts:
    moments: Moments
    scatter: Array
    cross: Array
    overlap: Array

    @classmethod
    def of(cls, block: Centred) -> GapProducts:
        assert block.present is not None
        rows, present = block.rows.astype(np.float64, copy=False), block.present
        moments = Moments.of(block._replace(rows=rows))
        about_centre = cls(moments, rows.T @ rows, rows.T @ present, present.T @ present)
        return about_centre._moved(moments.offset)

    @classmethod
    def of_complete_rows(cls, moments: Moments, scatter: Array, weight: float) -> GapProducts:
        constant = (np.broadcast_to(value, scatter.shape) for value in (0.0, weight))
        return cls(moments, scatter, *constant)

    def merged(self, other: GapProducts) -> GapProducts:
        moments = self.moments.merged(other.moments)
        ours = self._moved(self.moments.distance_to(moments))
        theirs = other._moved(other.moments.distance_to(moments))
        np.add(ours.scatter, theirs.scatter, out=ours.scatter)
        np.add(ours.cross, theirs.cross, out=ours.cross)
        return GapProducts(moments, ours.scatter, ours.cross, self.overlap + other.overlap)

    def decayed(self, factor: float) -> GapProducts:
        products = (matrix * factor for matrix in (self.scatter, self.cross, self.overlap))
        return GapProducts(self.moments.decayed(factor), *products)

    def _moved(self, step: Array) -> GapProducts:
        cross = self.cross - step[:, None] * self.overlap
        scatter = self.scatter - cross * step
        scatter -= step[:, None] * self.cross.T
        return GapProducts(self.moments, scatter, cross, self.overlap)

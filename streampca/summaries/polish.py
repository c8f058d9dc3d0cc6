"""Further reads that sharpen a truncated summary's spectrum, and estimate what error is left.

Each read multiplies a block of directions by the scatter C. Rayleigh–Ritz then gives lower bounds
on C's eigenvalues. In a frame that extends the Ritz vectors, C = [[Θ, Rᵀ], [R, D]] with R their
residuals, so any β ≥ ‖D‖ gives upper bounds: the eigenvalues of [[Θ, Rᵀ], [R, β·I]]. Residuals
cannot see a direction that the summary missed altogether. β does, through random probes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streampca.summaries.arrays import Rows, Workspace, beside, on_host
from streampca.summaries.base import Array, Summary
from streampca.summaries.krylov import Krylov
from streampca.summaries.panels import (
    add_product,
    graded_eigh,
    inner,
    orthonormalise,
    polish_orthonormal,
    recombine,
)
from streampca.summaries.projector import Projected, Projector
from streampca.summaries.spectrum import Spectrum

PROBES = 24
# Once in a thousand draws, the probes hold less than this share of their due of a given direction.
_UNLUCKY = 0.33


@dataclass(kw_only=True, eq=False)
class Image(Summary[tuple[Projected, Array | None]]):
    """A projector's directions times the scatter of its rows."""

    product: Rows
    _projector: Projector | None = None
    _workspace: Workspace = field(default_factory=Workspace)
    _last: Projected | None = None

    def project_and_add(
        self, projector: Projector, values: Rows, weights: Array | None = None
    ) -> Projected:
        """Add a block, and hand over the projection that this took."""
        self._projector, self._last = projector, None
        self.add(values, weights)
        if self._last is not None and self._last.rows.shape == values.shape:
            return self._last
        # Rows without weight were left out, but they too have coordinates.
        return projector.project(values, self._workspace)

    def settle(self) -> None:
        self._projector, self._workspace, self._last = None, Workspace(), None
        self.product = on_host(self.product)

    def _prepare(self, values: Rows, weights: Array | None) -> tuple[Projected, Array | None]:
        assert self._projector is not None
        self._last = self._projector.project(values, self._workspace)
        return self._last, weights

    def _commit(self, prepared: tuple[Projected, Array | None]) -> None:
        assert self._projector is not None
        self.product = beside(self.product, prepared[0].coordinates)
        self._projector.add_image(self.product, *prepared)

    def _merge(self, later: Self) -> None:
        self.product += later.product

    def _decay(self, factor: float) -> None:
        self.product *= factor


def random_start(rank: int, varying: Array, total: float, dtype: np.dtype) -> Spectrum:
    """The spectrum of a summary that knows only the total."""
    vectors = np.random.default_rng(1).standard_normal((rank, len(varying)), dtype) * varying
    nothing, rounding = np.zeros(rank), float(np.finfo(dtype).eps) * total
    vectors = orthonormalise(vectors, vectors[:0])
    return Spectrum(nothing, vectors, nothing, np.full(rank, total), total, total, rounding, False)


class Polish:
    """Multiply `directions` by the scatter, `absorb` the product, and `advance` until content."""

    def __init__(
        self, sketch: Spectrum, dtype: np.dtype, varying: Array, n_rows: int, blocks: int
    ) -> None:
        """`varying` marks the columns that can have variance; `blocks` of directions are held."""
        self._n_rows = n_rows
        self._rank, self._dimension = len(sketch.values), int(varying.sum())
        first = np.empty((self._rank + PROBES, len(varying)), dtype)
        first[: self._rank] = sketch.vectors
        probes = first[self._rank :]
        np.random.default_rng(0).standard_normal(dtype=dtype, out=probes)
        probes *= varying
        self._probes = len(orthonormalise(probes, first[: self._rank]))
        first = first[: self._rank + self._probes]
        self._krylov = Krylov(first, blocks * len(first))
        self._total, self._total_rounding = sketch.total, sketch.total_rounding
        self._rounding = sketch.rounding
        self._advanced = False
        # A sketch that knew nothing is as random as the probes, and many are luckier than few.
        self._least_overlap = _UNLUCKY * PROBES if sketch.values.any() else len(first) / 2
        self._lowest = math.inf
        self._upper = sketch.values + sketch.truncation
        # Outside the sketch's own directions lies only what it dropped.
        self._outside = float(sketch.truncation.max(initial=0))

    @property
    def directions(self) -> Array:
        return self._krylov.block

    @property
    def has_advanced(self) -> bool:
        """Whether `directions` are no longer the first."""
        return self._advanced

    @property
    def values(self) -> Array:
        return self._krylov.values[: self._rank]

    def absorb(self, product: Array) -> None:
        self._krylov.absorb(product)
        if self._krylov.steps == 1:
            self._outside = min(self._outside, self._probed_norm())
        else:
            # Kept from step to step, since a restart discards the lowest Ritz pairs.
            reach = float(np.linalg.norm(self._krylov.residuals, axis=0).max())
            self._lowest = max(min(self._lowest, self._krylov.values[-1] - reach), 0.0)

    def advance(self) -> bool:
        self._advanced = True
        return self._krylov.advance()

    def shortfall(self, count: int) -> Array:
        """How far each of the leading values may lie below the truth."""
        values = self._krylov.values
        outside = max(self._total + self._total_rounding - float(values.sum()), 0.0)
        if len(values) >= self._dimension:
            outside = 0.0
        elif not self._krylov.restarted:
            outside = min(outside, self._outside)
        self._tighten(len(values), outside)
        if self._krylov.steps > 1:
            for locked in {count, (count + self._rank) // 2, self._rank}:
                if locked < len(values):
                    self._tighten(locked, self._lanczos_norm(locked))
        return np.maximum(self._upper - self.values, 0)[:count]

    def relative_error(self, count: int) -> Array:
        return (self.shortfall(count) + self._rounding[:count]) / self.values[:count]

    def spectrum(self, count: int) -> Spectrum:
        values = self.values[:count]
        return Spectrum(
            values=values,
            vectors=polish_orthonormal(self._krylov.vectors(len(values))),
            rounding=self._rounding[:count],
            truncation=self.shortfall(count),
            total=self._total,
            rest=max(self._total - float(values.sum()), 0.0),
            total_rounding=self._total_rounding,
            complete=False,
        )

    def factor(self, mean_row: Array) -> Array:
        """The Nyström factor F of the leading Ritz vectors, with FᵀF ≤ C − mean_row·mean_rowᵀ."""
        vectors = self._krylov.vectors(self._rank)
        image = self._krylov.images(vectors)
        add_product(image, -(vectors @ mean_row)[:, None], mean_row[None])
        values, axes = np.linalg.eigh(inner(image, vectors))
        kept = values > 1e3 * np.finfo(self.directions.dtype).eps * self.values[0]
        return recombine((axes[:, kept] / np.sqrt(values[kept])).T, image)

    def _tighten(self, locked: int, outside: float) -> None:
        if outside >= self._upper[0]:
            return
        residuals = self._krylov.residuals[:, :locked]
        padded = np.full(max(len(residuals), self._rank - locked), outside)
        bound = np.diag(np.concatenate([self._krylov.values[:locked], padded]))
        bound[locked : locked + len(residuals), :locked] = residuals
        bound[:locked, locked : locked + len(residuals)] = residuals.T
        # Further copies of β follow, as many as the space outside has dimensions.
        upper = np.maximum(graded_eigh(bound, vectors=False)[0][: self._rank], outside)
        self._upper = np.minimum(self._upper, upper)

    def _probed_norm(self) -> float:
        """β from the first read. With G the probes, a direction v of D with eigenvalue λ lifts
        the top eigenvalue of G·D²·Gᵀ above the mean one by about λ²·‖G·v‖²."""
        if self._probes < PROBES:
            return math.inf
        probes = slice(self._rank, None)
        within = self._krylov.projected[probes, probes]
        values = np.linalg.eigvalsh(self._krylov.residual_gram[probes, probes] + within @ within)
        least_overlap = _UNLUCKY * (PROBES - 1) / (self._dimension - self._rank)
        return math.sqrt(values.mean() + (values[-1] - values.mean()) / least_overlap)

    def _lanczos_norm(self, locked: int) -> float:
        """β from later reads: a larger eigenvalue would by now have grown out of the probes.

        This is the Chebyshev bound of Kuczyński and Woźniakowski, for the spectrum that remains
        once the leading Ritz vectors are set aside.
        """
        steps, growth = self._krylov.steps, math.inf
        # One product leaves only the span of the rows, which may be far smaller than the space.
        for dimension, degree in ((self._dimension, 2 * steps - 1), (self._n_rows, 2 * steps - 2)):
            dilution = math.sqrt(max(dimension / self._least_overlap, 1))
            growth = min(growth, math.cosh(math.acosh(dilution) / degree) ** 2)
        return float(self._lowest + (self._krylov.values[locked] - self._lowest) * growth)

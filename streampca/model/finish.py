"""From a summary to a model: scaling, the divisor, the choice of k, signs and whitening."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.errors import DataError
from streampca.features import Features
from streampca.model.choice import (
    check_count,
    fewest_sufficient,
    fixed_count,
    minka_rank,
    needs_full_spectrum,
)
from streampca.model.model import Model
from streampca.options import Options
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary
from streampca.summaries.moments import Moments
from streampca.summaries.panels import orthonormalise, recombine
from streampca.summaries.spectrum import EPSILON, Spectrum, View, along
from streampca.summaries.svd import Fixed, SvdSummary

_SIGN_TIE = 1e-6
_LEAST_SQUARES = 1e-290


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that makes a model, apart from the rows."""

    options: Options
    features: Features
    input_dtype: str
    feature_weights: Array | None = None
    selection: Array | None = None

    @classmethod
    def of(cls, model: Model, options: Options) -> Recipe:
        return cls(
            options, model.features, model.input_dtype, model.feature_weights, model.selection
        )

    @property
    def rescales(self) -> bool:
        return self.options.scale or self.feature_weights is not None

    def scale(self, moments: Moments, weight: float) -> Array:
        if not self.options.scale or weight <= 1:
            return np.ones(self.features.count)
        return np.where(moments.squares > 0, np.sqrt(moments.squares / (weight - 1)), 1)

    def multipliers(self, scale: Array) -> Array:
        return (1.0 if self.feature_weights is None else self.feature_weights) / scale

    def view(self, moments: Moments, weight: float) -> View:
        return View(self.multipliers(self.scale(moments, weight)), self.options.center)

    def fixed(self, moments: Moments, weight: float, *, truncates: bool) -> Fixed:
        """What a truncated summary must settle first, given the moments of an earlier read."""
        if not truncates:
            return Fixed()
        fill = moments.mean if self.options.missing == "mean" and len(moments.mean) else None
        if not self.rescales:
            return Fixed(fill=fill)
        scale = self.scale(moments, weight)
        return Fixed(scale, self.multipliers(scale), fill)


@dataclass(frozen=True, eq=False)
class Finisher:
    """`absent` marks the features that were missing in every row."""

    recipe: Recipe
    summary: PcaSummary
    absent: Array

    def __post_init__(self) -> None:
        summary = self.summary
        if self.absent.all() and summary.n_rows:
            raise DataError("Every value of the input is missing. Give data that holds numbers.")
        if summary.n_rows < 2 and summary.weight <= 1:
            found = "is 1" if summary.n_rows else "are none"
            raise DataError(f"PCA needs at least two rows, and there {found}. Give more rows.")
        # The divisor is the weight less 1, and shares that add up to 1 may round to just above it.
        if summary.weight <= 1 + 1e-4:
            raise DataError(
                f"The rows' weights add up to {summary.weight:.3g}, and must exceed 1, since each "
                "counts repeats of its row. Multiply them to add up to the number of rows"
                f"{', or lengthen --half-life' if summary.half_life else ''}."
            )
        # Only a column that varies has an offset from its first centre.
        faint = (self.moments.squares < _LEAST_SQUARES) & (self.moments.offset != 0)
        matters = self.recipe.options.scale or self.moments.squares.max() < _LEAST_SQUARES
        if faint.any() and matters and not summary.half_life:
            raise DataError(
                f"The squares of {self.recipe.features.label(int(faint.argmax()))} underflow "
                "float64, as its values differ by less than about 1e-145. Rescale the data."
            )
        check_count(fixed_count(self.recipe.options), self._rows, self._n_present)

    @cached_property
    def moments(self) -> Moments:
        return self.summary.moments

    @cached_property
    def scale(self) -> Array:
        if isinstance(self.summary, SvdSummary) and self.summary.fixed.scale is not None:
            return self.summary.fixed.scale
        return self.recipe.scale(self.moments, self.summary.weight)

    @cached_property
    def view(self) -> View:
        return View(self.recipe.multipliers(self.scale), self.recipe.options.center)

    @cached_property
    def varying(self) -> Array:
        return self.view.diagonal(self.moments, self.summary.weight) > 0

    @property
    def centre(self) -> Array:
        return self.moments.mean * self.recipe.options.center

    @property
    def feature_variance(self) -> Array:
        plain = View(np.ones(len(self.absent)), self.recipe.options.center)
        return plain.diagonal(self.moments, self.summary.weight) / (self.summary.weight - 1)

    def spectrum(self) -> Spectrum:
        return self.summary.spectrum(self.view, fixed_count(self.recipe.options))

    def count(self, spectrum: Spectrum) -> int | None:
        """How many components to keep; None if the spectrum stops short of that."""
        options = self.recipe.options
        if (count := fixed_count(options)) is not None:
            return count if spectrum.complete or count <= len(spectrum.values) else None
        if not needs_full_spectrum(options):
            if not len(spectrum.values):
                return 1
            return fewest_sufficient(self.draft(spectrum), options)
        if not spectrum.complete or spectrum.truncation.any():
            return None
        if options.n_components == "all":
            return int(min(self._rows, self._n_present))
        return minka_rank(spectrum.values, self.summary.weight, self._n_present)

    def draft(self, spectrum: Spectrum) -> Model:
        """The spectrum in a model's terms, before signs, null directions and whitening."""
        divisor = self.summary.weight - 1
        return Model(
            components=spectrum.vectors,
            explained_variance=spectrum.values / divisor,
            variance_error=spectrum.relative_error,
            accuracy="bound" if spectrum.truncation.any() else "rounding",
            mean=np.where(self.absent, np.nan, self.centre),
            scale=self.scale,
            feature_variance=self.feature_variance,
            feature_mean=None if self.recipe.options.center else self.moments.mean,
            feature_weights=self.recipe.feature_weights,
            selection=self.recipe.selection,
            features=self.recipe.features,
            n_samples=self.summary.n_rows,
            total_weight=self.summary.weight,
            total_variance=spectrum.total / divisor,
            dropped_variance=spectrum.rest / divisor * (spectrum.rest > spectrum.total_rounding),
            input_dtype=self.recipe.input_dtype,
            method="svd" if isinstance(self.summary, SvdSummary) else "covariance",
            settings=self.recipe.options,
        )

    def model(self, spectrum: Spectrum, count: int, predecessor: Model | None = None) -> Model:
        """Signs follow the predecessor's components, as far as it has them."""
        draft = self.draft(spectrum.head(count))
        components = self._with_null_directions(draft.components, count)
        components *= _signs(components, predecessor)[:, None]
        padding = np.zeros(count - draft.n_components)
        variances = np.concatenate([draft.explained_variance, padding])
        whitening = self._whitening(components, variances) if self.recipe.options.whiten else None
        components[:, self.absent] = np.nan
        return replace(
            draft,
            components=components,
            explained_variance=variances,
            variance_error=np.concatenate([draft.variance_error, padding]),
            whitening=whitening,
        )

    def swamping_feature(self, model: Model) -> int | None:
        """The largest feature, if beside it one that varies counts as null."""
        if model.explained_variance.all():
            return None
        diagonal = self.view.diagonal(self.moments, self.summary.weight)
        null = (max(self.summary.n_rows, len(diagonal)) * EPSILON) ** 2 * diagonal.max()
        return int(diagonal.argmax()) if (diagonal[self.varying] < null).any() else None

    @property
    def _rows(self) -> float:
        return max(self.summary.n_rows, self.summary.elapsed)

    @property
    def _n_present(self) -> int:
        return int((~self.absent).sum())

    def _with_null_directions(self, vectors: Array, count: int) -> Array:
        components = np.empty((count, len(self.absent)))
        components[: len(vectors)] = vectors
        known = len(vectors)
        if known == count:
            return components
        rng = np.random.default_rng(0)
        while known < count:
            rng.standard_normal(out=components[known:])
            components[known:, self.absent] = 0
            known += len(orthonormalise(components[known:], components[:known]))
        # Rounding chose that basis of their span. This one is the same by every route.
        null = components[len(vectors) :]
        recombine(np.linalg.qr(null @ rng.standard_normal(null.shape).T)[0].T, null)
        return components

    def _whitening(self, components: Array, variances: Array) -> Array:
        # Variance no greater than the rounding of the input's own dtype is null in all but name.
        dtype = np.dtype(self.recipe.input_dtype)
        epsilon = float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0
        about_zero = View(self.view.multipliers * epsilon, center=False)
        grain = about_zero.diagonal(self.moments, self.summary.weight) / self.summary.weight
        real = variances > along(components, grain) / 2
        return np.divide(1, np.sqrt(variances), out=np.zeros_like(variances), where=real)


def _signs(components: Array, predecessor: Model | None) -> Array:
    """Those that turn each component towards its predecessor, or else its largest entry up."""
    least = np.maximum(components.max(axis=1), -components.min(axis=1))[:, None] - _SIGN_TIE
    largest = ((components >= least) | (components <= -least)).argmax(axis=1)
    leans = components[np.arange(len(components)), largest]
    if predecessor is not None:
        followed = predecessor.directions()[: len(components)]
        cosines = np.vecdot(components[: len(followed)], followed)
        np.copyto(leans[: len(followed)], cosines, where=np.abs(cosines) > _SIGN_TIE)
    return np.where(leans < 0, -1.0, 1.0)

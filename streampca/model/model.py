"""The frozen result of a fit."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xxhash

from streampca.features import Features
from streampca.options import Options
from streampca.summaries.base import Array

BY_COMPONENT = ("components", "explained_variance", "variance_error", "whitening")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """scores = ((x − mean) / scale · feature_weights) · componentsᵀ · whitening.

    A feature that is missing in every row is NaN in `components` and `mean`.
    """

    components: Array
    explained_variance: Array
    # Relative, by component; `accuracy` says whether it is rounding, an estimate or a bound.
    variance_error: Array
    accuracy: str
    mean: Array
    scale: Array
    # Each feature's variance about `mean`, in the input's units.
    feature_variance: Array
    # The means that stand for missing values, where `mean` is zero for want of centring.
    feature_mean: Array | None = None
    feature_weights: Array | None = None
    whitening: Array | None = None
    # Which of the input's features a feature mask kept.
    selection: Array | None = None
    features: Features
    n_samples: int
    total_weight: float
    total_variance: float
    dropped_variance: float
    input_dtype: str
    method: str
    settings: Options

    def __post_init__(self) -> None:
        # A model outlives the cluster that fitted it, and a client cannot be pickled.
        if self.settings.scheduler is not None:
            object.__setattr__(self, "settings", replace(self.settings, scheduler=None))

    def __repr__(self) -> str:
        return (
            f"<streampca model {self.id}: {self.n_components:,} components of "
            f"{self.n_features:,} features, {self.captured_share:.1%} of the variance "
            f"of {self.n_samples:,} rows>"
        )

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def feature_names(self) -> Array | None:
        return self.features.names

    @cached_property
    def present(self) -> Array:
        return ~np.isnan(self.mean)

    @cached_property
    def multipliers(self) -> Array:
        weights = 1.0 if self.feature_weights is None else self.feature_weights
        return weights / self.scale

    @property
    def inverse_multipliers(self) -> Array:
        """Zero for a feature with no weight, which is rebuilt as its mean."""
        return 1 / np.where(self.multipliers > 0, self.multipliers, np.inf)

    @property
    def explained_variance_ratio(self) -> Array:
        return self.explained_variance / (self.total_variance or 1.0)

    @property
    def cumulative_variance_ratio(self) -> Array:
        return np.cumsum(self.explained_variance_ratio)

    @property
    def captured_share(self) -> float:
        return float(self.explained_variance_ratio.sum())

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.explained_variance * (self.total_weight - 1))

    @property
    def noise_variance(self) -> float:
        """The mean of the dropped eigenvalues."""
        return self.dropped_variance / max(1, int(self.present.sum()) - self.n_components)

    @property
    def loadings(self) -> Array:
        """The correlation of each component's scores (rows) with each feature (columns)."""
        variances = self.explained_variance
        covariances = self.components * variances[:, None]
        by_feature = self.feature_variance * self.multipliers * self.multipliers
        if self.feature_mean is not None:
            # Without centring, the variances are mean squares, which include the mean's.
            mean = self.feature_mean * self.multipliers / math.sqrt(1 - 1 / self.total_weight)
            along = self.directions() @ mean
            covariances = covariances - np.outer(along, mean)
            variances, by_feature = variances - along**2, by_feature - mean**2
        spreads = (np.sqrt(np.where(v > 0, v, np.inf)) for v in (variances[:, None], by_feature))
        return covariances / next(spreads) / next(spreads)

    @cached_property
    def id(self) -> str:
        """Equal for two models only if their scores mean the same."""
        digest = xxhash.xxh3_64(repr((self.settings.normalize_total, self.settings.log1p)).encode())
        for array in (self.components, self.mean, self.multipliers, self.whitening):
            if array is not None:
                digest.update(np.ascontiguousarray(array, "<f8").data)
        return digest.hexdigest()

    def directions(self, dtype: Any = np.float64) -> Array:
        """The components with zero at absent features. Not to be written to."""
        if self.present.all():
            return self.components.astype(dtype, copy=False)
        return np.nan_to_num(self.components.astype(dtype), copy=False)

    def head(self, count: int) -> Self:
        """The model of the leading components."""
        if count == self.n_components:
            return self
        cut = {
            name: array[:count]
            for name in BY_COMPONENT
            if (array := getattr(self, name)) is not None
        }
        dropped = self.dropped_variance + float(self.explained_variance[count:].sum())
        return replace(self, dropped_variance=dropped, **cut)

    def parts(self) -> dict[str, Any]:
        """The arguments that make this model again."""
        return {field.name: getattr(self, field.name) for field in fields(Model)}

"""The names that writing and reading a store share."""

from __future__ import annotations

from typing import Any

import numpy as np
import xxhash

from streampca.options import DEFINITIONS, Options, in_groups
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.gap_factor import GapFactor
from streampca.summaries.gaps import GapProducts
from streampca.summaries.moments import Moments
from streampca.summaries.svd import Fixed, SvdSummary

FORMAT = 1
ROOT_ATTRIBUTE = "streampca"
SUMMARY_TYPES = (CovarianceSummary, SvdSummary, Moments, GapProducts, GapFactor, Fixed)

# A model's arrays and their dimensions. Those that the model lacks are not written.
MODEL_ARRAYS = {
    "components": ("component", "feature"),
    "explained_variance": ("component",),
    "variance_error": ("component",),
    "whitening": ("component",),
    "mean": ("feature",),
    "scale": ("feature",),
    "feature_variance": ("feature",),
    "feature_mean": ("feature",),
    "feature_weights": ("feature",),
    "selection": ("input_feature",),
}
# Written for other readers; a model derives them.
DERIVED_ARRAYS = ("explained_variance_ratio", "singular_values")
MODEL_NUMBERS = (
    "n_samples",
    "total_weight",
    "total_variance",
    "dropped_variance",
    "input_dtype",
    "method",
)
SETTINGS = in_groups("cut", "read", "features", "learn", "model", "scores")


def settings_to_json(options: Options) -> dict[str, Any]:
    """The options that shape a result. An array is noted by its digest alone."""
    return {name: _as_json(getattr(options, name)) for name in SETTINGS}


def settings_from_json(settings: dict[str, Any]) -> Options:
    values: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in settings.items()
        if name in DEFINITIONS and not isinstance(value, dict)
    }
    return Options(**values)


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple) and all(isinstance(item, str) for item in value):
        return list(value)
    return {"xxh3": xxhash.xxh3_64_hexdigest(np.ascontiguousarray(value, "<f8").data)}

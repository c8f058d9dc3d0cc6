"""How many components to keep."""

from __future__ import annotations

import math

import numpy as np

from streampca.errors import DataError
from streampca.model.model import Model
from streampca.options import Options
from streampca.summaries.base import Array
from streampca.summaries.spectrum import along

# The squared error that storing scores adds, as a share of their variance, if they span 12σ.
_ENCODING_LOSS = {"int8": (12 / 254) ** 2 / 12, "int16": (12 / 65534) ** 2 / 12, "float16": 1e-7}


def fixed_count(options: Options) -> int | None:
    """The count asked for, unless it takes the spectrum to tell."""
    count = options.n_components
    return count if isinstance(count, int) and options.max_rmse is None else None


def needs_full_spectrum(options: Options) -> bool:
    return options.max_rmse is None and options.n_components in ("all", "mle")


def check_count(count: int | None, n_rows: float | None, n_features: int) -> None:
    if count is not None and count > (most := int(min(n_rows or math.inf, n_features))):
        rows = "" if n_rows is None else f"{n_rows:,.0f} rows and "
        raise DataError(
            f"Cannot keep {count:,} components of data with {rows}{n_features:,} features. "
            f"Give -k {most} or less{', or more rows' * (count <= n_features)}."
        )


def fewest_sufficient(model: Model, options: Options) -> int | None:
    """The count that meets a variance fraction or --max-rmse; None if the model's are too few."""
    if options.max_rmse is not None:
        sufficient = reconstruction_rmse(model, options.scores_dtype) <= options.max_rmse
    else:
        sufficient = model.cumulative_variance_ratio >= float(options.n_components) - 1e-12
    if sufficient.any():
        return int(sufficient.argmax()) + 1
    if model.dropped_variance > 0:
        return None
    if options.max_rmse is not None and options.scores_dtype in _ENCODING_LOSS:
        raise too_coarse(options, reconstruction_rmse(model, options.scores_dtype)[-1])
    return model.n_components


def too_coarse(options: Options, rmse: float) -> DataError:
    return DataError(
        f"With {options.scores_dtype} scores the reconstruction error comes to {rmse:.3g}, more "
        f"than --max-rmse {options.max_rmse:g}. Pass a wider --scores-dtype."
    )


def reconstruction_rmse(model: Model, scores_dtype: str | None = None) -> Array:
    """Per value and in the input's units, on the fitted rows, for each count of components."""
    lengths = along(model.directions(), model.inverse_multipliers**2)
    recovered = np.cumsum(model.explained_variance * lengths)
    recovered *= 1 - _ENCODING_LOSS.get(scores_dtype or "", 0)
    left = np.maximum(model.feature_variance.sum() - recovered, 0)
    return np.sqrt(left * (1 - 1 / model.total_weight) / model.present.sum())


def minka_rank(variances: Array, n: float, d: int) -> int:
    """The rank of greatest evidence under Minka's Laplace approximation (NIPS 2000)."""
    if n < d:
        raise DataError(
            f"-k mle needs at least as many rows as features, and there are {n:,.0f} rows of "
            f"{d:,} features. Give a count or a variance fraction."
        )
    values = variances[variances > 0]
    if len(values) < d or d == 1:
        return max(1, len(values))
    values = values / values[0]
    evidence = np.full(d, -np.inf)
    prior = log_kept = curvature = 0.0
    for rank in range(1, d):
        newest, later, earlier = values[rank - 1], values[rank:], values[: rank - 1]
        if newest - later[0] <= 1e-12 * newest:
            break  # The approximation is singular from a tie onwards.
        noise, free = later.mean(), d * rank - rank * (rank + 1) / 2
        half = (d - rank + 1) / 2
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        log_kept += math.log(newest)
        curvature += np.log(newest - later).sum() + np.log(1 / newest - 1 / earlier).sum()
        against_noise = (d - rank) * np.log(1 / noise - 1 / values[:rank]).sum()
        evidence[rank] = (
            prior
            - n / 2 * (log_kept + (d - rank) * math.log(noise))
            + (free + rank) / 2 * math.log(2 * math.pi / n)
            - (curvature + against_noise) / 2
        )
    if not np.isfinite(evidence).any():
        raise DataError(
            "-k mle cannot choose a rank, because the leading variances are equal. "
            "Give a count or a variance fraction."
        )
    return int(evidence.argmax())

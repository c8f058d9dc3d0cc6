"""Probabilistic PCA (Tipping and Bishop): x = mean + W·z + noise, with z standard normal."""

from __future__ import annotations

import numpy as np

from streampca.errors import DataError
from streampca.model.model import Model
from streampca.summaries.base import Array


def signal_variance(model: Model) -> Array:
    return np.maximum(model.explained_variance - model.noise_variance, 0)


def covariance(model: Model) -> Array:
    """W·Wᵀ + noise·I, in the input's units."""
    return _matrix(model, signal_variance(model), model.noise_variance, model.inverse_multipliers)


def precision(model: Model) -> Array:
    """The inverse of `covariance`; a pseudo-inverse where the model has null directions."""
    variances = signal_variance(model) + model.noise_variance
    outside = 1 / model.noise_variance if model.noise_variance else 0.0
    inside = 1 / np.where(variances > 0, variances, np.inf)
    return _matrix(model, inside - outside, outside, model.multipliers)


def latent_means(model: Model, coordinates: Array) -> Array:
    """E[z | x], from x's unwhitened scores."""
    variances = model.explained_variance
    return coordinates * (np.sqrt(signal_variance(model)) / np.where(variances > 0, variances, 1))


def sample(model: Model, n: int, rng: np.random.Generator) -> Array:
    if n < 0:
        raise DataError(f"Cannot draw {n} rows. Give a count of 0 or more.")
    latent = rng.standard_normal((n, model.n_components)) * np.sqrt(signal_variance(model))
    rows = rng.standard_normal((n, model.n_features)) * np.sqrt(model.noise_variance)
    rows += latent @ model.directions()
    return rows * model.inverse_multipliers + model.mean


def _matrix(model: Model, by_component: Array, diagonal: float, by_feature: Array) -> Array:
    matrix = (model.components.T * by_component) @ model.components
    matrix[np.diag_indices_from(matrix)] += diagonal
    matrix *= by_feature
    matrix *= by_feature[:, None]
    return matrix

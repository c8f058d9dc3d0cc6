"""The independent answer: a float64 SVD of the centred data."""

from typing import NamedTuple

import numpy as np


class Truth(NamedTuple):
    variances: np.ndarray
    components: np.ndarray
    scores: np.ndarray
    mean: np.ndarray


def oracle(rows, *, scale=False, center=True, feature_weights=1.0):
    rows = np.asarray(rows, dtype=np.float64)
    # A second subtraction removes the rounding of a large mean.
    shifted = rows - rows[0]
    centred = shifted - shifted.mean(axis=0)
    data = centred if center else rows
    if scale:
        deviations = centred.std(axis=0, ddof=1)
        data = data / np.where(deviations > 0, deviations, 1)
    data = data * feature_weights
    _, singular, components = np.linalg.svd(data, full_matrices=False)
    for component in components:
        size = np.abs(component)
        component *= np.sign(component[np.flatnonzero(size >= size.max() - 1e-6)[0]])
    mean = rows[0] + shifted.mean(axis=0)
    return Truth(singular**2 / (len(rows) - 1), components, data @ components.T, mean)


def planted(rng, n, d, variances, dtype=np.float64):
    """Rows whose sample variances along random directions are exactly those given."""
    rank = len(variances)
    left = rng.standard_normal((n, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((d, rank)))[0]
    return ((left * np.sqrt(np.asarray(variances) * (n - 1))) @ right.T).astype(dtype)


def assert_matches(model, truth, rtol=1e-10, *, vectors=True):
    """Variances agree, and so do the components whose variance is well apart from the others."""
    k = model.n_components
    np.testing.assert_allclose(model.explained_variance, truth.variances[:k], rtol=rtol)
    ratios = truth.variances[:k] / truth.variances.sum()
    np.testing.assert_allclose(model.explained_variance_ratio, ratios, rtol=2 * rtol)
    steps = -np.diff(truth.variances, prepend=np.inf, append=0)
    gaps = (np.minimum(steps[:-1], steps[1:]) / truth.variances[0])[:k]
    for j in np.flatnonzero(gaps > 1e-3) if vectors else ():
        assert np.abs(model.components[j] - truth.components[j]).max() < 10 * rtol / gaps[j]

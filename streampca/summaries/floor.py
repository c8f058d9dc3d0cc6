"""How low a scatter's wanted eigenvalues can lie, shown without an eigendecomposition."""

from __future__ import annotations

import numpy as np

from streampca.summaries.base import Array

_POWER_STEPS = 3
# Multiples of the least useful floor. A high floor spares later checks.
_AMPLE = (1e6, 1e3, 32, 4, 2, 1.25, 1)


def eigenvalue_floor(scatter: Array, count: int | None, least: float) -> float:
    """A value of at least `least` that `count` eigenvalues exceed (None for all), or else 0."""
    if count is not None and count < len(scatter):
        # Within any subspace the eigenvalues are no higher than the matrix's leading ones.
        basis = np.random.default_rng(0).standard_normal((len(scatter), count))
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(scatter @ basis)[0]
        scatter = basis.T @ scatter @ basis
    floor = 0.0
    multiples = list(_AMPLE)
    while multiples:
        middle = len(multiples) // 2
        if _exceeds(scatter, least * multiples[middle]):
            floor, multiples = least * multiples[middle], multiples[:middle]
        else:
            multiples = multiples[middle + 1 :]
    return floor


def _exceeds(matrix: Array, value: float) -> bool:
    shifted = matrix.copy()
    shifted[np.diag_indices_from(shifted)] -= value
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        return False
    return True

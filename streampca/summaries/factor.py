"""The SVD of a factor that may have a million columns, without copying it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streampca.summaries.arrays import Rows, float_dtype, on_host
from streampca.summaries.base import Array
from streampca.summaries.eigen import leading_eigenpairs
from streampca.summaries.panels import panels, polish_orthonormal
from streampca.summaries.spectrum import EPSILON

# A float64 Gram matrix gives eigenvalues down to this share of the largest to about 1e-10.
_GRAM_RANGE = 1e-6

Panels = Callable[[], Iterator[tuple[slice, Array]]]


def left_singular_pairs(stack: Rows, *, by_qr: bool) -> tuple[Array, Array, float]:
    """Falling squared singular values, left singular vectors as rows, and their epsilon."""
    if by_qr:
        values, axes = _by_qr(_panels_of(stack, None, None), len(stack))
        return values, axes, EPSILON**2
    values, axes = np.linalg.eigh(on_host(stack @ stack.T).astype(np.float64, copy=False))
    return np.maximum(values[::-1], 0), axes.T[::-1], float(np.finfo(float_dtype(stack)).eps)


def factor_eigenpairs(
    factor: Array,
    multipliers: Array | None,
    extra_row: Array | None,
    count: int,
    *,
    null_ratio: float,
) -> tuple[Array, Array, float]:
    """Leading eigenpairs of AᵀA, and the sum of its other eigenvalues.

    A is factor·diag(multipliers) above `extra_row`. Singular values below `null_ratio` of the
    largest count as zero, and their directions are left out.
    """
    size = len(factor) + (extra_row is not None)
    count = min(count, size)
    if count <= 0:
        return np.zeros(0), np.zeros((0, factor.shape[1])), 0.0
    columns = _panels_of(factor, multipliers, extra_row)
    gram = np.zeros((size, size))
    for _, panel in columns():
        gram += panel @ panel.T
    total = float(np.trace(gram))
    values, axes = leading_eigenpairs(gram, count)
    del gram
    rest = total - float(values.sum()) if count < size else 0.0
    if not values[-1] > _GRAM_RANGE * values[0] or (count < size and rest < _GRAM_RANGE * total):
        values, axes = _by_qr(columns, size)
        values = values[values > null_ratio**2 * values[0]]
        values, axes, rest = values[:count], axes[: len(values)][:count], values[count:].sum()
    mixing = axes / np.sqrt(values)[:, None]
    vectors = np.empty((len(values), factor.shape[1]))
    for where, panel in columns():
        vectors[:, where] = mixing @ panel
    return values, polish_orthonormal(vectors), float(rest)


def _panels_of(factor: Array, multipliers: Array | None, extra_row: Array | None) -> Panels:
    def float64_panels() -> Iterator[tuple[slice, Array]]:
        for where in panels(factor, at_least=min(len(factor), 1024) + 1):
            panel = factor[:, where] * (np.ones(1) if multipliers is None else multipliers[where])
            yield where, panel if extra_row is None else np.vstack([panel, extra_row[where]])

    return float64_panels


def _by_qr(columns: Panels, size: int) -> tuple[Array, Array]:
    triangle: Any = np.zeros((0, size))
    for _, panel in columns():
        triangle = np.linalg.qr(np.vstack([triangle, panel.T]), mode="r")
    _, singular, axes = np.linalg.svd(triangle)
    return np.pad(singular**2, (0, size - len(singular))), axes

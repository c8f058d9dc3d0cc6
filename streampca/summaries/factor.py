"""The SVD of a factor that may have a million columns, without copying it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.summaries.arrays import Rows, float_dtype, on_host
from streampca.summaries.base import Array
from streampca.summaries.covariance import PRODUCT_EPSILONS
from streampca.summaries.eigen import leading_eigenpairs
from streampca.summaries.panels import inner, panels, polish_orthonormal, recombine
from streampca.summaries.spectrum import EPSILON, ROUNDING_TOLERANCE, along

# A float64 Gram matrix gives eigenvalues down to this share of the largest to about 1e-10.
_GRAM_RANGE = 1e-6
# A float32 one is tried where the product is slow, and few of its eigenpairs are wanted.
_ROUGH_FROM_ROWS, _ROUGH_SHARE = 256, 0.25
_ROUGH_ROUNDING = PRODUCT_EPSILONS * float(np.finfo(np.float32).eps)


class Eigenpairs(NamedTuple):
    values: Array
    vectors: Array
    # The sum of the other eigenvalues.
    rest: float
    # What float32 products may have moved each value by, and their sum.
    rounding: Array | float = 0.0
    total_rounding: float = 0.0


def left_singular_pairs(stack: Rows, *, by_qr: bool) -> tuple[Array, Array, float]:
    """Falling squared singular values, left singular vectors as rows, and their epsilon."""
    if by_qr:
        return *Factor(stack).by_qr(), EPSILON**2
    values, axes = np.linalg.eigh(on_host(stack @ stack.T).astype(np.float64, copy=False))
    return np.maximum(values[::-1], 0), axes.T[::-1], float(np.finfo(float_dtype(stack)).eps)


@dataclass(frozen=True, eq=False)
class Factor:
    """The matrix A that is rows·diag(multipliers) above `extra_row`."""

    rows: Array
    multipliers: Array | None = None
    extra_row: Array | None = None

    @property
    def size(self) -> int:
        return len(self.rows) + (self.extra_row is not None)

    def eigenpairs(self, count: int, most: int, *, null_ratio: float) -> Eigenpairs:
        """The leading ones of AᵀA, whose rank is at most `most`.

        Singular values below `null_ratio` of the largest count as zero, and are left out.
        """
        most = min(most, self.size)
        if (count := min(count, most)) <= 0:
            return Eigenpairs(np.zeros(0), np.zeros((0, self.rows.shape[1])), 0.0)
        suits = self.size >= _ROUGH_FROM_ROWS and count <= _ROUGH_SHARE * self.size
        if suits and self.rows.dtype == np.float32 and (found := self._from_rough_gram(count)):
            return found
        gram = self._gram(np.float64)
        total = float(np.trace(gram))
        values, axes = leading_eigenpairs(gram, count)
        del gram
        rest = total - float(values.sum()) if count < most else 0.0
        if not values[-1] > _GRAM_RANGE * values[0] or (
            count < most and rest < _GRAM_RANGE * total
        ):
            values, axes = self.by_qr()
            values = values[values > null_ratio**2 * values[0]]
            values, axes, rest = values[:count], axes[: len(values)][:count], values[count:].sum()
        vectors = self._mixed(axes / np.sqrt(values)[:, None])
        return Eigenpairs(values, polish_orthonormal(vectors), float(rest))

    def by_qr(self) -> tuple[Array, Array]:
        triangle: Any = np.zeros((0, self.size))
        for _, panel in self._panels(np.float64, min(self.size, 1024) + 1):
            triangle = np.linalg.qr(np.vstack([triangle, panel.T]), mode="r")
        _, singular, axes = np.linalg.svd(triangle)
        return np.pad(singular**2, (0, self.size - len(singular))), axes

    def _from_rough_gram(self, count: int) -> Eigenpairs | None:
        """Float32 products find the subspace, and float64 ones the pairs within it."""
        with np.errstate(all="ignore"):
            gram = self._gram(np.float32)
        squares = gram.diagonal().copy()
        if not 1e-20 < (total := float(squares.sum())) < 1e30:
            return None
        values, axes = leading_eigenpairs(gram, count, tolerance=1e-7)
        del gram
        rounding = _ROUGH_ROUNDING * along(axes, squares)
        resolved = (2 * rounding < ROUNDING_TOLERANCE * values).all()
        if not resolved or total - values.sum() < 100 * _ROUGH_ROUNDING * total:
            return None
        vectors = self._mixed(axes)
        values, rotation = np.linalg.eigh(inner(vectors, vectors))
        recombine((rotation / np.sqrt(values)).T[::-1], vectors)
        rest = total - float(values.sum())
        vectors = polish_orthonormal(vectors)
        return Eigenpairs(values[::-1], vectors, rest, rounding, _ROUGH_ROUNDING * total)

    def _gram(self, dtype: Any) -> Array:
        gram = np.zeros((self.size, self.size))
        # Each panel costs a sweep over the result, so they are wider than it.
        for _, panel in self._panels(dtype, min(2 * self.size, 8192)):
            gram += panel @ panel.T
        return gram

    def _mixed(self, mixing: Array) -> Array:
        """mixing·A."""
        vectors = np.empty((len(mixing), self.rows.shape[1]))
        for where, panel in self._panels(np.float64, 256):
            vectors[:, where] = mixing @ panel
        return vectors

    def _panels(self, dtype: Any, at_least: int) -> Iterator[tuple[slice, Array]]:
        for where in panels(self.rows, at_least=at_least):
            panel = self.rows[:, where]
            if self.multipliers is not None:
                panel = np.multiply(panel, self.multipliers[where], np.empty(panel.shape, dtype))
            if self.extra_row is not None:
                panel = np.vstack([panel, self.extra_row[where]], dtype=dtype)
            yield where, panel.astype(dtype, copy=False)

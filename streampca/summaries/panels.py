"""Linear algebra on short, very wide matrices, a panel of columns at a time.

Panels let float32 rows be multiplied in float64, and rows be recombined in place, without a
second copy of the matrix.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.summaries.arrays import Rows, beside, namespace
from streampca.summaries.base import Array

_PANEL_VALUES = 2**19
_ORTHONORMALISING_ROUNDS = 3


def panels(*matrices: Rows, at_least: int = 256) -> Iterator[slice]:
    """A device takes a whole matrix at once."""
    columns = matrices[0].shape[1]
    step = max(at_least, _PANEL_VALUES // max(1, sum(matrix.shape[0] for matrix in matrices)))
    step = step if isinstance(matrices[0], np.ndarray) else columns
    return (slice(start, min(start + step, columns)) for start in range(0, columns, step))


def inner(left: Array, right: Array) -> Array:
    """left·rightᵀ in float64."""
    if left.dtype == right.dtype == np.float64:
        return left @ right.T
    total = np.zeros((len(left), len(right)))
    for panel in panels(left, right):
        ours = left[:, panel].astype(np.float64)
        total += ours @ (ours if left is right else right[:, panel].astype(np.float64)).T
    return total


def recombine(mixing: Array, rows: Rows) -> Rows:
    """mixing·rows, written over the first of `rows`."""
    count, mixing = len(mixing), beside(np.ascontiguousarray(mixing), rows)
    for panel in panels(rows):
        rows[:count, panel] = mixing @ rows[:, panel]
    return rows[:count, :]


def add_product(target: Rows, mixing: Rows, rows: Rows) -> None:
    """target += mixing·rows, all on one device."""
    mixing = namespace(rows).astype(mixing, rows.dtype, copy=False)
    for panel in panels(target):
        view = target[:, panel]
        view += mixing @ rows[:, panel]


def orthonormalise(rows: Array, against: Array) -> Array:
    """An orthonormal basis, in place, of what `rows` add to the orthonormal rows `against`."""
    floor = max((10 * np.finfo(rows.dtype).eps) ** 2, 1e-14)
    for round_ in range(_ORTHONORMALISING_ROUNDS):
        if not len(rows):
            break
        if round_ == 0:
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
            rows /= np.maximum(lengths, np.finfo(rows.dtype).tiny)[:, None].astype(rows.dtype)
        if len(against):
            add_product(rows, -(rows @ against.T), against)
        squares, mixing = np.linalg.eigh(inner(rows, rows))
        settled = squares[0] > 0.25
        if settled or round_ == _ORTHONORMALISING_ROUNDS - 1:
            # What still shrinks in the last round lies within `against`, or within the other rows.
            kept = squares > 0.25
            return recombine((mixing[:, kept] / np.sqrt(squares[kept])).T, rows)
        rows = recombine((mixing / np.sqrt(np.maximum(squares, floor))).T, rows)
    return rows


def polish_orthonormal(rows: Array) -> Array:
    """Gram–Schmidt in place for rows that are nearly orthonormal; earlier rows move least."""
    return recombine(np.linalg.inv(np.linalg.cholesky(inner(rows, rows))), rows)


def graded_root(matrix: Array) -> Array:
    """R with RᵀR = a Gram matrix, accurate relative to each entry's own row and column."""
    sizes = np.sqrt(np.maximum(np.diagonal(matrix), 0))
    divisors = np.where(sizes > 0, sizes, 1)
    values, vectors = np.linalg.eigh(matrix / divisors / divisors[:, None])
    vectors *= np.sqrt(np.maximum(values, 0))
    vectors *= sizes[:, None]
    return np.ascontiguousarray(vectors.T[::-1])


def graded_eigh(matrix: Array, *, vectors: bool = True) -> tuple[Array, Array]:
    """Falling eigenvalues and eigenvector rows, keeping small values beside very large ones."""
    diagonal = np.diagonal(matrix)
    if diagonal.min() > 1e-9 * diagonal.max():
        values, axes = (
            np.linalg.eigh(matrix) if vectors else (np.linalg.eigvalsh(matrix), matrix[:0])
        )
        return np.maximum(values[::-1], 0), axes.T[::-1]
    from scipy.linalg.lapack import dpstrf

    # Pivoting takes the large directions first, so rounding noise in null ones cannot reach them.
    triangle, pivots, rank, _ = dpstrf(matrix, tol=0.0)
    root = np.zeros_like(matrix)
    root[:rank, pivots - 1] = np.triu(triangle)[:rank]
    _, singular, axes = np.linalg.svd(root)
    return singular**2, axes

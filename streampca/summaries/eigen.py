"""The leading eigenpairs of a matrix in memory, to full precision, by the cheapest route."""

from __future__ import annotations

from contextlib import nullcontext

import numpy as np

from streampca.blas import blas_threads
from streampca.stopping import killable
from streampca.summaries.base import Array
from streampca.summaries.krylov import Krylov
from streampca.summaries.panels import orthonormalise
from streampca.summaries.spectrum import EPSILON

# Up to here a full decomposition costs less than importing scipy.
_SMALL = 1200
_THREADED = 500
_EXTRA_DIRECTIONS = 16
_BLOCKS_HELD = 6
_USUAL_STEPS = 12


def eigen_bytes(size: int, count: int) -> int:
    """The memory that `leading_eigenpairs` needs beside the matrix."""
    if size <= _SMALL:
        return 8 * 4 * size * size
    return 40_000_000 + 8 * size * min(2 * size, (_BLOCKS_HELD + 4) * (count + _EXTRA_DIRECTIONS))


def leading_eigenpairs(matrix: Array, count: int, tolerance: float = 1e-11) -> tuple[Array, Array]:
    """Falling eigenvalues and eigenvector rows. The matrix may be overwritten.

    No residual exceeds `tolerance` of its eigenvalue, rounding aside.
    """
    size = len(matrix)
    # Woken threads go on spinning for a tenth of a second, which costs more than they save.
    with blas_threads(1) if size <= _THREADED else nullcontext():
        steps = _affordable_steps(size, count)
        if count and steps >= _USUAL_STEPS and (found := _iterate(matrix, count, tolerance, steps)):
            return found
        if size <= _SMALL or count == 0:
            values, vectors = np.linalg.eigh(matrix if count else matrix[:0, :0])
            return values[::-1][:count], vectors.T[::-1][:count].reshape(count, size)
    from scipy.linalg import eigh

    subset = (size - count, size - 1) if count <= size // 4 else None
    with killable():
        values, vectors = eigh(
            matrix.T, subset_by_index=subset, driver="evr", overwrite_a=True, check_finite=False
        )
    return values[::-1][:count], vectors.T[::-1][:count]


def _affordable_steps(size: int, count: int) -> int:
    """How many steps take as long as a direct solver, by timings in units of an operation."""
    width = count + _EXTRA_DIRECTIONS
    step = 2 * size**2 * width + 120 * size * width**2 + 2700 * width**3 + 3e7
    return int((9 if size <= _SMALL else 3) * size**3 / step)


def _iterate(matrix: Array, count: int, tolerance: float, steps: int) -> tuple[Array, Array] | None:
    """Gives up where the spectrum is so flat that a direct solver will be quicker."""
    size, width = len(matrix), count + _EXTRA_DIRECTIONS
    start = np.random.default_rng(0).standard_normal((width, size))
    krylov = Krylov(orthonormalise(start, start[:0]), _BLOCKS_HELD * width)
    # Residuals are squared, which could overflow or underflow in the matrix's own units.
    unit = float(matrix.diagonal().max()) or 1.0
    for _ in range(steps):
        krylov.absorb(krylov.block @ matrix / unit)
        residuals = np.linalg.norm(krylov.residuals[:, :count], axis=0)
        allowed = tolerance * krylov.values[:count] + 4 * EPSILON * krylov.values[0]
        if (residuals <= allowed).all() or not krylov.advance():
            return krylov.values[:count] * unit, krylov.vectors(count)
    return None

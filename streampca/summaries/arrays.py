"""The few array operations that differ between numpy and an accelerator.

The mathematics is written once, in the array API, and runs wherever its block lies. Vectors and
small matrices stay in numpy. Beyond the standard, it assumes that slices are views.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A numpy array, one on a device, or where a function says so a scipy CSR array.
Rows = Any
# A block of this many values stays in the cache between its several sweeps.
CACHED_VALUES = 2**18
# numpy pays for each row of a broadcast, so short rows are joined into runs of this length.
_RUN_LENGTH = 8192
_SUMMED_SQUARES = 2048
# The rounding bounds assume that float32 sums run over about this many rows. BLAS keeps to that
# in a matrix product, but not in a product with a vector, and narrow blocks are very long.
_SUMMED_ROWS = 512
_NARROW = 16
_LOOKUPS = 2**15
_BATCH_VALUES = 2**24
# Rows a power of two apart share cache sets, which slows the mirroring of a symmetric product.
_PADDING = 16


def namespace(array: Rows) -> Any:
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def is_sparse(array: Rows) -> bool:
    return hasattr(array, "indptr")


def float_dtype(array: Rows) -> np.dtype[Any]:
    """Of float32 or float64 rows, in numpy's terms."""
    return np.dtype(np.float32 if array.dtype == namespace(array).float32 else np.float64)


def on_host(array: Rows) -> Array:
    if isinstance(array, np.ndarray):
        return array
    return array.get() if hasattr(array, "get") else np.from_dlpack(array, device="cpu", copy=True)


def beside(array: Rows, like: Rows, dtype: Any = None) -> Rows:
    """The array on the device of `like`, in that one's dtype unless another is given."""
    xp = namespace(like)
    dtype = like.dtype if dtype is None else getattr(xp, np.dtype(dtype).name)
    if xp is np:
        return np.asarray(on_host(array), dtype)
    return xp.asarray(array, dtype=dtype, device=like.device)


def empty_beside(like: Rows, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Rows:
    xp = namespace(like)
    return xp.empty(shape, dtype=getattr(xp, dtype.name), device=like.device)


class Workspace:
    """Memory that is kept between blocks, since fresh pages and transfers are slow."""

    def __init__(self) -> None:
        self._buffer: Rows = None
        self._kind: Any = None
        self._copies: dict[int, tuple[Array, Rows]] = {}

    def take(self, shape: tuple[int, int], dtype: np.dtype[Any], like: Rows = None) -> Rows:
        like = np.empty(0) if like is None else like
        kind = (shape[1], dtype, str(like.device))
        if kind != self._kind or self._buffer.shape[0] < shape[0]:
            self._buffer = None
            self._buffer, self._kind = empty_beside(like, shape, dtype), kind
        return self._buffer[: shape[0], :]

    def beside(self, array: Array, like: Rows) -> Rows:
        """As `beside`, for an array that does not change."""
        if isinstance(like, np.ndarray):
            return array
        if id(array) not in self._copies:
            self._copies[id(array)] = array, beside(array, like)
        return self._copies[id(array)][1]


def widen_halves(values: Array, out: Array) -> Array:
    """out[...] = values, both contiguous. A table is three times as fast as numpy's conversion."""
    table, bits, flat = _halves(out.dtype), values.reshape(-1).view(np.uint16), out.reshape(-1)
    # In steps, since the indices are first widened too.
    for start in range(0, len(bits), _LOOKUPS):
        table.take(bits[start : start + _LOOKUPS], out=flat[start : start + _LOOKUPS], mode="wrap")
    return out


@cache
def _halves(dtype: np.dtype[Any]) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(dtype)


def subtract_row(values: Rows, row: Rows, out: Rows) -> Rows:
    """values − row, computed in the dtype of `out`."""
    if not isinstance(out, np.ndarray):
        out[...] = namespace(out).astype(values, out.dtype, copy=False)
        out -= row
        return out
    if values.dtype == np.float16 and values.flags.c_contiguous and values.size >= _LOOKUPS:
        values = widen_halves(values, out)
    run = _RUN_LENGTH // len(row)
    whole = len(values) // run * run if run > 1 and values.flags.c_contiguous else 0
    if whole:
        runs, joined = (-1, run * len(row)), np.tile(row, run)
        target = out[:whole].reshape(runs)
        np.subtract(values[:whole].reshape(runs), joined, out=target, dtype=out.dtype)
    if whole < len(values):
        np.subtract(values[whole:], row, out=out[whole:], dtype=out.dtype)
    return out


def gram(rows: Rows, workspace: Workspace) -> Rows:
    """rowsᵀ·rows, valid until the workspace is used again."""
    n, d = rows.shape
    if is_sparse(rows):
        return (rows.T.tocsr() @ rows).toarray(out=workspace.take((d, d), rows.dtype))
    if isinstance(rows, np.ndarray) and d >= _NARROW:
        # One buffer on both sides makes numpy call syrk, which does half the work.
        return np.matmul(rows.T, rows, out=workspace.take((d, d + _PADDING), rows.dtype)[:, :d])
    # BLAS is slow on a few columns unless they come in fours, so such rows are laid side by side.
    abreast = 4 // math.gcd(d, 4) if d < _NARROW else 1
    slab_rows, width = abreast * _SUMMED_ROWS, abreast * d
    xp, whole = namespace(rows), n - n % slab_rows
    rest = rows[whole:, :] if whole < n else rows[:0, :]
    total = xp.astype(rest.T @ rest, xp.float64, copy=False)
    step = slab_rows * max(1, _BATCH_VALUES // width**2)
    for start in range(0, whole, step):
        slabs = xp.reshape(rows[start : min(start + step, whole), :], (-1, _SUMMED_ROWS, width))
        products = xp.sum(slabs.mT @ slabs, axis=0, dtype=xp.float64)
        for first in range(0, width, d):
            total += products[first : first + d, first : first + d]
    return total


def column_sums(factors: Rows, rows: Rows) -> Array:
    """factors·rows, in float64."""
    xp, (n, d) = namespace(rows), rows.shape
    whole = n - n % _SUMMED_ROWS
    total = np.zeros(d)
    if whole < n:
        total += on_host(factors[whole:] @ rows[whole:, :])
    if whole:
        runs = xp.reshape(factors[:whole], (-1, 1, _SUMMED_ROWS))
        slabs = xp.reshape(rows[:whole, :], (-1, _SUMMED_ROWS, d))
        total += on_host(xp.sum(runs @ slabs, axis=(0, 1), dtype=xp.float64))
    return total


def diagonal(matrix: Rows) -> Array:
    return on_host(namespace(matrix).linalg.diagonal(matrix)).astype(np.float64)


def squares_along(rows: Rows, axis: int) -> Array:
    """The sum of squares of each column (axis 0) or each row (axis 1)."""
    if is_sparse(rows):
        return rows.power(2).sum(axis=axis)
    if isinstance(rows, np.ndarray):
        return np.vecdot(rows, rows) if axis else np.einsum("ij,ij->j", rows, rows)
    return on_host(namespace(rows).sum(rows * rows, axis=axis))


def sum_of_squares(rows: Rows) -> float:
    if not isinstance(rows, np.ndarray):
        return float(squares_along(rows, 1).sum(dtype=np.float64))
    # BLAS sums a run of float32 squares accurately, and float64 sums the runs.
    flat = rows.reshape(-1)
    whole = len(flat) - len(flat) % _SUMMED_SQUARES
    total = float(flat[whole:] @ flat[whole:])
    if whole:
        total += float(
            squares_along(flat[:whole].reshape(-1, _SUMMED_SQUARES), 1).sum(dtype=np.float64)
        )
    return total


def take(rows: Rows, which: Array, axis: int) -> Rows:
    """`which` is a numpy mask."""
    if is_sparse(rows):
        return rows[:, which] if axis else rows[which]
    indices = beside(np.flatnonzero(which), rows, np.int64)
    return namespace(rows).take(rows, indices, axis=axis)

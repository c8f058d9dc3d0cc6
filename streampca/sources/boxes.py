"""Copying boxes of arrays: across layouts, and through a temporary file."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.sources.scratch_copy import ScratchFile

Fill = Callable[[tuple[int, ...], NDArray[Any]], None]
"""`fill(corner, out)` copies the box at `corner` into `out`, C-contiguous in the stored dtype."""

_TILE_COLUMNS, _CACHE_WAYS = 64, 8
_SHORT_RUN_BYTES = 256


def box_slices(corner: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(first, first + size) for first, size in zip(corner, shape, strict=True))


def chunk_grid(shape: tuple[int, ...], chunks: tuple[int, ...]) -> tuple[int, ...]:
    """How many chunks lie along each axis."""
    return tuple(-(-size // chunk) for size, chunk in zip(shape, chunks, strict=True))


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8).data


def copy_tiled(target: NDArray[Any], values: NDArray[Any]) -> None:
    """`target[...] = values`, in strips that stay in cache where the copy transposes."""
    width = values.shape[-1]
    transposes = abs(values.strides[-1]) > abs(values.strides[0])
    # Columns that lie a power of two apart share cache sets, which hold only a few of them.
    tile = _TILE_COLUMNS if values.strides[-1] % 1024 else _CACHE_WAYS
    step = tile if transposes and values.size >= 64 * width else width
    with np.errstate(over="ignore"):  # A long double beyond float64 is reported as infinite.
        for first in range(0, width, step):
            target[..., first : first + step] = values[..., first : first + step]


def assemble(out: NDArray[Any], chunks: NDArray[Any], within: tuple[int, ...]) -> None:
    """Lay chunks, shaped (*grid, *chunk), side by side. `out` starts at `within` the first one."""
    ndim = out.ndim
    interleaved = [axis for a in range(ndim) for axis in (a, ndim + a)]
    per_axis = map(_stretches, within, out.shape, chunks.shape[ndim:])
    for stretches in itertools.product(*per_axis):
        places, cells, insides = zip(*stretches, strict=True)
        values = chunks[cells + insides].transpose(interleaved)
        target = out[places].reshape(values.shape)
        if values.shape[-1] > 1 and (run := values.shape[-1] * out.itemsize) <= _SHORT_RUN_BYTES:
            # numpy copies one opaque item faster than it starts a loop over a short row.
            target, values = target.view(f"V{run}"), values.view(f"V{run}")
        target[...] = values


def _stretches(start: int, length: int, chunk: int) -> list[tuple[slice, slice, slice]]:
    """An axis as a partial chunk, whole ones and a partial one: (in out, in grid, in chunk)."""
    stop = start + length
    cuts = sorted(
        {start, min(stop, -(-start // chunk) * chunk), max(start, stop - stop % chunk), stop}
    )
    return [
        (
            slice(low - start, high - start),
            slice(low // chunk, -(-high // chunk)),
            slice(low % chunk, (high - 1) % chunk + 1),
        )
        for low, high in itertools.pairwise(cuts)
    ]


@contextmanager
def spooled(
    fill: Fill,
    corner: tuple[int, ...],
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: np.dtype[Any],
    axis: int,
    scratch: Path | None,
    name: str,
) -> Iterator[Fill]:
    """Decode a band of chunks too large for memory into a file, and fill its slabs from there.

    The band is one chunk deep along `axis`, and slabs span its other axes. Without the file,
    every slab would decode every chunk again.
    """

    def pieces() -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        for origin in itertools.product(*map(range, itertools.repeat(0), shape, chunks)):
            extent = (min(c, n - o) for o, n, c in zip(origin, shape, chunks, strict=True))
            yield origin, tuple(extent)

    def fill_slab(slab_corner: tuple[int, ...], out: NDArray[Any]) -> None:
        offset = 0
        for origin, extent in pieces():
            across = (*extent[:axis], out.shape[axis], *extent[axis + 1 :])
            target = np.moveaxis(out[box_slices(origin, across)], axis, 0)
            start = offset + (slab_corner[axis] - corner[axis]) * target[:1].nbytes
            target[...] = file.read(start, target.size, dtype).reshape(target.shape)
            offset += math.prod(extent) * dtype.itemsize

    file, end = ScratchFile(scratch, name), 0
    buffer = np.empty(math.prod(chunks), dtype)
    for origin, extent in pieces():
        chunk = buffer[: math.prod(extent)].reshape(extent)
        fill(tuple(a + b for a, b in zip(corner, origin, strict=True)), chunk)
        file.write(end, np.moveaxis(chunk, axis, 0).ravel())
        end += chunk.nbytes
    try:
        yield fill_slab
    finally:
        file.close()

"""NumPy arrays, in memory or mapped from a file."""

from __future__ import annotations

import mmap
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.sources.base import Block, Part, Request, Source, real_dtype, row_parts
from streampca.sources.boxes import copy_tiled
from streampca.sources.dense import row_axes
from streampca.sources.members import refuse_named_weights

_NAME = "the array"
_WINDOW_BYTES = 2**22
# The kernel may map a whole huge page around the byte that was touched.
_HUGE_PAGE = 2**21
_LINUX_MADV_PAGEOUT = 21


def open_object(data: Any, request: Request) -> Source:
    try:
        values = np.asanyarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(
            f"Cannot make an array of the {type(data).__name__}: {error}. "
            "Give rows of numbers, all of one length."
        ) from None
    refuse_named_weights(request)
    return ArraySource(values, request.sample_axis)


class ArraySource(Source):
    n_rows: int

    def __init__(self, values: NDArray[Any], sample_axis: int = 0, name: str = _NAME) -> None:
        self.name, self.shape = name, values.shape
        self.dtype = real_dtype(values.dtype, name)
        axes, self.features = row_axes(values.shape, sample_axis, name)
        self.values = np.asarray(values).transpose(axes)
        self.n_rows = len(self.values)
        self.mask = None
        if hasattr(values, "mask") and np.ma.getmask(values) is not np.ma.nomask:
            self.mask = np.ma.getmaskarray(values).transpose(axes)
            self.dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float64)

    def parts(self) -> list[Part]:
        return row_parts(self.n_rows, self.features.count * self.dtype.itemsize)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        pages = _Pages.under(self.values)
        ready = self._is_ready()
        buffer = np.empty((0 if ready else min(rows, part.rows), self.features.count), self.dtype)
        for start in range(part.start, part.stop, rows):
            piece = self.values[start : min(start + rows, part.stop)]
            if ready:
                yield Block(piece.reshape(len(piece), -1))
                if pages:
                    pages.release(piece)
                continue
            target = buffer[: len(piece)].reshape(piece.shape)
            (pages.copy if pages else copy_tiled)(target, piece)
            if self.mask is not None:
                np.copyto(target, np.nan, where=self.mask[start : start + len(piece)])
            yield Block(buffer[: len(piece)])

    def reader_bytes(self, rows: int) -> int:
        mapped = _WINDOW_BYTES + 2 * _HUGE_PAGE if _Pages.under(self.values) else 0
        return super().reader_bytes(max(1, min(rows, self.n_rows))) + mapped

    def describe(self) -> dict[str, Any]:
        return {"format": "numpy", "shape": list(self.shape), "dtype": self.dtype.name}

    def _is_ready(self) -> bool:
        plain = self.mask is None and self.values.dtype == self.dtype
        return plain and self.values.flags.c_contiguous and self.values.flags.aligned


class _Pages:
    """A memory map's pages count as resident once touched, so they are handed back after use."""

    def __init__(self, mapping: mmap.mmap, advice: int) -> None:
        self.mapping, self.advice = mapping, advice
        self.origin = byte_bounds(np.frombuffer(mapping, np.uint8))[0]

    @classmethod
    def under(cls, values: Any) -> _Pages | None:
        shared = False
        while isinstance(values, np.ndarray):
            shared = isinstance(values, np.memmap) and values.mode != "c"
            values = values.base
        if not isinstance(values, mmap.mmap) or not hasattr(mmap, "MADV_DONTNEED"):
            return None
        if shared:
            return cls(values, mmap.MADV_DONTNEED)
        # Dropping the pages of a private map would lose the caller's changes to them.
        return cls(values, _LINUX_MADV_PAGEOUT) if sys.platform == "linux" else None

    def release(self, piece: NDArray[Any]) -> None:
        low, high = (bound - self.origin for bound in byte_bounds(piece))
        low = max(0, low - _HUGE_PAGE) // mmap.PAGESIZE * mmap.PAGESIZE
        with suppress(OSError):  # Advice may be declined, as for locked pages.
            self.mapping.madvise(self.advice, low, high - low)

    def copy(self, target: NDArray[Any], piece: NDArray[Any]) -> None:
        """Copy a window of the map at a time, since a strided block may span all of it."""
        low, high = byte_bounds(piece)
        if high - low <= _WINDOW_BYTES:
            copy_tiled(target, piece)
            self.release(piece)
            return
        axis = max(range(piece.ndim), key=lambda a: abs(piece.strides[a]) * (piece.shape[a] > 1))
        for halves in zip(*(np.array_split(a, 2, axis) for a in (target, piece)), strict=True):
            self.copy(*halves)

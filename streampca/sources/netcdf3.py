"""Where each variable lies in a NetCDF-3 file: classic, 64-bit offset or CDF-5.

The NetCDF library reads a truncated file as zeros and is not thread safe, and scipy's reader loads
or maps the whole file. With the offsets, a read is a plain read.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import PART_BYTES
from streampca.sources.boxes import Fill
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import Storage

_TYPES = dict(enumerate(("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"), 1))
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


class Extent(NamedTuple):
    """A variable. Each index of its first axis is a run of bytes, `stride` after the last."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]
    offset: int
    stride: int

    @property
    def run_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        runs = self.shape[0] if self.shape else 1
        return self.offset + (runs - 1) * self.stride + self.run_bytes if runs else 0


def read_header(file: IO[bytes], name: str) -> dict[str, Extent]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    try:
        extents = _Header(file, size).extents()
    except (ValueError, LookupError):
        raise DataError(
            f"{name} is not a NetCDF file, or its header is damaged. Copy or write it again."
        ) from None
    needed = max((extent.end for extent in extents.values()), default=0)
    if size < needed:
        raise DataError(
            f"{name} is truncated: its header describes {needed:,} bytes, and it has {size:,}. "
            "Copy or write it again."
        )
    return extents


class _Header:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left = file, size
        widths = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
        self._count_bytes, self._offset_bytes = widths[self._bytes(4)]

    def extents(self) -> dict[str, Extent]:
        records = self._count()
        dims = [(self._name(), self._count()) for _ in self._list(_DIMENSIONS)]
        self._attributes()
        extents = {}
        for _ in self._list(_VARIABLES):
            name = self._name()
            axes = [dims[self._count()] for _ in range(self._count())]
            attrs, dtype = self._attributes(), self._dtype()
            self._count()  # The variable's size, which overflows for large ones.
            names, shape = tuple(dim for dim, _ in axes), tuple(size for _, size in axes)
            extent = Extent(names, shape, dtype, attrs, self._number(self._offset_bytes), 0)
            extents[name] = extent._replace(stride=extent.run_bytes)
        # The variables along the unlimited dimension, of length 0 here, are interleaved.
        growing = {name: extent for name, extent in extents.items() if extent.shape[:1] == (0,)}
        runs = [extent.run_bytes for extent in growing.values()]
        stride = runs[0] if len(runs) == 1 else sum(run + -run % 4 for run in runs)
        for name, extent in growing.items():
            extents[name] = extent._replace(shape=(records, *extent.shape[1:]), stride=stride)
        return extents

    def _attributes(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), self._dtype()
            data = self._bytes(self._count() * dtype.itemsize)
            attrs[name] = data.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(data, dtype)
        return attrs

    def _list(self, tag: int) -> range:
        found, count = self._number(4), self._count()
        if (count and found != tag) or 8 * count > self._left:
            raise ValueError
        return range(count)

    def _name(self) -> str:
        if not (name := self._bytes(self._count())):
            raise ValueError
        return name.decode(errors="replace")

    def _dtype(self) -> np.dtype[Any]:
        return np.dtype(">" + _TYPES[self._number(4)])

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, width: int) -> int:
        return int.from_bytes(self._bytes(width), "big")

    def _bytes(self, count: int) -> bytes:
        padded = count + -count % 4
        self._left -= padded
        if self._left < 0:
            raise ValueError
        return self._file.read(padded)[:count]


def storage(location: Location, extent: Extent) -> Storage:
    """A variable's values; a scalar's as a vector of one."""
    if extent.stride == extent.run_bytes:
        return Contiguous(location, extent.offset, extent.shape or (1,), extent.dtype)
    return _Records(location, extent)


class _Records(Storage):
    """A variable whose records alternate with those of others."""

    def __init__(self, location: Location, extent: Extent) -> None:
        self._location, self._extent = location, extent
        self.shape, self.dtype = extent.shape, extent.dtype

    @contextmanager
    def open(self) -> Iterator[Fill]:
        yield self._fill

    def working_bytes(self, box: tuple[int, ...]) -> int:
        return self._table(0, box[0]).working_bytes(
            (box[0], math.prod(box[1:]) * self.dtype.itemsize)
        )

    def efficient_bytes(self, axis: int) -> int:
        return PART_BYTES if axis else self._table(0, 1).efficient_bytes(0)

    def _table(self, first: int, count: int, skip: int = 0) -> Contiguous:
        """Records as rows of bytes, in which this variable is a range of columns."""
        offset, stride = self._extent.offset, self._extent.stride
        shape = (count, stride)
        return Contiguous(self._location, offset + first * stride + skip, shape, np.dtype(np.uint8))

    def _fill(self, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        if out.shape[2:] == self.shape[2:]:
            skip = sum(corner[1:2]) * math.prod(self.shape[2:]) * self.dtype.itemsize
            with self._table(corner[0], len(out), skip).open() as fill:
                fill((0, 0), out.reshape(len(out), -1).view(np.uint8))
            return
        for record, values in enumerate(out, corner[0]):
            offset = self._extent.offset + record * self._extent.stride
            with Contiguous(self._location, offset, self.shape[1:], self.dtype).open() as fill:
                fill(corner[1:], values)

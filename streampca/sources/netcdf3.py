"""Where each variable lies in a NetCDF-3 file: classic, 64-bit offset or CDF-5.

No library serves. The NetCDF library reads a truncated file as zeros and is not thread safe.
scipy's reader lacks CDF-5, and loads or maps the whole file. With the offsets, a read is a plain
read, from a disk or a URL.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import PART_BYTES, Request, Source
from streampca.sources.boxes import Fill
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import DenseSource, Storage
from streampca.sources.grid_variables import Variable, plain_attributes

_TYPES = dict(enumerate(("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"), 1))
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


@dataclass
class _Classic(Variable):
    """Each index of its first axis is a run of bytes, `stride` after the last."""

    location: Location
    offset: int
    stride: int = 0

    @property
    def run_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def end(self) -> int:
        runs = self.shape[0] if self.shape else 1
        return self.offset + (runs - 1) * self.stride + self.run_bytes if runs else 0

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        storage = self._storage()
        start, stop, _ = rows.indices(storage.shape[0])
        values = np.empty((stop - start, *storage.shape[1:]), self.dtype)
        if values.size:
            with storage.open() as fill:
                fill((start,) + (0,) * (values.ndim - 1), values)
        return values.reshape(values.shape[: len(self.shape)])

    def source(self, request: Request) -> Source:
        return DenseSource(self.name, self._storage(), request, {})

    def _storage(self) -> Storage:
        """A scalar's is a vector of one."""
        if self.stride == self.run_bytes:
            return Contiguous(self.location, self.offset, self.shape or (1,), self.dtype)
        return _Records(self.location, self.offset, self.stride, self.shape, self.dtype)


def in_netcdf3(location: Location) -> dict[str, Variable]:
    name, size = location.name, location.byte_count()
    try:
        with location.open() as file:
            variables = _Header(file, size).variables(location)
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {name}: {location.explain(error)}.") from None
    except (ValueError, LookupError):
        raise DataError(
            f"{name} is not a NetCDF file, or its header is damaged. Copy or write it again."
        ) from None
    needed = max((variable.end for variable in variables.values()), default=0)
    if size < needed:
        raise DataError(
            f"{name} is truncated: its header describes {needed:,} bytes, and it has {size:,}. "
            "Copy or write it again."
        )
    return dict(variables)


class _Header:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._left = file, size
        widths = {b"CDF\x01": (4, 4), b"CDF\x02": (4, 8), b"CDF\x05": (8, 8)}
        self._count_bytes, self._offset_bytes = widths[self._bytes(4)]

    def variables(self, location: Location) -> dict[str, _Classic]:
        records = self._count()
        dims = [(self._name(), self._count()) for _ in self._list(_DIMENSIONS)]
        self._attributes()
        variables = {}
        for _ in self._list(_VARIABLES):
            key = self._name()
            axes = [dims[self._count()] for _ in range(self._count())]
            attrs, dtype = self._attributes(), self._dtype()
            self._count()  # The variable's size, which overflows for large ones.
            names, shape = tuple(dim for dim, _ in axes), tuple(size for _, size in axes)
            name, offset = f"{location.name}:{key}", self._number(self._offset_bytes)
            variables[key] = _Classic(name, names, shape, dtype, attrs, location, offset)
        # The variables along the unlimited dimension, of length 0 here, are interleaved.
        runs = [v.run_bytes for v in variables.values() if v.shape[:1] == (0,)]
        stride = runs[0] if len(runs) == 1 else sum(run + -run % 4 for run in runs)
        for variable in variables.values():
            variable.stride = variable.run_bytes
            if variable.shape[:1] == (0,):
                variable.shape, variable.stride = (records, *variable.shape[1:]), stride
        return variables

    def _attributes(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), self._dtype()
            data = self._bytes(self._count() * dtype.itemsize)
            attrs[name] = data.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(data, dtype)
        return plain_attributes(attrs)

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


@dataclass
class _Records(Storage):
    """A variable whose records alternate with those of others."""

    location: Location
    offset: int
    stride: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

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
        offset = self.offset + first * self.stride + skip
        return Contiguous(self.location, offset, (count, self.stride), np.dtype(np.uint8))

    def _fill(self, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        if out.shape[2:] == self.shape[2:]:
            skip = sum(corner[1:2]) * math.prod(self.shape[2:]) * self.dtype.itemsize
            with self._table(corner[0], len(out), skip).open() as fill:
                fill((0, 0), out.reshape(len(out), -1).view(np.uint8))
            return
        for record, values in enumerate(out, corner[0]):
            offset = self.offset + record * self.stride
            with Contiguous(self.location, offset, self.shape[1:], self.dtype).open() as fill:
                fill(corner[1:], values)

"""The variables of an xarray object: in memory, on dask, or still in their file."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import redact
from streampca.sources import formats
from streampca.sources.base import Request, Source
from streampca.sources.boxes import Fill, box_slices
from streampca.sources.dense import DenseSource, Storage
from streampca.sources.grid_variables import Variable, plain_attributes

# The NetCDF C library, which may be behind a lazy xarray object, is not thread safe.
_LAZY_LOCK = threading.Lock()


@dataclass
class _Held(Variable):
    variable: Any

    in_file = False

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        return _load(self.name, self.variable, (rows,) if self.shape else ())

    def source(self, request: Request) -> Source:
        if math.isnan(math.prod(self.shape)):
            raise DataError(
                f"{self.name} has dask chunks of unknown size. Call compute_chunk_sizes() on the "
                "dask array first, or give that array itself."
            )
        if self.variable.chunks is None and not self.variable._in_memory:
            return DenseSource(self.name, _Lazy(self.name, self.variable), request, {})
        source = formats.open_object(self.variable.data, request)
        source.name = self.name
        return source


def in_xarray(
    name: str, variables: Mapping[Any, Any], data: Collection[Any]
) -> dict[str, Variable]:
    """`data` names the data variables, and the others are coordinates."""
    held: dict[str, Variable] = {
        str(key): _Held(
            f"{name}'s {str(key)!r}",
            tuple(map(str, variable.dims)),
            variable.shape,
            variable.dtype if isinstance(variable.dtype, np.dtype) else np.dtype(object),
            plain_attributes(variable.attrs),
            variable,
        )
        for key, variable in variables.items()
    }
    coordinates = [str(key) for key in variables if key not in data]
    for key in data:
        attrs = held[str(key)].attrs
        attrs["coordinates"] = coordinates + str(attrs.get("coordinates", "")).split()
    return held


def _load(name: str, variable: Any, box: tuple[slice, ...]) -> NDArray[Any]:
    try:
        with _LAZY_LOCK:
            return np.asarray(variable[box].values)
    except Exception as error:  # Each of xarray's backends has its own.
        raise DataError(f"xarray cannot read {name}: {redact(str(error))}.") from None


class _Lazy(Storage):
    """A variable that xarray has yet to read from its file."""

    def __init__(self, name: str, variable: Any) -> None:
        self._name, self._variable = name, variable
        self.shape, self.dtype = variable.shape, variable.dtype
        sizes = variable.encoding.get("preferred_chunks", {})
        self._chunk_bytes = 8 * math.prod(size for size in sizes.values() if isinstance(size, int))
        if all(isinstance(sizes.get(dim), int) for dim in variable.dims):
            self.chunks = tuple(sizes[dim] for dim in variable.dims)

    @contextmanager
    def open(self) -> Iterator[Fill]:
        yield self._fill

    def working_bytes(self, box: tuple[int, ...]) -> int:
        # xarray's decoding copies the box, and the NetCDF library caches up to 64 MiB of chunks.
        cache = 2**26 + 2 * self._chunk_bytes if self.chunks else 0
        return 4 * math.prod(box) * self.dtype.itemsize + cache

    def efficient_bytes(self, axis: int) -> int:
        return 2**21

    def _fill(self, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        out[...] = _load(self._name, self._variable, box_slices(corner, out.shape))

"""An HDF5 file or a zarr store, for the conventions that can live in either."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import Request
from streampca.sources.dense import DenseSource
from streampca.sources.labels import Labels, plain_labels
from streampca.sources.vectors import Vector

# Decoders hold several copies of all the chunks that one request touches.
_DECODED_AT_ONCE = 2**19


@dataclass(frozen=True)
class Container:
    location: Location
    kind: str
    """The module that reads it, "hdf5" or "zarr"; or "netcdf" for NetCDF-3, which is neither."""

    @classmethod
    def at(cls, location: Location) -> Container:
        if location.is_directory():
            return cls(location, "zarr")
        with location.open() as file:
            head = file.read(3)
        return cls(location, {b"PK\x03": "zarr", b"CDF": "netcdf"}.get(head, "hdf5"))

    def root(self) -> AbstractContextManager[Any]:
        return self._reader().open_root(self.location)

    def array(self, path: str, request: Request) -> DenseSource:
        """One array as stored. Weights are a convention's to find."""
        plain = Request(sample_axis=request.sample_axis, scratch=request.scratch)
        return self._reader().open_member(self.location, path, plain)

    def sparse_vectors(self, group: str) -> list[Vector]:
        keys = ("data", "indices", "indptr")
        return [DenseVector(self.array(f"{group}/{key}", Request())) for key in keys]

    def _reader(self) -> Any:
        return import_module(f"streampca.sources.{self.kind}")


def is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def text_attribute(node: Any, key: str) -> str | None:
    value = node.attrs.get(key)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else None


class DenseVector(Vector):
    def __init__(self, source: DenseSource) -> None:
        if len(source.shape) != 1:
            raise DataError(
                f"{source.name} has shape {source.shape}, not one axis. Write it again."
            )
        self._storage, self.length, self.dtype = source.storage, source.n_rows, source.dtype
        self.chunk_length = source.chunk_rows
        self._step = max(1, _DECODED_AT_ONCE // self.chunk_length) * self.chunk_length

    def read(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self._storage.dtype)
        if start < stop:
            edges = [start, *range(start - start % self._step + self._step, stop, self._step), stop]
            with self._storage.open() as fill:
                for first, last in pairwise(edges):
                    fill((first,), values[first - start : last - start])
        return values.astype(self.dtype, copy=False)

    def working_bytes(self, count: int) -> int:
        stored = self._storage.dtype
        converting = 0 if stored == self.dtype else count * stored.itemsize
        box = min(count + self.chunk_length, self._step, self.length)
        return converting + self._storage.working_bytes((max(1, box),))


class StoredLabels(Labels):
    """A vector of any type, or one field of a vector of records. `node` is it, open."""

    def __init__(
        self, container: Container, path: str, node: Any, field: str | None = None
    ) -> None:
        if not is_array(node) or len(node.shape) != 1:
            raise DataError(
                f"{container.location.name}:{path} is not a plain list of labels or numbers. "
                "Name another."
            )
        self._container, self._path, self._field = container, path, field
        self.length = node.shape[0]
        self.chunk_length = min(node.chunks[0], self.length) or 1 if node.chunks else 1
        self._record_bytes = node.dtype.itemsize
        self.sample(self._plain(node[: min(self.length, self.SAMPLE)]))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self.take(slice(start, stop))

    def take(self, places: slice | NDArray[Any]) -> NDArray[Any]:
        """A stretch, or the values at rising positions."""
        with self._container.root() as root:
            return self._plain(root[self._path][places])

    def working_bytes(self, count: int) -> int:
        decoded = min(count + 2 * self.chunk_length, self.length)
        return decoded * (self._record_bytes + self.value_bytes) + 2**21

    def _plain(self, values: NDArray[Any]) -> NDArray[Any]:
        return plain_labels(values if self._field is None else values[self._field])

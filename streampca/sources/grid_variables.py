"""The variables of a NetCDF file, a CF zarr store or an xarray object, seen in one way."""

from __future__ import annotations

import base64
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location, redact
from streampca.sources import formats, netcdf3
from streampca.sources.base import Request, Source
from streampca.sources.boxes import Fill, box_slices
from streampca.sources.container import Container, is_array
from streampca.sources.dense import DenseSource, Storage

# HDF5's and NetCDF-4's own bookkeeping.
_HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
# The NetCDF C library, which may be behind a lazy xarray object, is not thread safe.
_LAZY_LOCK = threading.Lock()


@dataclass
class Variable(ABC):
    """Picklable, and holds no open file."""

    name: str
    """As messages name it."""
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any]

    in_file = True

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @abstractmethod
    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        """A stretch of the first axis, not yet decoded."""

    @abstractmethod
    def source(self, request: Request) -> Source:
        """Its rows, not yet decoded."""


def plain_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Text as str, and lone numbers as scalars."""
    plain = {}
    for key, value in attrs.items():
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.ravel()[0]
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str | int | float | list | tuple | np.generic | np.ndarray):
            plain[str(key)] = value
    return plain


@dataclass
class _Classic(Variable):
    location: Location
    extent: netcdf3.Extent

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        storage = netcdf3.storage(self.location, self.extent)
        start, stop, _ = rows.indices(storage.shape[0])
        values = np.empty((stop - start, *storage.shape[1:]), self.dtype)
        if values.size:
            with storage.open() as fill:
                fill((start,) + (0,) * (values.ndim - 1), values)
        return values.reshape(values.shape[: len(self.shape)])

    def source(self, request: Request) -> Source:
        storage = netcdf3.storage(self.location, self.extent)
        return DenseSource(self.name, storage, request, {"format": "NetCDF-3"})


def in_netcdf3(location: Location) -> dict[str, Variable]:
    try:
        with location.open() as file:
            extents = netcdf3.read_header(file, location.name)
    except OSError as error:
        raise DataError(f"Cannot read {location.name}: {location.explain(error)}.") from None
    return {
        key: _Classic(
            f"{location.name}:{key}",
            e.dims,
            e.shape,
            e.dtype,
            plain_attributes(e.attrs),
            location,
            e,
        )
        for key, e in extents.items()
    }


@dataclass
class _Member(Variable):
    container: Container
    path: str

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        with self.container.root() as root:
            node = root[self.path] if self.path else root
            return np.asarray(node[rows] if self.shape else node[()])

    def source(self, request: Request) -> Source:
        return self.container.array(self.path, request)


def in_container(container: Container, root: Any) -> dict[str, Variable]:
    """Variables by path. A dimension is known by its name alone, whatever group defines it."""
    describe = _hdf5_member if container.kind == "hdf5" else _zarr_member
    variables: dict[str, Variable] = {}
    for path, node in _arrays(root, "", []):
        if described := describe(node):
            named, attrs = described
            dims = tuple(dim or f"dim_{axis}" for axis, dim in enumerate(named))
            name = f"{container.location.name}:{path}".removesuffix(":")
            key = path.replace("_nc4_non_coord_", "")
            variables[key] = _Member(name, dims, node.shape, node.dtype, attrs, container, path)
    return variables


def _arrays(node: Any, path: str, parents: list[Any]) -> Iterator[tuple[str, Any]]:
    if is_array(node):
        if getattr(node, "shape", None) is not None:
            yield path, node
    # Links can make HDF5's groups a cycle.
    elif node is not None and node not in parents:
        children = node.members() if hasattr(node, "members") else node.items()
        for key, child in sorted(children, key=lambda item: item[0]):
            yield from _arrays(child, f"{path}/{key}".lstrip("/"), [*parents, node])


def _hdf5_member(dataset: Any) -> tuple[list[str | None], dict[str, Any]] | None:
    attrs = dataset.attrs
    keys = list(attrs)
    dims: list[str | None] = [None] * dataset.ndim
    if "DIMENSION_LIST" in keys:
        scales = (dataset.file[refs[0]] if len(refs) else None for refs in attrs["DIMENSION_LIST"])
        dims = [None if scale is None else scale.name.rpartition("/")[2] for scale in scales]
    elif "CLASS" in keys and dims and dataset.is_scale:
        if bytes(attrs.get("NAME") or b"").startswith(_BARE_DIMENSION):
            return None
        dims[0] = dataset.name.rpartition("/")[2]
    shown = (key for key in keys if key not in _HIDDEN and not key.startswith("_Netcdf4"))
    return dims, plain_attributes({key: attrs[key] for key in shown})


def _zarr_member(array: Any) -> tuple[list[str | None], dict[str, Any]]:
    attrs = plain_attributes(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None)
    # xarray keeps _FillValue as the array's own in format 2, and a float's in base64 in format 3.
    if array.metadata.zarr_format == 2:
        if dims is not None and array.fill_value is not None:
            attrs.setdefault("_FillValue", array.fill_value)
    else:
        dims = array.metadata.dimension_names or dims
        fill = attrs.get("_FillValue")
        if array.dtype.kind == "f" and isinstance(fill, str) and fill.endswith("="):
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
    return list(dims or [None] * array.ndim), attrs


@dataclass
class _Held(Variable):
    variable: Any

    in_file = False

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        return _load(self.name, self.variable, (rows,) if self.shape else ())

    def source(self, request: Request) -> Source:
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

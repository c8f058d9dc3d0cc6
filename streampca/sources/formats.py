"""Which reader takes which input. A format is one module and one row here.

A reader of files has `open_file(location, request)`, and a reader of Python objects has
`open_object(data, request)`; both return a Source. Each is imported when first needed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import IO, Any

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources import array
from streampca.sources.base import Request, Source

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")

# Container, its first bytes, and the names by which a damaged or unmarked file is still known.
_CONTAINERS = (
    ("npy", (b"\x93NUMPY",), r"npy"),
    ("hdf5", (b"\x89HDF\r\n\x1a\n", b"MATLAB"), r"h5|hdf5?|he5|h5ad|mat|nc4"),
    ("netcdf", (b"CDF\x01", b"CDF\x02", b"CDF\x05"), r"nc|cdf"),
    ("parquet", (b"PAR1",), r"parquet|pq"),
    ("arrow", (b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"), r"arrows?|feather|ipc"),
    ("npz", (), r"npz"),
    ("zarr", (), r"zarr|zarr\.zip"),
)


def _has_genome_group(root: Any) -> bool:
    """Cell Ranger 2 wrote HDF5 with a group named after each genome."""
    first = next(iter(root), None) if hasattr(root, "filename") else None
    return isinstance(first, str) and all(f"{first}/{key}" in root for key in ("barcodes", "genes"))


# Conventions within a container, told apart by its root, and their readers.
_LAYOUTS: tuple[tuple[str, Callable[[Any], bool]], ...] = (
    ("netcdf", lambda root: "_NCProperties" in root.attrs),
    ("anndata", lambda root: "obs" in root and "var" in root),
    ("tenx", lambda root: "matrix/barcodes" in root and "matrix/indptr" in root),
    ("tenx", _has_genome_group),
)

# The library that defines an object's class, or a base class of it, and its reader.
_OBJECTS = {
    "h5py": "hdf5",
    "zarr": "zarr",
    "scipy": "sparse",
    "anndata": "anndata",
    "xarray": "netcdf",
    "dask": "dask",
    "pandas": "frame",
    "polars": "frame",
    "pyarrow": "frame",
    "numpy": "array",
    "cupy": "array_api",
    "array_api_strict": "array_api",
}


@cache
def _reader(module: str) -> ModuleType:
    return import_module(f"streampca.sources.{module}")


def open_file(location: Location, request: Request) -> Source:
    """The source for one file or zarr store."""
    return _reader(_container(location)).open_file(location, request)


def open_stream(file: IO[bytes], name: str, request: Request) -> Source:
    """The source for standard input or a pipe."""
    return _reader("csv").open_stream(file, name, request)


def grid_reader() -> ModuleType:
    """The reader for arrays that follow the CF conventions, in any container."""
    return _reader("netcdf")


def layout_reader(root: Any) -> ModuleType | None:
    """The reader for an open HDF5 or zarr group that follows a convention, if it does."""
    return next((_reader(module) for module, follows in _LAYOUTS if follows(root)), None)


def open_object(data: Any, request: Request) -> Source:
    """The source for an array, a table or an iterable of batches."""
    if isinstance(data, Source):
        return data
    for kind in type(data).__mro__:
        if module := _OBJECTS.get(kind.__module__.partition(".")[0]):
            return _reader(module).open_object(data, request)
    if hasattr(data, "__array__") or isinstance(data, list | tuple):
        return array.open_object(data, request)
    if isinstance(data, Iterable):
        return _reader("batches").open_object(data, request)
    raise DataError(
        f"Cannot read rows from a {type(data).__name__}. "
        "Give a path, an array, a data frame or an iterable of batches."
    )


def _container(location: Location) -> str:
    if location.is_directory():
        return "zarr"
    head = location.head(8)
    for container, signatures, _ in _CONTAINERS:
        if head.startswith(signatures):
            return container
    for container, _, suffixes in _CONTAINERS:
        if re.search(rf"\.({suffixes})$", location.name, re.IGNORECASE):
            return container
    return "csv"

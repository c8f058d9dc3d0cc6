"""A variable of a CF dataset, and those that an HDF5 file or a zarr store holds."""

from __future__ import annotations

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.sources.base import Request, Source
from streampca.sources.container import Container, is_array

# HDF5's and NetCDF-4's own bookkeeping.
_HIDDEN = {"CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"}
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"

# An array's path, the array, its dimensions' names where it has them, and its attributes.
_Found = tuple[str, Any, list[str | None], dict[str, Any]]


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
    names_dims = True

    @property
    def filled(self) -> str:
        """The dtype kinds in which NetCDF's default fill value marks a missing cell."""
        return "if" if self.in_file else ""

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
class _Member(Variable):
    container: Container
    path: str
    names_dims: bool = True

    @property
    def filled(self) -> str:
        # Outside NetCDF, -32767 is a number like any other; 9.97e36 is never a measurement.
        return "if" if self.container.kind == "hdf5" and self.names_dims else "f"

    def stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        with self.container.root() as root:
            node = root[self.path] if self.path else root
            return np.asarray(node[rows] if self.shape else node[()])

    def source(self, request: Request) -> Source:
        return self.container.array(self.path, request)


def in_container(container: Container, root: Any) -> dict[str, Variable]:
    """Variables by path. A dimension is known by its name alone, whatever group defines it."""
    found = _in_hdf5 if container.kind == "hdf5" else _in_zarr
    variables: dict[str, Variable] = {}
    for path, node, named, attrs in found(dict(_arrays(root, "", []))):
        dims = tuple(dim or f"dim_{axis}" for axis, dim in enumerate(named))
        name = f"{container.location.name}:{path}".removesuffix(":")
        variables[path.replace("_nc4_non_coord_", "")] = _Member(
            name, dims, node.shape, node.dtype, attrs, container, path, any(named)
        )
    return variables


def _arrays(node: Any, path: str, parents: list[Any]) -> Iterator[tuple[str, Any]]:
    if is_array(node):
        if node.shape is not None:
            yield path, node
    # Links can make HDF5's groups a cycle.
    elif hasattr(node, "keys") and node not in parents:
        children = node.members() if hasattr(node, "members") else node.items()
        for key, child in sorted(children, key=lambda item: item[0]):
            yield from _arrays(child, f"{path}/{key}".lstrip("/"), [*parents, node])


def _in_hdf5(datasets: dict[str, Any]) -> Iterator[_Found]:
    # To name a dataset that a reference led to, HDF5 would search the whole file each time.
    names = {dataset: path.rpartition("/")[2] for path, dataset in datasets.items()}
    for path, dataset in datasets.items():
        try:
            dataset.dtype  # noqa: B018 (raises for a type that NumPy lacks)
        except (TypeError, ValueError):
            continue
        dims: list[str | None] = [None] * dataset.ndim
        attrs = dataset.attrs
        keys = list(attrs)
        if "DIMENSION_LIST" in keys:
            file, scales = dataset.file, attrs["DIMENSION_LIST"]
            dims = [names.get(file[refs[0]]) if len(refs) else None for refs in scales]
        elif "CLASS" in keys and dims and dataset.is_scale:
            if bytes(attrs.get("NAME") or b"").startswith(_BARE_DIMENSION):
                continue
            dims[0] = names[dataset]
        shown = (key for key in keys if key not in _HIDDEN and not key.startswith("_Netcdf4"))
        yield path, dataset, dims, plain_attributes({key: attrs[key] for key in shown})


def _in_zarr(arrays: dict[str, Any]) -> Iterator[_Found]:
    for path, array in arrays.items():
        attrs = plain_attributes(array.attrs)
        dims = attrs.pop("_ARRAY_DIMENSIONS", None)
        # xarray keeps _FillValue as the array's own in format 2, and a float's in base64 in 3.
        if array.metadata.zarr_format == 2:
            if dims is not None and array.fill_value is not None:
                attrs.setdefault("_FillValue", array.fill_value)
        else:
            dims = array.metadata.dimension_names or dims
            fill = attrs.get("_FillValue")
            if array.dtype.kind == "f" and isinstance(fill, str) and fill.endswith("="):
                attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")[0]
        yield path, array, list(dims or [None] * array.ndim), attrs

"""HDF5 files, MATLAB 7.3 among them, and open h5py objects."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources import formats, members
from streampca.sources.base import Request, Source, real_dtype
from streampca.sources.dense import DenseSource
from streampca.sources.hdf5_storage import LIBRARY_ERRORS, open_root, storage_of, translated
from streampca.sources.members import Member

__all__ = ["open_file", "open_member", "open_object", "open_root"]

_GRID_ATTRIBUTES = members.CF_ATTRIBUTES | {"_Netcdf4Coordinates", "_Netcdf4Dimid"}
_MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def open_file(location: Location, request: Request) -> Source:
    with open_root(location) as root:
        reader = formats.layout_reader(root)
        if reader is None:
            path, listing = _choose(root, request.dataset or "", request, location.name)
            dataset = _dataset(root, path, location.name)
            if _GRID_ATTRIBUTES.isdisjoint(_attribute_names(dataset.id)):
                source = _source(dataset, path, location, location.name, request)
                if len(listing) > 1 and request.expected is None:
                    source.facts["arrays"] = members.summary(listing)
                return source
            reader, request = formats.grid_reader(), replace(request, dataset=path)
    return reader.open_file(location, request)


def open_member(location: Location, path: str, request: Request) -> DenseSource:
    """One dataset as it is stored, whatever conventions the file follows."""
    with open_root(location) as root:
        path = path.strip("/")
        return _source(_dataset(root, path, location.name), path, location, location.name, request)


def open_object(data: Any, request: Request) -> Source:
    if not isinstance(data, h5py.Dataset | h5py.Group) or not data:
        raise DataError(f"The h5py {type(data).__name__} is not an open dataset or group.")
    name = data.file.filename
    with translated(Location.of(name)):
        path = data.name or ""
        if isinstance(data, h5py.Group):
            path = f"{path}/{request.dataset or ''}"
        path = path.strip("/")
        if (location := _on_disk(data.file)) and data.name:
            if isinstance(data, h5py.Dataset) and not _is_packed(data):
                return _source(data, path, location, name, request)
            return open_file(location, replace(request, dataset=path or None))
        if isinstance(data, h5py.Group):
            path, _ = _choose(data.file, path, request, name)
            data = _dataset(data.file, path, name)
        if _is_packed(data):
            raise DataError(
                f"{name}:{path} has CF fill values or packing. Open it with xarray, and give that."
            )
        return _source(data, path, None, name, request)


def _is_packed(dataset: h5py.Dataset) -> bool:
    return not members.CF_ATTRIBUTES.isdisjoint(_attribute_names(dataset.id))


def _on_disk(file: h5py.File) -> Location | None:
    """Where other threads and processes can open the same file, if anywhere."""
    with suppress(OSError):
        if file.driver == "sec2" and not file.swmr_mode:
            location = Location.of(file.filename)
            if location.path and os.path.samestat(
                os.fstat(file.id.get_vfd_handle()), location.path.stat()
            ):
                file.flush()
                return location
    return None


def _source(
    dataset: h5py.Dataset, path: str, location: Location | None, file: str, request: Request
) -> DenseSource:
    name = f"{file}:{path}"
    matlab = _matlab_class(dataset.id)
    if matlab is not None and matlab not in _MATLAB_NUMBERS:
        raise DataError(f"{name} is a MATLAB {matlab} array. Save the data as a numeric matrix.")
    dtype = _dtype(dataset.id)
    if dtype is None:
        raise DataError(f"{name} has a type that NumPy lacks. Save it as float32 or float64.")
    real_dtype(dtype, name)
    storage, facts = storage_of(dataset, path, location, name)
    facts = {"format": "HDF5" if matlab is None else "MATLAB 7.3", "dataset": path, **facts}
    source = DenseSource(name, storage, request, facts, reverse=matlab is not None)
    members.attach(source, partial(_sibling, location or dataset.file, path), request)
    return source


def _sibling(file: Location | h5py.File, beside: str, name: str) -> DenseSource:
    location = file if isinstance(file, Location) else None
    with open_root(file) if isinstance(file, Location) else nullcontext(file) as root:
        shown = location.name if location else root.filename
        path = members.nearest(name, beside, root.__contains__)
        dataset = _dataset(root, path, shown)
        # MATLAB has no vectors, only matrices of one row or one column.
        is_row = _matlab_class(dataset.id) and dataset.shape[1:] == (1,)
        return _source(dataset, path, location, shown, Request(sample_axis=1 if is_row else 0))


def _choose(root: h5py.File, given: str, request: Request, name: str) -> tuple[str, list[Member]]:
    """The path of the data, which is `given` or lies within it, and the arrays seen on the way."""
    path = given.strip("/")
    group = _open(root, path) if path else root.id
    if not isinstance(group, h5py.h5g.GroupID):
        return path, []
    listing = list(_walk(group, path, {group}, name))
    return members.choose(listing, request, name), listing


def _open(parent: h5py.File, path: str) -> Any:
    """A group's or a dataset's id; None where the link or the object is missing or broken."""
    try:
        return h5py.h5o.open(parent.id, os.fsencode(path))
    except LIBRARY_ERRORS:
        return None


def _dataset(root: h5py.File, path: str, name: str) -> h5py.Dataset:
    found = _open(root, path)
    if isinstance(found, h5py.h5d.DatasetID):
        return h5py.Dataset(found, readonly=True)
    link = None
    with suppress(*LIBRARY_ERRORS):
        link = root.get(path, getlink=True)
    if isinstance(link, h5py.ExternalLink):
        raise DataError(
            f"{name}:{path} is a link into {link.filename}, which cannot be opened. "
            "Put that file beside this one."
        )
    raise members.absent(path, list(_walk(root.id, "", {root.id}, None)), name)


def _walk(group: Any, prefix: str, seen: set[Any], name: str | None) -> Iterator[Member]:
    """The datasets under a group. With the file's `name`, foreign layouts are refused."""
    keys = list(group)
    if name and (layout := _foreign_layout(group, keys, prefix)):
        raise DataError(f"{name} holds {layout}.")
    for key in keys:
        # MATLAB keeps the contents of cells and objects under #refs# and #subsystem#.
        if key.startswith(b"#") and key.endswith(b"#"):
            continue
        path = f"{prefix}/{os.fsdecode(key)}".lstrip("/")
        try:
            child = h5py.h5o.open(group, key)
            if child in seen:
                continue
            seen.add(child)
            if isinstance(child, h5py.h5g.GroupID):
                yield from _walk(child, path, seen, name)
            elif isinstance(child, h5py.h5d.DatasetID):
                yield _member(child, path)
        except DataError:
            raise
        except LIBRARY_ERRORS:
            continue


def _member(dataset: Any, path: str) -> Member:
    shape, matlab = dataset.shape or (), _matlab_class(dataset)
    if matlab is None:
        return Member(path, shape, _dtype(dataset))
    shape = tuple(size for size in reversed(shape) if size != 1)
    return Member(path, shape, _dtype(dataset) if matlab in _MATLAB_NUMBERS else None)


def _foreign_layout(group: Any, keys: list[bytes], path: str) -> str | None:
    """What a group is and what to do about it, where its datasets alone would mislead."""
    if {b"matrix", b"row_attrs", b"col_attrs"} <= set(keys):
        return "a Loom matrix of genes × cells. Give --dataset matrix --sample-axis 1"
    attributes = _attribute_names(group) if path else ()
    if "pandas_type" in attributes:
        return f"a pandas HDFStore table in {path!r}. Save it with DataFrame.to_parquet"
    if "MATLAB_sparse" in attributes:
        return f"a MATLAB sparse matrix in {path!r}. Save full({path}), or name another variable"
    return None


def _attribute_names(item: Any) -> list[str]:
    names: list[str] = []
    if h5py.h5a.get_num_attrs(item):
        h5py.h5a.iterate(item, lambda name, *_: names.append(os.fsdecode(name)))
    return names


def _matlab_class(dataset: Any) -> str | None:
    if not h5py.h5a.exists(dataset, b"MATLAB_class"):
        return None
    if h5py.h5a.exists(dataset, b"MATLAB_empty"):
        return "empty"
    return os.fsdecode(h5py.Dataset(dataset).attrs["MATLAB_class"])


def _dtype(dataset: Any) -> np.dtype[Any] | None:
    try:
        dtype = dataset.dtype
    except LIBRARY_ERRORS:
        return None
    return np.dtype(complex) if dtype.names == ("real", "imag") else dtype

"""HDF5 files, MATLAB 7.3 among them, and open h5py objects."""

from __future__ import annotations

import copy
import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import h5py

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources import formats, hdf5_members, hdf5_twins, members
from streampca.sources.base import Request, Source, real_dtype
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import DenseSource
from streampca.sources.hdf5_storage import open_root, storage_of, translated

__all__ = ["open_file", "open_member", "open_object", "open_root"]


def open_file(location: Location, request: Request) -> Source:
    if twin := hdf5_twins.twin_of(location, request):
        return _moved(twin, location)
    with open_root(location) as root:
        reader = formats.layout_reader(root)
        if reader is None and (source := _open_plain(root, location, location.name, request)):
            hdf5_twins.remember(location, request, source)
            return source
    return (reader or formats.grid_reader()).open_file(location, request)


def open_member(location: Location, path: str, request: Request) -> DenseSource:
    """One dataset as it is stored, whatever conventions the file follows."""
    with open_root(location) as root:
        dataset = hdf5_members.find_dataset(root, path.strip("/"), location.name)
        return _source(root, dataset, path.strip("/"), location, location.name, request)


def open_object(data: Any, request: Request) -> Source:
    if not isinstance(data, h5py.Dataset | h5py.Group) or not data:
        raise DataError(f"The h5py {type(data).__name__} is not an open dataset or group.")
    root, path = data.file, (data.name or "").strip("/")
    with translated(Location.of(root.filename)):
        location = _on_disk(root) if data.name else None
        if isinstance(data, h5py.Group):
            path = f"{path}/{request.dataset or ''}".strip("/")
        elif not hdf5_members.is_packed(data.id):
            return _source(root, data, path, location, root.filename, request)
        request = replace(request, dataset=path or None)
        if location:
            return open_file(location, request)
        if not formats.layout_reader(root) and (
            source := _open_plain(root, None, root.filename, request)
        ):
            return source
    raise DataError(
        f"{root.filename} follows the NetCDF, AnnData or 10x conventions, and is not a file on "
        "disk. Give its path, or open it with xarray or anndata and give that object."
    )


def _open_plain(
    root: h5py.File, location: Location | None, file: str, request: Request
) -> DenseSource | None:
    """The array asked for, or the only candidate; None where it needs the reader of grids."""
    path = (request.dataset or "").strip("/")
    listing = hdf5_members.arrays_in(root, path, file)
    if listing is not None:
        if members.holds_grids(listing):
            return None
        path = members.choose(listing, request, file)
    dataset = hdf5_members.find_dataset(root, path, file)
    if listing is None and hdf5_members.is_gridded(dataset.id):
        return None
    source = _source(root, dataset, path, location, file, request)
    if listing and len(listing) > 1 and request.expected is None:
        source.facts["arrays"] = members.summary(listing)
    return source


def _moved(twin: DenseSource, location: Location) -> DenseSource:
    source, storage, path = copy.copy(twin), twin.storage, twin.facts["dataset"]
    assert isinstance(storage, Contiguous)
    source.name, source.storage = f"{location.name}:{path}", replace(storage, location=location)
    source.sibling = partial(_sibling, location, location.name, path)
    return source


def _on_disk(file: h5py.File) -> Location | None:
    """Where other threads and processes can open the same file, if anywhere."""
    if file.driver != "sec2" or file.swmr_mode:
        return None
    location = Location.of(file.filename)
    with suppress(OSError):
        held = os.fstat(file.id.get_vfd_handle())
        if location.path and os.path.samestat(held, location.path.stat()):
            file.flush()
            return location
    return None


def _source(
    root: h5py.File,
    dataset: h5py.Dataset,
    path: str,
    location: Location | None,
    file: str,
    request: Request,
) -> DenseSource:
    name = f"{file}:{path}"
    matlab = hdf5_members.matlab_class(dataset.id)
    if matlab is not None and matlab not in hdf5_members.MATLAB_NUMBERS:
        raise DataError(f"{name} is a MATLAB {matlab} array. Save the data as a numeric matrix.")
    dtype = hdf5_members.dtype_of(dataset.id)
    if dtype is None:
        raise DataError(f"{name} has a type that NumPy lacks. Save it as float32 or float64.")
    real_dtype(dtype, name)
    storage, filters = storage_of(root, dataset, path, location, name)
    facts: dict[str, Any] = {"format": "MATLAB 7.3" if matlab else "HDF5", "dataset": path}
    if filters:
        facts["filters"] = filters
    source = DenseSource(name, storage, request, facts, reverse=bool(matlab))
    is_linked = dataset.id.fileno != root.id.fileno
    source.self_contained = not (is_linked or dataset.is_virtual or dataset.external)
    members.attach(source, partial(_sibling, location or root, file, path), request)
    return source


def _sibling(holder: Location | h5py.File, file: str, beside: str, name: str) -> DenseSource:
    location = holder if isinstance(holder, Location) else None
    root: h5py.File
    with open_root(location) if location else nullcontext(holder) as root:
        path = members.nearest(name, beside, root.__contains__)
        dataset = hdf5_members.find_dataset(root, path, file)
        # MATLAB has no vectors, only matrices of one row or one column.
        is_row = hdf5_members.matlab_class(dataset.id) and dataset.shape[1:] == (1,)
        request = Request(sample_axis=1 if is_row else 0)
        return _source(root, dataset, path, location, file, request)

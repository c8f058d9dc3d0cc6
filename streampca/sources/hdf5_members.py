"""What an HDF5 file holds, found through h5py's low-level calls, which cost far less."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from streampca.errors import DataError
from streampca.sources import members
from streampca.sources.hdf5_storage import LIBRARY_ERRORS
from streampca.sources.members import Member

MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_NETCDF_ATTRIBUTES = {"_Netcdf4Coordinates", "_Netcdf4Dimid"}


def arrays_in(root: h5py.File, path: str, name: str) -> list[Member] | None:
    """The datasets under a group, less broken ones; None if the path is not a group."""
    group = _open(root, path or "/")
    if not isinstance(group, h5py.h5g.GroupID):
        return None
    return list(_walk(group, path, {group}, name))


def is_packed(dataset: Any) -> bool:
    return not members.CF_ATTRIBUTES.isdisjoint(_attribute_names(dataset))


def is_gridded(dataset: Any) -> bool:
    """Whether it has CF attributes, or NetCDF's dimensions."""
    names = _attribute_names(dataset)
    if "DIMENSION_LIST" in names:
        with suppress(*LIBRARY_ERRORS):
            for axis in h5py.Dataset(dataset).dims:
                names += [name for scale in axis.values() for name in scale.attrs]
    return not (members.CF_ATTRIBUTES | _NETCDF_ATTRIBUTES).isdisjoint(names)


def _open(parent: h5py.File, path: str) -> Any:
    """A group's or a dataset's id; None where the link or the object is missing or broken."""
    try:
        return h5py.h5o.open(parent.id, os.fsencode(path))
    except LIBRARY_ERRORS:
        return None


def find_dataset(root: h5py.File, path: str, name: str) -> h5py.Dataset:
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
    shape, matlab = dataset.shape or (), matlab_class(dataset)
    if matlab is None:
        return Member(path, shape, dtype_of(dataset), is_gridded(dataset))
    shape = tuple(size for size in reversed(shape) if size != 1)
    return Member(path, shape, dtype_of(dataset) if matlab in MATLAB_NUMBERS else None)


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


def matlab_class(dataset: Any) -> str | None:
    if not h5py.h5a.exists(dataset, b"MATLAB_class"):
        return None
    if h5py.h5a.exists(dataset, b"MATLAB_empty"):
        return "empty"
    return os.fsdecode(h5py.Dataset(dataset).attrs["MATLAB_class"])


def dtype_of(dataset: Any) -> np.dtype[Any] | None:
    try:
        dtype = dataset.dtype
    except LIBRARY_ERRORS:
        return None
    return np.dtype(complex) if dtype.names == ("real", "imag") else dtype

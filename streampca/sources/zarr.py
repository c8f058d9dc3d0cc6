"""Zarr stores of version 2 and 3, in directories or zip files, and open zarr objects."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources import formats, members
from streampca.sources.base import Request, Source, real_dtype
from streampca.sources.dense import DenseSource
from streampca.sources.members import Member
from streampca.sources.zarr_storage import ZarrStorage, is_zip, open_root, translated

__all__ = ["open_file", "open_member", "open_object", "open_root"]

# Importing tensorstore takes about as long as it saves on this many chunks, or this many bytes.
_TENSORSTORE_CHUNKS = 1500
_TENSORSTORE_BYTES = 2**29
_DEEPEST_GROUP = 32


def open_file(location: Location, request: Request) -> Source:
    with open_root(location) as root:
        if isinstance(root, zarr.Array):
            return _open_lone_array(root, location, request)
        reader = None if "streampca" in root.attrs else formats.layout_reader(root)
        if reader is None and (source := _open_plain(root, location, location.name, request)):
            return source
    return (reader or formats.grid_reader()).open_file(location, request)


def open_member(location: Location, path: str, request: Request) -> DenseSource:
    """One array as it is stored, whatever conventions the store follows."""
    with open_root(location) as root:
        path = path.strip("/")
        array = _array(root, path, location.name) if isinstance(root, zarr.Group) else root
        return _source(array, array.path, location, location.name, request)


def open_object(data: Any, request: Request) -> Source:
    if not isinstance(data, zarr.Array | zarr.Group):
        raise DataError(f"The zarr {type(data).__name__} is not an array or a group.")
    if type(data.store) is LocalStore:
        location = Location.of(data.store.root / data.path)
        opened = open_file(location, request)
        opened.location = location
        return opened
    name = "the zarr store"
    with translated(Location("", name)):
        if isinstance(data, zarr.Array):
            if not _is_packed(data):
                return _source(data, data.path, data, name, request)
        elif not formats.layout_reader(data) and (source := _open_plain(data, data, name, request)):
            return source
    raise DataError(
        "The zarr store follows the CF or AnnData conventions. "
        "Give its path or URL, or open it with xarray or anndata and give that object."
    )


def _open_lone_array(array: Any, location: Location, request: Request) -> Source:
    """A path to an array, whose coordinates and weights are in the group around it, if any."""
    parent, _, base = location.address.rstrip("/").rpartition("/")
    around = Location(parent, location.name.rstrip("/").rpartition("/")[0] or ".")
    needs_group = _is_packed(array) or _dimensions(array) or request.weights
    markers = (around / marker for marker in ("zarr.json", ".zgroup"))
    if needs_group and not is_zip(location) and any(marker.exists() for marker in markers):
        return open_file(around, replace(request, dataset=base))
    if _is_packed(array):
        return formats.grid_reader().open_file(location, request)
    return _source(array, "", location, location.name, request)


def _open_plain(root: Any, holder: Any, store: str, request: Request) -> DenseSource | None:
    """The array asked for, or the only candidate; None where it needs the reader of grids."""
    is_ours = "streampca" in root.attrs
    path = (request.dataset or "").strip("/")
    node, listing = _child(root, path) if path else root, []
    if isinstance(node, zarr.Group):
        listing = list(_walk(node, path))
        if not is_ours and members.holds_grids(listing):
            return None
        path = members.choose(listing, request, store)
    array = _array(root, path, store)
    if is_ours and path == "scores" and array.dtype.itemsize <= 2:
        raise DataError(
            f"{store}:scores is scaled to fit {array.dtype}, so its stored values are not the "
            "scores. Decode them with streampca export, and give that file."
        )
    if not listing and not is_ours and _is_gridded(root, path, array):
        return None
    source = _source(array, path, holder, store, request)
    if len(listing) > 1 and request.expected is None:
        source.facts["arrays"] = members.summary(listing)
    return source


def _source(array: Any, path: str, holder: Any, store: str, request: Request) -> DenseSource:
    name = f"{store}:{path}" if path else store
    real_dtype(array.dtype, name)
    version, shards = array.metadata.zarr_format, array.shards
    chunk_size = max(1, math.prod(array.chunks))
    is_local = isinstance(holder, Location) and not holder.is_remote and not is_zip(holder)
    is_large = array.size > _TENSORSTORE_CHUNKS * chunk_size or array.nbytes > _TENSORSTORE_BYTES
    is_one_of_many = request.expected is not None and not request.frozen
    pays = is_large or is_one_of_many or "tensorstore" in sys.modules
    is_worthwhile = is_local and array.dtype.isnative and pays
    if is_worthwhile:
        import_module("tensorstore")  # Now, so that the plan sees the memory that it takes.
    storage = ZarrStorage(
        holder if isinstance(holder, Location) else array,
        path,
        name,
        math.prod(shards) // chunk_size if shards else 0,
        {2: "zarr", 3: "zarr3"}[version] if is_worthwhile else None,
        array.shape,
        array.dtype,
        array.chunks,
    )
    facts: dict[str, Any] = {"format": f"zarr {version}"}
    facts |= {"dataset": path} if path else {}
    facts |= {"shards": list(shards)} if shards else {}
    source = DenseSource(name, storage, request, facts)
    if path.rpartition("/")[2] == "scores" and (model_id := array.attrs.get("model_id")):
        # So that scores of different models are never stacked.
        source.features = replace(source.features, units=f"scores of model {model_id}")
    members.attach(source, partial(_sibling, holder, store, path), request)
    return source


def _sibling(holder: Any, store: str, beside: str, name: str) -> DenseSource:
    is_located = isinstance(holder, Location)
    with open_root(holder) if is_located else translated(Location("", store)) as opened:
        root = opened if is_located else holder
        if not isinstance(root, zarr.Group):
            raise DataError(
                f"{store} is one array, so it has none named {name!r}. "
                "Give the group that holds both, with --dataset."
            )
        path = members.nearest(name, beside, root.__contains__)
        return _source(_array(root, path, store), path, holder, store, Request())


def _child(group: Any, path: str) -> Any:
    """A group or an array; None where it is missing, or its metadata is beyond zarr-python."""
    try:
        return group[path]
    except (KeyError, ValueError, TypeError, NotImplementedError):
        return None


def _array(root: Any, path: str, store: str) -> Any:
    array = root.get(path)
    if not isinstance(array, zarr.Array):
        raise members.absent(path, list(_walk(root, "")), store)
    return array


def _walk(group: Any, prefix: str) -> Iterator[Member]:
    """The arrays under a group. zarr's own listing stops at the first one that it cannot open."""

    async def listing() -> list[str]:
        return [key async for key in group.store.list_dir(group.path)]

    known = group.metadata.consolidated_metadata
    for key in sorted(known.metadata if known else {key.strip("/") for key in sync(listing())}):
        child = None if key.startswith(".") or key in ("", "zarr.json") else _child(group, key)
        path = f"{prefix}/{key}".lstrip("/")
        if isinstance(child, zarr.Array):
            yield Member(path, child.shape, child.dtype, _is_gridded(group, key, child))
        elif isinstance(child, zarr.Group) and path.count("/") < _DEEPEST_GROUP:
            yield from _walk(child, path)


def _dimensions(array: Any) -> list[str]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return [name for name in names or () if name]


def _is_packed(array: Any) -> bool:
    if not members.CF_ATTRIBUTES.isdisjoint(array.attrs):
        return True
    # In version 2, xarray keeps _FillValue as the array's own fill value.
    fill = array.fill_value
    return "_ARRAY_DIMENSIONS" in array.attrs and fill is not None and fill == fill


def _is_gridded(root: Any, path: str, array: Any) -> bool:
    group, slash, _ = path.rpartition("/")
    coordinates = [*_dimensions(array), *str(array.attrs.get("coordinates", "")).split()]
    found = (_child(root, f"{group}{slash}{name}") for name in coordinates)
    return _is_packed(array) or any(isinstance(node, zarr.Array) for node in found)

"""How an HDF5 dataset is stored, whether all of it is there, and the fastest safe way to it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5p, h5t, h5z

from streampca.errors import DataError, StreamPCAError, require
from streampca.location import Location
from streampca.sources.boxes import Fill, box_slices
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import Storage
from streampca.sources.ranges import transfer_bytes

LIBRARY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)
# HDF5 builds a selection for every chunk that a read touches, and caches metadata.
_BYTES_PER_SELECTED_CHUNK = 2**13
_LIBRARY_BYTES = 2**24


@contextmanager
def translated(location: Location) -> Iterator[None]:
    """Turn h5py's errors into one that names the file."""
    try:
        yield
    except StreamPCAError:
        raise
    except LIBRARY_ERRORS as error:
        reason = location.explain(error)
        remedy = "It is damaged, cut short or not HDF5; copy or write it again."
        if isinstance(error, BlockingIOError) or "already open for write" in reason:
            remedy = "Close it in the program that is writing it."
        elif "signature not found" in reason and location.name.lower().endswith(".mat"):
            remedy = "Only MATLAB 7.3 files are HDF5; save it with save(..., '-v7.3')."
        raise DataError(f"Cannot read {location.name}: {reason}. {remedy}") from None


@contextmanager
def open_root(location: Location) -> Iterator[h5py.File]:
    """The open file. h5py's errors within the block become DataError."""
    with translated(location), ExitStack() as stack:
        if location.is_remote:
            yield stack.enter_context(h5py.File(stack.enter_context(location.open()), "r"))
            return
        identifier = h5f.open(os.fsencode(location.address), h5f.ACC_RDONLY)
        yield stack.enter_context(h5py.File(identifier))


def storage_of(
    dataset: h5py.Dataset, path: str, location: Location | None, name: str
) -> tuple[Storage, dict[str, Any]]:
    """A dataset's storage, and facts on it. Without a location, the open dataset is kept."""
    shape, dtype = dataset.shape or (), dataset.dtype
    creation = dataset.id.get_create_plist()
    layout = creation.get_layout()
    chunks = creation.get_chunk() if layout == h5d.CHUNKED else None
    filters = [creation.get_filter(i) for i in range(creation.get_nfilters())]
    facts = (
        {"filters": [f[3].decode(errors="replace") or str(f[0]) for f in filters]}
        if filters
        else {}
    )
    is_plain = layout != h5d.VIRTUAL and not creation.get_external_count()
    if shape and 0 not in shape:
        check_written(dataset, location, name) if not is_plain else _check_stored(
            dataset, chunks, name
        )
        if (
            location
            and layout == h5d.CONTIGUOUS
            and is_plain
            and dataset.id.get_type() == _standard_type(dtype.str)
        ):
            return Contiguous(location, dataset.id.get_offset(), shape, dtype), facts
    codes = tuple(f[0] for f in filters)
    _load_filters(codes, name)
    return Library(location or dataset, path, name, shape, dtype, chunks, codes), facts


def check_written(dataset: Any, location: Any, name: str) -> None:
    raise DataError(f"{name} is kept in other files.")


def _check_stored(dataset: Any, chunks: Any, name: str) -> None:
    if not dataset.id.get_storage_size():
        raise DataError(f"{name} was never written.")


@lru_cache
def _standard_type(dtype: str) -> h5t.TypeID:
    return h5t.py_create(np.dtype(dtype), logical=True)


def _load_filters(codes: tuple[int, ...], name: str) -> None:
    for code in codes:
        if not h5z.filter_avail(code):
            require("hdf5plugin", "hdf5", f"Decompressing {name}")


@dataclass
class Library(Storage):
    """Any dataset, read by HDF5 itself, which serves one thread at a time."""

    file: Location | h5py.Dataset
    path: str
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None = None
    filters: tuple[int, ...] = ()

    @contextmanager
    def open(self) -> Iterator[Fill]:
        _load_filters(self.filters, self.name)
        with ExitStack() as stack:
            if isinstance(self.file, Location):
                dataset = stack.enter_context(open_root(self.file))[os.fsencode(self.path)]
            else:
                dataset = self.file
                stack.enter_context(translated(Location("", self.name)))
            yield lambda corner, out: dataset.read_direct(out, box_slices(corner, out.shape))

    def working_bytes(self, box: tuple[int, ...]) -> int:
        return _LIBRARY_BYTES

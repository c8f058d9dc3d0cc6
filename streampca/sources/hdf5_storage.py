"""How an HDF5 dataset is stored, whether all of it is there, and the fastest safe way to it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5p, h5t, h5z
from numpy.typing import NDArray

from streampca.errors import DataError, StreamPCAError, require
from streampca.location import Location
from streampca.sources.base import PART_BYTES
from streampca.sources.boxes import Fill, box_slices, chunk_grid
from streampca.sources.collector_pause import collector_paused
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import Storage
from streampca.sources.hdf5_chunks import direct_chunks
from streampca.sources.hdf5_gaps import check_complete, file_of, find_file
from streampca.sources.ranges import transfer_bytes, truncated

LIBRARY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)
# HDF5 builds a selection for every chunk that a read touches, and caches metadata.
_BYTES_PER_SELECTED_CHUNK = 2**13
_CHUNKS_PER_READ = 256
_METADATA_CACHE_BYTES = 2**19
_LIBRARY_BYTES = 2**23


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
            stack.enter_context(collector_paused())
            yield stack.enter_context(h5py.File(stack.enter_context(location.open()), "r"))
            return
        identifier = h5f.open(os.fsencode(location.address), h5f.ACC_RDONLY, _access())
        yield stack.enter_context(h5py.File(identifier))


def storage_of(
    root: h5py.File, dataset: h5py.Dataset, path: str, location: Location | None, name: str
) -> tuple[Storage, list[str]]:
    """A dataset's storage, and its filters' names. Without a location, it is kept open."""
    shape, dtype = dataset.shape or (), dataset.dtype
    creation = dataset.id.get_create_plist()
    layout, externals = creation.get_layout(), creation.get_external_count()
    chunks = creation.get_chunk() if layout == h5d.CHUNKED else None
    filters = [creation.get_filter(i) for i in range(creation.get_nfilters())]
    labels = [label.decode(errors="replace") or str(code) for code, _, _, label in filters]
    codes = tuple(code for code, *_ in filters)
    library = Library(location or dataset, path, name, shape, dtype, chunks, codes)
    if not shape or 0 in shape:
        return library, labels
    is_linked = dataset.id.fileno != root.id.fileno
    if location and location.is_remote and (is_linked or externals or layout == h5d.VIRTUAL):
        raise DataError(
            f"{name} keeps its values in other files (by a link, a virtual dataset or external "
            "storage), which works only on a local disk. Give those files as the inputs."
        )
    # Any other type, such as a float with its own exponent, needs HDF5's conversion.
    if location and dataset.id.get_type() == _standard_type(dtype.str):
        if is_linked:
            location = Location(str(file_of(dataset).absolute()), location.name)
        if externals == 1:
            return _external(dataset, creation, name), labels
        if layout == h5d.CONTIGUOUS and not externals and dataset.id.get_storage_size():
            if dataset.id.get_storage_size() == math.prod(shape) * dtype.itemsize:
                return Contiguous(location, dataset.id.get_offset(), shape, dtype), labels
        elif chunks and (direct := direct_chunks(dataset, location, name, filters)):
            return direct, labels
    library.largest_chunk = check_complete(dataset, name)
    _load_filters(codes, name)
    return library, labels


def _external(dataset: h5py.Dataset, creation: Any, name: str) -> Contiguous:
    reference, offset, _ = creation.get_external(0)
    file = Location.of(find_file(dataset, os.fsdecode(reference), name, relocates=False))
    if file.byte_count() < offset + dataset.nbytes:
        raise truncated(f"{file.name}, which holds the values of {name},")
    return Contiguous(file, offset, dataset.shape, dataset.dtype)


@cache
def _access() -> h5p.PropFAID:
    """Small caches: chunks are read whole and once, and so is their index."""
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_cache(0, 1, 0, 1.0)
    config = access.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
    access.set_mdc_config(config)
    return access


@cache
def _standard_type(dtype: str) -> h5t.TypeID:
    return h5t.py_create(np.dtype(dtype), logical=True)


def _load_filters(codes: tuple[int, ...], name: str) -> None:
    for code in codes:
        if not h5z.filter_avail(code):
            require("hdf5plugin", "hdf5", f"Decompressing {name}")
        if not h5z.filter_avail(code):
            raise DataError(
                f"{name} is compressed with HDF5 filter {code}, which is not installed. "
                "Point HDF5_PLUGIN_PATH at it, or rewrite the file with gzip."
            )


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
    largest_chunk: int = 0

    @contextmanager
    def open(self) -> Iterator[Fill]:
        _load_filters(self.filters, self.name)
        with ExitStack() as stack:
            if isinstance(self.file, Location):
                dataset = stack.enter_context(open_root(self.file))[os.fsencode(self.path)]
            else:
                dataset = self.file
                stack.enter_context(translated(Location("", self.name)))
            yield partial(self._fill, dataset)

    def working_bytes(self, box: tuple[int, ...]) -> int:
        selected = max(_CHUNKS_PER_READ, self._chunks_across(box)) if self.chunks else 0
        total = _LIBRARY_BYTES + selected * _BYTES_PER_SELECTED_CHUNK + 4 * self.largest_chunk
        if isinstance(self.file, Location):
            total += transfer_bytes(
                self.file, self.largest_chunk or math.prod(box) * self.dtype.itemsize
            )
        return total

    def efficient_bytes(self, axis: int) -> int:
        # A virtual dataset's slabs cannot follow its sources' chunks, so they are large instead.
        return PART_BYTES if self.largest_chunk and not self.chunks else 2**20

    def _chunks_across(self, box: tuple[int, ...]) -> int:
        return math.prod(chunk_grid(box, self.chunks or box)[1:])

    def _fill(self, dataset: h5py.Dataset, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        step = len(out)
        if self.chunks:
            step = max(1, _CHUNKS_PER_READ // self._chunks_across(out.shape)) * self.chunks[0]
        for first in range(0, len(out), step):
            piece = out[first : first + step]
            dataset.read_direct(piece, box_slices((corner[0] + first, *corner[1:]), piece.shape))

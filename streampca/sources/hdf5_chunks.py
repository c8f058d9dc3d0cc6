"""Chunked HDF5 data, read at its file offsets and decoded outside h5py's global lock."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from operator import floordiv
from typing import Any, NamedTuple

import h5py
import imagecodecs
import numpy as np
from h5py import h5z
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import PART_BYTES
from streampca.sources.boxes import Fill, assemble, bytes_of, chunk_grid
from streampca.sources.dense import Storage
from streampca.sources.ranges import ReadRanges, open_ranges, transfer_bytes

# Registered filter numbers, and imagecodecs' decoders for them.
_DECODERS = {
    h5z.FILTER_DEFLATE: "deflate_decode",
    h5z.FILTER_LZF: "lzf_decode",
    32001: "blosc_decode",
    32004: "lz4h5_decode",
    32015: "zstd_decode",
}
_ENTRY = np.dtype([("offset", np.int64), ("size", np.uint32), ("skipped", np.uint8)])
# The index stays in memory, at 13 bytes a chunk.
_MOST_CHUNKS = 2**21
# Below this, HDF5's own loop over chunks beats one in Python.
_LEAST_CHUNK_BYTES = 2**10
_BATCH_BYTES = 2**20
_BOOKKEEPING_BYTES = 256


class Pipeline(NamedTuple):
    """The filters that can be undone here, in the order in which they were applied."""

    shuffled: bool
    decoder: str | None
    checksummed: bool

    @classmethod
    def of(cls, filters: list[tuple[Any, ...]], itemsize: int) -> Pipeline | None:
        codes = [code for code, *_ in filters]
        shuffled = codes[:1] == [h5z.FILTER_SHUFFLE] and filters[0][2] == (itemsize,)
        checksummed = codes[-1:] == [h5z.FILTER_FLETCHER32]
        match codes[shuffled : len(codes) - checksummed]:
            case [] if not shuffled:
                return cls(False, None, checksummed)
            case [code] if code in _DECODERS:
                return cls(shuffled, _DECODERS[code], checksummed)
        return None


def direct_chunks(
    dataset: h5py.Dataset, location: Location, name: str, filters: list[tuple[Any, ...]]
) -> DirectChunks | None:
    """Direct access to a dataset whose chunks are all written; None where HDF5 must read it."""
    shape, chunks, dtype = dataset.shape, dataset.chunks, dataset.dtype
    grid = chunk_grid(shape, chunks)
    chunk_bytes = math.prod(chunks) * dtype.itemsize
    pipeline = Pipeline.of(filters, dtype.itemsize)
    if pipeline is None or math.prod(grid) > _MOST_CHUNKS or chunk_bytes >= 2**31:
        return None
    if chunk_bytes < _LEAST_CHUNK_BYTES and math.prod(grid) > 1:
        return None
    # Where the one unlimited axis is not the first, HDF5 reports wrong places for the chunks.
    if dataset.maxshape[0] is not None and dataset.maxshape.count(None) == 1:
        return None
    index = np.zeros(grid, _ENTRY)

    def enter(chunk: Any) -> None:
        origin, skipped, offset, size = chunk
        index[tuple(map(floordiv, origin, chunks))] = offset, size, skipped

    try:
        dataset.id.chunk_iter(enter)
    except (IndexError, AttributeError):  # Chunks beyond the shape, or an HDF5 before 1.12.3.
        return None
    # Only the compressor may be skipped, which it is for a chunk that it cannot shrink.
    optional = 1 << pipeline.shuffled if pipeline.decoder else 0
    if not index["size"].all() or (index["skipped"] | optional != optional).any():
        return None
    # HDF5 can be told to leave edge chunks unfiltered, and h5py cannot ask whether it was.
    last = index.flat[-1]
    if filters and last["size"] == chunk_bytes and not last["skipped"]:
        return None
    # Before 1.14.3, offsets left out the user block.
    if h5py.version.hdf5_version_tuple < (1, 14, 4) and dataset.file.userblock_size:
        return None
    stored = int(index["size"].max())
    return DirectChunks(location, name, index, stored, pipeline, shape, dtype, chunks)


@dataclass
class DirectChunks(Storage):
    location: Location
    name: str
    index: NDArray[Any]
    largest_stored: int
    pipeline: Pipeline
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] = ()

    @contextmanager
    def open(self) -> Iterator[Fill]:
        with open_ranges(self.location) as read:
            yield _Reader(self, read).fill

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def batch(self) -> int:
        """How many chunks are fetched together."""
        wanted = PART_BYTES if self.location.is_remote else _BATCH_BYTES
        return max(1, min(self.index.size, wanted // max(self.chunk_bytes, self.largest_stored)))

    def working_bytes(self, box: tuple[int, ...]) -> int:
        count = math.prod(chunk_grid(box, self.chunks))
        stored = self.batch * self.largest_stored
        total = count * (self.chunk_bytes + _BOOKKEEPING_BYTES)
        total += stored * any(self.pipeline) + transfer_bytes(self.location, stored)
        return total + self.batch * self.chunk_bytes * self.pipeline.shuffled + _BATCH_BYTES

    def efficient_bytes(self, axis: int) -> int:
        return PART_BYTES if self.location.is_remote else _BATCH_BYTES


class _Reader:
    """One thread's buffers. Their pages become resident only when they are used."""

    def __init__(self, storage: DirectChunks, read: ReadRanges) -> None:
        self.storage, self.read = storage, read
        self.staging = np.empty((0, storage.chunk_bytes), np.uint8)
        self.stored = np.empty(storage.batch * storage.largest_stored, np.uint8).data
        self.planes = np.empty((storage.batch, storage.chunk_bytes), np.uint8)

    def fill(self, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        storage, chunks = self.storage, self.storage.chunks
        spans = zip(corner, out.shape, chunks, strict=True)
        entries = storage.index[tuple(slice(at // c, -(-(at + n) // c)) for at, n, c in spans)]
        within = tuple(at % chunk for at, chunk in zip(corner, chunks, strict=True))
        in_place = out.shape[1:] == chunks[1:] and not any(within) and len(out) % chunks[0] == 0
        if in_place:
            decoded = out.reshape(entries.size, -1).view(np.uint8)
        else:
            if len(self.staging) < entries.size:
                self.staging = np.empty((entries.size, storage.chunk_bytes), np.uint8)
            decoded = self.staging[: entries.size]
        flat = entries.reshape(-1)
        for first in range(0, len(flat), storage.batch):
            batch = slice(first, first + storage.batch)
            self._load(flat[batch], decoded[batch])
        if not in_place:
            assemble(out, decoded.view(storage.dtype).reshape(*entries.shape, *chunks), within)

    def _load(self, entries: NDArray[Any], decoded: NDArray[Any]) -> None:
        pipeline = self.storage.pipeline
        offsets, sizes = entries["offset"], entries["size"].astype(np.int64)
        if not any(pipeline) and (sizes != decoded.shape[1]).any():
            raise self._damaged(int(offsets[0]), "it has the wrong size")
        # Neighbours in the file are read together.
        runs = np.flatnonzero(np.append(True, offsets[1:] != (offsets + sizes)[:-1]))
        target = self.stored if any(pipeline) else bytes_of(decoded)
        self.read(offsets[runs].tolist(), np.add.reduceat(sizes, runs).tolist(), target)
        if not any(pipeline):
            return
        decoder = pipeline.decoder and getattr(imagecodecs, pipeline.decoder)
        planes = self.planes[: len(entries)] if pipeline.shuffled else decoded
        ends = itertools.accumulate(sizes.tolist())
        for (offset, size, skipped), end, out in zip(entries.tolist(), ends, planes, strict=True):
            try:
                self._decode(self.stored[end - size : end], None if skipped else decoder, out)
            except (RuntimeError, ValueError, OverflowError) as error:
                raise self._damaged(offset, str(error)) from None
        if pipeline.shuffled:
            itemsize = self.storage.dtype.itemsize
            values = decoded.reshape(len(entries), -1, itemsize)
            for byte in range(itemsize):
                values[:, :, byte] = planes.reshape(len(entries), itemsize, -1)[:, byte]

    def _decode(self, data: Any, decoder: Any, out: NDArray[Any]) -> None:
        if self.storage.pipeline.checksummed:
            data, checksum = data[:-4], int.from_bytes(data[-4:], "little")
            if imagecodecs.h5checksum_fletcher32(data) != checksum:
                raise ValueError("its checksum is wrong")
        if not decoder:
            out.data[:] = data
        elif len(decoder(data, out=out)) != len(out):
            raise ValueError("it has the wrong size")

    def _damaged(self, offset: int, reason: str) -> DataError:
        return DataError(
            f"{self.storage.name} has a damaged chunk at byte {offset:,} ({reason}). "
            "Copy or write the file again."
        )

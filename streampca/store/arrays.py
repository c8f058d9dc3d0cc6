"""Zarr arrays as every store keeps them: checksummed, with every chunk present."""

from __future__ import annotations

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import zarr
from zarr.buffer.cpu import Buffer
from zarr.core.sync import sync
from zarr.storage import LocalStore, StorePath, WrapperStore

from streampca.errors import as_data_error
from streampca.location import Location
from streampca.remote_zarr import zarr_store
from streampca.store import documents
from streampca.store.chunk_files import is_plain, missing_chunk, read_chunk, write_chunk
from streampca.summaries.base import Array

CHUNK_BYTES = 2**22
TEXT_BYTES = 64
# Otherwise zarr leaves out a chunk of zeros, which then cannot be told from a lost one.
_WRITE_EVERY_CHUNK: Any = {"write_empty_chunks": True}
_EPOCH = "since 1970-01-01"
_TIME_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}


class _NoChunkMissing(WrapperStore[Any]):
    """Zarr reads an absent chunk as its fill value. Here that is an error."""

    @property
    def root(self) -> Any:
        """Only a local store has one."""
        return self._store.root

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return _present(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return _present(key, self._store.get_sync(key, **options))


def _present(key: str, value: Any) -> Any:
    if value is None and is_chunk(key):
        raise missing_chunk(key)
    return value


def is_chunk(key: str) -> bool:
    return key[-1].isdigit()


def backend(location: Location, *, read_only: bool = False) -> Any:
    store: Any
    if path := location.path:
        store = LocalStore(path, read_only=read_only)
    else:
        store = zarr_store(location, read_only=read_only)
    return _NoChunkMissing(store) if read_only else store


def reading(location: Location) -> AbstractContextManager[None]:
    return as_data_error(
        lambda error: (
            f"The store {location.name} is damaged or unreadable: {location.explain(error)}. "
            "Restore it from a copy, or make it again with --overwrite."
        )
    )


def value_bytes(dtype: np.dtype[Any], text_bytes: int = TEXT_BYTES) -> int:
    return text_bytes if documents.is_text(dtype) else dtype.itemsize


def even_step(length: int, most: int) -> int:
    """A chunk length of at most `most` that pads the last chunk little."""
    return math.ceil(length / math.ceil(length / max(1, most))) if length else 1


def create(
    store: Any,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    dims: Sequence[str],
    *,
    chunk_rows: int | None = None,
    attrs: Mapping[str, Any] | None = None,
    fill_value: Any = None,
) -> Any:
    """Chunks are whole rows where those fit. Times are stored as CF integers."""
    dtype, attrs = np.dtype(dtype), dict(attrs or {})
    if dtype.kind == "M":
        unit = _TIME_UNITS[_time_unit(dtype)]
        attrs |= {"units": f"{unit} {_EPOCH}", "calendar": "proleptic_gregorian"}
        dtype = np.dtype(np.int64)
    room = CHUNK_BYTES // value_bytes(dtype)
    chunks: list[int] = []
    for length in reversed(shape):
        chunks.insert(0, even_step(length, room))
        room //= chunks[0]
    if chunk_rows is not None:
        chunks[0] = chunk_rows
    document = documents.of_array(shape, dtype, chunks, dims, attrs, fill_value)
    replace_node(store, name, document)
    return _writable(store, name, document)


def replace_node(store: Any, name: str, document: documents.Document) -> None:
    """An array or group with nothing in it yet."""
    text = json.dumps(document).encode()
    if isinstance(store, LocalStore):
        if (folder := store.root / name).exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
        (folder / documents.NAME).write_bytes(text)
    else:
        sync(store.delete_dir(name))
        sync(store.set(f"{name}/{documents.NAME}", Buffer.from_bytes(text)))


def reopen(store: Any, name: str) -> Any:
    """An array of `create`, for writing."""
    return _writable(
        store, name, zarr.open_array(store, path=name, mode="r+", zarr_format=3).metadata
    )


def _writable(store: Any, name: str, metadata: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(store, name), _WRITE_EVERY_CHUNK))


def is_whole(array: Any) -> bool:
    """Whether every chunk is there. Zarr's own count takes quadratic time."""

    async def count() -> int:
        return len(
            {key async for key in array.store.list_prefix(f"{array.path}/") if is_chunk(key)}
        )

    return sync(count()) >= array.nchunks


def put(array: Any, start: int, *pieces: Array) -> None:
    """Write whole chunks from consecutive pieces, a row of chunks at a time."""
    if pieces[0].dtype.kind == "M":
        unit = f"M8[{_time_unit(pieces[0].dtype)}]"
        pieces = tuple(piece.astype(unit).view(np.int64) for piece in pieces)
    step, count = array.chunks[0], sum(map(len, pieces))
    if count > step:
        values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
        for first in range(0, count, step):
            put(array, start + first, values[first : first + step])
    elif count and is_plain(array):
        write_chunk(array, start // step, pieces)
    elif count:
        array[start : start + count] = np.concatenate(pieces, dtype=array.dtype, casting="unsafe")


def write(
    store: Any,
    name: str,
    values: Array,
    dims: Sequence[str],
    attrs: Mapping[str, Any] | None = None,
) -> None:
    put(create(store, name, values.shape, values.dtype, dims, attrs=attrs), 0, values)


def read(array: Any) -> Array:
    values = read_rows(array, 0, array.shape[0])
    return values.view(decoded_dtype(array)) if values.dtype == np.int64 else values


def read_rows(array: Any, start: int, stop: int) -> Array:
    """A row of chunks at a time, since zarr would hold all of them at once."""
    step, plain = array.chunks[0], is_plain(array)
    if plain and start % step == 0 and 0 < step / 2 < stop - start <= step:
        return read_chunk(array, start // step)[: stop - start]
    values = np.empty((stop - start, *array.shape[1:]), array.dtype)
    for first in range(start - start % step, stop, step):
        low, high = max(first, start), min(first + step, stop)
        values[low - start : high - start] = (
            read_chunk(array, first // step)[low - first : high - first]
            if plain
            else array[low:high]
        )
    return values


def decoded_dtype(array: Any) -> np.dtype[Any]:
    for unit, word in _TIME_UNITS.items():
        if array.dtype == np.int64 and array.attrs.get("units") == f"{word} {_EPOCH}":
            return np.dtype(f"M8[{unit}]")
    return np.dtype(array.dtype)


def _time_unit(dtype: np.dtype[Any]) -> str:
    unit = np.datetime_data(dtype)[0]
    return unit if unit in _TIME_UNITS else "s"

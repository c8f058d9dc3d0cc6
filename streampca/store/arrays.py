"""Zarr arrays as every store keeps them: checksummed, with every chunk present."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.core.sync import sync
from zarr.storage import LocalStore, WrapperStore

from streampca.errors import DataError, StreamPCAError
from streampca.location import Location
from streampca.remote_zarr import zarr_store
from streampca.store.chunk_files import is_plain, write_chunk
from streampca.summaries.base import Array

CHUNK_BYTES = 2**22
TEXT_BYTES = 64
# Otherwise zarr leaves out a chunk of zeros, which then cannot be told from a lost one.
_WRITE_EVERY_CHUNK: Any = {"write_empty_chunks": True}
_EPOCH = "since 1970-01-01"
_TIME_UNITS = {"ns": "nanoseconds", "us": "microseconds", "ms": "milliseconds", "s": "seconds"}


class _NoChunkMissing(WrapperStore[Any]):
    """Zarr reads an absent chunk as its fill value. Here that is an error."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return _present(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return _present(key, self._store.get_sync(key, **options))


def _present(key: str, value: Any) -> Any:
    if value is None and "/c/" in key:
        raise LookupError(f"the chunk {key} is missing")
    return value


def backend(location: Location, *, read_only: bool = False) -> Any:
    store: Any
    if path := location.path:
        store = LocalStore(path, read_only=read_only)
    else:
        store = zarr_store(location, read_only=read_only)
    return _NoChunkMissing(store) if read_only else store


@contextmanager
def reading(location: Location) -> Iterator[None]:
    try:
        yield
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:  # Each codec and file system has errors of its own.
        raise DataError(
            f"The store {location.name} is damaged or unreadable: {location.explain(error)}. "
            "Restore it from a copy, or make it again with --overwrite."
        ) from None


def value_bytes(dtype: np.dtype[Any], text_bytes: int = TEXT_BYTES) -> int:
    return text_bytes if dtype.kind in "OTU" else dtype.itemsize


def even_step(length: int, most: int) -> int:
    """A chunk length of at most `most` that pads the last chunk little."""
    return math.ceil(length / math.ceil(length / max(1, most))) if length else 1


def create(
    store: Any,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    dims: Sequence[str] | None,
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
    is_text = dtype.kind in "OTU"
    if dtype.kind == "f" and fill_value is None:
        fill_value = np.nan
    return zarr.create_array(
        store,
        name=name,
        shape=shape,
        dtype=str if is_text else dtype,
        chunks=tuple(chunks),
        # Scores and components hardly compress.
        compressors=[ZstdCodec(level=1), Crc32cCodec()] if is_text else [Crc32cCodec()],
        dimension_names=dims,
        attributes=attrs,
        fill_value=fill_value,
        config=_WRITE_EVERY_CHUNK,
        overwrite=True,
    )


def reopen(store: Any, name: str) -> Any:
    """An array of `create`, for writing."""
    array = zarr.open_array(store, path=name, mode="r+", zarr_format=3)
    inner = zarr.AsyncArray(array.metadata, array.store_path, config=_WRITE_EVERY_CHUNK)
    return zarr.Array(inner)


def is_whole(array: Any) -> bool:
    """Whether every chunk is there. Zarr's own count takes quadratic time."""

    async def count() -> int:
        keys = array.store.list_prefix(f"{array.path}/c/")
        return len({key async for key in keys if key[-1].isdigit()})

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
    dims: Sequence[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> None:
    put(create(store, name, values.shape, values.dtype, dims, attrs=attrs), 0, values)


def read(array: Any) -> Array:
    values = np.empty(array.shape, array.dtype)
    for start in range(0, len(values), array.chunks[0]):
        values[start : start + array.chunks[0]] = array[start : start + array.chunks[0]]
    return values.view(decoded_dtype(array)) if values.dtype == np.int64 else values


def decoded_dtype(array: Any) -> np.dtype[Any]:
    for unit, word in _TIME_UNITS.items():
        if array.dtype == np.int64 and array.attrs.get("units") == f"{word} {_EPOCH}":
            return np.dtype(f"M8[{unit}]")
    return np.dtype(array.dtype)


def _time_unit(dtype: np.dtype[Any]) -> str:
    unit = np.datetime_data(dtype)[0]
    return unit if unit in _TIME_UNITS else "s"

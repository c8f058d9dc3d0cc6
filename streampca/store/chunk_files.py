"""A local chunk of numbers, straight from and to its rows: their bytes, and then their CRC-32C.

Zarr copies a chunk several times and codes it on one thread, which would take longer than
computing the scores.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from zarr.codecs import BytesCodec, Crc32cCodec

from streampca.summaries.base import Array

_PLAIN_CODECS = [(BytesCodec(endian=endian), Crc32cCodec()) for endian in ("little", None)]
_EARLY_WRITE_BYTES = 2**18


def is_plain(array: Any) -> bool:
    """Whether it is local, uncompressed and cut along rows alone."""
    whole_rows = array.chunks[1:] == array.shape[1:]
    return hasattr(array.store, "root") and array.metadata.codecs in _PLAIN_CODECS and whole_rows


def write_chunk(array: Any, index: int, pieces: Sequence[Array]) -> None:
    path = array.store.root / _key(array, index)
    dtype, checksum = array.dtype.newbyteorder("<"), 0
    if padding := array.chunks[0] - sum(map(len, pieces)):
        pieces = (*pieces, np.full((padding, *array.chunks[1:]), array.fill_value, dtype))
    # Named as zarr names its own, which are cleared away before a store is published.
    unfinished = Path(f"{path}.{uuid.uuid4().hex}.partial")
    with unfinished.open("wb") as file:
        for piece in pieces:
            data = _bytes_of(np.ascontiguousarray(piece, dtype))
            checksum = google_crc32c.extend(checksum, data)
            file.write(data.data)
        file.write(checksum.to_bytes(4, "little"))
        if file.tell() > _EARLY_WRITE_BYTES and hasattr(os, "posix_fadvise"):
            # Starts the writing to disk now, so that little is left for the final sync.
            file.flush()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    unfinished.replace(path)


def read_chunk(array: Any, index: int) -> Array:
    """With the padding of a last chunk."""
    key, rows = _key(array, index), np.empty(array.chunks, array.dtype.newbyteorder("<"))
    data = _bytes_of(rows)
    try:
        with (array.store.root / key).open("rb") as file:
            file.readinto(data.data)
            stored = file.read()
    except FileNotFoundError:
        raise missing_chunk(key) from None
    if stored != google_crc32c.value(data).to_bytes(4, "little"):
        raise ValueError(f"the chunk {key} fails its checksum")
    return rows


def missing_chunk(key: str) -> LookupError:
    return LookupError(f"the chunk {key} is missing")


def _key(array: Any, index: int) -> str:
    return f"{array.path}/{array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))}"


def _bytes_of(values: Array) -> Array:
    return values.reshape(-1).view(np.uint8)

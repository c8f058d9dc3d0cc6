"""Writes a local chunk of numbers straight from its rows: their bytes, and then their CRC-32C.

Zarr copies a chunk several times and encodes it on one thread, which would take longer than
computing the scores.
"""

from __future__ import annotations

import os
import uuid
from collections.abc import Sequence
from typing import Any

import google_crc32c
import numpy as np
from zarr.storage import LocalStore

from streampca.summaries.base import Array


def is_plain(array: Any) -> bool:
    """For an array of `arrays.create`: whether it is local, numeric and cut along rows alone."""
    whole_rows = array.chunks[1:] == array.shape[1:]
    return isinstance(array.store, LocalStore) and array.dtype.kind in "biuf" and whole_rows


def write_chunk(array: Any, index: int, pieces: Sequence[Array]) -> None:
    key = array.metadata.encode_chunk_key((index, *[0] * (array.ndim - 1)))
    path = array.store.root / array.path / key
    path.parent.mkdir(parents=True, exist_ok=True)
    dtype, checksum = array.dtype.newbyteorder("<"), 0
    padding = (array.chunks[0] - sum(map(len, pieces)), *array.chunks[1:])
    # Named as zarr names its own, which are cleared away before a store is published.
    unfinished = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with unfinished.open("wb") as file:
        for piece in (*pieces, np.full(padding, array.fill_value, dtype)):
            data = np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8)
            checksum = google_crc32c.extend(checksum, data)
            file.write(data.data)
        file.write(checksum.to_bytes(4, "little"))
        file.flush()
        if hasattr(os, "posix_fadvise"):
            # Starts the writing to disk now, so that little is left for the final sync.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    unfinished.replace(path)

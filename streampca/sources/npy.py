"""NumPy's .npy files."""

from __future__ import annotations

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import Request, Source
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import DenseSource
from streampca.sources.ranges import truncated

_MAX_HEADER_BYTES = 10_000
_FACTS = {"format": "npy"}


def open_file(location: Location, request: Request) -> Source:
    head = location.head(_MAX_HEADER_BYTES)
    end = 10 if head[6:7] == b"\x01" else 12
    offset = end + int.from_bytes(head[8:end], "little")
    try:
        shape, fortran, dtype = _parse(head[:offset])
    except Exception:  # numpy lets the tokenizer's and the parser's errors through.
        raise DataError(
            f"{location.name} does not begin with a valid .npy header. "
            "It is damaged or of another format; save it again with numpy.save."
        ) from None
    if request.weights is not None:
        raise DataError(
            f"{location.name} holds one array, so it has no weights named {request.weights!r}. "
            "Save the data and the weights in one HDF5 file or zarr group."
        )
    storage = Contiguous(location, offset, shape[::-1] if fortran else shape, dtype)
    source = DenseSource(location.name, storage, request, _FACTS, reverse=fortran)
    surplus = location.byte_count() - offset - math.prod(shape) * dtype.itemsize
    if surplus < 0:
        raise truncated(location.name)
    if surplus > 0:
        raise DataError(
            f"{location.name} has {surplus:,} bytes after its array of shape {shape}, as when "
            "numpy.save writes to one file repeatedly. Save each array in a file of its own."
        )
    return source


# Parsing costs more than opening a file, and the files of one job mostly share a header.
@lru_cache(maxsize=256)
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    stream = io.BytesIO(header)
    major, _ = npy_format.read_magic(stream)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if min(shape, default=0) < 0:
        raise ValueError("negative length")
    return shape, fortran, dtype

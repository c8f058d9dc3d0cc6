"""Recognises HDF5 files that differ from an earlier one only in the values of the data.

One script's files mostly do. HDF5 would find the same layout in them, and asking it takes
several times as long as reading a small file.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from streampca.location import Location
from streampca.sources.base import Request
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import DenseSource

_MOST_METADATA_BYTES = 2**14
_MOST_KNOWN = 512


class _Known(NamedTuple):
    source: DenseSource
    start: int
    stop: int
    metadata: bytes


_known: dict[tuple[int | None, Request], _Known] = {}


def remember(location: Location, request: Request, source: DenseSource) -> None:
    storage = source.storage
    # Only inputs after the first have `expected`, so a lone file costs nothing here.
    if request.expected is None or source.weights or location.size is None or location.is_remote:
        return
    if not isinstance(storage, Contiguous) or storage.location is not location:
        return
    count = math.prod(storage.shape) * storage.dtype.itemsize
    if location.size - count <= _MOST_METADATA_BYTES:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        start, stop = storage.offset, storage.offset + count
        _known[location.size, request] = _Known(source, start, stop, _around(location, start, stop))


def twin_of(location: Location, request: Request) -> DenseSource | None:
    """The source of an earlier file with the same bytes everywhere but in its data."""
    known = _known.get((location.size, request))
    if known and _around(location, known.start, known.stop) == known.metadata:
        return known.source
    return None


def _around(location: Location, start: int, stop: int) -> bytes:
    with location.open() as file:
        before = file.read(start)
        file.seek(stop)
        return before + file.read(_MOST_METADATA_BYTES + 1)

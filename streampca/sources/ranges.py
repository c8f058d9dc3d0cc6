"""Byte ranges of a local or remote file, read into the caller's memory without the GIL."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from streampca.errors import DataError
from streampca.location import Location

ReadRanges = Callable[[Sequence[int], Sequence[int], memoryview], None]
"""`read(offsets, sizes, out)` lays the ranges end to end in `out`."""

_REQUESTS_AT_ONCE = 32


def request_bytes(location: Location) -> int:
    """The number of bytes that take as long to read as one more request does to make."""
    return 2**19 if location.is_remote else 2**13


def transfer_bytes(location: Location, count: int) -> int:
    """The memory that reading this many bytes takes on the way."""
    return 3 * count + 2**22 if location.is_remote else 0


def truncated(name: str) -> DataError:
    return DataError(f"{name} ends before its data does. It was cut short; copy it again.")


@contextmanager
def open_ranges(location: Location) -> Iterator[ReadRanges]:
    if location.is_remote:
        yield partial(_read_remote, location)
        return

    def read(offsets: Sequence[int], sizes: Sequence[int], out: memoryview) -> None:
        position = 0
        for offset, size in zip(offsets, sizes, strict=True):
            end = position + size
            while position < end:
                if not (count := os.preadv(descriptor, [out[position:end]], offset)):
                    raise truncated(location.name)
                position, offset = position + count, offset + count

    try:
        descriptor = os.open(location.address, os.O_RDONLY)
        try:
            yield read
        finally:
            os.close(descriptor)
    except OSError as error:
        raise DataError(f"Cannot read {location.name}: {location.explain(error)}.") from None


def _read_remote(
    location: Location, offsets: Sequence[int], sizes: Sequence[int], out: memoryview
) -> None:
    position = 0
    for first in range(0, len(offsets), _REQUESTS_AT_ONCE):
        batch = slice(first, first + _REQUESTS_AT_ONCE)
        stops = [offset + size for offset, size in zip(offsets[batch], sizes[batch], strict=True)]
        for piece in location.fetch(offsets[batch], stops):
            out[position : position + len(piece)] = piece
            position += len(piece)

"""The sizes of the record batches of an Arrow IPC file, from the flatbuffers that describe them.

pyarrow tells the size of a batch only by reading it, which is too late for the plan.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

_RECORD_BATCH = 3


class Batch(NamedTuple):
    rows: int
    stored_bytes: int
    compressed: bool


class _Table(NamedTuple):
    data: bytes
    at: int

    def _unpack(self, code: str, at: int) -> int:
        return struct.unpack_from(f"<{code}", self.data, at)[0]

    def offset(self, field: int) -> int:
        """Where a field lies within the table; 0 if it is absent."""
        fields = self.at - self._unpack("i", self.at)
        slot = 4 + 2 * field
        return self._unpack("H", fields + slot) if slot < self._unpack("H", fields) else 0

    def number(self, field: int, code: str) -> int:
        return self._unpack(code, self.at + offset) if (offset := self.offset(field)) else 0

    def child(self, field: int) -> _Table:
        return _Table(self.data, self.at + self.offset(field) + self.number(field, "I"))


def _root(data: bytes) -> _Table:
    return _Table(data, int.from_bytes(data[:4], "little"))


def _message(file: IO[bytes]) -> _Table | None:
    size = file.read(4)
    if size == b"\xff\xff\xff\xff":
        size = file.read(4)
    length = int.from_bytes(size, "little")
    return _root(file.read(length)) if length else None


def _batch(message: _Table) -> Batch:
    header = message.child(2)
    return Batch(header.number(0, "q"), message.number(3, "q"), bool(header.offset(3)))


def streamed_batches(file: IO[bytes]) -> Iterator[Batch]:
    file.seek(0)
    while message := _message(file):
        if message.number(1, "B") == _RECORD_BATCH:
            yield _batch(message)
        file.seek(max(0, message.number(3, "q")), 1)


def indexed_batches(file: IO[bytes]) -> Iterator[Batch]:
    end = file.seek(-10, 2)
    length = int.from_bytes(file.read(4), "little")
    file.seek(end - length)
    footer = _root(file.read(length))
    if not footer.offset(3):
        return
    at = footer.child(3).at
    count = int.from_bytes(footer.data[at : at + 4], "little")
    for (offset,) in struct.iter_unpack("<q16x", footer.data[at + 4 : at + 4 + 24 * count]):
        file.seek(offset)
        if (message := _message(file)) is None:
            raise ValueError("a record batch is lacking")
        yield _batch(message)

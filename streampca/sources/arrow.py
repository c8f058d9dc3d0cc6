"""Arrow IPC files (Feather) and IPC streams saved to a file."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.arrow_table import ArrowSource
from streampca.sources.arrow_values import pa
from streampca.sources.base import MAX_CHUNK_BYTES, Part, Request, Source
from streampca.sources.columns import SAMPLE_ROWS
from streampca.sources.table import reading

_RECORD_BATCH = 3
# Touching one byte of a mapped file can make this much of it resident.
_MAPPED_BYTES = 2 * 2**20


class _Batch(NamedTuple):
    rows: int
    stored_bytes: int
    compressed: bool


def open_file(location: Location, request: Request) -> Source:
    with reading(location.name, "Arrow IPC"):
        return IpcSource(location, request)


class IpcSource(ArrowSource):
    format = "Arrow IPC"
    location: Location

    def __init__(self, location: Location, request: Request) -> None:
        self.location = location
        with location.open() as file:
            magic = file.read(6)
            if magic.startswith(b"FEA1"):
                raise DataError(f"{location.name} is Feather version 1. Save it as version 2.")
            self.indexed = magic == b"ARROW1"
            with self._reader([]) as (reader, _):
                schema = reader.schema
            found = list(_indexed_batches(file) if self.indexed else _streamed_batches(file))
        self.stored_bytes = max((batch.stored_bytes for batch in found), default=0)
        self.compressed = any(batch.compressed for batch in found)
        self.most_rows = max((batch.rows for batch in found), default=0)
        self.n_columns = len(schema)
        self._check_size(self.stored_bytes)

        def head(position: int) -> Any:
            first = next(i for i, batch in enumerate(found) if batch.rows)
            batches = self.batches(Part(0, first + 1, 0), [position], SAMPLE_ROWS)
            return next(batches).column(0)

        rows = [batch.rows for batch in found]
        super().__init__(location.name, schema, rows, request, head, location.address)
        self._check_size(self.most_rows * self.row_bytes)
        self.measure_ids()

    def _check_size(self, size: int) -> None:
        if size > MAX_CHUNK_BYTES and (self.compressed or self.location.is_remote):
            raise DataError(
                f"{self.location.name} has a record batch of {size:,} bytes to decode at once, "
                f"and the limit is {MAX_CHUNK_BYTES:,}. Write it in smaller batches."
            )

    def parts(self) -> list[Part]:
        if self.indexed or not self.n_rows:
            return super().parts()
        return [Part(0, len(self.offsets) - 1, self.n_rows)]

    def decoder_bytes(self, columns: int) -> int:
        decoded = self.most_rows * self.row_bytes * columns // len(self.choice.positions)
        columns += len(self._extras())
        if self.location.is_remote:
            stored = 3 * self.stored_bytes
        else:
            stored = min(self.stored_bytes, 2 * _MAPPED_BYTES * columns + decoded * self.compressed)
        # The last slice of one batch is still in use while the next batch is decoded.
        copies = 2 if columns == self.n_columns else 3
        return stored + copies * decoded * self.compressed

    def _band(self) -> int:
        # A remote batch is fetched whole, whichever columns are wanted.
        return len(self.choice.positions) if self.location.is_remote else super()._band()

    def batches(self, part: Part, positions: list[int], rows: int) -> Iterator[Any]:
        # Asking for some fields spares decompressing the rest, but copies what could be mapped.
        fields = sorted(positions) if self.compressed else []
        rank = {position: i for i, position in enumerate(fields)}
        order = [rank.get(position, position) for position in positions]
        with (
            reading(self.location.name, self.format),
            self._reader(fields) as (reader, release),
        ):
            for index in range(part.start, part.stop):
                batch = reader.get_batch(index) if self.indexed else reader.read_next_batch()
                batch = batch.select(order)
                batch.validate()
                for start in range(0, batch.num_rows, rows):
                    piece = batch.slice(start, rows)
                    piece.validate(full=True)
                    yield piece
                    release()

    @contextmanager
    def _reader(self, fields: list[int]) -> Iterator[tuple[Any, Callable[[], object]]]:
        """A reader, and a function that lets go of the mapped pages that have been read."""
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        opener = partial(
            pa.ipc.open_file if self.indexed else pa.ipc.open_stream,
            options=options,
            # Arrow's own allocator keeps the pages of a freed batch.
            memory_pool=pa.system_memory_pool(),
        )
        with self.location.open() as file:
            if self.location.is_remote or not hasattr(mmap, "MADV_DONTNEED"):
                yield opener(file), lambda: None
                return
            # Mapping lets a batch larger than memory be read a slice at a time.
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        yield (
            opener(pa.py_buffer(mapped)),
            lambda: mapped.madvise(mmap.MADV_DONTNEED),
        )

    def describe(self) -> dict[str, Any]:
        layout = {"record_batches": len(self.offsets) - 1, "compressed": self.compressed}
        return super().describe() | layout


# pyarrow tells the size of a batch only by reading it, so the plan takes it from the flatbuffers.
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


def _batch(message: _Table) -> _Batch:
    header = message.child(2)
    return _Batch(header.number(0, "q"), message.number(3, "q"), bool(header.offset(3)))


def _streamed_batches(file: IO[bytes]) -> Iterator[_Batch]:
    file.seek(0)
    while message := _message(file):
        if message.number(1, "B") == _RECORD_BATCH:
            yield _batch(message)
        file.seek(max(0, message.number(3, "q")), 1)


def _indexed_batches(file: IO[bytes]) -> Iterator[_Batch]:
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

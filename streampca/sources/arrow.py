"""Arrow IPC files (Feather) and IPC streams saved to a file."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.arrow_sizes import indexed_batches, streamed_batches
from streampca.sources.arrow_table import ArrowSource
from streampca.sources.arrow_values import pa
from streampca.sources.base import MAX_CHUNK_BYTES, Part, Request, Source
from streampca.sources.columns import SAMPLE_ROWS
from streampca.sources.table import reading

# Touching one byte of a mapped file can make this much of it resident.
_MAPPED_BYTES = 2 * 2**20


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
            found = list(indexed_batches(file) if self.indexed else streamed_batches(file))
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

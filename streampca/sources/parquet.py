"""Parquet files, whose row groups are read in parallel."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streampca.errors import DataError, require
from streampca.location import Location
from streampca.sources.arrow_table import ArrowSource
from streampca.sources.arrow_values import pa
from streampca.sources.base import MAX_CHUNK_BYTES, Part, Request, Source
from streampca.sources.columns import SAMPLE_ROWS
from streampca.sources.table import reading

pq: Any = require("pyarrow.parquet", "tables", "Reading Parquet")

# Writers end a page soon after it passes 1 MiB, unless told otherwise.
_USUAL_PAGE_BYTES = 2**20 + 2**16
_COLUMN_READER_BYTES = 16 * 2**10
_UNREAD = ("left out", "excluded", "not asked")


def open_file(location: Location, request: Request) -> Source:
    with _opened(location) as (file, parquet):
        return ParquetSource(location, file, parquet, request)


class ParquetSource(ArrowSource):
    format = "Parquet"
    location: Location

    def __init__(self, location: Location, file: Any, parquet: Any, request: Request) -> None:
        metadata, schema = parquet.metadata, parquet.schema_arrow
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]

        def head(position: int) -> Any:
            field = schema.field(position)
            is_list = pa.types.is_nested(field.type)
            # Lists may be long, so few are read, and more only to get past nulls.
            rows = 16 if is_list else SAMPLE_ROWS
            for batch in parquet.iter_batches(rows, columns=[field.name], use_threads=False):
                column = batch.column(field.name)
                if not is_list or column.null_count < len(column):
                    break
            return column

        if repeated := [name for name, count in Counter(schema.names).items() if count > 1]:
            raise DataError(f"{location.name} has several columns {repeated[0]!r}. Rename them.")
        rows = [group.num_rows for group in groups]
        super().__init__(location.name, schema, rows, request, head, location.address)
        self.location = location
        # Parsing the footer for each part would be quadratic; keeping it for each of thousands
        # of small files after the first would fill the memory.
        self.metadata = metadata if request.expected is None or len(self.parts()) > 1 else None
        self.column_bytes, self.id_column_bytes = (
            self._held(file, groups) if self.n_rows else (0, 0)
        )
        self.measure_ids()

    def _held(self, file: Any, groups: list[Any]) -> tuple[int, int]:
        """By the decoder of any column of numbers, and by that of the ids, which may be long."""
        group = max(groups, key=lambda group: group.total_byte_size)
        if group.total_byte_size <= _USUAL_PAGE_BYTES:
            return 4 * group.total_byte_size // len(self.choice.positions), 0
        roles = dict(self.choice.others.values())
        numbers, ids = [], 0
        for chunk in map(group.column, range(group.num_columns)):
            if (role := roles.get(chunk.path_in_schema, "")) == "id":
                ids = self._column_bytes(file, chunk)
            elif not role.startswith(_UNREAD):
                numbers.append(chunk)
        largest = max(numbers, key=lambda chunk: chunk.total_uncompressed_size)
        return self._column_bytes(file, largest), ids

    def _column_bytes(self, file: Any, chunk: Any) -> int:
        """The most that the decoder of a column holds: a dictionary and a page, in both forms."""
        size = chunk.total_uncompressed_size
        dictionary = _page_bytes(file, chunk.dictionary_page_offset) or 0
        first = _page_bytes(file, chunk.data_page_offset) or size
        page = max(dictionary, first, min(size - dictionary, _USUAL_PAGE_BYTES))
        if page > MAX_CHUNK_BYTES:
            raise DataError(
                f"{self.name} has pages of {page:,} bytes, and the limit is {MAX_CHUNK_BYTES:,}. "
                "Write it in smaller row groups."
            )
        return dictionary + 3 * page

    def decoder_bytes(self, columns: int) -> int:
        buffers = min(self.column_bytes, _buffer_bytes(self.location)) + _COLUMN_READER_BYTES
        columns += len(self._extras())
        return columns * (self.column_bytes + buffers) + self.id_column_bytes

    def batches(self, part: Part, positions: list[int], rows: int) -> Iterator[Any]:
        with _opened(self.location, self.metadata) as (_, parquet):
            stored = parquet.schema_arrow.names
            names = [stored[i] for i in positions]
            groups = range(part.start, part.stop)
            # Each of Arrow's threads would keep memory of its own, which the plan cannot bound.
            for batch in parquet.iter_batches(rows, groups, names, use_threads=False):
                # A name with a dot also selects the field of a struct that it spells.
                yield batch if batch.num_columns == len(names) else batch.select(names)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"row_groups": len(self.offsets) - 1}


def _buffer_bytes(location: Location) -> int:
    """Of each column. Filling one costs a request where the file is remote."""
    return 2**20 if location.is_remote else 2**16


@contextmanager
def _opened(location: Location, metadata: Any = None) -> Iterator[tuple[Any, Any]]:
    with (
        reading(location.name, "Parquet"),
        location.open() if location.is_remote else pa.OSFile(location.address) as file,
    ):
        parquet = pq.ParquetFile(
            file,
            metadata=metadata,
            pre_buffer=False,
            buffer_size=_buffer_bytes(location),
            page_checksum_verification=True,
        )
        yield file, parquet


def _page_bytes(file: Any, offset: int | None) -> int | None:
    """The decoded size of a page, which no footer records: its header's second Thrift field."""
    if not offset:
        return None
    file.seek(offset)
    field = re.match(rb"\x15.\x15([\x80-\xff]{0,4}[\x00-\x7f])", file.read(8), re.DOTALL)
    return sum((byte & 127) << 7 * i for i, byte in enumerate(field[1])) >> 1 if field else None

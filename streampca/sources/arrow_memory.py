"""Arrow data in memory: pyarrow's tables, batches and arrays, and polars frames."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streampca.errors import DataError
from streampca.sources.arrow_table import ArrowSource
from streampca.sources.arrow_values import pa
from streampca.sources.base import Part, Request, Source
from streampca.sources.columns import SAMPLE_ROWS

_GROUP_ROWS = 1024


def open_table(data: Any, request: Request) -> Source:
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return MemorySource(pa.Table.from_arrays([data], ["values"]), request)
    try:
        table = (
            data
            if isinstance(data, pa.Table)
            else pa.RecordBatchReader.from_stream(data).read_all()
        )
    except (TypeError, pa.ArrowException):
        raise DataError(
            f"Cannot read rows from this {type(data).__name__}. Give a table or a data frame."
        ) from None
    return MemorySource(table, request)


class MemorySource(ArrowSource):
    format = "Arrow"

    def __init__(self, table: Any, request: Request) -> None:
        def head(position: int) -> Any:
            return table.column(position)[:SAMPLE_ROWS].combine_chunks()

        self.table, total = table, table.num_rows
        rows = [min(_GROUP_ROWS, total - start) for start in range(0, total, _GROUP_ROWS)]
        super().__init__("the table", table.schema, rows, request, head)
        self.measure_ids()

    def decoder_bytes(self, columns: int) -> int:
        return 0

    def batches(self, part: Part, positions: list[int], rows: int) -> Iterator[Any]:
        table = self.table.select(positions).slice(int(self.offsets[part.start]), part.rows)
        return iter(table.to_batches(rows))

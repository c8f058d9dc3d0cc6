"""Dask data frames. Each partition is read as a pandas frame, by the first one's choice."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from streampca.errors import DataError
from streampca.sources.base import PART_BYTES, Block, Part, Request
from streampca.sources.columns import SAMPLE_ROWS
from streampca.sources.dask import DaskSource
from streampca.sources.dask_graph import ChunkGraph
from streampca.sources.frame import PandasSource

_NAME = "the dask data frame"


class DaskFrameSource(DaskSource):
    band = "partition"
    selects_columns = True
    n_rows = None

    def __init__(self, data: Any, request: Request) -> None:
        frame = data.to_frame() if data.ndim == 1 else data
        self.name = _NAME
        self.upstream = ChunkGraph(frame, self.name, request.scratch, given=data)
        self._keys = [key for [key] in self.upstream.bands]
        self._table = table = PandasSource(self._sample(frame._meta), request, self.name)
        table.frame = table.frame.iloc[:0].copy()
        self.features, self.dtype, self.notes = table.features, table.dtype, table.notes
        self.id_dtype, self.id_name = table.id_dtype, table.id_name

    def parts(self) -> Sequence[Part]:
        return self._unmeasured_parts(len(self._keys))

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        table, expected = copy.copy(self._table), self._table.frame
        table.frame = frame = self.upstream.take(self._keys[part.start])
        table.name = f"{self.name}, {self.band} {part.start}"
        if not len(frame):
            return
        if not frame.columns.equals(expected.columns):
            raise DataError(
                f"{table.name} (counting from 0) has other columns than the frame says, or has "
                "them in another order. Pass the true meta to the step that made it."
            )
        for position in table.choice.positions.tolist():
            found, said = frame.dtypes.iloc[position], expected.dtypes.iloc[position]
            if found != said:
                self._check_dtype(table, position, found, said)
                table.plain = False
        yield from table.blocks(Part(0, len(frame), len(frame)), rows)

    def reader_bytes(self, rows: int) -> int:
        return self._table.reader_bytes(rows) + 2 * PART_BYTES

    def place(self, row: int, column: int | None = None) -> str:
        return self._table.place(row, column)

    def describe(self) -> dict[str, Any]:
        return {**self._table.describe(), "format": "dask data frame"}

    def _sample(self, meta: Any) -> Any:
        """Dtypes say all about numbers and dates; text and objects are judged by their values."""
        if any(dtype.kind not in "biufcmM" for dtype in meta.dtypes):
            for key in self._keys:
                if len(head := self.upstream.peek(key, _head)):
                    return head
        return meta

    def _check_dtype(self, table: PandasSource, position: int, found: Any, said: Any) -> None:
        if found.kind == "c" or self.dtype.itemsize < getattr(found, "itemsize", 8) > 2:
            raise DataError(
                f"{table.name} (counting from 0) holds {found} in column "
                f"{table.choice.name(position)!r}, where the frame says {said}. "
                "Pass the true meta to the step that made it."
            )


def _head(frame: Any) -> Any:
    return frame.head(SAMPLE_ROWS)

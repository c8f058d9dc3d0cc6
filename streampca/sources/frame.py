"""Tables in memory: pandas, polars and pyarrow objects. pandas needs no pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, require
from streampca.features import Features
from streampca.sources.base import Block, Part, Request, Source, row_parts
from streampca.sources.columns import SAMPLE_ROWS, Kind, choose_columns
from streampca.sources.spelling import MISSING, not_a_number
from streampca.sources.table import (
    MISSING_ID,
    TEXT,
    TILE_COLUMNS,
    TableSource,
    float_dtype,
    ragged,
    rows_from_columns,
)

_NAME = "the data frame"
_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")


def open_object(data: Any, request: Request) -> Source:
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    if hasattr(data, "iloc"):
        return PandasSource(data, request)
    if hasattr(data, "collect_batches") or hasattr(data, "scanner") or hasattr(data, "read_all"):
        # A lazy frame, a dataset or a reader: batches that need not fit in memory together.
        produce = getattr(data, "collect_batches", None) or getattr(data, "to_batches", None)
        batches = (batch for batch in (produce() if produce else data))
        return import_module("streampca.sources.batches").open_object(batches, request)
    require("pyarrow", "tables", "Reading a table")
    return import_module("streampca.sources.arrow_memory").open_table(data, request)


class PandasSource(TableSource):
    format = "pandas"

    def __init__(self, frame: Any, request: Request, name: str = _NAME) -> None:
        import pandas as pd

        self.frame, self.n_rows = frame, len(frame)
        width, index, dtypes = frame.shape[1], frame.index, frame.dtypes.tolist()
        kinds = [self._kind(i, dtype) for i, dtype in enumerate(dtypes)]
        # Columns labelled 0, 1, 2... are an array's, and have no names to match.
        numbered = frame.columns.dtype.kind in "iu" and frame.columns.equals(pd.RangeIndex(width))
        names = None if numbered else [str(name) for name in frame.columns.tolist()]
        counting = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
        if not counting or index.name is not None or request.needs_ids:
            kinds += ["row names"] * index.nlevels
            if names is not None:
                names += [
                    f"__index_level_{i}__" if name is None or str(name) in names else str(name)
                    for i, name in enumerate(index.names)
                ]
        choice = choose_columns(name, names, kinds, request, self._sample)
        super().__init__(name, choice)
        if choice.id is not None:
            self.id_dtype = _id_dtype(self._column(choice.id, slice(0)).dtype)
            self.id_name = self.id_name if names else None
            if self.id_dtype == TEXT:
                spread = self._column(choice.id, slice(0, None, 1 + len(frame) // SAMPLE_ROWS))
                self.allow_ids([np.array([len(str(label)) for label in spread.tolist()])])
        positions = choice.positions.tolist()
        if choice.is_list:
            first = np.asarray(self._sample(positions[0])[0])
            self.features = Features((len(first),))
            chosen = {first.dtype}
        else:
            chosen = {dtypes[i] if i < width else np.dtype(object) for i in positions}
        self.dtype = float_dtype(map(_narrow, chosen))
        self.plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in chosen)

    def _column(self, position: int, rows: slice) -> Any:
        level = position - self.frame.shape[1]
        if level < 0:
            return self.frame.iloc[rows, position]
        return self.frame.index[rows].get_level_values(level).to_series()

    def _sample(self, position: int) -> list[Any]:
        return self._column(position, slice(SAMPLE_ROWS)).dropna().tolist()

    def _kind(self, position: int, dtype: Any) -> Kind:
        from pandas.api.types import infer_dtype

        if dtype.kind in "biuf":
            return "number"
        if dtype.kind == "c":
            raise DataError(
                f"{_NAME} holds complex numbers in column {self.frame.columns[position]!r}, and "
                "PCA here needs real ones. Give the real and imaginary parts as separate columns."
            )
        if dtype.kind in "mM":
            return "date"
        if dtype.name == "category":
            return "text"
        sample = self._sample(position)
        if not sample:
            return "empty"
        if isinstance(sample[0], list | tuple | np.ndarray):
            flat = len(sample[0]) and infer_dtype(sample[0]) in _NUMERIC_OBJECTS
            return "list" if flat else "other"
        held = infer_dtype(sample)
        if held in ("string", "mixed", "mixed-integer"):
            return "string"
        return "number" if held in _NUMERIC_OBJECTS else "date" if "date" in held else "other"

    def parts(self) -> list[Part]:
        return row_parts(len(self.frame), self.features.count * self.dtype.itemsize)

    def reader_bytes(self, rows: int) -> int:
        return rows * (4 * self.row_bytes + 8 * TILE_COLUMNS)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for start in range(part.start, part.stop, rows):
            span = slice(start, min(start + rows, part.stop))
            weights = self.choice.weights
            yield Block(
                self._lists(span) if self.choice.is_list else self._values(span),
                self._ids(span),
                None if weights is None else self._numbers(weights, span),
            )

    def _values(self, span: slice) -> NDArray[Any]:
        positions = self.choice.positions
        if self.plain:
            rows = self.frame.iloc[span]
            if not np.array_equal(positions, np.arange(rows.shape[1])):
                rows = rows.take(positions, axis=1)
            whole = rows.to_numpy(self.dtype)
            if whole.flags.c_contiguous:
                return whole

        def fill(columns: range, tile: NDArray[Any]) -> None:
            if self.plain:
                tile[:] = whole[:, columns.start : columns.stop]
                return
            for i, column in zip(columns, tile.T, strict=True):
                column[:] = self._numbers(int(positions[i]), span)

        return rows_from_columns((span.stop - span.start, len(positions)), self.dtype, fill)

    def _numbers(self, position: int, span: slice) -> NDArray[Any]:
        column = self._column(position, span)
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64, na_value=np.nan)
        numbers = np.full(len(column), np.nan)
        cells = column.tolist()
        for i in np.flatnonzero(column.notna().to_numpy()):
            try:
                numbers[i] = float(cells[i])
            except (TypeError, ValueError, OverflowError):
                if (cell := str(cells[i]).strip()) not in MISSING:
                    reason = not_a_number(cell, delimited=False)
                    raise self.refuse(span.start + i, position, reason) from None
        return numbers

    def _lists(self, span: slice) -> NDArray[Any]:
        position, width = int(self.choice.positions[0]), self.features.count
        column = self._column(position, span)
        block = np.full((len(column), width), np.nan, self.dtype)
        cells = column.tolist()
        for i in np.flatnonzero(column.notna().to_numpy()):
            try:
                if len(cells[i]) == width:
                    block[i] = cells[i]
                    continue
                reason = ragged(len(cells[i]), width)
            except (TypeError, ValueError):
                reason = "it is not a list of numbers. Correct it."
            raise self.refuse(span.start + i, position, reason)
        return block

    def _ids(self, span: slice) -> NDArray[Any] | None:
        if self.choice.id is None or self.id_dtype is None:
            return None
        column = self._column(self.choice.id, span)
        gaps = column.isna().to_numpy()
        if self.id_dtype == TEXT:
            labels = np.array([str(label) for label in column.tolist()], TEXT)
            labels[gaps] = ""
            return labels
        if self.id_dtype.kind in "iu" and gaps.any():
            raise self.refuse(span.start + int(gaps.argmax()), self.choice.id, MISSING_ID)
        return column.to_numpy(self.id_dtype)


def _narrow(dtype: Any) -> bool:
    stored = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(stored, np.dtype) and np.can_cast(stored, np.float32)


def _id_dtype(dtype: Any) -> np.dtype[Any]:
    stored = getattr(dtype, "numpy_dtype", None) or getattr(dtype, "base", None)
    return stored if isinstance(stored, np.dtype) and stored.kind in "iufM" else TEXT

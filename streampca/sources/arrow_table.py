"""Arrow record batches as blocks, for Parquet, IPC files and tables in memory."""

from __future__ import annotations

import math
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.errors import BudgetError, DataError
from streampca.features import Features
from streampca.sources import arrow_values as values
from streampca.sources.arrow_schema import (
    item_type,
    kinds_of,
    list_width,
    narrow,
    range_index,
    tensor_ready,
)
from streampca.sources.arrow_text import parse
from streampca.sources.arrow_values import pa
from streampca.sources.base import PART_BYTES, Block, Part, Request
from streampca.sources.columns import choose_columns
from streampca.sources.spelling import BadCell, Spelling
from streampca.sources.table import (
    TEXT,
    TableSource,
    float_dtype,
    regroup,
    rows_from_columns,
    with_allocator,
)

# Where decoding all columns side by side would hold more, they take turns through scratch.
MAX_DECODER_BYTES = 128 * 2**20
_BATCH_BYTES = 4 * 2**20
_AMPLE_BATCH_ROWS = 4096
_MEASURED_ROWS = 1024


class ArrowSource(TableSource):
    """Parts are counted in groups: row groups, or record batches."""

    def __init__(
        self,
        name: str,
        schema: Any,
        group_rows: Sequence[int],
        request: Request,
        head: Callable[[int], Any],
        path: str = "",
    ) -> None:
        """`head` gives the first values of the column at a position, as an Arrow array."""
        self.offsets = np.cumsum([0, *group_rows])
        self.n_rows = int(self.offsets[-1])
        self.scratch = request.scratch
        names, types, kinds = schema.names, schema.types, kinds_of(schema)
        self.counter = None
        if counter := range_index(schema, self.n_rows, needed=request.needs_ids):
            names, types, kinds = [*names, counter[0]], [*types, pa.int64()], [*kinds, "row names"]

        def sample(position: int) -> list[Any]:
            return values.plain(head(position)).to_pylist() if self.n_rows else []

        choice = choose_columns(name, names, kinds, request, sample, path)
        super().__init__(name, choice)
        if len(schema) in (*choice.positions, choice.weights):
            raise DataError(f"{name}: {names[-1]!r} is its index, not a column. Choose others.")
        if counter and choice.id == len(schema):
            self.counter = counter[1]
        if choice.id is not None:
            self.id_dtype = values.id_dtype(types[choice.id])
        chosen = {types[i] for i in choice.positions}
        if choice.is_list:
            position = int(choice.positions[0])
            first = head(position) if self.n_rows else None
            self.features = Features((list_width(name, types[position], first, request),))
            chosen = {item_type(types[position])}
        self.dtype = float_dtype(map(narrow, chosen))
        self.tensor_ready = all(map(tensor_ready, chosen))

    def measure_ids(self) -> None:
        """Read the lengths of text ids: all of them, or the first part's of a remote file."""
        if self.choice.id is None or self.id_dtype != TEXT:
            return
        parts = self.parts()[: 1 if self.location and self.location.is_remote else None]
        batches = (b for p in parts for b in self.batches(p, [self.choice.id], _MEASURED_ROWS))
        self.allow_ids(values.lengths(batch.column(0)) for batch in batches)
        pa.default_memory_pool().release_unused()

    @abstractmethod
    def batches(self, part: Part, positions: list[int], rows: int) -> Iterator[Any]:
        """Record batches of at most `rows` rows, with just these columns, in this order."""

    @abstractmethod
    def decoder_bytes(self, columns: int) -> int:
        """What `batches` holds for so many of the features' columns, beside the batch itself."""

    def parts(self) -> list[Part]:
        step = max(1, PART_BYTES // (self.features.count * self.dtype.itemsize))
        parts, start = [], 0
        for stop in range(1, len(self.offsets)):
            rows = int(self.offsets[stop] - self.offsets[start])
            if rows >= step or (rows and stop == len(self.offsets) - 1):
                parts.append(Part(start, stop, rows))
                start = stop
        return parts

    def reader_bytes(self, rows: int) -> int:
        # The block that spans batches, and two batches both decoded and converted.
        copies = 10 if self.choice.is_list else 5
        held = rows + copies * min(self._batch_rows(rows), self.n_rows or 0)
        return with_allocator(held * self.row_bytes, self.decoder_bytes(self._band()))

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        whole = self._band() == len(self.choice.positions)
        read = self._side_by_side if whole else self._through_scratch
        return regroup(read(part, self._batch_rows(rows)), max(1, min(rows, part.rows)))

    def _batch_rows(self, rows: int) -> int:
        """Enough rows to repay the cost of each column, in whole blocks where those are small."""
        least = 1 if self.choice.is_list else min(rows, 1024)
        batch = max(least, min(_BATCH_BYTES // self.row_bytes, max(rows, _AMPLE_BATCH_ROWS)))
        return batch // rows * rows or batch

    def _band(self) -> int:
        """How many columns are decoded side by side."""
        band = len(self.choice.positions)
        if self.decoder_bytes(band) > MAX_DECODER_BYTES:
            while band > 1 and self.decoder_bytes(band) > MAX_DECODER_BYTES // 2:
                band = math.ceil(band / 2)
        return band

    def _extras(self) -> list[int]:
        stored = (None if self.counter else self.choice.id, self.choice.weights)
        return list(dict.fromkeys(i for i in stored if i is not None))

    def _numbered(self, part: Part, positions: list[int], rows: int) -> Iterator[tuple[int, Any]]:
        row = int(self.offsets[part.start])
        for batch in self.batches(part, positions, rows):
            if batch.num_rows:
                yield row, batch
            row += batch.num_rows
        if row != self.offsets[part.stop]:
            raise DataError(f"{self.name} is damaged or has changed: rows are lacking. Rewrite it.")

    def _side_by_side(self, part: Part, rows: int) -> Iterator[Block]:
        positions = self.choice.positions.tolist()
        for row, batch in self._numbered(part, positions + self._extras(), rows):
            yield Block(self._values(batch, positions, row), *self._labels(batch, row))

    def _through_scratch(self, part: Part, rows: int) -> Iterator[Block]:
        """Write each band of columns to a file, then read the bands back side by side."""
        positions, band = self.choice.positions.tolist(), self._band()
        bands = [(at, positions[at : at + band]) for at in range(0, len(positions), band)]
        first, size = int(self.offsets[part.start]), self.dtype.itemsize
        try:
            with tempfile.TemporaryFile(dir=self.scratch) as spool:
                for _, columns in bands:
                    step = max(rows, _BATCH_BYTES // (8 * len(columns)) // 4)
                    for row, batch in self._numbered(part, columns, step):
                        spool.write(self._values(batch, columns, row).data)
                # Without ids or weights, any one column serves to pace the batches.
                for row, batch in self._numbered(part, self._extras() or positions[:1], rows):
                    block = np.empty((batch.num_rows, len(positions)), self.dtype)
                    for at, columns in bands:
                        piece = np.empty((batch.num_rows, len(columns)), self.dtype)
                        spool.seek((at * part.rows + (row - first) * len(columns)) * size)
                        spool.readinto(piece.data)
                        block[:, at : at + band] = piece
                    yield Block(block, *self._labels(batch, row))
        except OSError as error:
            raise BudgetError(
                f"{self.name} has groups of rows too large for memory, and scratch space cannot "
                f"take one: {error.strerror}. Pass --scratch with a directory that has room."
            ) from None

    @contextmanager
    def _placing(self, row: int, position: int) -> Iterator[None]:
        try:
            yield
        except BadCell as bad:
            raise self.refuse(row + bad.index, position, bad.reason) from None
        except (pa.ArrowException, UnicodeError) as error:
            raise self.refuse(row, position, f"cannot be read from here on ({error}).") from None

    def _values(self, batch: Any, positions: list[int], row: int) -> NDArray[Any]:
        if self.choice.is_list:
            with self._placing(row, positions[0]):
                return values.unlisted(batch.column(0), self.features.count, self.dtype)

        def fill(columns: range, tile: NDArray[Any]) -> None:
            if self.tensor_ready:
                tensor = batch.select(columns).to_tensor(null_to_nan=True, row_major=False)
                tile[:] = tensor.to_numpy()
                return
            for i, column in zip(columns, tile.T, strict=True):
                with self._placing(row, positions[i]):
                    column[:] = _numbers(batch.column(i), self.dtype)

        return rows_from_columns((batch.num_rows, len(positions)), self.dtype, fill)

    def _labels(self, batch: Any, row: int) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
        """Ids and weights, which are the batch's last columns."""
        extras = self._extras()
        stored = {
            i: batch.column(batch.num_columns - len(extras) + n) for n, i in enumerate(extras)
        }
        ids = weights = None
        if self.counter:
            span = self.counter[row : row + batch.num_rows]
            ids = np.arange(span.start, span.stop, span.step)
        elif self.choice.id is not None and self.id_dtype is not None:
            with self._placing(row, self.choice.id):
                ids = values.ids(stored[self.choice.id], self.id_dtype)
                self.check_ids(ids)
        if self.choice.weights is not None:
            with self._placing(row, self.choice.weights):
                weights = _numbers(stored[self.choice.weights], np.float64)
        return ids, weights


def _numbers(column: Any, dtype: DTypeLike) -> NDArray[Any]:
    column = values.plain(column)
    if values.is_text(column.type):
        return parse(column, Spelling(), delimited=False)
    return values.floats(column, dtype)

"""What the readers of tables share: chosen columns as a source, and columns turned to rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, as_data_error
from streampca.location import redact
from streampca.sources.base import Block, Source
from streampca.sources.columns import Choice
from streampca.sources.spelling import BadCell

TEXT = np.dtypes.StringDType()
# Columns are turned to rows a few at a time, so that the cache holds the lines being read.
TILE_COLUMNS = 32
MAX_ID_BYTES = 2**16
MISSING_ID = "the id is missing. Fill it in, or name another column with --id-column."
_LEAST_ID_BYTES = 256
# The limit is on the mean of so many ids, so that a few long ones among short ones pass.
_ID_RUN = 64


class TableSource(Source):
    selects_columns = True
    format: str

    def __init__(self, name: str, choice: Choice) -> None:
        self.name, self.choice = name, choice
        self.features, self.notes = choice.features, choice.notes
        if choice.id is not None and not choice.name(choice.id).startswith(("Unnamed: ", "__")):
            self.id_name = choice.name(choice.id)

    @property
    def row_bytes(self) -> int:
        # Text ids are held by Arrow, by Python and by numpy.
        ids = 3 * self.id_bytes if self.id_dtype == TEXT else 8 * (self.id_dtype is not None)
        weights = 8 * (self.choice.weights is not None)
        return self.features.count * self.dtype.itemsize + ids + weights

    def allow_ids(self, lengths: Iterable[NDArray[Any]]) -> None:
        """Set the room for text ids, from the lengths of stretches of them."""
        means = (_run_totals(a).max() // min(len(a), _ID_RUN) for a in lengths if len(a))
        self.id_bytes = int(np.clip(4 * max(means, default=0), _LEAST_ID_BYTES, MAX_ID_BYTES))

    def check_ids(self, ids: NDArray[Any] | None) -> None:
        """Memory was planned for the room that was set. Raises BadCell."""
        if ids is None or ids.dtype != TEXT or not len(ids):
            return
        lengths = np.strings.str_len(ids)
        if (over := _run_totals(lengths) > _ID_RUN * self.id_bytes).any():
            start = _ID_RUN * int(over.argmax())
            row = start + int(lengths[start : start + _ID_RUN].argmax())
            remedy = "Move the longest to the top, use" if self.id_bytes < MAX_ID_BYTES else "Use"
            reason = (
                f"the id has {lengths[row]:,} characters, and this input's ids may average "
                f"{self.id_bytes:,}. {remedy} shorter ids, or leave them out with --exclude."
            )
            raise BadCell(row, reason)

    def place(self, row: int, column: int | None = None) -> str:
        if column is None or self.features.names is not None:
            return super().place(row, column)
        if self.choice.is_list:
            cell = f"item {column} of {self.choice.name(self.choice.positions[0])!r}"
        else:
            cell = f"column {self.choice.positions[column]}"
        return f"{self.name}, row {row}, {cell} (counting from 0)"

    def describe(self) -> dict[str, Any]:
        return {"format": self.format, "columns": self.choice.roles()}

    def refuse(self, row: int, position: int, reason: str) -> DataError:
        column = self.choice.name(position)
        return DataError(f"{self.name}, row {row}, column {column!r} (counting from 0): {reason}")


def _run_totals(lengths: NDArray[Any]) -> NDArray[np.int64]:
    return np.add.reduceat(lengths, np.arange(0, len(lengths), _ID_RUN), dtype=np.int64)


def with_allocator(buffers: int, lasting: int = 0) -> int:
    """Buffers in use, and the freed ones that Arrow's allocator keeps for a thread.

    `lasting` buffers are mostly reused, so they leave less behind.
    """
    return buffers + lasting + min(48 * 2**20, 6 * 2**20 + buffers + lasting // 4)


def float_dtype(narrow: Iterable[bool]) -> np.dtype[Any]:
    """float32 where it holds every column exactly."""
    return np.dtype(np.float32 if all(narrow) else np.float64)


def ragged(length: int, width: int) -> str:
    return f"its list has {length} items, not {width} as the first has. Give lists of one length."


def rows_from_columns(
    shape: tuple[int, int], dtype: np.dtype[Any], fill: Callable[[range, NDArray[Any]], None]
) -> NDArray[Any]:
    """A block, for which `fill(columns, tile)` copies a few columns at a time into a tile."""
    rows, width = shape
    block = np.empty(shape, dtype)
    # Columns that lie a power of two apart evict each other from the cache.
    room = np.empty((min(width, TILE_COLUMNS), (rows | 31) + 17), dtype).T
    for start in range(0, width, TILE_COLUMNS):
        columns = range(start, min(start + TILE_COLUMNS, width))
        tile = room[:rows, : len(columns)]
        fill(columns, tile)
        block[:, start : columns.stop] = tile
    return block


def regroup(pieces: Iterable[Block], rows: int) -> Iterator[Block]:
    """The same rows in blocks of `rows`, copying only those that span pieces."""
    held: list[NDArray[Any] | None] = []
    filled = 0
    for piece in pieces:
        start, length = 0, len(piece.values)
        while start < length:
            count = min(rows - filled, length - start)
            cut = _cut(piece, start, start + count)
            start += count
            if count == rows:
                yield cut
                continue
            held = held or [
                a if a is None else np.empty((rows, *a.shape[1:]), a.dtype) for a in cut
            ]
            for buffer, array in zip(held, cut, strict=True):
                if buffer is not None:
                    buffer[filled : filled + count] = array
            filled = (filled + count) % rows
            if not filled:
                yield Block(*held)
    if filled:
        yield _cut(held, 0, filled)


def _cut(arrays: Iterable[Any], start: int, stop: int) -> Block:
    return Block(*(None if array is None else array[start:stop] for array in arrays))


def reading(name: str, kind: str) -> AbstractContextManager[None]:
    def message(error: Exception) -> str:
        reason = redact(" ".join(str(error).split())).rstrip(".")[:300]
        return f"Cannot read {name} as {kind}: {reason}. Check that the file is whole and readable."

    return as_data_error(message)

"""A task's rows as dense blocks of a good size, however its parts are cut."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.devices import ArrayApiDevice
from streampca.errors import DataError, InputChangedError
from streampca.progress import Tick
from streampca.sources.base import Block
from streampca.summaries.arrays import Workspace
from streampca.summaries.base import Array
from streampca.tasks.fingerprint import RECEIPT, Fingerprint, hashed
from streampca.tasks.pieces import Piece, Task
from streampca.tasks.shaping import UnfitCount

SPARSE_BLOCK_ROWS = 2**15
# A shorter sparse block is not worth the sweep over a whole matrix that each block costs.
_LEAST_SPARSE_ROWS = 128


class Origin(NamedTuple):
    piece: Piece
    first_row: int
    rows: int


class Rows(NamedTuple):
    """Valid until the next rows are read, and never written to."""

    values: Any
    ids: Array | None
    weights: Array | None
    origins: list[Origin]

    def place(self, row: int, feature: int | None = None) -> str:
        for piece, first_row, rows in self.origins:
            if row < rows:
                column = None if feature is None else piece.shaping.input_column(feature)
                return piece.place(first_row + row, column)
            row -= rows
        raise IndexError(row)


@dataclass(frozen=True)
class Reading:
    """`dtype` holds the values of every input, and `id_dtype`, if any, their ids."""

    block_rows: int
    dtype: np.dtype[Any]
    id_dtype: np.dtype[Any] | None = None
    fingerprints: bool = True
    # Whether sparse blocks of finite values are handed on as they are, and not made dense.
    sparse: bool = False
    device: ArrayApiDevice | None = None


class TaskReader:
    """Iterate once. Afterwards `receipts` has an entry for each of the task's pieces."""

    def __init__(self, task: Task, reading: Reading, tick: Tick) -> None:
        self._task, self._reading, self._tick = task, reading, tick
        self.receipts = np.zeros(len(task.pieces), RECEIPT)
        self._workspace = Workspace()
        self._packed: list[Rows] = []
        self._packed_rows = 0
        self._buffer = np.empty((0, 0))

    def __iter__(self) -> Iterator[Rows]:
        for rows in self._gathered():
            yield rows
            self._tick(rows.values.shape[0])

    def _gathered(self) -> Iterator[Rows]:
        most = self._reading.block_rows
        for index, piece in enumerate(self._task.pieces):
            for rows in self._read(index, piece):
                count = rows.values.shape[0]
                if isinstance(rows.values, np.ndarray):
                    passes = 2 * count >= most or count == self._task.rows
                else:
                    passes = self._stays_sparse(rows.values)
                if self._packed and (passes or self._packed_rows + count > most):
                    yield self._unpack()
                if passes:
                    yield rows
                else:
                    self._pack(rows)
        if self._packed:
            yield self._unpack()

    def _read(self, index: int, piece: Piece) -> Iterator[Rows]:
        reading = self._reading
        # Equal blocks, so that a part does not end in a sliver.
        step = SPARSE_BLOCK_ROWS if reading.sparse else reading.block_rows
        if piece.source.n_rows is not None and piece.rows:
            step = math.ceil(piece.rows / math.ceil(piece.rows / step))
        fingerprint = Fingerprint(with_leads=piece.number == 0)
        counted = piece.digest is not None or piece.source.n_rows is not None
        row = 0
        for block in piece.source.blocks(piece.part, step):
            if not (count := block.values.shape[0]):
                continue
            if counted and row + count > piece.rows:
                raise InputChangedError.of(piece.source.name)
            rows = _shaped(block, Origin(piece, row, count), reading.id_dtype)
            if reading.fingerprints:
                fingerprint.update(hashed(block, piece.shaping, rows.values))
            whole = count <= reading.block_rows or self._stays_sparse(rows.values)
            yield from [rows] if whole else _cut(rows, reading.block_rows)
            row += count
        _, digest, leads = fingerprint.receipt()
        if (counted and row != piece.rows) or piece.digest not in (None, digest):
            raise InputChangedError.of(piece.source.name)
        self.receipts[index] = (row, digest, leads)

    def _stays_sparse(self, values: Any) -> bool:
        worthwhile = self._reading.sparse and values.shape[0] >= _LEAST_SPARSE_ROWS
        return worthwhile and bool(np.isfinite(values.data).all())

    def _pack(self, rows: Rows) -> None:
        count, d = rows.values.shape
        self._buffer = self._workspace.take((self._reading.block_rows, d), self._reading.dtype)
        room = self._buffer[self._packed_rows : self._packed_rows + count]
        if isinstance(rows.values, np.ndarray):
            room[:] = rows.values
        else:
            rows.values.astype(room.dtype, copy=False).toarray(out=room)
        ids, weights = (None if array is None else array.copy() for array in rows[1:3])
        self._packed.append(Rows(room, ids, weights, rows.origins))
        self._packed_rows += count

    def _unpack(self) -> Rows:
        _, ids, weights, origins = zip(*self._packed, strict=True)
        values = self._buffer[: self._packed_rows]
        self._packed, self._packed_rows = [], 0
        joined = (
            None if arrays[0] is None else np.concatenate(arrays) for arrays in (ids, weights)
        )
        return Rows(values, next(joined), next(joined), [origin for [origin] in origins])


def _cut(rows: Rows, step: int) -> Iterator[Rows]:
    [(piece, first_row, count)] = rows.origins
    for start in range(0, count, step):
        values, ids, weights = (a if a is None else a[start : start + step] for a in rows[:3])
        yield Rows(
            values, ids, weights, [Origin(piece, first_row + start, min(step, count - start))]
        )


def _shaped(block: Block, origin: Origin, id_dtype: np.dtype[Any] | None) -> Rows:
    piece, first_row, _ = origin
    try:
        values = piece.shaping.apply(block.values)
    except UnfitCount as unfit:
        row, column = unfit.args
        raise DataError(
            f"{piece.place(first_row + row, column)} is {block.values[row, column]}, which is no "
            "count. Give raw counts, or leave out --normalize-total and --log1p."
        ) from None
    weights = None if block.weights is None else block.weights.astype(np.float64, copy=False)
    if weights is not None and (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = int(bad.argmax())
        raise DataError(
            f"{piece.place(first_row + row)} has the weight {weights[row]}. "
            "Weights must be finite and not negative; use 0 to leave a row out."
        )
    ids = None if id_dtype is None or block.ids is None else block.ids.astype(id_dtype, copy=False)
    return Rows(values, ids, weights, [origin])

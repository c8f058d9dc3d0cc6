"""Sparse matrices whose entries are not in row order: compressed columns, and coordinates.

The first read counts the entries of each row, then deals them into buckets of consecutive rows in
a scratch file. Every later read, in any pass, sorts one bucket at a time in memory.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from streampca.sources.base import Block, Part, row_parts
from streampca.sources.scratch_copy import ScratchCopy, ScratchFile
from streampca.sources.sparse_rows import POINTERS_AT_ONCE, ROW_BYTES, SparseMatrix
from streampca.sources.vectors import Vector

ENTRIES_AT_ONCE = 2**18
BUCKET_ENTRIES = 2**19
# Rows are counted in groups, so that the counts take the same memory however many rows there are.
MOST_GROUPS = 2**19


class SparseEntries(SparseMatrix):
    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        data: Vector,
        rows: Vector,
        columns: Vector,
        scratch: Path | None,
    ) -> None:
        super().__init__(name, shape, data)
        self.check_vector(rows, "indices", data.length)
        self._rows, self._columns = rows, columns
        self._group = max(1, -(-self.n_rows // MOST_GROUPS))
        # A row is numbered within its bucket.
        self._record = np.dtype([("row", "i4"), ("column", "i4"), ("value", self.dtype)])
        self.scratch_bytes = data.length * self._record.itemsize
        self._copy = ScratchCopy(scratch, name)

    @abstractmethod
    def _column_pieces(self) -> Iterator[NDArray[Any]]:
        """The checked column of each entry, ENTRIES_AT_ONCE at a time."""

    def parts(self) -> Sequence[Part]:
        row_bytes = self._data.length * (self.dtype.itemsize + 4) // max(1, self.n_rows)
        return row_parts(self.n_rows, row_bytes + ROW_BYTES, self._group)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        file = self._copy.file()
        with file.lock:
            if file.state is None:
                file.state = self._deal(file)
        starts, offsets = file.state
        for bucket in range(*np.searchsorted(starts, [part.start, part.stop])):
            height = int(starts[bucket + 1] - starts[bucket])
            matrix = self._sorted(file, height, int(offsets[bucket]), int(offsets[bucket + 1]))
            yield from self.cut(matrix.data, matrix.indices, matrix.indptr, rows)
            del matrix

    def reader_bytes(self, rows: int) -> int:
        total, record = self._data.length, self._record.itemsize
        vectors = (self._data, self._rows, self._columns)
        dealing = (
            sum(vector.pieces_bytes(ENTRIES_AT_ONCE) for vector in vectors)
            + min(total, ENTRIES_AT_ONCE) * (2 * record + 40)
            + min(self.n_rows, MOST_GROUPS) * 40
            + min(self.features.count, POINTERS_AT_ONCE) * 48
        )
        entries = min(total, BUCKET_ENTRIES + self._group * self.features.count)
        height = max((part.rows for part in self.parts()[:1]), default=0)
        sorting = 3 * entries * record + 32 * height
        block = self.cut_bytes(min(entries, rows * self.features.count), min(rows, height))
        return max(dealing, sorting + block) + 2**16

    def _buckets(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each bucket's first row and first entry, then the ends of the last."""
        counts = np.zeros(-(-self.n_rows // self._group), np.int64)
        for rows in self._rows.pieces(ENTRIES_AT_ONCE):
            self.check_indices(rows, self.n_rows)
            counts += np.bincount(rows.astype(np.intp) // self._group, minlength=len(counts))
        before = np.concatenate([[0], np.cumsum(counts)])
        groups = np.union1d(
            np.flatnonzero(np.diff(before // BUCKET_ENTRIES)) + 1,
            [part.start // self._group for part in self.parts()] + [len(counts)],
        )
        return np.minimum(groups * self._group, self.n_rows), before[groups]

    def _deal(self, file: ScratchFile) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        starts, offsets = self._buckets()
        # numpy sorts keys of up to 16 bits in linear time.
        numbers = np.arange(len(starts) - 1, dtype=np.min_scalar_type(len(starts)))
        bucket_of_group = np.repeat(numbers, -(-np.diff(starts) // self._group))
        filled = offsets[:-1].copy()
        pieces = (vector.pieces(ENTRIES_AT_ONCE) for vector in (self._rows, self._data))
        for columns, rows, values in zip(self._column_pieces(), *pieces, strict=True):
            self.check_indices(rows, self.n_rows)
            rows = rows.astype(np.intp)
            buckets = bucket_of_group.take(rows // self._group)
            order = np.argsort(buckets, kind="stable")
            buckets = buckets.take(order)
            records = np.empty(len(order), self._record)
            records["row"] = rows.take(order) - starts.take(buckets)
            records["column"] = columns.take(order)
            records["value"] = values.take(order)
            edges = np.flatnonzero(buckets[1:] != buckets[:-1]) + 1
            for first, last in pairwise([0, *edges.tolist(), len(order)]):
                bucket = buckets[first]
                file.write(int(filled[bucket]) * self._record.itemsize, records[first:last])
                filled[bucket] += last - first
        if not np.array_equal(filled, offsets[1:]):
            raise self.damaged("it changed while it was being read")
        return starts, offsets

    def _sorted(self, file: ScratchFile, height: int, first: int, last: int) -> Any:
        """A bucket as CSR. Duplicates can make it any size, so they are summed as they come."""
        matrix = None
        step = BUCKET_ENTRIES + self._group * self.features.count
        for at in range(first, last, step) or [first]:
            records = file.read(at * self._record.itemsize, min(step, last - at), self._record)
            entries = (records["value"], (records["row"], records["column"]))
            piece = coo_array(entries, shape=(height, self.features.count)).tocsr()
            matrix = piece if matrix is None else matrix + piece
        return matrix


class SparseColumns(SparseEntries):
    """Its `columns` are the matrix's `indptr`."""

    layout = "csc"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.check_vector(self._columns, "column pointers", self.features.count + 1)

    def _column_pieces(self) -> Iterator[NDArray[Any]]:
        held: list[NDArray[Any]] = []
        done = 0
        for first, run in self.pointer_runs(self._columns):
            while done < run[-1]:
                stop = min(done - done % ENTRIES_AT_ONCE + ENTRIES_AT_ONCE, int(run[-1]))
                numbers = np.arange(first, first + len(run) - 1, dtype=np.int32)
                held.append(np.repeat(numbers, np.diff(run.clip(done, stop))))
                done = stop
                if done % ENTRIES_AT_ONCE == 0 or done == self._data.length:
                    yield np.concatenate(held)
                    held = []


class SparseCoordinates(SparseEntries):
    layout = "coo"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.check_vector(self._columns, "column indices", self._data.length)

    def _column_pieces(self) -> Iterator[NDArray[Any]]:
        for columns in self._columns.pieces(ENTRIES_AT_ONCE):
            self.check_indices(columns, self.features.count)
            yield columns

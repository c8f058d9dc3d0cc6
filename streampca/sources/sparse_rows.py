"""A matrix in compressed sparse rows, and the checks that every sparse layout shares.

scipy's compiled routines trust their indices, so none reaches them unchecked.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from streampca.errors import DataError
from streampca.features import Features
from streampca.sources import base
from streampca.sources.base import MAX_FEATURES, Block, Part, Source, real_dtype
from streampca.sources.vectors import Vector

# What a row adds to the size of a part however few entries it has, since it is still work.
ROW_BYTES = 256
POINTERS_AT_ONCE = 2**17


class SparseMatrix(Source):
    n_rows: int
    layout: str

    def __init__(self, name: str, shape: tuple[int, int], data: Vector) -> None:
        self.name, self._data = name, data
        if min(shape) < 0:
            raise self.damaged(f"its shape is {shape}")
        if shape[1] > MAX_FEATURES:
            raise DataError(
                f"{name} has {shape[1]:,} columns, and the limit is {MAX_FEATURES:,}. "
                "Save fewer columns."
            )
        self.n_rows, self.features = shape[0], Features((shape[1],))
        self.density = data.length / max(1, shape[0] * shape[1])
        stored = real_dtype(data.dtype, name)
        # scipy.sparse has no float16.
        self.dtype = np.dtype(np.float32) if stored == np.float16 else stored

    def describe(self) -> dict[str, Any]:
        return {"layout": self.layout, "stored_values": self._data.length}

    def damaged(self, reason: str) -> DataError:
        return DataError(f"{self.name} is a damaged sparse matrix: {reason}. Write it again.")

    def check_vector(self, vector: Vector, role: str, length: int) -> None:
        if vector.dtype.kind not in "iu":
            raise self.damaged(f"its {role} are of type {vector.dtype}, not integers")
        if vector.length != length:
            raise self.damaged(f"it has {vector.length:,} {role}, not {length:,}")

    def check_indices(self, indices: NDArray[Any], size: int) -> None:
        for index in (int(indices.min()), int(indices.max())) if len(indices) else ():
            if not 0 <= index < size:
                raise self.damaged(f"it has the index {index} on an axis of length {size:,}")

    def pointer_runs(self, indptr: Vector) -> Iterator[tuple[int, NDArray[np.int64]]]:
        """Checked runs of `indptr`, each with its position. Each repeats the last one's end."""
        position, last = 0, 0
        for count, piece in enumerate(indptr.pieces(POINTERS_AT_ONCE)):
            run = piece.astype(np.int64)
            if count:
                run = np.concatenate([[last], run])
            self.check_pointers(run, last)
            yield position, run
            position, last = position + len(run) - 1, int(run[-1])
        if last != self._data.length:
            raise self.damaged(f"indptr ends at {last:,}, with {self._data.length:,} values")

    def check_pointers(self, run: NDArray[np.int64], first: int) -> None:
        if run[0] != first or run[-1] > self._data.length or (run[1:] < run[:-1]).any():
            raise self.damaged("indptr does not rise from 0 to the number of values")

    def cut(
        self, data: NDArray[Any], indices: NDArray[Any], pointers: NDArray[Any], rows: int
    ) -> Iterator[Block]:
        """Blocks of checked CSR arrays. They are copies, as summing duplicates is done in place."""
        for start in range(0, len(pointers) - 1, rows):
            run = pointers[start : start + rows + 1]
            entries = slice(run[0], run[-1])
            block = csr_array(
                (
                    data[entries].astype(self.dtype),
                    indices[entries].astype(np.int32),
                    (run - run[0]).astype(np.int32 if run[-1] - run[0] < 2**31 else np.int64),
                ),
                shape=(len(run) - 1, self.features.count),
            )
            block.sum_duplicates()
            yield Block(block)

    def cut_bytes(self, entries: int, rows: int) -> int:
        """The memory of `cut`: the block, the one before it, and scipy's work on it."""
        return 3 * (entries * (self.dtype.itemsize + 4) + 8 * rows)


class SparseRows(SparseMatrix):
    """Parts hold about equal numbers of entries, however uneven the rows are."""

    layout = "csr"

    def __init__(
        self, name: str, shape: tuple[int, int], data: Vector, indices: Vector, indptr: Vector
    ) -> None:
        super().__init__(name, shape, data)
        self.check_vector(indices, "indices", data.length)
        self.check_vector(indptr, "row pointers", self.n_rows + 1)
        self._indices, self._indptr = indices, indptr
        self.scratch_bytes = sum(vector.scratch_bytes for vector in (data, indices, indptr))
        self._entry_bytes = data.dtype.itemsize + indices.dtype.itemsize
        # Both neighbours decode a chunk that a boundary divides, so a part is at least a chunk.
        chunk = min(max(data.chunk_length, indices.chunk_length), data.length)
        part_bytes = max(base.PART_BYTES, chunk * self._entry_bytes)
        self._offsets = {0: 0}
        self._widest = 0
        for first, run in self.pointer_runs(indptr):
            cost = run * self._entry_bytes + (first + np.arange(len(run))) * ROW_BYTES
            for at in np.flatnonzero(np.diff(cost // part_bytes)) + 1:
                self._offsets[first + int(at)] = int(run[at])
            self._widest = max(self._widest, int(np.diff(run).max(initial=0)))
        self._offsets[self.n_rows] = data.length

    def parts(self) -> Sequence[Part]:
        return [Part(start, stop, stop - start) for start, stop in pairwise(self._offsets)]

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        first, last = self._offsets[part.start], self._offsets[part.stop]
        pointers = self._indptr.read(part.start, part.stop + 1).astype(np.int64)
        self.check_pointers(pointers, first)
        if pointers[-1] != last:
            raise self.damaged("it changed while it was being read")
        indices = self._indices.read(first, last)
        self.check_indices(indices, self.features.count)
        yield from self.cut(self._data.read(first, last), indices, pointers - first, rows)

    def reader_bytes(self, rows: int) -> int:
        entries = max((b - a for a, b in pairwise(self._offsets.values())), default=0)
        longest = max((part.rows for part in self.parts()), default=0) + 1
        reads = ((self._data, entries), (self._indices, entries), (self._indptr, longest))
        return (
            entries * self._entry_bytes
            + 32 * longest
            + max(vector.working_bytes(count) for vector, count in reads)
            + self.cut_bytes(min(entries, rows * self._widest), min(rows, longest))
            # scipy sorts a row as pairs of index and value.
            + 16 * self._widest
        )

"""A plain matrix, joined with the names, ids and weights that a convention keeps beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, UsageError
from streampca.features import Features
from streampca.sources.base import Block, Part, Request, Source
from streampca.sources.vectors import Vector

# Each read of labels opens their file, so it takes many blocks' worth.
LABELS_AT_ONCE = 2**14


def require_cells_as_rows(request: Request, name: str) -> None:
    if request.sample_axis not in (0, -2):
        raise UsageError(f"The samples of {name} are its cells. Leave out --sample-axis.")


class Labelled(Source):
    n_rows: int

    def __init__(
        self, matrix: Source, features: Features, ids: Vector | None, weights: Vector | None
    ) -> None:
        assert matrix.n_rows is not None
        self._matrix, self._ids, self._weights = matrix, ids, weights
        self.name, self.dtype, self.n_rows = matrix.name, matrix.dtype, matrix.n_rows
        self.features, self.notes = features, matrix.notes
        self.scratch_bytes, self.self_contained = matrix.scratch_bytes, matrix.self_contained
        self.upstream = matrix.upstream
        self.density = matrix.density
        if ids is not None:
            # `value_bytes` counts the four copies of a text that reading it makes.
            self.id_dtype, self.id_bytes = ids.dtype, max(self.id_bytes, ids.value_bytes // 4)
        self.check_count(features.count, matrix.features.count, "columns")
        for vector in (ids, weights):
            if vector is not None:
                self.check_count(vector.length, self.n_rows, "rows")
        if weights is not None and weights.dtype.kind not in "biuf":
            raise DataError(f"The weights for {self.name} are not numbers. Name numeric ones.")
        self._first_row, row = {}, 0
        for part in matrix.parts():
            self._first_row[part.start] = row
            row += part.rows

    def check_count(self, labels: int, size: int, axis: str) -> None:
        if labels != size:
            raise DataError(
                f"{self.name} has {size:,} {axis}, but labels for {labels:,}. Write it again."
            )

    def parts(self) -> Sequence[Part]:
        return self._matrix.parts()

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        row = self._first_row[part.start]
        ids, weights = (_Window(labels, row + part.rows) for labels in (self._ids, self._weights))
        for values in self._values(part, rows):
            stop = row + values.shape[0]
            yield Block(values, ids.take(row, stop), weights.take(row, stop))
            row = stop

    def _values(self, part: Part, rows: int) -> Iterator[Any]:
        return (block.values for block in self._matrix.blocks(part, rows))

    def reader_bytes(self, rows: int) -> int:
        total = self._matrix.reader_bytes(rows)
        longest = max((part.rows for part in self.parts()), default=0)
        for vector in (self._ids, self._weights):
            if vector is not None:
                count = min(_span(vector, rows), longest)
                total += 2 * count * vector.value_bytes + vector.working_bytes(count)
        return total


def _span(vector: Vector, rows: int) -> int:
    return max(rows, LABELS_AT_ONCE, vector.chunk_length)


class _Window:
    def __init__(self, vector: Vector | None, end: int) -> None:
        self._vector, self._end = vector, end
        self._start, self._held = 0, np.empty(0)

    def take(self, start: int, stop: int) -> NDArray[Any] | None:
        if self._vector is None:
            return None
        if stop > self._start + len(self._held):
            end = min(start + _span(self._vector, stop - start), self._end)
            self._start, self._held = start, self._vector.read(start, end)
        return self._held[start - self._start : stop - self._start]

"""Writes the arrays that have a value for each row, a whole chunk at a time.

Two writers in one chunk would lose rows. So a task writes the chunks that lie within its rows and
holds back the ragged ends, which are joined with its neighbours' as the tasks' results merge.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streampca.location import Location
from streampca.store import arrays
from streampca.summaries.base import Array

_MOST_CHUNK_ROWS = 2**17


@dataclass(frozen=True)
class SampleArray:
    dtype: Any
    row_shape: tuple[int, ...] = ()
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    fill_value: Any = None
    text_bytes: int = arrays.TEXT_BYTES

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * arrays.value_bytes(np.dtype(self.dtype), self.text_bytes)


@dataclass(eq=False)
class Fragment:
    """Rows `start` to `stop`, all in one chunk, that wait for the rest of it."""

    start: int
    stop: int
    batches: list[dict[str, Array]]


@dataclass(frozen=True, eq=False)
class SampleWriter:
    location: Location
    n_rows: int
    layout: Mapping[str, SampleArray]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_arrays"}

    @cached_property
    def chunk_rows(self) -> int:
        row_bytes = sum(array.row_bytes for array in self.layout.values())
        return arrays.even_step(self.n_rows, min(_MOST_CHUNK_ROWS, arrays.CHUNK_BYTES // row_bytes))

    def create(self) -> None:
        store = arrays.backend(self.location)
        vars(self)["_arrays"] = {
            name: arrays.create(
                store,
                name,
                (self.n_rows, *array.row_shape),
                array.dtype,
                ("sample", *array.dims),
                chunk_rows=self.chunk_rows,
                attrs=array.attrs,
                fill_value=array.fill_value,
            )
            for name, array in self.layout.items()
        }

    def exists(self) -> bool:
        """Whether an earlier run created the arrays, for the same model."""
        try:
            found = SampleWriter(self.location, self.n_rows, self.layout)._arrays
        except (FileNotFoundError, ValueError):  # The latter if it was killed while it did.
            return False
        return all(
            found[name].attrs.get("model_id") == array.attrs.get("model_id")
            for name, array in self.layout.items()
        )

    def is_complete(self) -> bool:
        return all(map(arrays.is_whole, self._arrays.values()))

    def take(
        self, held: list[Fragment], first_row: int, batches: Iterable[dict[str, Array]]
    ) -> None:
        row = first_row
        for batch in batches:
            count, used = len(next(iter(batch.values()))), 0
            while used < count:
                chunk_start = row - row % self.chunk_rows
                chunk_stop = min(chunk_start + self.chunk_rows, self.n_rows)
                step = min(count - used, chunk_stop - row)
                if not (held and chunk_start < row == held[-1].stop):
                    held.append(Fragment(row, row, []))
                fragment = held[-1]
                fragment.stop = row = row + step
                whole = (fragment.start, fragment.stop) == (chunk_start, chunk_stop)
                # A view that is held would keep its whole batch alive.
                keep = np.asarray if whole or step == count else np.copy
                fragment.batches.append({n: keep(a[used : used + step]) for n, a in batch.items()})
                used += step
                if whole:
                    self._write(held.pop())

    def join(self, held: list[Fragment], later: list[Fragment]) -> None:
        for fragment in later:
            self.take(held, fragment.start, fragment.batches)

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        store = arrays.backend(self.location)
        return {name: arrays.reopen(store, name) for name in self.layout}

    def _write(self, fragment: Fragment) -> None:
        for name, array in self._arrays.items():
            arrays.put(array, fragment.start, *(batch[name] for batch in fragment.batches))

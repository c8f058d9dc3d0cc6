"""Sources that stand in for another: with weights added, or read back from a spool."""

from __future__ import annotations

import io
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.sources.base import PART_BYTES, Block, Part, Source
from streampca.state import restored, storable

_RECORD_BYTES = 2**21


class _Wrapper(Source):
    def __init__(self, inner: Source) -> None:
        self._inner = inner
        self.name, self.features, self.dtype = inner.name, inner.features, inner.dtype
        self.n_rows, self.location = inner.n_rows, inner.location
        self.id_dtype, self.id_name = inner.id_dtype, inner.id_name
        self.id_bytes = inner.id_bytes
        self.scratch_bytes, self.self_contained = inner.scratch_bytes, inner.self_contained

    def place(self, row: int, column: int | None = None) -> str:
        return self._inner.place(row, column)


class Weighted(_Wrapper):
    """For a source that knows its row count."""

    def __init__(self, inner: Source, weights: NDArray[Any]) -> None:
        super().__init__(inner)
        self._weights, self.upstream = weights, inner.upstream
        self.density = inner.density
        parts = inner.parts()
        offsets = accumulate((part.rows for part in parts), initial=0)
        self._offsets = dict(zip(parts, offsets, strict=False))

    def parts(self) -> Sequence[Part]:
        return list(self._offsets)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        start = self._offsets[part]
        for block in self._inner.blocks(part, rows):
            stop = start + block.values.shape[0]
            yield block._replace(weights=self._weights[start:stop])
            start = stop

    def reader_bytes(self, rows: int) -> int:
        return self._inner.reader_bytes(rows)


class Spooled(_Wrapper):
    """A stream, read to its end into an unlinked file of .npy records."""

    def __init__(self, stream: Source, folder: Path | None, tick: Callable[[int], None]) -> None:
        super().__init__(stream)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (lives as long as self)
        weakref.finalize(self, self._file.close)
        row_bytes = stream.features.count * stream.dtype.itemsize
        row_bytes += stream.id_bytes * (stream.id_dtype is not None)
        self._record_rows = max(1, _RECORD_BYTES // row_bytes)
        self._present = (True, False, False)
        self._ends = [0]
        self._parts: list[Part] = []
        for block in stream.blocks(stream.parts()[0], self._record_rows):
            self._append(block, PART_BYTES // row_bytes)
            tick(len(block.values))
        self._file.flush()
        self.n_rows = sum(part.rows for part in self._parts)

    def parts(self) -> Sequence[Part]:
        return self._parts

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for record in range(part.start, part.stop):
            start, stop = self._ends[record : record + 2]
            data = io.BytesIO(os.pread(self._file.fileno(), stop - start, start))
            arrays: list[Any] = [np.load(data) if present else None for present in self._present]
            if arrays[1] is not None:
                arrays[1] = restored(arrays[1]).astype(self.id_dtype, copy=False)
            for first in range(0, len(arrays[0]), rows):
                yield Block(*(None if a is None else a[first : first + rows] for a in arrays))

    def reader_bytes(self, rows: int) -> int:
        return 4 * max(_RECORD_BYTES, super().reader_bytes(1))

    def _append(self, block: Block, part_rows: int) -> None:
        self._present = (True, block.ids is not None, block.weights is not None)
        for array in block:
            if array is not None:
                np.save(self._file, storable(array), allow_pickle=False)
        record = len(self._ends) - 1
        self._ends.append(self._file.tell())
        if not self._parts or self._parts[-1].rows >= part_rows:
            self._parts.append(Part(record, record, 0))
        start, _, rows = self._parts[-1]
        self._parts[-1] = Part(start, record + 1, rows + len(block.values))

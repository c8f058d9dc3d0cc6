"""Sources that stand in for another: with weights added, or read back from a spool."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.progress import Tick
from streampca.sources.base import PART_BYTES, Block, Part, Source
from streampca.sources.scratch_copy import ScratchFile
from streampca.state import restored, storable

_RECORD_BYTES = 2**21
_MOST_BLOCKS_JOINED = 1024

# Where an array lies in a spool: its offset, length and dtype.
_Place = tuple[int, int, np.dtype[Any]]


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
    """A stream, read to its end into a scratch file. Parts count its records."""

    def __init__(self, stream: Source, folder: Path | None, tick: Tick) -> None:
        super().__init__(stream)
        self._file, self._end = ScratchFile(folder, stream.name), 0
        self._records: list[list[_Place | None]] = []
        self._parts: list[Part] = []
        row_bytes = stream.features.count * stream.dtype.itemsize
        row_bytes += stream.id_bytes * (stream.id_dtype is not None)
        rows = max(1, _RECORD_BYTES // row_bytes)
        for block in _joined(stream.blocks(stream.parts()[0], rows), rows // 8):
            self._append(block, PART_BYTES // row_bytes)
            tick(len(block.values))
        self.n_rows = sum(part.rows for part in self._parts)

    def parts(self) -> Sequence[Part]:
        return self._parts

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for record in self._records[part.start : part.stop]:
            arrays: list[Any] = [place and restored(self._file.read(*place)) for place in record]
            arrays[0] = arrays[0].reshape(-1, self.features.count)
            for first in range(0, len(arrays[0]), rows):
                yield Block(*(None if a is None else a[first : first + rows] for a in arrays))

    def reader_bytes(self, rows: int) -> int:
        return 4 * max(_RECORD_BYTES, super().reader_bytes(1))

    def _append(self, block: Block, part_rows: int) -> None:
        record = len(self._records)
        self._records.append([None if array is None else self._write(array) for array in block])
        if not self._parts or self._parts[-1].rows >= part_rows:
            self._parts.append(Part(record, record, 0))
        start, _, rows = self._parts[-1]
        self._parts[-1] = Part(start, record + 1, rows + len(block.values))

    def _write(self, array: NDArray[Any]) -> _Place:
        offset, flat = self._end, storable(array).ravel()
        self._file.write(offset, flat)
        self._end += flat.nbytes
        return offset, len(flat), flat.dtype


def _joined(blocks: Iterator[Block], rows: int) -> Iterator[Block]:
    """Short blocks are joined to about `rows`, or a stream of single rows would index each."""
    held: list[Block] = []
    count = 0
    for block in blocks:
        count += len(block.values)
        if count < rows and len(held) < _MOST_BLOCKS_JOINED:
            held.append(Block(*(None if array is None else array.copy() for array in block)))
        else:
            yield _concatenated([*held, block]) if held else block
            held, count = [], 0
    if held:
        yield _concatenated(held)


def _concatenated(blocks: list[Block]) -> Block:
    columns = zip(*blocks, strict=True)
    return Block(*(None if column[0] is None else np.concatenate(column) for column in columns))

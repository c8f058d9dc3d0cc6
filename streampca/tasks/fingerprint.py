"""Hashes of the rows that pass, by which an input is known again."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import xxhash

from streampca.sources.base import Block
from streampca.summaries.base import Array
from streampca.tasks.shaping import Shaping

# A part's digest is also noted after this many rows, to recognise a file that has grown.
LEAD_ROWS = (1, 16, 256)
# One for each part that was read. A lead is 0 where the part is too short for it.
RECEIPT = np.dtype([("rows", "i8"), ("digest", "u8", 2), ("leads", "u8", len(LEAD_ROWS))])


def no_receipts() -> Array:
    return np.zeros(0, RECEIPT)


def hashed(block: Block, shaping: Shaping, shaped: Any) -> Block:
    """The features in the model's order, so that a copy with its columns moved is known too.

    After row-wise steps it is the input's own values, as logarithms differ between processors.
    """
    return block if shaping.has_steps else block._replace(values=shaped)


class Fingerprint:
    """Depends on the rows alone, and not on how they were cut into blocks."""

    def __init__(self, *, with_leads: bool = False) -> None:
        self.rows = 0
        self._hashes: dict[str, xxhash.xxh3_128] = {}
        self._leads: list[int] = []
        self._marks = LEAD_ROWS if with_leads else ()

    def update(self, block: Block, most: int = sys.maxsize) -> None:
        start, stop = self.rows, self.rows + min(block.values.shape[0], most)
        for mark in self._marks:
            if self.rows < mark <= stop:
                self._absorb(block, self.rows - start, mark - start)
                self._leads.append(self.digest()[0] | 1)
        self._absorb(block, self.rows - start, stop - start)

    def digest(self) -> tuple[int, int]:
        joined = b"".join([self._hashes[name].digest() for name in sorted(self._hashes)])
        return divmod(xxhash.xxh3_128_intdigest(joined), 2**64)

    def receipt(self) -> tuple[Any, ...]:
        padding = [0] * (len(LEAD_ROWS) - len(self._leads))
        return self.rows, self.digest(), self._leads + padding

    def _absorb(self, block: Block, start: int, stop: int) -> None:
        if start == stop:
            return
        values, ids, weights = block
        if isinstance(values, np.ndarray):
            self._feed("values", values[start:stop])
        else:
            entries = slice(values.indptr[start], values.indptr[stop])
            self._feed("values", values.data[entries])
            self._feed("columns", values.indices[entries].astype(np.int32, copy=False))
            self._feed("lengths", np.diff(values.indptr[start : stop + 1]).astype(np.int32))
        if weights is not None:
            self._feed("weights", weights[start:stop])
        if ids is not None:
            self._feed("ids", ids[start:stop])
        self.rows += stop - start

    def _feed(self, name: str, array: Array) -> None:
        if name not in self._hashes:
            self._hashes[name] = xxhash.xxh3_128()
        if array.dtype.kind in "OTU":
            texts = map(str, array.tolist()) if array.dtype.kind == "O" else array.tolist()
            data: Any = "\0".join([*texts, ""]).encode(errors="replace")
        else:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        self._hashes[name].update(data)

"""An iterable of batches, each of them anything that could be an input by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.sources import formats
from streampca.sources.base import PART_BYTES, Block, Part, Request, Source


def open_object(data: Iterable[Any], request: Request) -> Source:
    if isinstance(data, dict | bytes | str):
        raise DataError(
            f"Cannot read rows from a {type(data).__name__}. Give an array or a data frame."
        )
    return BatchSource(iter(data), request)


def open_batch(batch: Any, request: Request, name: str) -> Source:
    """A one-dimensional batch is one row."""
    if isinstance(batch, np.ndarray | list | tuple) and len(batch) and np.isscalar(batch[0]):
        batch = [batch]
    source = formats.open_object(batch, request)
    source.name = name
    return source


def conformed_blocks(batch: Source, like: Source, rows: int) -> Iterator[Block]:
    """A batch's dense blocks, with the features and dtypes of the source that it belongs to."""
    order = like.features.positions_in(batch.features, "the first batch", batch.name)
    for part in batch.parts():
        for values, ids, weights in batch.blocks(part, rows):
            dense = values if isinstance(values, np.ndarray) else values.toarray()
            dense = dense if order is None else dense.take(order, axis=1)
            cast = dense.astype(like.dtype, copy=False)
            if not (np.can_cast(dense.dtype, cast.dtype) or np.array_equal(cast, dense, True)):
                raise DataError(
                    f"{batch.name} holds {dense.dtype}, which the first batch's {like.dtype} "
                    "would round. Give every batch the same dtype."
                )
            if like.id_dtype is not None and ids is None:
                raise DataError(f"{batch.name} has no row ids, unlike the first. Give it some.")
            ids = None if like.id_dtype is None or ids is None else ids.astype(like.id_dtype)
            yield Block(cast, ids, weights)


class BatchSource(Source):
    rereadable = False
    n_rows = None

    def __init__(self, batches: Iterator[Any], request: Request) -> None:
        self.name = "the batches"
        try:
            first = open_batch(next(batches), request, "batch 0")
        except StopIteration:
            raise DataError(
                "The iterable gave no batches. If it was read before, make a new one."
            ) from None
        self.features, self.notes = first.features, first.notes
        self.id_dtype, self.id_name = first.id_dtype, first.id_name
        self.selects_columns, self.id_bytes = first.selects_columns, first.id_bytes
        self.dtype = np.result_type(first.dtype, np.float32)
        self._first_rows = first.n_rows or 1
        request = replace(request, expected=request.expected or first.features)
        request = replace(request, needs_ids=first.id_dtype is not None)
        later = (open_batch(b, request, f"batch {number}") for number, b in enumerate(batches, 1))
        self._batches = chain(iter([first]), later)

    def parts(self) -> list[Part]:
        guess = 4 * PART_BYTES // (self.features.count * self.dtype.itemsize)
        return [Part(0, 1, max(self._first_rows, guess))]

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for batch in self._batches:
            yield from conformed_blocks(batch, self, rows)

    def reader_bytes(self, rows: int) -> int:
        return 2 * super().reader_bytes(rows + self._first_rows)

"""An iterable of batches, each of them anything that could be an input by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.sources import formats
from streampca.sources.base import PART_BYTES, Block, Part, Request, Source


def open_object(data: Iterable[Any], request: Request) -> Source:
    if isinstance(data, dict | bytes | str):
        raise DataError(
            f"Cannot read rows from a {type(data).__name__}. Give an array or a data frame."
        )
    return BatchSource(iter(data), request)


def _open_batch(batch: Any, request: Request, number: int) -> Source:
    """A one-dimensional batch is one row."""
    if isinstance(batch, np.ndarray):
        batch = batch[None] if batch.ndim == 1 and len(batch) else batch
    elif isinstance(batch, list | tuple) and batch and np.isscalar(batch[0]):
        batch = [batch]
    source = formats.open_object(batch, request)
    source.name = f"batch {number}"
    return source


def _cast(values: NDArray[Any], dtype: np.dtype[Any], held: str) -> NDArray[Any]:
    """Refuses to change a value. `held` says whose they are."""
    if dtype.kind == "T" or np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)
    kinds = {values.dtype.kind, dtype.kind}
    if len(kinds) == 1 or kinds <= set("biuf"):
        with np.errstate(all="ignore"):
            cast = values.astype(dtype)
        if np.array_equal(cast, values, equal_nan=True):
            return cast
    raise DataError(
        f"{held} {values.dtype}, which the first batch's {dtype} would change. "
        "Give every batch the same dtype."
    )


class BatchSource(Source):
    rereadable = False
    n_rows = None

    def __init__(self, batches: Iterator[Any], request: Request) -> None:
        self.name = "the batches"
        try:
            first = _open_batch(next(batches), request, 0)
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
        later = (_open_batch(batch, request, number) for number, batch in enumerate(batches, 1))
        self._batches = chain(iter([first]), later)

    def parts(self) -> list[Part]:
        guess = 4 * PART_BYTES // (self.features.count * self.dtype.itemsize)
        return [Part(0, 1, max(self._first_rows, guess))]

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for batch in self._batches:
            order = self.features.positions_in(batch.features, "the first batch", batch.name)
            for piece in batch.parts():
                for values, ids, weights in batch.blocks(piece, rows):
                    dense = values if isinstance(values, np.ndarray) else values.toarray()
                    dense = dense if order is None else dense.take(order, axis=1)
                    dense = _cast(dense, self.dtype, f"{batch.name} holds")
                    yield Block(dense, self._ids(ids, batch.name), weights)

    def reader_bytes(self, rows: int) -> int:
        return 2 * super().reader_bytes(rows + self._first_rows)

    def _ids(self, ids: NDArray[Any] | None, name: str) -> NDArray[Any] | None:
        if self.id_dtype is None:
            return None
        if ids is None:
            raise DataError(f"{name} has no row ids, unlike the first. Give it some.")
        return _cast(ids, self.id_dtype, f"{name} has ids of type")

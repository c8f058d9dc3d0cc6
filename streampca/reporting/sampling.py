"""Which of a store's rows a report shows: a fair sample, and the true extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from streampca.store.read import SampleView
from streampca.store.read_ahead import read_ahead
from streampca.summaries.base import Array

MOST_ROWS = 200_000
MOST_CHUNKS = 256
_SCAN_ROWS = 2**20


@dataclass(frozen=True, eq=False)
class Sample:
    """Row numbers, grouped by chunk. The same store always gives the same sample."""

    groups: list[Array]
    n_rows: int
    n_chunks: int

    @classmethod
    def of(cls, n_rows: int, chunk_rows: int) -> Sample:
        """A row or a chunk from each of many equal stretches, so that order cannot bias it."""
        rng, n_chunks = np.random.default_rng(0), math.ceil(n_rows / chunk_rows)
        if n_chunks <= MOST_CHUNKS:
            rows = _stratified(rng, 0, n_rows, MOST_ROWS)
        else:
            starts = _stratified(rng, 0, n_rows, MOST_CHUNKS) // chunk_rows * chunk_rows
            # A chunk that two stretches chose stands for both.
            each = MOST_ROWS // MOST_CHUNKS
            rows = np.concatenate(
                [
                    _stratified(rng, start, min(start + chunk_rows, n_rows), each * times)
                    for start, times in zip(*np.unique(starts, return_counts=True), strict=True)
                ]
            )
        edges = np.flatnonzero(np.diff(rows // chunk_rows)) + 1
        return cls(np.split(rows, edges), n_rows, n_chunks)

    @property
    def rows(self) -> Array:
        return np.concatenate(self.groups)

    def read(self, view: SampleView, *columns: list[int]) -> Array:
        pieces = read_ahead(lambda rows: view[rows][(slice(None), *columns)], self.groups)
        return np.concatenate(list(pieces), dtype=np.float64)

    def describe(self) -> str:
        if (count := len(self.rows)) == self.n_rows:
            return f"All {count:,} rows."
        spread = "evenly from first to last"
        if len(self.groups) < self.n_chunks:
            spread = f"from {len(self.groups):,} of {self.n_chunks:,} chunks, spread {spread}"
        return f"A random sample of {count:,} of the {self.n_rows:,} rows, drawn {spread}."


def largest_rows(view: SampleView, count: int) -> Array:
    """Of every row, those with the largest values, in falling order. Dropped rows never count."""
    step = view.chunks[0] * max(1, _SCAN_ROWS // view.chunks[0])

    def best(start: int) -> tuple[Array, Array]:
        values = view[start : start + step]
        rows = largest(values, count)
        return start + rows, values[rows]

    rows, values = np.empty(0, np.int64), np.empty(0)
    for more_rows, more_values in read_ahead(best, range(0, len(view), step)):
        rows, values = np.r_[rows, more_rows], np.r_[values, more_values]
        order = largest(values, count)
        rows, values = rows[order], values[order]
    return rows


def largest(values: Array, count: int) -> Array:
    """The places of the largest values that are not NaN, in falling order."""
    places = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    places = np.sort(places[~np.isnan(values[places])])
    return places[np.argsort(-values[places], kind="stable")]


def _stratified(rng: np.random.Generator, start: int, stop: int, most: int) -> Array:
    count = min(most, stop - start)
    edges = start + np.arange(count + 1) * (stop - start) // max(1, count)
    return rng.integers(edges[:-1], edges[1:])

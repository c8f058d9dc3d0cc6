"""Dask arrays, whatever their chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.sources.base import PART_BYTES, Block, Part, Request, Source, real_dtype
from streampca.sources.dask_graph import WAITING_BYTES, ChunkGraph
from streampca.sources.dense import row_axes
from streampca.sources.members import refuse_named_weights

_NAME = "the dask array"
# What a chunk of unknown length is taken to hold. A low guess never refuses a job that fits.
_GUESSED_ROWS = 4096


def open_object(data: Any, request: Request) -> Source:
    if hasattr(data, "npartitions") and hasattr(data, "_meta") and hasattr(data._meta, "iloc"):
        return import_module("streampca.sources.dask_frame").DaskFrameSource(data, request)
    if not isinstance(data, import_module("dask.array").Array):
        raise DataError(
            f"Cannot read rows from a dask {type(data).__name__}. "
            "Give a dask array or a dask data frame."
        )
    refuse_named_weights(request)
    return DaskArraySource(data, request)


def in_bands(data: Any, sample_axis: int, name: str = _NAME) -> Any:
    """The array with its samples first, its features' sizes known, and no band too large.

    A band is the chunks that hold a stretch of rows.
    """
    axes, _ = row_axes(tuple(1 if math.isnan(n) else n for n in data.shape), sample_axis, name)
    data = data if axes[0] == 0 else data.transpose(axes)
    if math.isnan(math.prod(data.shape[1:])):
        try:
            widths = data.blocks[:1].copy().compute_chunk_sizes().chunks[1:]
        except Exception as error:
            raise ChunkGraph(data, name, None).explained(error) from error
        data = type(data)(data.dask, data.name, (data.chunks[0], *widths), meta=data._meta)
    if math.isnan(data.shape[0]) or not data.size:
        return data
    row_bytes = math.prod(data.shape[1:]) * data.dtype.itemsize
    chunk_bytes = math.prod(data.chunksize) * data.dtype.itemsize
    most = max(1, 2 * max(chunk_bytes, PART_BYTES) // row_bytes)
    if data.chunksize[0] <= most:
        return data
    lengths = [min(most, n - start) for n in data.chunks[0] for start in range(0, n, most)]
    return data.rechunk({0: tuple(lengths)}, method="tasks")


class DaskSource(Source):
    """Parts count bands. On a worker, `upstream` is replaced by what dask delivered."""

    band: str

    def place_in_part(self, number: int, row: int, column: int | None) -> str | None:
        if self.n_rows is not None:
            return None
        return self.place(row, column).replace(self.name, f"{self.name}, {self.band} {number}", 1)

    def _unmeasured_parts(self, count: int) -> list[Part]:
        row_bytes = self.features.count * self.dtype.itemsize
        rows = max(1, min(_GUESSED_ROWS, PART_BYTES // row_bytes))
        return [Part(band, band + 1, rows) for band in range(count)]


class DaskArraySource(DaskSource):
    band = "chunk"

    def __init__(self, data: Any, request: Request) -> None:
        self.name, self._shape = _NAME, data.shape
        self.dtype = real_dtype(data.dtype, self.name)
        if np.ma.isMaskedArray(data._meta) and self.dtype.kind != "f":
            self.dtype = np.dtype(np.float64)
        bands = in_bands(data, request.sample_axis)
        _, self.features = row_axes((0, *bands.shape[1:]), 0, self.name)
        self.n_rows = None if math.isnan(bands.shape[0]) else bands.shape[0]
        self._lengths, *self._widths = bands.chunks
        self._row_bytes = self.features.count * self.dtype.itemsize
        self._band_bytes = PART_BYTES
        if self.n_rows is not None:
            self._band_bytes = max(self._lengths) * self._row_bytes
        self.upstream = ChunkGraph(bands, self.name, request.scratch, given=data)
        self._key = self.upstream.bands[0][0][0]

    def parts(self) -> Sequence[Part]:
        if self.n_rows is None:
            return self._unmeasured_parts(len(self._lengths))
        parts: list[Part] = []
        for band, rows in enumerate(self._lengths):
            if parts and (parts[-1].rows + rows) * self._row_bytes <= PART_BYTES:
                parts[-1] = Part(parts[-1].start, band + 1, parts[-1].rows + rows)
            else:
                parts.append(Part(band, band + 1, rows))
        return parts

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for band in range(part.start, part.stop):
            yield from map(Block, self._values(band, rows))

    def reader_bytes(self, rows: int) -> int:
        # A band, and as much again for the step of the graph that makes it.
        block = min(rows * self._row_bytes, self._band_bytes)
        return (
            2 * self._band_bytes + block + min(WAITING_BYTES, self._band_bytes * len(self._lengths))
        )

    def describe(self) -> dict[str, Any]:
        shape = [None if math.isnan(size) else size for size in self._shape]
        return {"format": "dask array", "shape": shape, "dtype": self.dtype.name}

    def _values(self, band: int, rows: int) -> Iterator[Any]:
        indices = list(product(*(range(len(widths)) for widths in self._widths)))
        chunks = [self._as_rows(self.upstream.take((self._key, band, *i))) for i in indices]
        length = chunks[0].shape[0] if self.n_rows is None else self._lengths[band]
        edges = [np.cumsum([0, *widths]) for widths in self._widths]
        boxes = [[slice(*e[i : i + 2]) for e, i in zip(edges, at, strict=True)] for at in indices]
        for chunk, box in zip(chunks, boxes, strict=True):
            self._check(chunk, band, (length, *(int(s.stop - s.start) for s in box)))
        for start in range(0, length, rows):
            pieces = [self._cast(chunk[start : start + rows], band) for chunk in chunks]
            count = pieces[0].shape[0]
            if len(pieces) == 1 and not isinstance(pieces[0], np.ndarray):
                pieces[0].sum_duplicates()
                yield pieces[0]
            elif len(pieces) == 1:
                yield np.ascontiguousarray(pieces[0]).reshape(count, -1)
            else:
                block = np.empty((count, *map(sum, self._widths)), self.dtype)
                for piece, box in zip(pieces, boxes, strict=True):
                    block[:, *box] = piece if isinstance(piece, np.ndarray) else piece.toarray()
                yield block.reshape(count, -1)

    def _as_rows(self, chunk: Any) -> Any:
        if hasattr(chunk, "tocsr") and chunk.ndim == 2:
            return import_module("scipy.sparse").csr_array(chunk.tocsr())
        try:
            return np.asanyarray(chunk) if np.ma.isMaskedArray(chunk) else np.asarray(chunk)
        except (TypeError, ValueError, RuntimeError):
            raise DataError(
                f"{self.name} has chunks of type {type(chunk).__name__}. "
                "Make them numpy or scipy.sparse arrays with map_blocks."
            ) from None

    def _check(self, chunk: Any, band: int, shape: tuple[int, ...]) -> None:
        if chunk.shape != shape:
            raise DataError(
                f"{self.name}, chunk {band} (counting from 0) has shape {chunk.shape}, where the "
                f"array says {shape}. Pass the true chunks to the step that made it."
            )

    def _cast(self, piece: Any, band: int) -> NDArray[Any]:
        """Dask takes a dtype on trust, so a chunk may hold another."""
        masked = np.ma.is_masked(piece)
        fits = np.can_cast(real_dtype(piece.dtype, self.name), self.dtype)
        if not fits or (masked and self.dtype.kind != "f"):
            raise DataError(
                f"{self.name}, chunk {band} (counting from 0) holds {'masked ' * masked}"
                f"{piece.dtype}, where the array says {self.dtype}. "
                "Pass the true dtype to the step that made it."
            )
        cast = piece.astype(self.dtype, copy=False)
        return cast.filled(np.nan if masked else 0) if np.ma.isMaskedArray(cast) else cast

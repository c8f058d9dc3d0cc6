"""Rows of a stored array of any number of axes, read a slab at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features
from streampca.sources.base import (
    MAX_CHUNK_BYTES,
    MAX_FEATURES,
    PART_BYTES,
    Block,
    Part,
    Request,
    Source,
    real_dtype,
    row_parts,
)
from streampca.sources.boxes import Fill, copy_tiled, spooled

# A slab may hold this much for each row of a block, so the plan shrinks both together.
_SLAB_BYTES_PER_ROW = 2**15
_MOST_SLAB_BYTES = 2**27
_WEIGHTS_PER_READ = 2**18


class Storage(ABC):
    """An array as its format lays it out, in C order. Picklable, and holds no open file."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] | None = None
    """The boxes that are decoded whole, if any."""

    @abstractmethod
    def open(self) -> AbstractContextManager[Fill]:
        """A function that copies boxes out of the array, for use by one thread."""

    def working_bytes(self, box: tuple[int, ...]) -> int:
        """The most memory that filling a box of this shape takes, besides the box."""
        return 0

    def efficient_bytes(self, axis: int) -> int:
        """The size below which boxes cut along this axis cost more to ask for than to read."""
        return 0


def row_axes(shape: tuple[int, ...], sample_axis: int, name: str) -> tuple[list[int], Features]:
    """An array's axes with the sample axis first, and the features that the others make."""
    if not shape:
        raise DataError(f"{name} is a single value. Give an array with a row for each sample.")
    if not -len(shape) <= sample_axis < len(shape):
        raise DataError(
            f"{name} has shape {shape}, so it has no axis {sample_axis}. Change --sample-axis."
        )
    axes = list(range(len(shape)))
    axes.insert(0, axes.pop(sample_axis))
    features = Features(tuple(shape[axis] for axis in axes[1:]) or (1,))
    if not 0 < features.count <= MAX_FEATURES:
        raise DataError(
            f"{name} has shape {shape}, which makes {features.count:,} features, and there must "
            f"be from 1 to {MAX_FEATURES:,}. Check --sample-axis."
        )
    return axes, features


class DenseSource(Source):
    """`reverse` says that the format stores the axes in reverse order, as Fortran does."""

    weights: DenseSource | None = None
    sibling: Callable[[str], DenseSource] | None = None
    """Opens another array of the same file."""
    n_rows: int

    def __init__(
        self,
        name: str,
        storage: Storage,
        request: Request,
        facts: dict[str, Any],
        *,
        reverse: bool = False,
    ) -> None:
        self.name, self.storage, self.facts, self.scratch = name, storage, facts, request.scratch
        self.dtype = real_dtype(storage.dtype, name)
        self.shape = storage.shape[::-1] if reverse else storage.shape
        axes, self.features = row_axes(self.shape, request.sample_axis, name)
        # The stored axes, in the order of a block's.
        self.order = tuple(len(axes) - 1 - axis if reverse else axis for axis in axes)
        self.n_rows = storage.shape[self.order[0]]
        self.row_bytes = self.features.count * storage.dtype.itemsize
        self.chunk_rows = storage.chunks[self.order[0]] if storage.chunks else 1
        if storage.chunks and math.prod(storage.chunks) * storage.dtype.itemsize > MAX_CHUNK_BYTES:
            raise DataError(
                f"{name} has chunks of shape {storage.chunks}, and a decoded chunk may take at "
                f"most {MAX_CHUNK_BYTES // 2**30} GiB. Save it with smaller chunks."
            )

    def weigh_by(self, weights: DenseSource) -> None:
        if weights.n_rows != self.n_rows or weights.features.count != 1:
            raise DataError(
                f"{weights.name} has shape {weights.shape}, and --weights needs one value for "
                f"each of the {self.n_rows:,} rows of {self.name}."
            )
        self.weights = weights

    def parts(self) -> list[Part]:
        return row_parts(self.n_rows, self.row_bytes, self.chunk_rows)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        plain = self.weights is None and self.storage.chunks is None
        if plain and 0 < part.rows == self.n_rows <= rows and self._is_ready():
            # For one of thousands of small files, cutting slabs would cost more than reading.
            yield Block(self.read(0, self.n_rows))
            return
        position = held_from = part.start
        held: NDArray[Any] = np.empty(0)
        for values in self._values(part.start, part.stop, rows):
            if self.weights is None:
                yield Block(values)
                continue
            end = position + len(values)
            if end > held_from + len(held):
                ahead = min(part.stop, position + max(rows, _WEIGHTS_PER_READ))
                held_from, held = position, self.weights.read(position, ahead)[:, 0]
            yield Block(values, weights=held[position - held_from : end - held_from])
            position = end

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Rows in an array of their own."""
        box = np.empty(self._box(stop - start), self.storage.dtype)
        if box.size:
            with self.storage.open() as fill:
                fill(self._corner(start), box)
        values = np.ascontiguousarray(box.transpose(self.order), self.dtype)
        return values.reshape(stop - start, self.features.count)

    def reader_bytes(self, rows: int) -> int:
        rows = min(rows, self.n_rows)
        slab_rows, spools = self._slab_rows(rows)
        box = self._box(slab_rows)
        total = slab_rows * self.row_bytes
        if spools and (chunks := self.storage.chunks):
            chunk_bytes = math.prod(chunks) * self.storage.dtype.itemsize
            total += 2 * chunk_bytes + self.storage.working_bytes(chunks)
        else:
            total += self.storage.working_bytes(box)
        if not self._is_ready():
            total += super().reader_bytes(rows)
        if self.weights:
            count = min(self.n_rows, max(rows, _WEIGHTS_PER_READ))
            total += 3 * count * self.weights.row_bytes
            total += self.weights.storage.working_bytes(
                self.weights._box(count + self.weights.chunk_rows)
            )
        return max(total, 1)

    def feature_array(self, name: str) -> NDArray[Any]:
        if self.sibling is None:
            return super().feature_array(name)
        other = self.sibling(name)
        lengths = [size for size in other.shape if size != 1]
        if lengths not in (
            [size for size in self.features.shape if size != 1],
            [self.features.count],
        ):
            raise DataError(
                f"{other.name} has shape {other.shape}, and a row of {self.name} has shape "
                f"{self.features.shape}. Name an array with one value for each feature."
            )
        return other.read(0, other.n_rows).reshape(-1)

    def describe(self) -> dict[str, Any]:
        chunks = self.storage.chunks
        layout = {"stored_chunks": list(chunks)} if chunks else {}
        return {"shape": list(self.shape), "dtype": self.dtype.name, **layout, **self.facts}

    def _values(self, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        rows = min(rows, self.n_rows)
        ready = self._is_ready()
        buffer = np.empty(
            (0 if ready else min(rows, stop - start), self.features.count), self.dtype
        )
        for slab in self._slabs(start, stop, rows):
            # Equal blocks, since a short remainder would make a slow matrix product.
            step = math.ceil(len(slab) / math.ceil(len(slab) / rows))
            for first in range(0, len(slab), step):
                piece = slab[first : first + step]
                if ready:
                    yield piece.reshape(len(piece), -1)
                else:
                    copy_tiled(buffer[: len(piece)].reshape(piece.shape), piece)
                    yield buffer[: len(piece)]

    def _slabs(self, start: int, stop: int, rows: int) -> Iterator[NDArray[Any]]:
        """Consecutive rows, as views of one buffer with their axes in a block's order."""
        if start >= stop:
            return
        slab_rows, spools = self._slab_rows(rows)
        buffer = np.empty(min(slab_rows, stop - start) * self.features.count, self.storage.dtype)
        band_rows = self.chunk_rows if spools else slab_rows
        with self.storage.open() as stored:
            while start < stop:
                end = min(stop, start - start % self.chunk_rows + max(band_rows, self.chunk_rows))
                with ExitStack() as stack:
                    fill = (
                        stack.enter_context(self._spool(stored, start, end)) if spools else stored
                    )
                    for first in range(start, end, slab_rows):
                        shape = self._box(min(slab_rows, end - first))
                        slab = buffer[: math.prod(shape)].reshape(shape)
                        fill(self._corner(first), slab)
                        yield slab.transpose(self.order)
                start = end

    def _spool(self, fill: Fill, start: int, stop: int) -> AbstractContextManager[Fill]:
        storage, band = self.storage, self._box(stop - start)
        assert storage.chunks
        layout = (self._corner(start), band, storage.chunks, storage.dtype, self.order[0])
        return spooled(fill, *layout, self.scratch, self.name)

    def _slab_rows(self, rows: int) -> tuple[int, bool]:
        """How many rows to read at once, and whether their chunks must go through a file."""
        most = max(2 * rows, min(rows * _SLAB_BYTES_PER_ROW, _MOST_SLAB_BYTES) // self.row_bytes, 1)
        band_rows = min(self.chunk_rows, self.n_rows)
        chunk_size = math.prod(self.storage.chunks or ())
        # Decoding holds a chunk anyway, so a band of a few chunks gains nothing from a file.
        if band_rows > most and band_rows * self.features.count > 2 * chunk_size:
            return most, True
        efficient = min(self.storage.efficient_bytes(self.order[0]), PART_BYTES) // self.row_bytes
        bands = max(1, min(most, max(rows, efficient)) // self.chunk_rows)
        return min(bands * self.chunk_rows, self.n_rows), False

    def _is_ready(self) -> bool:
        """Whether rows are stored as a block holds them."""
        return self.storage.dtype == self.dtype and self.order == tuple(sorted(self.order))

    def _box(self, rows: int) -> tuple[int, ...]:
        axis, shape = self.order[0], self.storage.shape
        return (*shape[:axis], rows, *shape[axis + 1 :])

    def _corner(self, row: int) -> tuple[int, ...]:
        return tuple(row if axis == self.order[0] else 0 for axis in range(len(self.order)))

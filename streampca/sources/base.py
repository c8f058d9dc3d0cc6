"""What every reader provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features
from streampca.location import Location

PART_BYTES = 16 * 2**20
_LEAST_PARTS, _LEAST_PART_BYTES, _LEAST_PART_ROWS = 8, 2**20, 1536
MAX_FEATURES = 50_000_000
MAX_CHUNK_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Request:
    """What to take from an input. The first six fields are the user's options of those names."""

    dataset: str | None = None
    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    id_column: str | None = None
    sample_axis: int = 0
    weights: str | None = None
    # The features of the first input, or of the model. A table must read columns of these names
    # as numbers, whatever they look like. Reordering and refusing are done by the caller.
    expected: Features | None = None
    # Set when `expected` comes from a model, so that other columns need not be read or judged.
    frozen: bool = False
    # Set when earlier batches had ids, so that even an index of 0, 1, 2... must give them.
    needs_ids: bool = False
    # Where a reader may keep unlinked temporary files; None for the system's default.
    scratch: Path | None = None
    # The user's options for delimited text; None leaves each to be told from the file.
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    na_values: tuple[str, ...] = ()


class Block(NamedTuple):
    """Consecutive rows. The reader may reuse the arrays for its next block; callers only read.

    `values` is rows × features in the source's dtype: a C-contiguous array, or a scipy CSR array
    without duplicate entries. Missing values are NaN.
    """

    values: Any
    ids: NDArray[Any] | None = None
    weights: NDArray[Any] | None = None


class Part(NamedTuple):
    """A stretch of a source that can be read on its own.

    `start` and `stop` are in units of the reader's choosing: rows, row groups or bytes.
    `rows` is exact where the source knows `n_rows`, and otherwise an estimate.
    """

    start: int
    stop: int
    rows: int


class Source(ABC):
    """A picklable description of rows. It holds no open file, and threads may share it."""

    name: str
    """The input as messages name it, free of credentials."""
    features: Features
    dtype: np.dtype[Any]
    """Of the blocks: boolean, integer or floating, in native byte order."""
    n_rows: int | None
    """None where only reading can tell."""
    id_dtype: np.dtype[Any] | None = None
    """Of the blocks' ids, if any: a number, datetime64 or StringDType."""
    id_name: str | None = None
    """What the input calls its ids."""
    id_bytes: int = 64
    """The room that an id takes, on average over any run of rows."""
    selects_columns: bool = False
    """Whether the reader itself applies the request's `columns`, `exclude` and `id_column`."""
    notes: tuple[str, ...] = ()
    """What the user should be told, such as the columns that were left out."""
    rereadable: bool = True
    """False for a stream, which has one part that can be read once."""
    density: float | None = None
    """The share of values that are stored, where blocks are sparse."""
    scratch_bytes: int = 0
    """The disk that reading takes, for a layout that must be rearranged first."""
    self_contained: bool = True
    """False if values lie in other files than `location`, whose stamp then says too little."""
    location: Location | None = None
    """The file or store that was opened; None for an object or a stream."""
    upstream: Any = None
    """The ChunkGraph that computes the rows, if they come from a dask collection."""

    @abstractmethod
    def parts(self) -> Sequence[Part]:
        """The parts in row order, fixed by the input's layout alone, of up to about PART_BYTES."""

    @abstractmethod
    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        """The rows of a part, in order, at most `rows` at a time.

        Runs on the calling thread, one per core. A damaged input raises DataError.
        """

    def reader_bytes(self, rows: int) -> int:
        """The most memory that one call of `blocks` holds, the block included."""
        return rows * self.features.count * self.dtype.itemsize

    def feature_array(self, name: str) -> NDArray[Any]:
        """Another array of the input with a value for each feature, flattened as they are."""
        raise DataError(f"{self.name} holds no other arrays, so it has none named {name!r}.")

    def place(self, row: int, column: int | None = None) -> str:
        """A row or a cell as a message names it."""
        cell = "" if column is None else f", {self.features.label(column)}"
        return f"{self.name}, row {row}{cell} (counting from 0)"

    def place_in_part(self, number: int, row: int, column: int | None) -> str | None:
        """A place named by its part, where counting the rows before it would cost too much."""
        return None

    def describe(self) -> dict[str, Any]:
        """JSON facts for `info`: the format, its layout, and what else the input holds."""
        return {}


def row_parts(n_rows: int, row_bytes: int, chunk_rows: int = 1) -> list[Part]:
    """Parts counted in rows, which never divide a chunk."""
    size = PART_BYTES
    # A small input is cut finer, so that it too keeps several cores busy.
    least = max(_LEAST_PART_BYTES, _LEAST_PART_ROWS * row_bytes)
    while size >= 2 * least and n_rows * row_bytes < _LEAST_PARTS * size:
        size //= 2
    step = max(1, size // max(1, row_bytes * chunk_rows)) * chunk_rows
    if 1 < (count := math.ceil(n_rows / step)) < _LEAST_PARTS:
        # Among so few, a short last one would leave a core idle.
        step = math.ceil(n_rows / count / chunk_rows) * chunk_rows
    return [
        Part(start, min(start + step, n_rows), min(step, n_rows - start))
        for start in range(0, n_rows, step)
    ]


def real_dtype(dtype: np.dtype[Any], name: str) -> np.dtype[Any]:
    """The dtype in which to hand over values stored as `dtype`, which must be real numbers."""
    if dtype.kind == "c":
        raise DataError(
            f"{name} holds complex numbers, and PCA here needs real ones. "
            "Save the real and imaginary parts as separate columns."
        )
    if dtype.kind not in "biuf":
        held = "text" if dtype.kind in "SUT" else f"values of type {dtype}"
        raise DataError(f"{name} holds {held}, not numbers. Give an array of real numbers.")
    return np.dtype(np.float64 if dtype.itemsize > 8 else dtype.str).newbyteorder("=")


class NoText(DataError):
    """A text file holds nothing at all, not even a header."""


class Nothing(Source):
    """Stands for such a file among other inputs. It has no features, so it matches any."""

    n_rows = 0

    def __init__(self, name: str) -> None:
        self.name, self.features, self.dtype = name, Features((0,)), np.dtype(np.float32)
        self.selects_columns = True

    def parts(self) -> Sequence[Part]:
        return []

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        return iter(())

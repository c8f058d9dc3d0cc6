"""One-dimensional arrays, wherever they are kept: a sparse matrix's parts, or labels of rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Vector(ABC):
    """Picklable, holds no open file, and raises DataError where it is damaged."""

    length: int
    dtype: np.dtype[Any]
    chunk_length: int = 1
    """How many values must be decoded to get one."""
    scratch_bytes: int = 0
    """The disk that `read` takes."""

    @abstractmethod
    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Values that the caller must not change."""

    @property
    def value_bytes(self) -> int:
        return self.dtype.itemsize

    def working_bytes(self, count: int) -> int:
        """The memory that reading this many values takes, besides the result."""
        return 0

    def pieces(self, size: int) -> Iterator[NDArray[Any]]:
        """All values, `size` at a time, each decoded once."""
        step = self._stretch(size)
        rest = np.empty(0, self.dtype)
        for start in range(0, self.length, step):
            values = self.read(start, min(start + step, self.length))
            if len(rest):
                values = np.concatenate([rest, values])
            whole = len(values) - len(values) % size
            yield from (values[at : at + size] for at in range(0, whole, size))
            rest = values[whole:].copy()
        if len(rest):
            yield rest

    def _stretch(self, size: int) -> int:
        return -(-size // self.chunk_length) * self.chunk_length

    def pieces_bytes(self, size: int) -> int:
        """The memory that `pieces` takes, while its caller still holds the previous piece."""
        held = min(self._stretch(size) + size, self.length)
        return 3 * held * self.dtype.itemsize + self.working_bytes(held)


class ArrayVector(Vector):
    def __init__(self, values: NDArray[Any]) -> None:
        self._values = values
        self.length, self.dtype = len(values), values.dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return self._values[start:stop]

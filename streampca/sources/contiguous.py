"""An array that lies in one stretch of a file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.location import Location
from streampca.sources.base import PART_BYTES
from streampca.sources.boxes import Fill, bytes_of
from streampca.sources.dense import Storage
from streampca.sources.ranges import ReadRanges, open_ranges, request_bytes, transfer_bytes


@dataclass
class Contiguous(Storage):
    """Its boxes are cut along one axis only."""

    location: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @contextmanager
    def open(self) -> Iterator[Fill]:
        with open_ranges(self.location) as read:
            yield partial(self._fill, read)

    def working_bytes(self, box: tuple[int, ...]) -> int:
        sieve = 0 if box[1:] == self.shape[1:] else self._sieve_bytes()
        count = math.prod(box) * self.dtype.itemsize
        return sieve + transfer_bytes(self.location, max(count, sieve))

    def efficient_bytes(self, axis: int) -> int:
        if self.location.is_remote:
            return PART_BYTES
        return 4 * math.prod(self.shape[:axis]) * request_bytes(self.location) if axis else 0

    def _sieve_bytes(self) -> int:
        return 16 * request_bytes(self.location)

    def _fill(self, read: ReadRanges, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        axis = next((a for a, size in enumerate(self.shape) if out.shape[a] != size), 0)
        step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
        start, run, stride = (
            self.offset + corner[axis] * step,
            out.shape[axis] * step,
            self.shape[axis] * step,
        )
        runs = out.nbytes // run
        if runs == 1 or stride > min(run + request_bytes(self.location), self._sieve_bytes()):
            read(range(start, start + runs * stride, stride), [run] * runs, bytes_of(out))
            return
        # The gaps between runs are cheaper to read than to skip.
        target = np.asarray(bytes_of(out)).reshape(runs, run)
        sieve = np.empty((self._sieve_bytes() // stride, stride), np.uint8)
        for first in range(0, runs, len(sieve)):
            count = min(len(sieve), runs - first)
            read([start + first * stride], [(count - 1) * stride + run], bytes_of(sieve))
            target[first : first + count] = sieve[:count, :run]

"""What a contender is given in its process: the case, its files, and a clock."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Case
from bench.loaders import LOADERS


@dataclass
class Result:
    seconds: float | None = None
    peak_bytes: int | None = None
    variances: list[float] | None = None
    # Whether the variances are of the history and the data together.
    with_history: bool = False
    note: str = ""
    failure: str = ""


def peak_bytes() -> int:
    """VmHWM starts afresh at exec, unlike ru_maxrss."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@dataclass
class Trial:
    """A contender prepares, does its job inside `clock`, and returns the variances it found."""

    case: Case
    path: Path
    # The store of a fit to the case's history.
    model: Path
    output: Path
    loader: str
    # When the process was started, by the monotonic clock, which processes share.
    launched: float
    result: Result
    _held: Any = None

    @contextmanager
    def clock(self, *modules: str, loads: bool = True) -> Iterator[None]:
        for module in (*modules, *(LOADERS[self.loader].modules if loads else ())):
            import_module(module)
        if self.case.in_memory:
            self._held = np.array(self.open()[:])
        if not self.case.with_imports:
            # A BLAS that has just been loaded spins its threads, which would slow any contender.
            time.sleep(0.25)
        start = self.launched if self.case.with_imports and loads else time.monotonic()
        yield
        self.result.seconds = time.monotonic() - start
        self.result.peak_bytes = peak_bytes()

    def open(self) -> Any:
        return LOADERS[self.loader].open(self.path) if self._held is None else self._held

    def load(self) -> Any:
        rows = self.open()
        return rows if self.case.data.kind == "sparse" else as_real(rows[:])

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """Of about `size` rows, in whole chunks. Each may overwrite the one before."""
        rows = self.open()
        chunk = (getattr(rows, "shards", None) or getattr(rows, "chunks", None) or (1,))[0]
        size = chunk * -(-size // chunk)
        buffer = np.empty((min(size, rows.shape[0]), rows.shape[1]), rows.dtype)
        for start in range(0, rows.shape[0], size):
            stop = min(start + size, rows.shape[0])
            if hasattr(rows, "read_direct"):
                rows.read_direct(buffer[: stop - start], np.s_[start:stop])
                yield buffer[: stop - start]
            else:
                yield rows[start:stop]


def as_real(rows: Any) -> Any:
    """Other types become float32, where the peers by themselves would take the slower float64."""
    return rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float32)


def column_variances(rows: Any, components: np.ndarray | None = None) -> np.ndarray:
    """Of stored scores, or of stored rows along components: the check on what a job wrote."""
    n, step = rows.shape[0], max(1, 2**24 // rows.shape[1])
    sums = squares = np.zeros(1)
    for start in range(0, n, step):
        block = np.asarray(rows[start : start + step], np.float64)
        block = block if components is None else block @ components.T
        sums, squares = sums + block.sum(axis=0), squares + (block**2).sum(axis=0)
    return (squares - sums**2 / n) / (n - 1)

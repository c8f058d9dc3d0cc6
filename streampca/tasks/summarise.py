"""The first read: rows into a summary."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.progress import Tick
from streampca.summaries.arrays import is_sparse
from streampca.summaries.base import Array, Summary
from streampca.tasks.fingerprint import no_receipts
from streampca.tasks.pieces import Task
from streampca.tasks.reading import Reading, Rows, TaskReader
from streampca.tasks.screening import Screen


class MaskVaries(Exception):
    """args: a piece whose first row lacks a feature that other rows have, and that feature."""


@dataclass(eq=False)
class Tally:
    """`absent` marks features missing in every row so far; None before the first row."""

    summary: Any
    absent: Array | None = None
    first_piece: int = 0
    receipts: Array = field(default_factory=no_receipts)


@dataclass(frozen=True, eq=False)
class Summarise:
    """Features that are missing in every row so far are set aside as absent.

    If one then turns up, all those earlier rows were incomplete after all. They are an error, or
    are dropped whole, so that neither policy needs to know the mask before it reads.
    """

    new_summary: Callable[[], Summary[Any]]
    reading: Reading
    missing: str

    def start(self) -> Tally:
        return Tally(self.new_summary())

    def run(self, tally: Tally, task: Task, tick: Tick) -> Tally:
        reader = TaskReader(task, self.reading, tick)
        for rows in reader:
            if tally.absent is None:
                tally.first_piece = task.start + task.pieces.index(rows.origins[0].piece)
                tally.absent = np.full(rows.values.shape[1], self.missing != "mean")
            if tally.absent.any():
                self._narrow(tally, tally.absent & _missing_throughout(rows))
            Screen(self.missing, tally.absent).apply(rows, tally.summary.add, self.reading.device)
        tally.receipts = np.concatenate([tally.receipts, reader.receipts])
        return tally

    def settle(self, tally: Tally) -> None:
        tally.summary.settle()

    def merge(self, earlier: Tally, later: Tally) -> Tally:
        if earlier.absent is None:
            earlier.absent, earlier.first_piece = later.absent, later.first_piece
        elif later.absent is not None:
            common = earlier.absent & later.absent
            self._narrow(earlier, common)
            self._narrow(later, common)
        earlier.summary.merge(later.summary)
        earlier.receipts = np.concatenate([earlier.receipts, later.receipts])
        return earlier

    def _narrow(self, tally: Tally, absent: Array) -> None:
        if tally.summary.n_rows and (found := tally.absent & ~absent).any():
            if self.missing == "error":
                raise MaskVaries(tally.first_piece, int(found.argmax()))
            tally.summary = self.new_summary()
        tally.absent = absent


def _missing_throughout(rows: Rows) -> Array:
    if is_sparse(rows.values):
        return np.zeros(rows.values.shape[1], bool)
    missing = np.isnan(rows.values[0])
    return np.logical_and.reduce(np.isnan(rows.values)) if missing.any() else missing


@dataclass(frozen=True)
class Identify:
    """A read that only takes fingerprints."""

    reading: Reading

    def start(self) -> Array:
        return no_receipts()

    def run(self, receipts: Array, task: Task, tick: Tick) -> Array:
        reader = TaskReader(task, self.reading, tick)
        for _ in reader:
            pass
        return self.merge(receipts, reader.receipts)

    def settle(self, receipts: Array) -> None:
        pass

    def merge(self, earlier: Array, later: Array) -> Array:
        return np.concatenate([earlier, later])

"""Where a task puts its batches: in the store, in scratch files, or in memory.

A sink's state is a list, of what is not yet in its final place. Lists of neighbouring tasks join.
"""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from streampca.errors import OutputError
from streampca.state import restored, storable

Batch = dict[str, Any]


class Sink(Protocol):
    def take(self, held: list[Any], first_row: int, batches: Iterable[Batch]) -> None:
        """Consume consecutive batches, whose arrays the sink may keep."""

    def join(self, held: list[Any], later: list[Any]) -> None: ...


class MemorySink:
    def take(self, held: list[Any], first_row: int, batches: Iterable[Batch]) -> None:
        held.extend(batches)

    def join(self, held: list[Any], later: list[Any]) -> None:
        held.extend(later)


@dataclass(frozen=True, eq=False)
class ArraySink(MemorySink):
    """Arrays of this process with a row for each of the input's, which are filled in place."""

    arrays: Batch

    @classmethod
    def like(cls, batch: Batch, n_rows: int) -> ArraySink:
        return cls({name: np.empty((n_rows, *a.shape[1:]), a.dtype) for name, a in batch.items()})

    def take(self, held: list[Any], first_row: int, batches: Iterable[Batch]) -> None:
        for batch in batches:
            rows = slice(first_row, first_row := first_row + len(batch["scores"]))
            for name, array in self.arrays.items():
                array[rows] = batch[name]


@dataclass(frozen=True)
class Spill:
    """A scratch file of batches, each of them one .npy record for each name."""

    path: str
    names: list[str]
    rows: int

    def batches(self) -> Iterator[Batch]:
        remaining = self.rows
        try:
            with Path(self.path).open("rb") as file:
                while remaining:
                    batch = {name: restored(np.load(file)) for name in self.names}
                    remaining -= len(batch["scores"])
                    yield batch
        except (FileNotFoundError, EOFError, ValueError):
            raise OutputError(
                f"The scratch file {self.path} was removed or damaged. "
                f"Delete {Path(self.path).parents[1]}, and run the job again."
            ) from None


@dataclass(frozen=True)
class SpillSink(MemorySink):
    directory: Path

    def take(self, held: list[Any], first_row: int, batches: Iterable[Batch]) -> None:
        # A task may run twice, even at once, so each run has a file of its own.
        path = self.directory / f"{uuid.uuid4().hex}.spill"
        names, rows = [], 0
        with path.open("wb") as file:
            # Given a real file, numpy reports a full disk as an error without a cause.
            plain: Any = SimpleNamespace(write=file.write)
            for batch in batches:
                names = list(batch)
                rows += len(batch["scores"])
                for array in batch.values():
                    np.save(plain, storable(array), allow_pickle=False)
        held.append(Spill(str(path), names, rows))

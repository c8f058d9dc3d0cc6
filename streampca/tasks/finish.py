"""The stages that read scores instead of the input: finishing spilled ones, and rebuilding rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from streampca.model.scoring import Rebuilder
from streampca.progress import Tick
from streampca.tasks.pieces import Task
from streampca.tasks.reading import Reading, TaskReader
from streampca.tasks.score import Finishing, Writing, Written
from streampca.tasks.sinks import Batch, Spill


@dataclass(frozen=True)
class SpillTask:
    spill: Spill
    stop: int
    first_row: int

    @property
    def rows(self) -> int:
        return self.spill.rows


def spill_tasks(spills: Sequence[Spill], done: int = 0) -> list[SpillTask]:
    offsets = accumulate((spill.rows for spill in spills), initial=0)
    numbered = enumerate(zip(spills, offsets, strict=False), 1)
    return [SpillTask(spill, stop, offset) for stop, (spill, offset) in numbered][done:]


@dataclass(frozen=True, eq=False)
class Finish(Writing):
    finishing: Finishing

    def run(self, written: Written, task: SpillTask, tick: Tick) -> Written:
        def batches() -> Iterator[Batch]:
            for batch in task.spill.batches():
                yield self.finishing.apply(batch, written)
                tick(len(batch["scores"]))

        self._deliver(written, task.first_row, batches())
        return written


@dataclass(frozen=True, eq=False)
class Rebuild(Writing):
    reading: Reading
    rebuilder: Rebuilder
    row_shape: tuple[int, ...]

    def run(self, written: Written, task: Task, tick: Tick) -> Written:
        def batches() -> Iterator[Batch]:
            for rows in TaskReader(task, self.reading, tick):
                rebuilt = self.rebuilder.rebuild(rows.values).reshape(-1, *self.row_shape)
                ids = {} if rows.ids is None else {"sample_id": rows.ids.copy()}
                yield {"reconstruction": rebuilt, **ids}

        self._deliver(written, task.first_row, batches())
        return written

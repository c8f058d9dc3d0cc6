"""One run of a command: its runner, its output, its checkpoints and its reads of the input."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

from streampca.api.call import Call
from streampca.api.failures import explained
from streampca.api.identity import digest_of
from streampca.api.placement import least_cluster_tasks, scheduler_for
from streampca.api.stack import Stack
from streampca.devices import device_for
from streampca.errors import BudgetError, InputChangedError, OutputError, UsageError
from streampca.location import Location
from streampca.options import Options
from streampca.parsing import format_size
from streampca.plan.layout import Layout
from streampca.runners.base import Capacity, Runner, Work
from streampca.runners.choice import open_runner
from streampca.sources.wrapped import Spooled
from streampca.store.checkpoints import Checkpoints
from streampca.store.destination import Destination
from streampca.store.outputs import open_destination
from streampca.store.read import Store
from streampca.store.samples import Fragment, SampleWriter
from streampca.store.schema import SUMMARY_TYPES
from streampca.summaries.moments import ColumnSummary
from streampca.summaries.polish import Image
from streampca.tasks.pieces import group_pieces
from streampca.tasks.score import Written
from streampca.tasks.sinks import Spill, SpillSink
from streampca.tasks.summarise import Tally

T = TypeVar("T")
_STATE_TYPES = (*SUMMARY_TYPES, ColumnSummary, Image, Tally, Written, Fragment, Spill)
# What Python and the core libraries hold before any data is read.
_BARE_PROCESS_BYTES = 80_000_000


class Job:
    """A context manager. `passes` counts the reads of the input, resumed ones included."""

    def __init__(self, call: Call, options: Options) -> None:
        self.command, self.monitor, self.options = call.command, call.monitor, options
        self.destination: Destination | None = None
        if call.output is not None:
            self.destination = open_destination(call.output, options.scratch, options.overwrite)
        self.passes = 0
        self.checkpoints: Checkpoints | None = None
        self._runner: Runner | None = None
        self._inputs: Sequence[Location] = ()
        # Whether the plan has scores pass through scratch.
        self.spills = False
        self._reserved = 0
        self._device = device_for(options.device)
        if self._device is not None and options.scheduler is not None:
            raise UsageError("--device works on this machine's threads. Leave out --scheduler.")
        self._capacity: Capacity | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        kept = False
        try:
            if self._runner is not None:
                self._runner.close()
        finally:
            if self.destination is not None:
                resumable = error is not None and not isinstance(error, InputChangedError)
                kept = self.destination.release(keep_checkpoints=resumable)
        if kept:
            self.monitor.note("The work so far is kept. Run the same command again to resume.")
        output = None if self.destination is None else self.destination.output
        if isinstance(error, Exception) and (clearer := explained(error, output)):
            raise clearer from None

    @property
    def writes_scores(self) -> bool:
        return self.options.scores and (self.destination is not None or self.options.dry_run)

    @property
    def temporary_folder(self) -> Path | None:
        """Where unlinked files go: the scratch folder, or beside the output, once it exists."""
        if self.options.scratch is not None:
            folder = Path(self.options.scratch).expanduser()
            if not self.options.dry_run:
                folder.mkdir(parents=True, exist_ok=True)
        elif self.destination is not None and self.destination.output.path is not None:
            folder = self.destination.output.path.parent
        else:
            return None
        return next(path for path in (folder, *folder.absolute().parents) if path.is_dir())

    @property
    def runner(self) -> Runner:
        """Made once the inputs are open, so that the memory that this took is counted."""
        if self._runner is None:
            # First, so that the memory of the device's libraries is counted too.
            if self._device is not None:
                self._device.check()
            self._runner = open_runner(self.options, self.monitor.note)
        return self._runner

    def place(self, stack: Stack) -> None:
        """Decide between threads and a cluster, before anything is planned."""
        scheduler = scheduler_for(stack, self.options, self.monitor)
        self.options, self._inputs = replace(self.options, scheduler=scheduler), stack.locations

    def take_up(self, stack: Stack, model_store: Store | None = None) -> None:
        """`place` the inputs, keep the output away from them and the model, and show notes."""
        self.place(stack)
        self.check_output([*stack.locations, *([model_store.location] if model_store else [])])
        for note in stack.notes:
            self.monitor.note(note)

    def reserve(self, size: int) -> None:
        """Set memory aside for the caller, before anything is planned."""
        capacity = self.runner.capacity
        self._capacity = replace(capacity, held=capacity.held + size)
        self._reserved = size

    def within_budget(self, plan: Callable[[Capacity], T]) -> T:
        """`plan` raises BudgetError if the job does not fit the capacity."""
        capacity = self._capacity = replace(
            self._capacity or self.runner.capacity, device=self._device
        )
        try:
            return plan(capacity)
        except BudgetError:
            is_guest = not self.monitor.owns_process and self.options.scheduler is None
            if not is_guest or capacity.held <= _BARE_PROCESS_BYTES + self._reserved:
                raise
        self._capacity = replace(capacity, held=_BARE_PROCESS_BYTES + self._reserved)
        planned = plan(self._capacity)
        self.monitor.note(
            f"This process already holds {format_size(capacity.held)}, which leaves too little of "
            f"{format_size(capacity.budget)}. The cap applies to the job's own memory instead."
        )
        return planned

    def check_output(self, inputs: Sequence[Location]) -> None:
        if self.destination is not None:
            self.destination.check(inputs)

    def begin(self, key: str | None) -> None:
        """Take the output. A job whose inputs cannot be told again has no key, and no resuming."""
        assert self.destination is not None
        self.destination.acquire()
        self.destination.begin(key or uuid.uuid4().hex)
        if key is not None:
            self.checkpoints = Checkpoints(
                self.destination.scratch, _STATE_TYPES, self.destination.flush
            )

    def spooled(self, stack: Stack) -> Stack:
        """The stack with its streams copied to scratch, so that they can be read again."""
        sources = list(stack.sources)
        for index, source in enumerate(sources):
            if not source.rereadable:
                with self.monitor.stage(f"Spooling {source.name}", None) as tick:
                    sources[index] = Spooled(source, self.temporary_folder, tick)
        return stack if stack.rereadable else replace(stack, sources=sources)

    def read(
        self,
        label: str,
        identity: Any,
        work: Work[T],
        stack: Stack,
        layout: Layout,
        writer: SampleWriter | None = None,
    ) -> T:
        """One pass over the input. `identity` is JSON that tells it from the job's others."""
        self.passes += 1
        least = 1 if self.options.scheduler is None else least_cluster_tasks(stack)
        tasks = partial(group_pieces, stack.pieces, max(layout.tasks, least))
        identity = [identity, len(stack.pieces)]
        return self.fold(label, identity, work, tasks, layout, stack.extent.n_rows, writer)

    def fold(
        self,
        label: str,
        identity: Any,
        work: Work[T],
        tasks_after: Callable[[int], Sequence[Any]],
        layout: Layout,
        total_rows: int,
        writer: SampleWriter | None = None,
    ) -> T:
        """Run a stage, from its checkpoint if it has one. `writer` is what the work writes to."""
        stage, checkpoints = digest_of([label, identity]), self.checkpoints
        done, state = 0, None
        if checkpoints is not None:
            if writer is not None and not writer.exists():
                checkpoints.forget(stage)
            done, state = checkpoints.load(stage)
        if writer is not None and state is None:
            writer.create()
        tasks = tasks_after(done)
        rows_done = max(0, total_rows - sum(task.rows for task in tasks))
        if state is not None:
            self.monitor.note(f"{label}: resuming after {rows_done:,} rows.")
        # As many as a run from the start would use, since the rounding depends on it.
        workers = max(1, min(layout.workers, len(tasks_after(0) if done else tasks)))

        def milestone(task: Any, settled: Callable[[], T]) -> None:
            last = task is tasks[-1]
            if checkpoints and checkpoints.is_due(stage, layout.state_bytes, stage_ends=last):
                checkpoints.save(stage, task.stop, settled)

        with (
            self.runner.sharing(self._inputs, self._workers_folders(work, writer)),
            self.monitor.stage(label, total_rows, rows_done) as tick,
        ):
            result = self.runner.fold(
                work, tasks, state, workers=workers, tick=tick, milestone=milestone
            )
        if writer is not None and not writer.is_complete():
            if checkpoints is not None:
                checkpoints.forget(stage)
            if done:
                return self.fold(label, identity, work, tasks_after, layout, total_rows, writer)
            raise OutputError(
                f"Chunks that were written for {writer.location.name} have gone missing. "
                "Run the job again, and leave its unfinished files alone."
            )
        return result

    def _workers_folders(self, work: Work[T], writer: SampleWriter | None) -> list[Location]:
        """Where tasks write, in this stage or a later one, so that a refusal comes early."""
        if self.destination is None or not (writer or self.writes_scores):
            return []
        spills = self.spills or isinstance(getattr(work, "sink", None), SpillSink)
        # Around the staged store, so that nothing of the check can be published with it.
        staging = self.destination.staging
        around = Location(staging.address.rpartition("/")[0], staging.name)
        return [around, Location.of(self.destination.scratch)] if spills else [around]

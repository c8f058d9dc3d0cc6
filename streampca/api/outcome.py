"""A job's output: whether it is there already, and how it is sealed and published."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import Any

from streampca.api.identity import digest_of, stamp_of
from streampca.api.job import Job
from streampca.api.stack import Stack
from streampca.errors import InputChangedError, OutputError
from streampca.model.model import Model
from streampca.plan import demands
from streampca.plan.layout import arrange
from streampca.store.destination import Destination
from streampca.store.read import Store, root_attribute
from streampca.store.schema import settings_to_json
from streampca.store.write import StoreWriter
from streampca.tasks.summarise import Identify


@dataclass(frozen=True)
class Outcome:
    """Two jobs are the same if their `request` and the rows of their inputs are."""

    job: Job
    destination: Destination
    request: str
    stamp: str | None

    @classmethod
    def claim(cls, job: Job, stack: Stack | None, basis: Any) -> Outcome:
        """`basis` is JSON for whatever else than options and rows decides the result."""
        assert job.destination is not None
        request = digest_of([job.command, settings_to_json(job.options), basis])
        stamp = "" if stack is None else stamp_of(stack)
        job.begin(None if stamp is None else digest_of([request, stamp]))
        return cls(job, job.destination, request, stamp)

    @property
    def writer(self) -> StoreWriter:
        return StoreWriter(self.destination.draft)

    def finished(self, stack: Stack | None) -> Store | None:
        """The output, if it holds this very job's result. Another job's is refused."""
        output = self.destination.output
        if self.destination.overwrite or root_attribute(output) is None:
            return None
        store = Store(output)
        done = store.root["job"]
        if done["request"] != self.request:
            raise self._occupied(self._difference(store))
        touched = self.stamp is None or done["stamp"] != self.stamp
        if stack is not None and touched and not self._has_rows_of(store, stack):
            raise self._occupied("other input")
        store.check_whole(checksums=True)
        self.job.monitor.note(f"{output.name} already holds this job's result.")
        return store

    def check_unchanged(self, stack: Stack) -> None:
        """A second read notices changes by its hashes. After a single read, only stamps can."""
        if self.job.passes == 1 and self.stamp is not None and stamp_of(stack) != self.stamp:
            name = stack.sources[0].name if len(stack.sources) == 1 else "An input"
            raise InputChangedError.of(name)

    def publish(self, model: Model, run: dict[str, Any]) -> Store:
        identity = {"command": self.job.command, "request": self.request, "stamp": self.stamp}
        identity["token"] = uuid.uuid4().hex
        self.destination.publish(lambda: self.writer.seal(model, identity, run))
        return Store(self.destination.output)

    def _has_rows_of(self, store: Store, stack: Stack) -> bool:
        stored, extent = store.inputs(), stack.extent
        if len(stored) != extent.n_inputs or (
            extent.counted and stored.rows.sum() != extent.n_rows
        ):
            return False
        demand = demands.columns(extent.n_features)
        layout = self.job.within_budget(lambda capacity: arrange(demand, extent, capacity))
        work = Identify(stack.reading(layout))
        receipts = self.job.read("Comparing with the output", None, work, stack, layout)
        return stack.after(receipts).ledger().same_rows(stored)

    def _difference(self, store: Store) -> str:
        if (command := store.root["job"]["command"]) != self.job.command:
            return f"the command {command}"
        theirs, ours = store.root["settings"], settings_to_json(self.job.options)
        differing = [
            f"{name} = {theirs.get(name)}" for name in ours if theirs.get(name) != ours[name]
        ]
        return ", ".join(differing) or "another model or other features"

    def _occupied(self, difference: str) -> OutputError:
        return OutputError(
            f"{self.destination.output.name} holds the result of another job, with {difference}. "
            "Choose another output, or pass --overwrite to replace it."
        )

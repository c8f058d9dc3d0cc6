"""What a runner does, and what it asks of the work."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from streampca.devices import ArrayApiDevice
from streampca.location import Location
from streampca.progress import Tick

State = TypeVar("State")
# Told of a task once it and all before it are merged, with a way to get that settled state.
# The state is valid only during the call.
Milestone = Callable[[Any, Callable[[], Any]], None]


class Work(Protocol[State]):
    """Running tasks on one state equals running each on a fresh one and merging in order.

    The work is picklable. `run` and `merge` may change the states that they are given.
    """

    def start(self) -> State: ...

    def run(self, state: State, task: Any, tick: Tick, /) -> State:
        """Calls `tick` with the rows of each block, which may raise to stop the task."""

    def settle(self, state: State, /) -> None:
        """Make the state small and complete, before it is merged, sent or stored."""

    def merge(self, earlier: State, later: State, /) -> State: ...


@dataclass(frozen=True)
class Capacity:
    """What each of `processes` offers. `held` of its `budget` is in use before the job starts."""

    cores: int
    budget: int
    held: int
    processes: int = 1
    device: ArrayApiDevice | None = None
    # The states that a process holds beside those of its tasks, and a short job's tasks.
    spare_states: int = 0
    tasks_per_worker: int = 16


class Upstream(Protocol):
    """The graph of a dask collection, whose chunks tasks read."""

    given: Any
    nodes: Mapping[Hashable, Any]

    def explained(self, error: BaseException) -> Exception: ...


def upstream_of(task: Any) -> Sequence[tuple[Upstream, Sequence[Hashable]]]:
    """The chunks that must be computed for a task."""
    return getattr(task, "upstream", ())


def shared_by(task: Any) -> Sequence[Any]:
    """Objects within a task that others may hold too, and that a worker needs only once."""
    return getattr(task, "shared", ())


class Runner(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def sharing(
        self, inputs: Sequence[Location], folders: Sequence[Location]
    ) -> AbstractContextManager[None]:
        """Meanwhile a fold refuses any worker that cannot read and write these as we do."""

    def fold(
        self,
        work: Work[State],
        tasks: Sequence[Any],
        state: State | None,
        *,
        workers: int,
        tick: Tick,
        milestone: Milestone,
    ) -> State:
        """The settled state after the tasks, each of which has `rows`.

        `state` is that of any tasks before these. A process runs `workers` tasks at once, which
        share its cores. The grouping of merges depends on the tasks alone, never on timing.
        """

    def close(self) -> None: ...

"""What a runner does, and what it asks of the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

State = TypeVar("State")
Tick = Callable[[int], None]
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


class Runner(Protocol):
    @property
    def capacity(self) -> Capacity: ...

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

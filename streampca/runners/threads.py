"""Runs tasks on this process's threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

from streampca.blas import blas_threads
from streampca.location import Location
from streampca.progress import Tick
from streampca.runners.base import Capacity, Milestone, State, Work
from streampca.runners.machine import return_freed_memory


@dataclass(frozen=True)
class ThreadRunner:
    """A task for each core, with single-threaded BLAS, beats one task with threaded BLAS."""

    capacity: Capacity

    def sharing(
        self, inputs: Sequence[Location], folders: Sequence[Location]
    ) -> AbstractContextManager[None]:
        return nullcontext()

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
        def settled() -> State:
            nonlocal state
            state = work.start() if state is None else state
            work.settle(state)
            return state

        if state is None:
            workers = max(1, min(workers, len(tasks)))
        threads = max(1, self.capacity.cores // workers)
        with nullcontext() if threads >= (os.cpu_count() or 1) else blas_threads(threads):
            if workers == 1:
                for task in tasks:
                    state = work.run(work.start() if state is None else state, task, tick)
                    # Here and below, or the rounding would depend on when checkpoints fall.
                    work.settle(state)
                    milestone(task, settled)
                return settled()
            with _in_order(work, tasks, workers, tick) as results:
                for task in tasks:
                    state = next(results) if state is None else work.merge(state, next(results))
                    work.settle(state)
                    milestone(task, settled)
        return_freed_memory()
        return settled()

    def close(self) -> None:
        pass


@contextmanager
def _in_order(
    work: Work[State], tasks: Sequence[Any], workers: int, tick: Tick
) -> Iterator[Iterator[State]]:
    """The tasks' states in order, with at most one more alive than there are workers."""
    stopping = threading.Event()

    def guarded_tick(rows: int) -> None:
        if stopping.is_set():
            raise CancelledError
        tick(rows)

    def run(task: Any) -> State:
        state = work.run(work.start(), task, guarded_tick)
        work.settle(state)
        return state

    def results() -> Iterator[State]:
        waiting = iter(tasks)
        running: deque[Future[State]] = deque()
        for _ in tasks:
            running.extend(pool.submit(run, t) for t in islice(waiting, workers + 1 - len(running)))
            yield running.popleft().result()

    pool = ThreadPoolExecutor(workers, thread_name_prefix="streampca")
    try:
        yield results()
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)

"""Runs tasks on the workers of a dask cluster."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from distributed import KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from streampca.errors import ClusterError
from streampca.location import Location, redact
from streampca.progress import Tick
from streampca.runners import on_worker
from streampca.runners.access import Access, marked
from streampca.runners.base import Capacity, Milestone, State, Work
from streampca.runners.connection import ask, connect, present_workers, requested_workers
from streampca.runners.folding import Folding, TaskLost
from streampca.runners.machine import this_process, usable_cores
from streampca.runners.parcel import Packer, Parcel

_DEFAULT_SHARE = 0.5
# Of its limit. Beyond this a worker spills to disk, and then pauses.
_MOST_SHARE = 0.7
# The prefix, two states that wait for their pairs, one that has just arrived, and two copies.
_SPARE_STATES = 6
# A state costs more to merge here than between threads, so tasks are fewer.
_TASKS_PER_WORKER = 4
_ANSWER_SECONDS = 120.0
_STOP_SECONDS = 3.0
_RESUME = "Run the job again; it resumes from its last checkpoint."


class ClusterRunner:
    """`scheduler` is "local", an address, a scheduler file, a dask cluster or a Client.

    `workers` is the number of local workers, or else the most cores to use on each.
    """

    def __init__(
        self,
        scheduler: Any,
        memory: int | None = None,
        workers: int | None = None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._note, self._access = note, Access()
        self._offers: dict[str, on_worker.Offer] = {}
        self._admitted: set[str] = set()
        with ExitStack() as opened, _explained():
            self.client = connect(scheduler, workers or usable_cores(), opened)
            self._workers()
            self.capacity = self._capacity(memory, workers)
            self._opened = opened.pop_all()

    @contextmanager
    def sharing(self, inputs: Sequence[Location], folders: Sequence[Location]) -> Iterator[None]:
        with marked(inputs, folders) as self._access:
            self._admitted = set()
            try:
                yield
            finally:
                self._access = Access()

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
        if not tasks or state is not None:
            state = work.start() if state is None else state
            work.settle(state)
            if not tasks:
                return state
        with _explained():
            self._workers()
            packer, token = Packer(tasks), uuid.uuid4().hex
            threads = max(1, self.capacity.cores // workers)
            parcel = Parcel(token, work, self._access, workers, threads, packer.common, set())
            parcel.admitted.update(self._admitted)
            wave = workers * self.capacity.processes
            folding = Folding(self.client, parcel, packer, tasks, wave, self._workers)
            with ExitStack() as unfinished:
                unfinished.callback(self._await_stop, token)
                try:
                    state = folding.run(state, tick, milestone)
                finally:
                    folding.release()
                unfinished.pop_all()
            return state

    def close(self) -> None:
        self._opened.close()

    def _await_stop(self, token: str) -> None:
        """So that no task is still writing when the job clears its folders."""
        if self.client.status == "running":
            with suppress(OSError, ClosedClientError):
                workers = self.client.nthreads()
                ask(self.client, workers, _STOP_SECONDS, on_worker.stopped, token)

    def _workers(self) -> list[str]:
        """Those that are present. A new one is examined first, and refused if it is unfit."""
        while True:
            if self.client.status != "running":
                raise ClosedClientError
            present = present_workers(self.client, self._note)
            self._offers |= self._ask(set(present) - self._offers.keys(), on_worker.offer)
            if self._access.inputs or self._access.folders:
                new = set(present) - self._admitted
                self._admitted.update(self._ask(new, on_worker.admit, self._access))
            if known := [worker for worker in present if worker in self._offers]:
                return known

    def _ask(self, workers: set[str], *call: Any) -> dict[str, Any]:
        answers = ask(self.client, workers, _ANSWER_SECONDS, *call) if workers else {}
        for worker, answer in sorted(answers.items()):
            if isinstance(answer, on_worker.Failure):
                raise answer.error
            if isinstance(answer, on_worker.Offer) and answer.version != version("streampca"):
                answer = ImportError(f"it has version {answer.version}")
            if isinstance(answer, BaseException):
                raise ClusterError(
                    f"The worker {worker} cannot run streampca {version('streampca')}: {answer}. "
                    "Start the workers in the environment that this job runs in."
                )
        return answers

    def _capacity(self, memory: int | None, cores: int | None) -> Capacity:
        """The least that any worker offers. The job's own memory counts, and not the worker's."""
        offers = self._offers.values()
        sharers = Counter(offer.host for offer in offers)
        budgets = map(partial(_budget, memory, sharers), offers)
        # The final state is decomposed here.
        here = this_process()
        threads = min(offer.threads for offer in offers)
        return Capacity(
            cores=min(threads, cores or threads),
            budget=min(memory or here.budget - here.held, *budgets),
            held=0,
            processes=max(len(offers), requested_workers(self.client)),
            spare_states=_SPARE_STATES,
            tasks_per_worker=_TASKS_PER_WORKER,
        )


def _budget(memory: int | None, sharers: Counter[str], offer: on_worker.Offer) -> int:
    if not offer.limit:
        return memory or offer.room // sharers[offer.host]
    wanted = memory or _DEFAULT_SHARE * (offer.limit - offer.resident)
    return max(0, int(min(wanted, _MOST_SHARE * offer.limit - offer.resident)))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (TaskLost, KilledWorker) as lost:
        cause = lost.args[0] if isinstance(lost, TaskLost) else lost
        if isinstance(cause, KilledWorker):
            raise ClusterError(
                f"Workers kept dying on one task, last {cause.last_worker.address}. If they ran "
                f"out of memory, pass a smaller --memory. {_RESUME}"
            ) from None
        reason = redact(str(cause.__cause__ or cause)).strip().rstrip(".")
        raise ClusterError(
            f"The cluster cannot run the job's tasks: {reason}. "
            "Start the scheduler and the workers in the environment that this job runs in."
        ) from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise ClusterError(
            f"The dask scheduler went away, or cancelled the job's tasks. {_RESUME}"
        ) from None

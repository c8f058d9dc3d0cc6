"""One fold on a cluster, steered from the client.

Tasks fall into waves by number. A wave's states merge pairwise on the workers, and its total is
merged onto the prefix: the state of all earlier waves. Only a few waves are ever submitted ahead.
"""

from __future__ import annotations

import math
import pickle
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, Future

from streampca.progress import Tick
from streampca.runners.base import Milestone, upstream_of
from streampca.runners.feeding import Feeder
from streampca.runners.on_worker import Failure, merge_states, run_task
from streampca.runners.parcel import Packer, Parcel, unpack

_LEAST_WAVE = 4
_WAVES_AHEAD = 3
# Dask remembers how the prefix was made, to make it again if its worker dies. After this many
# waves without a checkpoint the client takes a copy, so that dask can forget.
_WAVES_REMEMBERED = 64
_ROLL_CALL_SECONDS = 0.5


@dataclass(eq=False)
class _Node:
    """The state of tasks `start` to `stop`. Its future is released when nothing `holds` it."""

    start: int
    stop: int
    future: Future
    holds: int = 1
    done: bool = False


class Folding:
    """`workers` gives the addresses of the workers that may be given tasks now."""

    def __init__(
        self,
        client: Client,
        parcel: Parcel,
        packer: Packer,
        tasks: Sequence[Any],
        wave: int,
        workers: Callable[[], Sequence[str]],
    ) -> None:
        self._client, self._parcel, self._packer, self._tasks = client, parcel, packer, tasks
        self._wave, self._roll_call = max(_LEAST_WAVE, 2 ** math.ceil(math.log2(wave))), workers
        self._feeder = Feeder(need for task in tasks for need in upstream_of(task))
        self._events: queue.SimpleQueue[_Node] = queue.SimpleQueue()
        self._live: set[_Node] = set()
        self._running: dict[int, str] = {}
        self._unpaired: list[_Node] = []
        self._waves: deque[_Node] = deque()
        self._prefix: _Node | None = None
        self._failed: _Node | None = None
        self._submitted = self._merged = self._remembered_from = self._keys = 0

    def run(self, state: Any, tick: Tick, milestone: Milestone) -> Any:
        self._sent = self._send("work", unpack, self._packer.parcel(self._parcel), 0)
        if state is not None:
            self._restart_from(state, 0)
        workers: Sequence[str] = ()
        called = -math.inf
        while True:
            if time.monotonic() - called > _ROLL_CALL_SECONDS:
                workers, called = self._roll_call(), time.monotonic()
            self._submit_tasks(workers)
            try:
                self._finish(self._events.get(timeout=_ROLL_CALL_SECONDS), tick)
            except queue.Empty:
                continue
            if self._failed and min(self._running, default=math.inf) > self._failed.start:
                self._fetch(self._failed)
                # It did not raise, so the task ran again after its worker died, and succeeded.
                self._drop(self._failed)
                self._failed = None
            while (prefix := self._prefix) is None or (prefix.done and not self._failed):
                if prefix is not None and prefix.stop == len(self._tasks):
                    return self._conclude(prefix, milestone)
                if prefix is not None and prefix.stop > self._merged:
                    self._reach(prefix.stop, milestone)
                if not (self._waves and self._waves[0].done) or self._failed:
                    break
                self._extend_prefix(self._waves.popleft())

    def release(self) -> None:
        """Dask then drops what has not started, and running tasks stop at their next block."""
        self._feeder.release()
        while self._live:
            self._live.pop().future.release()

    def _submit_tasks(self, workers: Sequence[str]) -> None:
        slots, load = self._parcel.slots, Counter(self._running.values())
        ahead = _WAVES_AHEAD * max(self._wave, slots * len(workers))
        while not self._failed and self._submitted < min(len(self._tasks), self._merged + ahead):
            worker = min(workers, key=load.__getitem__)
            # One more waits its turn, so that the worker need not wait for the client.
            if load[worker] > slots:
                return
            load[worker] += 1
            self._running[self._submitted] = worker
            self._pair(self._submit_task(self._submitted, worker))
            self._submitted += 1

    def _submit_task(self, number: int, worker: str) -> _Node:
        task, key = self._tasks[number], self._key("task")
        feed = self._feeder.next([chunk for _, keys in upstream_of(task) for chunk in keys])
        arguments = (self._packer.task(task), DataNode(None, feed.chunks))
        node = Task(key, run_task, self._sent_ref, *arguments, *map(TaskRef, feed.chunks))
        # Left alone, dask would put every task on the one worker that has the parcel.
        place = {"workers": [worker], "allow_other_workers": True} if feed.is_free else {}
        future, *kept = self._client.get(
            {**feed.nodes, key: node}, [key, *feed.kept], sync=False, priority=-number - 1, **place
        )
        self._feeder.submitted(feed, kept)
        return self._watch(self._hold(number, number + 1, future))

    def _pair(self, node: _Node) -> None:
        """As a binary counter carries, so that the tree depends on the tasks' numbers alone."""
        ends_wave = node.stop % self._wave == 0 or node.stop == len(self._tasks)
        while self._unpaired and (
            ends_wave
            or self._unpaired[-1].stop - self._unpaired[-1].start == node.stop - node.start
        ):
            node = self._merge(self._unpaired.pop(), node)
        if not ends_wave:
            self._unpaired.append(node)
        else:
            self._waves.append(node if node.stop - node.start == 1 else self._watch(node))

    def _extend_prefix(self, wave: _Node) -> None:
        earlier = self._prefix
        self._prefix = wave if earlier is None else self._watch(self._merge(earlier, wave))

    def _merge(self, earlier: _Node, later: _Node) -> _Node:
        key, states = self._key("merge"), (TaskRef(n.future.key) for n in (earlier, later))
        graph = {key: Task(key, merge_states, self._sent_ref, *states)}
        # Merges go first, as each frees a state.
        [future] = self._client.get(graph, [key], sync=False, priority=1)
        self._drop(earlier)
        self._drop(later)
        return self._hold(earlier.start, later.stop, future)

    def _finish(self, node: _Node, tick: Tick) -> None:
        node.done = True
        failed = node.future.status in ("error", "cancelled") or node.future.type is Failure
        if node.stop - node.start == 1 and node.start in self._running:
            del self._running[node.start]
            tick(0 if failed else self._tasks[node.start].rows)
        if failed and (self._failed is None or node.stop < self._failed.stop):
            self._failed = node
        else:
            self._drop(node)

    def _reach(self, stop: int, milestone: Milestone) -> None:
        def settled() -> Any:
            assert self._prefix is not None
            self._restart_from(state := self._fetch(self._prefix), stop)
            return state

        self._merged = stop
        milestone(self._tasks[stop - 1], settled)
        if stop - self._remembered_from >= _WAVES_REMEMBERED * self._wave:
            settled()

    def _conclude(self, prefix: _Node, milestone: Milestone) -> Any:
        state = self._fetch(prefix)
        milestone(self._tasks[-1], lambda: state)
        return state

    def _restart_from(self, state: Any, stop: int) -> None:
        """The prefix as a constant, which the scheduler keeps whatever becomes of the workers."""
        if self._prefix is not None:
            self._drop(self._prefix)
        self._prefix = self._send("prefix", pickle.loads, pickle.dumps(state, protocol=5), stop)
        self._prefix.done, self._remembered_from = True, stop

    def _send(self, kind: str, load: Callable[[bytes], Any], packed: bytes, stop: int) -> _Node:
        key = self._key(kind)
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            [future] = self._client.get({key: Task(key, load, packed)}, [key], sync=False)
        return self._hold(0, stop, future)

    def _fetch(self, node: _Node) -> Any:
        if node.future.status == "error":
            self._blame_graph(node)
        state = node.future.result()
        if isinstance(state, Failure):
            raise state.error
        return state

    def _blame_graph(self, node: _Node) -> None:
        """Tasks return their errors, so one that dask reports comes from it or from a graph."""
        error = node.future.exception()
        tasks = self._tasks[node.start : node.stop]
        graphs = [graph for task in tasks for graph, _ in upstream_of(task)]
        if graphs and not type(error).__module__.startswith("distributed"):
            raise graphs[0].explained(error) from error
        raise TaskLost(error)

    @property
    def _sent_ref(self) -> TaskRef:
        return TaskRef(self._sent.future.key)

    def _key(self, kind: str) -> tuple[str, int]:
        self._keys += 1
        return f"streampca_{kind}-{self._parcel.token}", self._keys

    def _hold(self, start: int, stop: int, future: Future) -> _Node:
        self._live.add(node := _Node(start, stop, future))
        return node

    def _watch(self, node: _Node) -> _Node:
        node.holds += 1
        node.future.add_done_callback(lambda future: self._events.put(node))
        return node

    def _drop(self, node: _Node) -> None:
        node.holds -= 1
        if not node.holds:
            self._live.remove(node)
            node.future.release()


class TaskLost(Exception):
    """args: why dask gave up on a task."""

"""Work that records what a runner does with it. Workers import this module."""

import os
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from threadpoolctl import threadpool_info

from streampca.errors import DataError

_running = set()


@dataclass(frozen=True)
class Step:
    """Waits for `seconds`, or while the file `barrier` is absent."""

    number: int
    rows: int = 10
    seconds: float = 0
    barrier: Path | None = None
    error: Exception | None = None


@dataclass
class Record:
    numbers: list = field(default_factory=list)
    tree: object = None
    processes: set = field(default_factory=set)
    most_at_once: int = 0
    blas_threads: int = 0
    settled: bool = False


@dataclass
class Recording:
    """Changes its states, as real work does. Leaves a file in `trace` for each event."""

    trace: Path | None = None
    clash: int | None = None

    def __setstate__(self, state):
        self.__dict__.update(state)
        self._leave("arrived")

    def start(self):
        return Record()

    def run(self, record, step, tick):
        _running.add(threading.get_ident())
        try:
            self._leave(f"started-{step.number}")
            end = time.monotonic() + step.seconds
            while time.monotonic() < end or (step.barrier and not step.barrier.exists()):
                time.sleep(0.005)
                tick(0)
            record.most_at_once = max(record.most_at_once, len(_running))
        finally:
            _running.discard(threading.get_ident())
        if step.error:
            raise step.error
        if step.seconds and not record.blas_threads:
            pools = [pool for pool in threadpool_info() if "numpy" in pool["filepath"]]
            record.blas_threads = max([1, *(pool["num_threads"] for pool in pools)])
        record.numbers.append(step.number)
        record.tree = step.number if record.tree is None else (record.tree, step.number)
        record.processes.add(os.getpid())
        record.settled = False
        tick(step.rows)
        return record

    def settle(self, record):
        record.settled = True

    def merge(self, earlier, later):
        assert later.settled
        if self.clash in later.numbers:
            raise DataError("The states clash.")
        earlier.numbers += later.numbers
        earlier.tree = hash((earlier.tree, later.tree))
        earlier.processes |= later.processes
        earlier.most_at_once = max(earlier.most_at_once, later.most_at_once)
        earlier.blas_threads = max(earlier.blas_threads, later.blas_threads)
        earlier.settled = False
        later.numbers.clear()
        return earlier

    def _leave(self, event):
        if self.trace is not None:
            (self.trace / f"{event}.{os.getpid()}.{uuid.uuid4().hex}").touch()


def events(trace, prefix):
    """Each event's name and process."""
    parts = (path.name.split(".") for path in trace.glob(f"{prefix}*"))
    return [(name, int(pid)) for name, pid, _ in parts]


def running_now():
    return len(_running)


def fold(runner, steps, work=None, state=None, workers=1, tick=None, milestone=None):
    return runner.fold(
        work or Recording(),
        steps,
        state,
        workers=workers,
        tick=tick or (lambda rows: None),
        milestone=milestone or (lambda step, settled: None),
    )


def traced(chunk, trace, block_id=None, partition_info=None):
    """A step of a dask graph, which records where it ran on which chunk."""
    place = block_id or (partition_info["number"],)
    Recording(trace)._leave("chunk-" + "-".join(map(str, place)))
    return chunk

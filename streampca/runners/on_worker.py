"""What runs on a dask worker."""

from __future__ import annotations

import asyncio
import copy
import ctypes
import os
import pickle
import platform
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import psutil
from distributed import Reschedule, get_worker

from streampca.blas import blas_threads
from streampca.errors import ClusterError, StreamPCAError
from streampca.progress import Tick
from streampca.runners.access import Access
from streampca.runners.machine import this_process
from streampca.runners.parcel import Parcel, delivered, unpack

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USUAL_MMAP_BYTES = 2**17
# As far as glibc's own thresholds rise, where nothing pins them.
_REUSED_BYTES = 2**25


class Offer(NamedTuple):
    """`limit` is the worker's own, if it has one; `room` is a share of what its machine has."""

    version: str
    host: str
    threads: int
    limit: int | None
    resident: int
    room: int


@dataclass(frozen=True)
class Failure:
    """An error as a task's result, so that dask neither logs it nor picks among several."""

    error: Exception


# By token. A gate lives while its fold has a task on this worker.
_gates: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
_gates_lock = threading.Lock()


async def offer(dask_worker: Any) -> Offer:
    # What tasks import is then counted as resident, and the worker stays responsive meanwhile.
    await asyncio.to_thread(import_module, "zarr")
    machine = this_process()
    return Offer(
        version("streampca"),
        dask_worker.ip,
        dask_worker.state.nthreads,
        dask_worker.memory_manager.memory_limit,
        psutil.Process().memory_info().rss,
        machine.budget - machine.held,
    )


async def admit(access: Access, dask_worker: Any) -> Failure | None:
    try:
        await asyncio.to_thread(access.check, dask_worker.address)
    except StreamPCAError as error:
        return Failure(error)
    return None


async def stopped(token: str) -> None:
    """Returns once no task of the fold is running here."""
    while token in _gates:
        await asyncio.sleep(0.01)


def run_task(parcel: Parcel, packed: bytes, keys: Sequence[Hashable] = (), *chunks: Any) -> Any:
    def run(tick: Tick) -> Any:
        delivered.chunks = dict(zip(keys, chunks, strict=True))
        try:
            return parcel.work.run(parcel.work.start(), unpack(packed, parcel.common), tick)
        finally:
            del delivered.chunks

    return _guarded(parcel, run)


def merge_states(parcel: Parcel, earlier: Any, later: Any) -> Any:
    if failures := [state for state in (earlier, later) if isinstance(state, Failure)]:
        return failures[0]
    # Dask still holds both, and may run this again or be sending them to another worker.
    return _guarded(parcel, lambda tick: parcel.work.merge(*copy.deepcopy((earlier, later))))


def _guarded(parcel: Parcel, make_state: Callable[[Tick], Any]) -> Any:
    """The settled state or a Failure, made within this worker's share."""
    worker = get_worker()
    running = worker.state.tasks.get(worker.get_current_task())

    def tick(rows: int) -> None:
        # Also when the client was killed. Dask reschedules only what someone still wants.
        if running is None or running.state == "cancelled":
            raise Reschedule

    with _gates_lock:
        gate = _gates.setdefault(parcel.token, threading.Semaphore(parcel.slots))
    try:
        with gate, blas_threads(parcel.blas_threads), _reusing_buffers():
            tick(0)
            if worker.address not in parcel.admitted:
                parcel.access.check(worker.address)
                parcel.admitted.add(worker.address)
            state = make_state(tick)
            parcel.work.settle(state)
            return state
    except Reschedule:
        raise
    except Exception as error:
        return Failure(_sendable(error, worker.address))
    finally:
        # A traceback may keep this frame alive.
        del gate


@contextmanager
def _reusing_buffers() -> Iterator[None]:
    """A nanny pins malloc's thresholds so low that every block's pages are faulted in anew."""
    pinned = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not pinned.isdigit() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _REUSED_BYTES)
    mallopt(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP_BYTES)))
        mallopt(_M_TRIM_THRESHOLD, int(pinned))


def _sendable(error: Exception, worker: str) -> Exception:
    """A copy, without the frames and the blocks that they hold."""
    if not isinstance(error, StreamPCAError):
        error.add_note(f"On the worker {worker}:\n{''.join(traceback.format_exception(error))}")
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # A class can fail to pickle in any way.
        return ClusterError(f"The worker {worker} failed with {type(error).__name__}: {error}")

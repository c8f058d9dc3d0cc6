"""Reaches a dask scheduler, waits for its workers, and puts questions to them."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster

from streampca.errors import ClusterError, UsageError
from streampca.location import redact

CONNECT_SECONDS = 5.0
WAIT_SECONDS = 60.0
# For a cluster that has asked a batch system for workers, which may sit in its queue.
QUEUE_SECONDS = 3600.0
_POLL_SECONDS = 0.1
_LOOPBACK = "127.0.0.1"
# A terminal sends Ctrl-C to the workers too. The client stops them, without their tracebacks.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


def connect(scheduler: Any, local_workers: int, opened: ExitStack) -> Client:
    """Whatever is started here is closed by `opened`. A caller's own client never is."""
    if isinstance(scheduler, Client):
        if scheduler.asynchronous or scheduler.status != "running":
            state = "asynchronous" if scheduler.asynchronous else scheduler.status
            raise UsageError(f"The dask client is {state}. Give a running, synchronous one.")
        return scheduler
    if scheduler == "local":
        scheduler = opened.enter_context(_local_cluster(local_workers))
    elif isinstance(scheduler, str):
        scheduler = _address(scheduler)
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        reason = redact(str(error.__cause__ or error)).rpartition(">: ")[2].rstrip(".")
        raise ClusterError(
            f"Cannot reach the dask scheduler at {redact(str(scheduler))}: {reason or 'no answer'}"
            ". Check the address, and that the scheduler is running."
        ) from None
    opened.callback(client.close)
    return client


def _local_cluster(workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=None,
        preload=[_IGNORE_CTRL_C],
        silence_logs=logging.CRITICAL + 1,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0", "allowed_failures": 10},
    )


def _address(given: str) -> str:
    if "://" in given or given.rpartition(":")[2].isdigit():
        return given
    try:
        return str(json.loads(Path(given).expanduser().read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        reason = getattr(error, "strerror", "it holds no address")
        raise ClusterError(
            f"Cannot read the scheduler file {given}: {reason}. Give local, an address such as "
            "tcp://host:8786, or the file that dask scheduler --scheduler-file wrote."
        ) from None


def requested_workers(client: Client) -> int:
    """How many workers the client's own cluster has asked for, arrived or not."""
    return len(getattr(client.cluster, "plan", ()))


def present_workers(client: Client, note: Callable[[str], None]) -> list[str]:
    """The workers' addresses, as soon as there is one."""
    began, demand = time.monotonic(), None
    while not (found := client.nthreads()):
        if demand is None:
            note("Waiting for the cluster's workers.")
            # An adaptive cluster starts workers only once it has a task.
            demand = client.submit(int, pure=False)
        patience = QUEUE_SECONDS if requested_workers(client) else WAIT_SECONDS
        if time.monotonic() - began > patience:
            raise ClusterError(
                f"The dask scheduler at {client.scheduler.address} has had no workers for "
                f"{patience:g} s. Start some, and run the job again."
            )
        time.sleep(_POLL_SECONDS)
    return sorted(found)


def ask(
    client: Client, workers: Iterable[str], seconds: float, function: Any, *arguments: Any
) -> dict[str, Any]:
    """Each worker's answer or exception. One that leaves or stays silent has no entry."""

    async def answer(worker: str) -> dict[str, Any]:
        return await client.run(function, *arguments, workers=[worker], on_error="return")

    async def answers() -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        calls = {worker: asyncio.ensure_future(answer(worker)) for worker in workers}
        waiting = set(calls.values())
        # Dask itself would go on calling a dead worker for half a minute.
        while waiting and time.monotonic() < deadline:
            _, waiting = await asyncio.wait(waiting, timeout=5 * _POLL_SECONDS)
            if waiting:
                waiting &= {calls.get(worker) for worker in await client.nthreads()}
        finished = [call for call in calls.values() if not call.cancel()]
        found = dict(item for call in finished for item in call.result().items())
        return {worker: said for worker, said in found.items() if not isinstance(said, OSError)}

    return client.sync(answers)

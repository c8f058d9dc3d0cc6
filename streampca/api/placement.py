"""Whether a job runs on a cluster, and what that asks of its tasks."""

from __future__ import annotations

import math
from typing import Any

from streampca.api.stack import Stack
from streampca.options import Options
from streampca.progress import Monitor

# Dask computes all of a task's chunks before the task starts.
_TASK_CHUNK_BYTES = 2**26


def scheduler_for(stack: Stack, options: Options, monitor: Monitor) -> Any:
    """The one asked for, or the client of a dask collection; None for this process's threads."""
    graphs = [source.upstream for source in stack.sources if source.upstream is not None]
    clients = (graph.client for graph in graphs if graph.client and options.device == "cpu")
    scheduler = options.scheduler or next(clients, None)
    for source in stack.sources if scheduler is not None else ():
        if source.location is None and source.upstream is None:
            monitor.note(
                f"Only this process can read {source.name}, so the job runs on its threads. "
                "For the cluster, give paths, URLs or dask collections."
            )
            return None
    return scheduler


def least_cluster_tasks(stack: Stack) -> int:
    if all(source.upstream is None for source in stack.sources):
        return 1
    if any(source.n_rows is None for source in stack.sources):
        return stack.extent.n_parts
    size = sum((s.n_rows or 0) * s.features.count * s.dtype.itemsize for s in stack.sources)
    return math.ceil(size / _TASK_CHUNK_BYTES)

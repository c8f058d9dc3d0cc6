"""Measures what a cluster adds to a job, on loopback, and projects a large job from that.

python scripts/cluster_costs.py [--rows 500000] [--features 768] [--folder DIR]
"""

from __future__ import annotations

import argparse
import logging
import math
import pickle
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

import streampca
from streampca.plan import demands
from streampca.plan.layout import Extent, arrange
from streampca.runners.base import Capacity
from streampca.runners.cluster import ClusterRunner
from streampca.sources.base import PART_BYTES
from streampca.summaries.covariance import CovarianceSummary

COMPONENTS = 64
EMPTY_TASKS = 300
PROJECTED_WORKERS, PROJECTED_BYTES = 100, 10**13


class Empty(NamedTuple):
    rows: int = 1


class Idle:
    """Work that costs nothing but the size of its state."""

    def __init__(self, features: int) -> None:
        self.state = summary_of(features) if features else 0

    def start(self) -> Any:
        return self.state

    def run(self, state: Any, task: Empty, tick: Any) -> Any:
        return state

    def settle(self, state: Any) -> None:
        pass

    def merge(self, earlier: Any, later: Any) -> Any:
        if earlier:
            earlier.merge(later)
        return earlier


def summary_of(features: int) -> CovarianceSummary:
    summary = CovarianceSummary.empty(features, "float32")
    summary.add(np.random.default_rng(0).random((100, features), np.float32), None)
    summary.settle()
    return summary


def cluster(workers: int) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.ERROR,
    )


def cpu_seconds() -> np.ndarray:
    """Of this process, which holds the client and the scheduler, and of the workers."""
    workers = psutil.Process().children(recursive=True)
    return np.array([time.process_time(), sum(sum(w.cpu_times()[:2]) for w in workers)])


def bytes_sent(client: Client) -> int:
    """On the wire, from worker to worker."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    return sum(transfer["compressed"] for log in logs.values() for transfer in log)


def idle_fold(client: Client, features: int, count: int) -> tuple[np.ndarray, float]:
    """The CPU seconds, and the bytes sent by workers, for each task with its merge."""
    runner, tasks = ClusterRunner(client), [Empty()] * count
    before, sent = cpu_seconds(), bytes_sent(client)
    runner.fold(Idle(features), tasks, None, workers=1, tick=int, milestone=lambda *_: None)
    return (cpu_seconds() - before) / count, (bytes_sent(client) - sent) / count


def write_input(path: Path, rows: int, features: int) -> None:
    rng, step = np.random.default_rng(0), max(1, 2**21 // features)
    array = zarr.create_array(
        path, shape=(rows, features), chunks=(step, features), dtype="float32", compressors=None
    )
    sizes = np.linspace(2, 1, features, dtype=np.float32)
    for start in range(0, rows, step):
        count = min(step, rows - start)
        array[start : start + count] = rng.standard_normal((count, features), np.float32) * sizes


def timed(job: Callable[[], Any], repeats: int) -> tuple[float, float]:
    """The median seconds, by the clock and of CPU, after one run that warms up."""
    job()
    runs = []
    for _ in range(repeats):
        began, used = time.perf_counter(), cpu_seconds().sum()
        job()
        runs.append((time.perf_counter() - began, cpu_seconds().sum() - used))
    return statistics.median(r[0] for r in runs), statistics.median(r[1] for r in runs)


def project(features: int, seconds_per_row: float, steering: float, merging: float) -> None:
    rows, parts = PROJECTED_BYTES // (4 * features), PROJECTED_BYTES // PART_BYTES
    extent = Extent(rows, True, features, 1, parts, "float32", True, lambda n: 8 * n * features)
    capacity = Capacity(1, 2**31, 0, PROJECTED_WORKERS)
    fitting = demands.covariance(features, COMPONENTS, "float32", imputes=False)
    first = arrange(fitting, extent, capacity).tasks
    second = arrange(demands.scores(features, COMPONENTS, 4), extent, capacity).tasks
    busy = (rows * seconds_per_row + first * merging) / PROJECTED_WORKERS
    print(f"\nA model, not a measurement: {PROJECTED_WORKERS} workers, 10 TB, {rows:,} rows")
    print(f"  tasks: {first:,} for the components, {second:,} for the scores")
    print(f"  each worker is busy for {math.ceil(busy):,} s")
    print(f"  the client and the scheduler for {math.ceil((first + second) * steering):,} s")
    print(f"  merges move at most {2 * first * 8 * features**2 / 1e9:,.0f} GB")
    print(f"  storage must give {2 * PROJECTED_BYTES / busy / 1e9:,.0f} GB/s to keep up")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--features", type=int, default=768)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where to write the input and the outputs")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        source, output = Path(folder, "rows.zarr"), Path(folder, "out.zarr")
        write_input(source, given.rows, given.features)
        fit = partial(streampca.fit, source, COMPONENTS, output, overwrite=True, quiet=True)
        times = {"2 threads": timed(partial(fit, workers=2), given.repeats)}
        with cluster(1) as one, Client(one, set_as_default=False) as client:
            times["1 worker"] = timed(partial(fit, scheduler=client), given.repeats)
        with cluster(2) as two, Client(two, set_as_default=False) as client:
            times["2 workers"] = timed(partial(fit, scheduler=client), given.repeats)
            (steering, working), _ = idle_fold(client, 0, EMPTY_TASKS)
            (_, merging), moved = idle_fold(client, given.features, 64)

    print(f"fit and scores of {given.rows:,} × {given.features:,} float32, k={COMPONENTS}")
    for name, (wall, cpu) in times.items():
        print(f"  {name}: {wall:.2f} s, {cpu:.2f} s of CPU")
    print("CPU for an empty task and its merge")
    print(f"  client and scheduler: {1e3 * steering:.1f} ms; workers: {1e3 * working:.1f} ms")
    print(f"A summary of {len(pickle.dumps(summary_of(given.features))) / 1e6:.2f} MB")
    print(f"  each merge: {moved / 1e6:.2f} MB moved, {1e3 * merging:.0f} ms of the workers' CPU")
    project(given.features, times["1 worker"][0] / given.rows, steering, merging)


if __name__ == "__main__":
    main()

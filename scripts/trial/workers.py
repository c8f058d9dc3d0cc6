"""SIGKILL for the workers of a dask cluster on loopback, while a job has tasks on them."""

from __future__ import annotations

import itertools
import logging
import os
import signal
import time

from distributed import Client, LocalCluster

from scripts.trial.record import CHECKPOINT_SECONDS, Trial
from tests.faults.processes import Run

_LOOPBACK = "127.0.0.1"
_WORKERS = 2
_KILLS_A_JOB = 3
# As in the jobs' own processes, since a worker cuts chunks and finds parts too.
_PRELOAD = "from tests.faults.child import scale_down; scale_down()\n"


def on_cluster(trial: Trial, kills: int) -> None:
    cluster = LocalCluster(
        n_workers=_WORKERS,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
        preload=[_PRELOAD],
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
    )
    known = {}
    with cluster, Client(cluster) as client:
        for name in itertools.cycle(trial.jobs):
            if trial.counts["kills"] >= kills:
                return
            command = [*trial.jobs[name], "--scheduler", cluster.scheduler_address]
            # The plan, and so the rounding, depends on the workers that are there at the start.
            client.wait_for_workers(_WORKERS)
            if name not in known:
                known[name] = trial.undisturbed(command)
            (expected, seconds), output = known[name], trial.new_output()
            job = Run([*command, "-o", output], checkpoint_seconds=CHECKPOINT_SECONDS)
            for _ in range(min(_KILLS_A_JOB, kills - trial.counts["kills"])):
                if _kill_a_busy_worker(trial, cluster, job, trial.random.uniform(0, seconds / 3)):
                    trial.counts["kills"] += 1
                    trial.check_after_fault(output, None, expected)
            trial.check_finished(job.wait(), output, expected)


def _kill_a_busy_worker(trial: Trial, cluster: LocalCluster, job: Run, pause: float) -> bool:
    """False if the job ends first. The worker's nanny starts another."""
    time.sleep(pause)
    while not job.has_ended(0.002):
        known = dict(cluster.scheduler.workers).values()
        # Only processes of this cluster's own nannies.
        busy = [
            nanny.pid
            for nanny in cluster.workers.values()
            if any(w.address == nanny.worker_address and w.processing for w in known)
        ]
        if busy:
            os.kill(victim := trial.random.choice(busy), signal.SIGKILL)
            while any(nanny.pid == victim for nanny in cluster.workers.values()):
                time.sleep(0.01)
            return True
    return False

"""SIGKILL for the workers of a dask cluster on loopback, while a job has tasks on them."""

from __future__ import annotations

import itertools
import logging
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

from distributed import LocalCluster

from scripts.trial.record import CHECKPOINT_SECONDS, Trial, require
from tests.faults.processes import Run

_LOOPBACK = "127.0.0.1"
_WORKERS = 2
_KILLS_A_JOB = 3
# As in the jobs' own processes, since a worker cuts chunks and finds parts too.
_PRELOAD = "from tests.faults.child import scale_down\nscale_down()\n"


class _Workers:
    """Without nannies, which give up on a worker that is killed just as it starts."""

    def __init__(self, scheduler: Any, folder: Path) -> None:
        self._scheduler, self._folder = scheduler, folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        name = uuid.uuid4().hex
        command = [
            *(sys.executable, "-m", "distributed.cli.dask_worker", self._scheduler.address),
            *("--no-nanny", "--nthreads", "1", "--name", name, "--preload", _PRELOAD),
            *("--host", _LOOPBACK, "--no-dashboard", "--dashboard-address", f"{_LOOPBACK}:0"),
            *("--local-directory", str(self._folder)),
        ]
        root = Path(__file__).resolve().parents[2]
        self._processes[name] = subprocess.Popen(command, cwd=root, stderr=subprocess.DEVNULL)

    def present(self) -> list[Any]:
        return [w for w in dict(self._scheduler.workers).values() if w.name in self._processes]

    def await_all(self) -> None:
        while len(self.present()) < len(self._processes):
            alive = all(process.poll() is None for process in self._processes.values())
            require(alive, "a worker ended by itself")
            time.sleep(0.05)

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def close(self) -> None:
        for name in list(self._processes):
            self.kill(name)


def on_cluster(trial: Trial, kills: int) -> None:
    with LocalCluster(
        n_workers=0,
        host=_LOOPBACK,
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
    ) as cluster:
        workers = _Workers(cluster.scheduler, trial.folder)
        try:
            for _ in range(_WORKERS):
                workers.start()
            for job in itertools.cycle(trial.jobs.values()):
                if trial.counts["kills"] >= kills:
                    return
                command = [*job, "--scheduler", cluster.scheduler_address]
                _disturb(trial, command, workers, min(_KILLS_A_JOB, kills - trial.counts["kills"]))
        finally:
            workers.close()


def _disturb(trial: Trial, command: list[Any], workers: _Workers, kills: int) -> None:
    # The plan, and so the rounding, depends on the workers that are there at the start.
    workers.await_all()
    (expected, seconds), output = trial.undisturbed(command), trial.new_output()
    job = Run([*command, "-o", output], checkpoint_seconds=CHECKPOINT_SECONDS)
    for _ in range(kills):
        time.sleep(trial.random.uniform(0, seconds / kills))
        while not job.has_ended(0.002):
            if busy := [worker.name for worker in workers.present() if worker.processing]:
                workers.kill(trial.random.choice(busy))
                workers.start()
                trial.counts["kills"] += 1
                trial.check_after_fault(output, None, expected)
                break
    trial.check_finished(job.wait(), output, expected)

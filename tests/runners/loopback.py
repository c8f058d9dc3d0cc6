"""A dask scheduler and its workers, as processes of their own on loopback."""

import os
import subprocess
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
MEMORY_LIMIT = 2_000_000_000
_ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class Loopback:
    """The workers have no nanny, so nothing pins their BLAS or restarts them."""

    def __init__(self, folder, workers=2):
        self.folder, self.file, self._size = folder, folder / "scheduler.json", workers
        self._workers, self._count = {}, 0

    def __enter__(self):
        from distributed import Client

        self.scheduler = self._start("scheduler", "--port", "0", cwd=self.folder)
        for _ in range(self._size):
            self.add_worker()
        self.client = Client(scheduler_file=str(self.file), set_as_default=False, timeout=60)
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in (*self._workers.values(), self.scheduler):
            process.kill()
            process.wait()

    def add_worker(self, cwd=None):
        self._count += 1
        name = f"worker-{self._count}"
        self._workers[name] = self._start(
            "worker",
            *("--no-nanny", "--nthreads", "2", "--name", name),
            *("--memory-limit", str(MEMORY_LIMIT), "--local-directory", str(self.folder)),
            cwd=cwd or self.folder,
        )
        return name

    def kill(self, pid):
        [name] = [name for name, process in self._workers.items() if process.pid == pid]
        self.remove(name)

    def remove(self, name):
        process = self._workers.pop(name)
        process.kill()
        process.wait()

    def addresses(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        return {facts["name"]: address for address, facts in workers.items()}

    def restore(self):
        while len(self._workers) < self._size:
            self.add_worker()
        wait_until(lambda: self.addresses().keys() == self._workers.keys())

    def log(self):
        return (self.folder / "log").read_text()

    def _start(self, *arguments, cwd):
        shared = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
        environment = {name: v for name, v in os.environ.items() if "_NUM_THREADS" not in name}
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *shared, "--scheduler-file", self.file],
                cwd=cwd,
                env={**environment, "PYTHONPATH": str(_ROOT)},
                stdout=log,
                stderr=log,
            )

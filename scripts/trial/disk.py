"""A disk that fills while a job runs: a small tmpfs where one may be mounted, or a size limit."""

from __future__ import annotations

import itertools
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scripts.trial.record import Command, Trial, require
from tests.faults.child import FullDisk, InStage
from tests.faults.processes import Run
from tests.faults.stalls import stalled

_CASES = [("fit", "Scores"), ("int8", "Scores"), ("reconstruct", "Rebuilding")]


def full_disk(trial: Trial, runs: int) -> None:
    for name, stage in itertools.islice(itertools.cycle(_CASES), runs):
        command, output = [*trial.jobs[name], "--workers", 1], trial.new_output()
        expected, _ = trial.undisturbed(command)
        command += ["-o", output]
        with _small_disk(output.parent) as mounted:
            if mounted:
                failed = _fill_during(command, stage, output.with_name("ballast"))
            else:
                failed = Run(command, FullDisk(stage)).wait()
            trial.counts["full tmpfs" if mounted else "file size limit"] += 1
            require(
                failed.status == 1 and "The disk filled up" in failed.errors.splitlines()[-1],
                f"a full disk gave:\n{failed.errors}",
            )
            trial.check_after_fault(output, None, expected)
            trial.note_resuming(rerun := Run(command).wait())
            trial.check_finished(rerun, output, expected)


def _fill_during(command: Command, stage: str, ballast: Path) -> Run:
    stop = InStage(stage, signal.SIGSTOP)
    with stalled(Run(command, stop)) as job, ballast.open("wb", 0) as file, suppress(OSError):
        while file.write(bytes(4096)):
            pass
    job.wait()
    ballast.unlink()
    return job


@contextmanager
def _small_disk(folder: Path) -> Iterator[bool]:
    """Whether a tmpfs could be mounted there."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", str(folder)]
    mounted = os.getuid() == 0 and subprocess.run(mount, capture_output=True).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", str(folder)], check=True)

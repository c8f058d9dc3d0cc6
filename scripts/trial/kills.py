"""SIGKILL for whole jobs, with a local output and with one on an S3 server on loopback."""

from __future__ import annotations

import itertools
import shutil
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from scripts.trial.record import CHECKPOINT_SECONDS, Command, Trial
from tests.faults.jobs import content
from tests.faults.processes import Run
from tests.s3_server import bucket, s3

_KILLS_A_JOB = 4


def local(trial: Trial, kills: int) -> None:
    """Every job in turn, on one thread and on two; in every other round, over an old store."""
    commands = [[*job, "--workers", n] for n in (2, 1) for job in trial.jobs.values()]
    old_store, known = trial.jobs["update"][1], {}
    for turn in itertools.count():
        if trial.counts["kills"] >= kills:
            return
        index, output = turn % len(commands), trial.new_output()
        command = commands[index]
        if index not in known:
            known[index] = trial.undisturbed(command)
        expected, seconds = known[index]
        if (turn + turn // len(commands)) % 2:
            shutil.copytree(old_store, output)
            command = [*command, "--overwrite"]

        def ends_first(job: Run, longest: float = seconds) -> bool:
            return job.has_ended(trial.random.uniform(0, longest))

        _kill_and_finish(trial, command, output, expected, kills, ends_first)


def on_s3(trial: Trial, kills: int) -> None:
    """Each kill follows a random number of writes to the server, so none falls before the first."""
    with pytest.MonkeyPatch.context() as environment:
        place = bucket.__wrapped__(s3.__wrapped__(environment))
        requests = place.server.requests

        def ends_first(job: Run) -> bool:
            first, writes = len(requests), trial.random.randint(1, 150 * (1 + overwrites))
            while sum(method in ("PUT", "DELETE") for method, _ in requests[first:]) < writes:
                if job.has_ended(0.002):
                    return True
            return False

        for turn, name in enumerate(itertools.cycle(["fit", "int8", "reconstruct", "update"])):
            if trial.counts["kills"] >= kills:
                return
            command = [*trial.jobs[name], "--scratch", trial.folder / "scratch"]
            expected, _ = trial.undisturbed(command)
            if overwrites := turn % 2:
                place.upload(trial.jobs["update"][1], f"{turn}.zarr")
                command.append("--overwrite")
            output, most = f"{place.url}/{turn}.zarr", min(kills, trial.counts["kills"] + 3)
            _kill_and_finish(trial, command, output, expected, most, ends_first)


def _kill_and_finish(
    trial: Trial,
    command: Command,
    output: Path | str,
    expected: Any,
    kills: int,
    ends_first: Callable[[Run], bool],
) -> None:
    """`ends_first` waits for the moment of the next kill."""
    old = content(output)
    for attempt in itertools.count():
        job = Run([*command, "-o", output], checkpoint_seconds=CHECKPOINT_SECONDS)
        spared = attempt == _KILLS_A_JOB or trial.counts["kills"] >= kills
        job = job.wait() if spared or ends_first(job) else job.kill()
        if attempt:
            trial.note_resuming(job)
        if job.status != -signal.SIGKILL:
            trial.check_finished(job, output, expected)
            return
        trial.counts["kills"] += 1
        trial.counts["kills during --overwrite"] += old is not None
        trial.check_after_fault(output, old, expected)

"""What the parts of the trial share: its jobs, its checks and its counts."""

from __future__ import annotations

import random
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zarr

import streampca
from tests.faults.jobs import content, files_of
from tests.faults.processes import Run, run

CHECKPOINT_SECONDS = 0.01
Command = list[Any]


@dataclass
class Trial:
    """A check that fails ends the trial, with a status other than 0."""

    jobs: dict[str, Command]
    folder: Path
    random: random.Random
    counts: Counter[str] = field(default_factory=Counter)

    def new_output(self) -> Path:
        return self.folder / uuid.uuid4().hex / "out.zarr"

    def undisturbed(self, command: Command) -> tuple[Any, float]:
        """Its store's content, and how long it takes with checkpoints."""
        output, began = self.new_output(), time.monotonic()
        run([*command, "-o", output], checkpoint_seconds=CHECKPOINT_SECONDS)
        return content(output), time.monotonic() - began

    def note_resuming(self, rerun: Run) -> None:
        if rerun.resumed:
            self.counts["reruns that resumed"] += 1
            self.counts[f"reruns that resumed in {rerun.resumed[-1]}"] += 1
        elif "already holds" in rerun.errors:
            self.counts["reruns that found the job done"] += 1
        elif "rows/s" in rerun.errors:
            self.counts["reruns that started over"] += 1
        else:
            self.counts["reruns killed while starting"] += 1

    def check_after_fault(self, output: Path | str, old: Any, new: Any) -> None:
        """The output is the old store, the new one, or nothing that any reader opens."""
        found = content(output)
        require(found in (None, old, new), f"{output} has a root, but is neither store")
        if found is None:
            for reader in (streampca.load, lambda place: zarr.open_group(str(place), mode="r")):
                try:
                    reader(output)
                except (streampca.StreamPCAError, FileNotFoundError):
                    continue
                require(False, f"{output} opens, though it is incomplete")
        state = (
            "no store" if found is None else "the new store" if found == new else "the old store"
        )
        self.counts[f"faults that left {state}"] += 1

    def check_finished(self, ended: Run, output: Path | str, expected: Any) -> None:
        require(ended.status == 0, f"a job ended with {ended.status}:\n{ended.errors}")
        require(content(output) == expected, f"{output} differs from an undisturbed run's")
        require(files_of(output).keys() == expected.keys(), f"{output} holds leftovers")
        if isinstance(output, Path):
            require(list(output.parent.iterdir()) == [output], f"{output} has leftovers beside it")
        self.counts["jobs equal to an undisturbed run"] += 1


def require(condition: bool, failure: str) -> None:
    if not condition:
        raise SystemExit(f"The trial failed: {failure}")

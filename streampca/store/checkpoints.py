"""Saves how far each stage of a job has come, so that a killed job can go on from there."""

from __future__ import annotations

import json
import os
import re
import time
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from streampca.state import flatten, rebuild, restored, storable
from streampca.store.disk import sync

_LEAST_SECONDS_BETWEEN = 2.0
# Waiting this many times as long as a save takes keeps the cost to 2%.
_PATIENCE = 50
_ASSUMED_BYTES_PER_SECOND = 5e8
_OUTLINE = "outline.json"
_SPILL = re.compile(r'\w+\.spill(?=")')
_DAMAGED = (
    *(OSError, ValueError, KeyError, TypeError, EOFError),
    *(NotImplementedError, RuntimeError, zipfile.BadZipFile),
)


def has_checkpoint(directory: Path) -> bool:
    return any(directory.glob("*.checkpoint"))


class Checkpoints:
    """One file for each stage, replaced whole. `flush` makes durable what the states refer to."""

    def __init__(self, directory: Path, types: Iterable[type], flush: Callable[[], None]) -> None:
        self._directory, self._types, self._flush = directory, tuple(types), flush
        self._saved_at = time.monotonic()
        self._cost = 0.0
        self._tidy()

    def load(self, stage: str) -> tuple[int, Any]:
        """How many of the stage's pieces are done, and their state. A damaged file counts as 0."""
        try:
            with self._path(stage).open("rb") as file, np.load(file, allow_pickle=False) as saved:
                done, outline, _ = json.loads(saved[_OUTLINE].tobytes())
                return done, rebuild(outline, lambda name: restored(saved[name]), self._types)
        except _DAMAGED:
            return 0, None

    def forget(self, stage: str) -> None:
        if self._path(stage).exists():
            self._path(stage).unlink()
            sync(self._directory)

    def is_due(self, stage: str, state_bytes: int, *, stage_ends: bool) -> bool:
        """A finished stage is saved sooner, since later stages build on it."""
        if stage_ends and self._path(stage).exists():
            return True
        cost = max(self._cost, state_bytes / _ASSUMED_BYTES_PER_SECOND)
        least = _LEAST_SECONDS_BETWEEN / (4 if stage_ends else 1)
        return time.monotonic() - self._saved_at >= max(least, _PATIENCE * cost)

    def save(self, stage: str, done: int, state: Callable[[], Any]) -> None:
        began = time.monotonic()
        outline, arrays = flatten(state())
        contents: dict[str, Any] = {name: storable(array) for name, array in arrays.items()}
        spills = self._spill_sizes(_SPILL.findall(json.dumps(outline)))
        contents[_OUTLINE] = np.frombuffer(json.dumps([done, outline, spills]).encode(), np.uint8)
        self._flush()
        unfinished = self._path(stage).with_suffix(".unfinished")
        try:
            with unfinished.open("wb") as file:
                np.savez(file, **contents)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._path(stage))
        finally:
            unfinished.unlink(missing_ok=True)
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began

    def _tidy(self) -> None:
        """Remove checkpoints whose spills are not as they were, and files that none refers to."""
        needed: set[str] = set()
        for path in self._directory.glob("*.checkpoint"):
            try:
                with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
                    _, _, spills = json.loads(saved[_OUTLINE].tobytes())
            except _DAMAGED:
                continue
            if self._spill_sizes(spills) == spills and None not in spills.values():
                needed |= {path.name, *spills}
        for path in list(self._directory.iterdir()):
            if path.is_file() and path.name not in needed:
                path.unlink()

    def _spill_sizes(self, names: Iterable[str]) -> dict[str, int | None]:
        paths = (self._directory / name for name in names)
        return {path.name: path.stat().st_size if path.exists() else None for path in paths}

    def _path(self, stage: str) -> Path:
        return self._directory / f"{stage}.checkpoint"

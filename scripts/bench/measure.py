"""Run a case's contenders in alternation, each time in a new process."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from bench.cache import Cache, set_page_cache
from bench.case import Case
from bench.contenders import LIMITS, contender
from bench.oracle import worst_error
from bench.trial import Result


@dataclass
class Line:
    """One contender's trials: every time, and the worst peak and error."""

    contender: str
    times: list[float] = field(default_factory=list)
    peak_bytes: int | None = None
    error: float | None = None
    note: str = ""
    failure: str = ""

    @property
    def seconds(self) -> float:
        """The median; but a limit is the best that the machine was seen to do."""
        return min(self.times) if self.contender == "limit" else median(self.times)


def measure(case: Case, names: list[str], cache: Cache, repeats: int, timeout: float) -> list[Line]:
    lines = [Line(name) for name in names]
    with tempfile.TemporaryDirectory(dir=cache.root) as scratch:
        model = Path(scratch, "model.zarr")
        try:
            path = cache.file(case.data)
            if case.history:
                import streampca

                streampca.fit(cache.file(case.history), case.k, model, quiet=True)
                os.sync()
        except Exception as error:
            return [Line(name, failure=f"not prepared: {error}") for name in names]
        for repeat in range(repeats):
            for line in lines:
                if not line.failure and not (repeat and contender(line.contender).slow):
                    set_page_cache(path, case.cold)
                    _record(line, _trial(case, line.contender, path, model, timeout), case, cache)
    return lines


def _record(line: Line, result: Result, case: Case, cache: Cache) -> None:
    if result.seconds is None:
        line.times, line.failure = [], result.failure
        return
    line.times.append(result.seconds)
    if line.contender not in LIMITS or result.seconds == min(line.times):
        line.note = result.note
    if result.peak_bytes:
        line.peak_bytes = max(line.peak_bytes or 0, result.peak_bytes)
    if result.variances is not None:
        sets = [case.history, case.data] if case.history and result.with_history else [case.data]
        # The error comes first, so that a NaN is kept.
        line.error = max(worst_error(result.variances, cache.truth(sets, case)), line.error or 0)


def _trial(case: Case, name: str, path: Path, model: Path, timeout: float) -> Result:
    with tempfile.TemporaryDirectory(dir=model.parent) as folder:
        places = {"path": str(path), "model": str(model), "folder": folder}
        orders = {"case": asdict(case), "contender": name, "launched": time.monotonic(), **places}
        with subprocess.Popen(
            [sys.executable, "-m", "bench.child"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        ) as child:
            try:
                printed = child.communicate(json.dumps(orders), timeout)[0]
            except subprocess.TimeoutExpired:
                return Result(failure=f"stopped after {timeout:g} s")
            finally:
                if child.poll() is None:
                    # Its own group, which holds any cluster that it started.
                    os.killpg(child.pid, signal.SIGKILL)
        if (file := Path(folder, "result.json")).exists():
            return Result(**json.loads(file.read_text()))
        return Result(failure=f"ended with status {child.returncode}: {printed[-200:]}")

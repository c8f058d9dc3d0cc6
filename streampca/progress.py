"""Progress and notes, on standard error."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Told of each block's rows, from any thread.
Tick = Callable[[int], None]
_SECONDS_BETWEEN_LINES = 5.0


@dataclass(frozen=True)
class Monitor:
    """`owns_process` is set by the command line, where all resident memory is the job's."""

    progress: bool = False
    notes: bool = True
    owns_process: bool = False

    def note(self, text: str) -> None:
        if self.notes:
            print(text, file=sys.stderr)

    @contextmanager
    def stage(self, label: str, total: int | None, done: int = 0) -> Iterator[Tick]:
        if not self.progress:
            yield lambda rows: None
            return
        from tqdm import tqdm

        lock = threading.Lock()
        if sys.stderr.isatty():
            with tqdm(desc=label, total=total, initial=done, unit=" rows", unit_scale=True) as bar:

                def advance(rows: int) -> None:
                    with lock:
                        bar.update(rows)

                yield advance
            return

        count, began = done, time.monotonic()
        shown = began

        def show() -> None:
            elapsed = max(time.monotonic() - began, 1e-6)
            rate = (count - done) / elapsed
            line = f"{label}: {count:,}" + (f" of {total:,} rows" if total else " rows")
            line += f", {rate:,.0f} rows/s, {tqdm.format_interval(elapsed)} spent"
            if total and rate and count < total:
                line += f", {tqdm.format_interval((total - count) / rate)} left"
            print(line, file=sys.stderr, flush=True)

        def count_rows(rows: int) -> None:
            nonlocal count, shown
            with lock:
                count += rows
                if time.monotonic() - shown >= _SECONDS_BETWEEN_LINES:
                    shown = time.monotonic()
                    show()

        yield count_rows
        total = count
        show()

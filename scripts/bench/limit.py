"""The machine's limit: the arithmetic at the measured syrk rate, and the reading."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bench import decoders
from bench.case import Case
from bench.decoders import CORES, files_of, on_each_core
from bench.formats import FORMATS
from bench.trial import Trial


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def syrk_rate(width: int, dtype: str) -> float:
    """Operations a second: the better of a single-threaded call on each core and threaded BLAS."""
    from threadpoolctl import threadpool_limits

    block = np.random.default_rng(0).random((max(2048, 2**17 // width), width)).astype(dtype)
    operations = block.size * width
    calls = range(CORES * min(500, -(-2 * 10**9 // operations)))

    def multiply(calls: Sequence[int]) -> None:
        product = np.empty((width, width), dtype)
        for _ in calls:
            np.matmul(block.T, block, out=product)

    with threadpool_limits(1):
        times = [_seconds(partial(on_each_core, multiply, calls)) for _ in range(4)]
    times += [_seconds(partial(multiply, calls)) for _ in range(4)]
    return len(calls) * operations / min(times)


def _operations(case: Case) -> tuple[float, str]:
    n, d, k = case.data.rows, case.data.features, case.k
    if case.kernel == "exact":
        return n * d * min(n, d), "n·d²" if n >= d else "n²·d"
    # A truncated fit multiplies by k directions at least once each way.
    products = 2 if case.kernel == "truncated" else 1
    entries = "nnz" if case.data.kind == "sparse" else "n·d"
    return 2 * products * n * d * case.data.density * k, f"{2 * products}·{entries}·k"


def limit(trial: Trial) -> None:
    """Plain reading can hide behind the arithmetic; decoding takes the same cores, so it adds."""
    case, decode = trial.case, FORMATS[trial.case.data.format].decode
    operations, formula = _operations(case)
    reading = 0.0
    if not case.in_memory:
        libraries = ("h5py", "imagecodecs", "tensorstore", "pyarrow.csv", "pyarrow.parquet")
        with trial.clock(*(libraries if decode else ()), loads=False):
            (decode or decoders.read)(trial.path)
        reading = trial.result.seconds or 0.0
    width = min(case.data.features, 1024)
    rate = syrk_rate(width, "float64" if case.data.dtype == "float64" else "float32")
    kernel = operations / rate
    trial.result.seconds = kernel + reading if decode else max(kernel, reading)
    trial.result.peak_bytes = None
    trial.result.note = f"{formula} at {rate / 1e9:.0f} GFLOP/s {kernel:.3g} s"
    if reading:
        trial.result.note += f"{', plus decoding' if decode else '; plain read'} {reading:.3g} s"


def plain_read(trial: Trial) -> None:
    with trial.clock(loads=False):
        decoders.read(trial.path)
    size = sum(file.stat().st_size for file in files_of(trial.path))
    rate = size / (trial.result.seconds or np.inf)
    trial.result.note = f"{size / 1e9:.1f} GB at {rate / 1e6:,.0f} MB/s"

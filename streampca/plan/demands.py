"""The memory and arithmetic of each kind of read. Tests hold measured peaks to these."""

from __future__ import annotations

from dataclasses import replace

from streampca.plan.layout import Demand
from streampca.store.arrays import CHUNK_BYTES
from streampca.summaries.base import Precision, working_dtype
from streampca.summaries.eigen import eigen_bytes
from streampca.summaries.one_read import gathered_rows
from streampca.summaries.polish import PROBES
from streampca.summaries.svd import stack_rows

# A block of narrow rows stays in the cache between its several sweeps.
_CACHED_VALUES = 2**18
# Moments and their temporaries, as float64 vectors of a row's length.
_VECTORS = 24
_PANELS = 16_000_000
# Chunks being gathered, encoded and written, with their ids.
_WRITING = 6 * CHUNK_BYTES


def model_bytes(d: int, count: int) -> int:
    return 8 * d * (count + _VECTORS)


def columns(d: int) -> Demand:
    rows = max(16, _CACHED_VALUES // d)
    return Demand(state=8 * _VECTORS * d, per_row=17 * d, best_rows=rows, good_rows=16)


def covariance(d: int, count: int, precision: Precision, *, imputes: bool) -> Demand:
    width, matrix = working_dtype(precision).itemsize, 8 * d * d
    # Gaps take three more matrices, and recentring them takes copies.
    state = matrix * (4 if imputes else 1) + 8 * _VECTORS * d
    recentring = 12 * matrix if imputes else 0
    solving = matrix + max(eigen_bytes(d, count), 2 * model_bytes(d, count))
    return Demand(
        state=state,
        working=width * d * d + recentring + min(_PANELS, 2 * matrix + 4096 * d),
        per_row=d * (width + 18 * imputes),
        afterwards=state + max(solving, recentring) + model_bytes(d, count),
        best_rows=_CACHED_VALUES // d if d <= 128 else max(2048, min(8 * d, 8192)),
        good_rows=2048,
        least_task_rows=4096,
        operations_per_row=d * d * width / 4,
    )


def all_rows(n: int, d: int, count: int, precision: Precision) -> Demand:
    """An exact factor: every centred row while they are few, else a triangle of d rows."""
    width, size = working_dtype(precision).itemsize, min(n, d) + 1
    held = min(n + 1, d + stack_rows(d, d))
    # Decomposing by QR and SVD, should the Gram matrix prove too coarse.
    solving = 8 * size * (9 * size + 3 * 1024) + _PANELS
    return Demand(
        state=width * size * d + 8 * _VECTORS * d,
        working=(width + 16) * held * d if n > d else 0,
        per_row=9 * d,
        afterwards=width * size * d + solving + 2 * model_bytes(d, count),
        best_rows=stack_rows(d, d) if n > d else max(1, 8 * _CACHED_VALUES // d),
        good_rows=16,
        least_task_rows=8 * d,
        operations_per_row=20 * d * d if n > d else 0,
        parallel=n > d,
    )


def one_read(d: int, count: int, *, imputes: bool) -> Demand:
    products = covariance(d, count, "float64", imputes=imputes)
    factor = all_rows(4 * d, d, count, "qr")
    checking = 8 * d * (5 * d + 3 * gathered_rows(d))
    return replace(
        products,
        working=products.working + factor.state + factor.working + checking,
        afterwards=products.afterwards + factor.afterwards + checking,
        parallel=False,
    )


def sketch(d: int, rank: int, precision: Precision, *, fills: bool = False) -> Demand:
    width, stacked = working_dtype(precision).itemsize, stack_rows(rank, d)
    state = width * rank * d + 8 * _VECTORS * d
    stack = width * (rank + stacked) * d + 8 * 10 * (rank + stacked) ** 2 + _PANELS
    return Demand(
        # The merged summary has a stack of its own.
        shared=stack,
        state=state,
        working=stack,
        per_row=9 * d * fills,
        afterwards=state + 8 * rank * d + 2 * model_bytes(d, rank // 2),
        best_rows=stacked,
        good_rows=32,
        least_task_rows=4 * stacked,
        operations_per_row=7.5 * rank * d * width / 4,
    )


def polish(
    d: int, rank: int, count: int, precision: Precision, blocks: int, *, fills: bool
) -> Demand:
    width, directions = working_dtype(precision).itemsize, rank + PROBES
    block = width * directions * d
    projected = 8 * 10 * ((blocks + 1) * directions) ** 2
    return Demand(
        shared=blocks * block + width * rank * d + 8 * _VECTORS * d + _PANELS,
        state=block,
        working=_PANELS,
        per_row=(width + 8 * fills) * d + 16 * directions,
        afterwards=block + max(projected, 8 * rank * d, 2 * model_bytes(d, count)),
        best_rows=max(512, _CACHED_VALUES // d),
        good_rows=128,
        least_task_rows=1024,
        operations_per_row=directions * d * width,
    )


def scores(d: int, count: int, width: int, *, fills: bool = False) -> Demand:
    """Also serves for rebuilding rows. The model is held throughout, and then written."""
    return Demand(
        shared=model_bytes(d, count) + (8 + width) * count * d,
        state=2 * CHUNK_BYTES,
        working=_WRITING,
        per_row=(width + 8 * fills) * d + 40 * count,
        afterwards=_WRITING,
        best_rows=max(256, 2 * _CACHED_VALUES // d),
        good_rows=64,
        least_task_rows=256,
        operations_per_row=count * d * width / 2,
    )

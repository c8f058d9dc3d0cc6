"""The memory and arithmetic of each kind of read. Tests hold measured peaks to these."""

from __future__ import annotations

from dataclasses import replace

from streampca.plan.layout import Demand, Extent
from streampca.store.arrays import CHUNK_BYTES
from streampca.summaries.arrays import CACHED_VALUES
from streampca.summaries.base import Precision, working_dtype
from streampca.summaries.covariance import block_rows
from streampca.summaries.eigen import eigen_bytes
from streampca.summaries.one_read import gathered_rows
from streampca.summaries.polish import PROBES
from streampca.summaries.svd import stack_rows

# Moments and their temporaries, as float64 vectors of a row's length.
_VECTORS = 20
# Below these densities a sparse product beats making the block dense and using BLAS.
SPARSE_GRAM, _SPARSE_PROJECTION = 0.04, 0.1
_PANELS = 16_000_000
# Chunks being gathered, encoded and written, with their ids.
_CHUNKS_WRITING = 6
_ROWS_PER_LINK = 64


def model_bytes(d: int, count: int) -> int:
    return 8 * d * (count + 5)


def columns(d: int, density: float = 1) -> Demand:
    rows = max(16, CACHED_VALUES // d)
    return Demand(
        state=8 * _VECTORS * d, per_row=17 * d, best_rows=rows, good_rows=16, sparse=density < 0.5
    )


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
        best_rows=block_rows(d),
        good_rows=2048,
        least_task_rows=4096,
        operations_per_row=d * d * width / 4,
        accelerated=True,
    )


def sparse_covariance(d: int, count: int, density: float, *, imputes: bool) -> Demand:
    dense = covariance(d, count, "float64", imputes=imputes)
    # The product is sparse before it is dense, and each part costs a sweep over it.
    return replace(
        dense,
        working=dense.working + 16 * d * d,
        best_rows=256,
        good_rows=16,
        operations_per_row=d * d * (250 * density**2 + 0.1),
        sparse=True,
    )


def projecting_sparsely(demand: Demand, d: int, count: int, extent: Extent) -> Demand:
    """A read that projects on `count` directions, given sparse blocks where that is quicker."""
    if extent.density > _SPARSE_PROJECTION:
        return demand
    return replace(
        demand,
        shared=demand.shared + 8 * count * d,
        working=demand.working + 3 * 8 * 32 * d + 16 * count * extent.sparse_rows,
        good_rows=16,
        operations_per_row=demand.operations_per_row * extent.density / _SPARSE_PROJECTION,
        sparse=True,
    )


def all_rows(n: int, d: int, count: int, precision: Precision) -> Demand:
    """An exact factor: every centred row while they are few, else a triangle of d rows."""
    tall, linked = n > d, kept_rows(n)
    width, size = working_dtype(precision).itemsize, min(linked, d + 1)
    held = min(n + 1, d + stack_rows(d, d))
    # Decomposing by QR and SVD, should the Gram matrix prove too coarse.
    solving = 8 * size * (9 * size + 3 * 1024) + _PANELS
    return Demand(
        state=width * size * d + 8 * _VECTORS * d,
        kept=0 if tall else width * size * d,
        working=(width + 16) * held * d if tall else 0,
        per_row=9 * d,
        afterwards=width * size * d + solving + 2 * model_bytes(d, count),
        best_rows=stack_rows(d, d) if tall else max(16, 2 * CACHED_VALUES // d),
        good_rows=16,
        least_task_rows=8 * d if tall else max(_ROWS_PER_LINK, 4 * CACHED_VALUES // d),
        operations_per_row=20 * d * d if tall else 0,
        parallel=tall or linked <= d,
    )


def all_rows_with_gaps(n: int, d: int, count: int) -> Demand:
    """An exact factor of the rows beside their mask, and then that of the filled rows."""
    both, filled = all_rows(n, 2 * d, 0, "qr"), all_rows(n, d, count, "qr")
    return replace(
        both,
        # A merge copies a task's factor.
        shared=both.state,
        per_row=both.per_row + 48 * d,
        afterwards=both.state + filled.afterwards,
    )


def kept_rows(n: int) -> int:
    """Each merge of two factors adds a row that links them."""
    return n + n // _ROWS_PER_LINK + 1


def one_read(d: int, count: int, *, imputes: bool) -> Demand:
    products = covariance(d, count, "float64", imputes=imputes)
    factor = all_rows(4 * d, d, count, "qr")
    checking = 8 * d * (5 * d + 3 * gathered_rows(d))
    return replace(
        products,
        working=products.working + factor.state + factor.working + checking,
        afterwards=products.afterwards + factor.afterwards + checking,
        parallel=False,
        accelerated=False,
    )


def batch_thread_bytes(d: int) -> int:
    """What each thread adds to `one_read`, when they share a batch."""
    demand = covariance(d, d, "float64", imputes=False)
    return demand.state + demand.working + demand.best_rows * demand.per_row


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
        accelerated=precision != "qr",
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
        best_rows=max(512, CACHED_VALUES // d),
        good_rows=128,
        least_task_rows=1024,
        operations_per_row=directions * d * width,
        accelerated=True,
    )


def scores(
    extent: Extent, d: int, count: int, width: int, *, fills: bool = False, beside: int = 0
) -> Demand:
    """Also serves for rebuilding rows. `beside` is what the job has come to hold since it began."""
    # No output is wider than the rows in float64, with their diagnostics and ids.
    whole = extent.n_rows * (8 * (d + 3) + extent.id_bytes) * (1 if extent.counted else 2)
    chunk = min(CHUNK_BYTES, whole)
    return Demand(
        shared=beside + model_bytes(d, count) + width * count * d,
        state=2 * chunk,
        working=_CHUNKS_WRITING * chunk,
        per_row=(width + 8 * fills) * d + 40 * count,
        afterwards=_CHUNKS_WRITING * chunk,
        best_rows=max(CACHED_VALUES // d, min(8 * count, 512), 32),
        good_rows=64,
        least_task_rows=256,
        operations_per_row=count * d * width / 2,
        accelerated=True,
    )

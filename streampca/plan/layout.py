"""Fits one read of the input into the memory budget: how many workers, and how large a block."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from streampca.devices import ArrayApiDevice
from streampca.errors import BudgetError
from streampca.parsing import format_size
from streampca.runners.base import Capacity

# Libraries that load late, the allocator's slack, and each thread's stack and BLAS buffers.
_PROCESS_OVERHEAD = 24_000_000
_WORKER_OVERHEAD = 12_000_000
# A task should take seconds at most, as checkpoints fall between tasks.
_TASK_OPERATIONS = 2e11
_OPERATIONS_PER_VALUE_READ = 400
# Each block costs a device some round trips, whatever its size.
_DEVICE_BLOCK_VALUES = 2**23
_LARGE_BLOCK_VALUES, _LEAST_BLOCKS = 2**21, 4


@dataclass(frozen=True)
class Extent:
    """The input as the plan sees it. `n_rows` is an estimate unless `counted`."""

    n_rows: int
    counted: bool
    n_features: int
    n_inputs: int
    n_parts: int
    dtype: str
    # Whether float32 holds the values exactly.
    fits_float32: bool
    # What reading holds for a block of so many rows, before any arithmetic.
    reading_bytes: Callable[[int], int]
    # The share of values that are stored, and the bytes and rows of a block kept so.
    density: float = 1.0
    sparse_bytes: int = 0
    sparse_rows: int = 0
    id_bytes: int = 0


@dataclass(frozen=True)
class Demand:
    """What a read needs, in bytes and rows."""

    shared: int = 0
    # A task's result; its working memory apart from blocks; and what each row of a block adds.
    state: int = 0
    working: int = 0
    per_row: int = 0
    # The part of `state` that is the rows themselves, of which each task holds only its own.
    kept: int = 0
    # The peak of what follows the read, the result included.
    afterwards: int = 0
    best_rows: int = 4096
    # Below this, fewer workers with larger blocks are quicker.
    good_rows: int = 256
    least_task_rows: int = 1
    operations_per_row: float = 0
    parallel: bool = True
    # Whether sparse blocks stay sparse, and whether dense ones may go to a device.
    sparse: bool = False
    accelerated: bool = False


@dataclass(frozen=True)
class Layout:
    workers: int
    block_rows: int
    tasks: int
    peak_bytes: int
    state_bytes: int
    sparse: bool
    device: ArrayApiDevice | None


def arrange(demand: Demand, extent: Extent, capacity: Capacity) -> Layout:
    """The quickest layout within the budget, or else the smallest."""
    if demand.accelerated and capacity.device is not None:
        rows = max(demand.best_rows, _DEVICE_BLOCK_VALUES // extent.n_features)
        demand = replace(demand, best_rows=rows, sparse=False)
    elif extent.counted:
        # Fresh memory is slow, so a large block must be used several times to pay.
        share = extent.n_rows // (_LEAST_BLOCKS * capacity.cores)
        rows = max(share, demand.good_rows, _LARGE_BLOCK_VALUES // extent.n_features)
        demand = replace(demand, best_rows=min(demand.best_rows, rows))
    if demand.kept and capacity.spare_states:
        # Between processes, every merge would send the rows.
        demand = replace(demand, parallel=False)
    for workers, rows in _candidates(demand, extent, capacity):
        layout = _layout(demand, extent, capacity, workers, rows)
        if layout.peak_bytes <= capacity.budget:
            break
    return layout


def check_budget(peak_bytes: int, capacity: Capacity, purpose: str, remedy: str = "") -> None:
    if peak_bytes > capacity.budget:
        # With room for the next run's start-up to differ.
        needed = f"{math.ceil(peak_bytes / 1e7 + 0.5) * 10}MB"
        raise BudgetError(
            f"{purpose} needs {needed} of memory, and may use {format_size(capacity.budget)}. "
            f"Pass --memory {needed} or more{remedy}."
        )


def _candidates(demand: Demand, extent: Extent, capacity: Capacity) -> Iterator[tuple[int, int]]:
    best = max(1, min(demand.best_rows, extent.n_rows) if extent.counted else demand.best_rows)
    sizes = [math.ceil(best / 2**halvings) for halvings in range(best.bit_length() + 1)]
    useful = min(extent.n_parts, extent.n_rows // demand.least_task_rows) if demand.parallel else 1
    most = max(1, min(capacity.cores, math.ceil(useful / capacity.processes)))
    for workers in range(most, 0, -1):
        least = min(best, demand.good_rows if workers > 1 else max(1, demand.good_rows // 16))
        yield from ((workers, rows) for rows in sizes if rows >= least)


def _layout(demand: Demand, extent: Extent, capacity: Capacity, workers: int, rows: int) -> Layout:
    block = extent.reading_bytes(rows) + rows * demand.per_row + demand.sparse * extent.sparse_bytes
    slots = workers * capacity.processes if demand.parallel else 1
    # Beside those being worked on: the merged state, and one that waits its turn.
    states = workers + max(2 * (slots > 1), capacity.spare_states)
    reading = states * (demand.state - demand.kept) + workers * (demand.working + block)
    reading += (1 + (slots > 1) + capacity.spare_states) * demand.kept
    peak = demand.shared + max(reading, demand.afterwards) + workers * _WORKER_OVERHEAD

    operations = demand.operations_per_row + _OPERATIONS_PER_VALUE_READ * extent.n_features * (
        extent.density if demand.sparse else 1
    )
    rounds_most = extent.n_rows // (slots * max(demand.least_task_rows, rows))
    rounds_short = math.ceil(extent.n_rows * operations / _TASK_OPERATIONS / slots)
    # More tasks even out the workers' speeds, but each begins by touching fresh memory.
    rounds_even = min(capacity.tasks_per_worker, rounds_most // 4)
    rounds = max(1, rounds_even, min(rounds_most, rounds_short))
    tasks = max(1, min(extent.n_parts, rounds * slots))
    peak += capacity.held + _PROCESS_OVERHEAD
    device = capacity.device if demand.accelerated else None
    return Layout(workers, rows, tasks, peak, demand.state, demand.sparse, device)

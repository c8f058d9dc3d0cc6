"""Puts a job's plan together, and refuses one that the disk cannot hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from streampca.api.job import Job
from streampca.api.scores import scores_bytes
from streampca.api.stack import Stack
from streampca.model.choice import fixed_count, needs_full_spectrum
from streampca.model.model import Model
from streampca.plan import demands
from streampca.plan.layout import Layout, check_budget
from streampca.plan.method import Method
from streampca.plan.plan import Plan
from streampca.runners.base import Capacity
from streampca.store.read import Store
from streampca.summaries.base import working_dtype
from streampca.summaries.combine import PcaSummary
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.polish import PROBES

# The vectors, by feature, that a store holds beside its components and its summary's matrix.
_VECTORS = 12


def plan_fit(job: Job, stack: Stack, method: Method, *, columns_first: bool = False) -> Plan:
    options, extent = job.options, stack.extent
    d, scores = extent.n_features, job.writes_scores
    polishes = method.polish_layout is not None
    summary = 8 * d * d * (4 if options.missing == "mean" else 1)
    if method.rank is not None:
        summary = working_dtype(method.precision).itemsize * min(method.rank, extent.n_rows) * d
        if options.missing == "mean" and not method.truncates:
            summary += 16 * min(2 * d, extent.n_rows) * d

    def disk(count: int) -> tuple[int, int]:
        spilled = (method.rank or 0) + PROBES if polishes else 0
        output, scratch = scores_bytes(options, stack, count, spilled) if scores else (0, 0)
        scratch += sum(source.scratch_bytes for source in stack.sources)
        return output + summary + 8 * d * (count + _VECTORS), scratch

    most = fixed_count(options) or min(method.rank or d, max(1, extent.n_rows))
    known = fixed_count(options) or (needs_full_spectrum(options) and options.n_components == "all")
    _check_room(job, *disk(most if known else 1))
    return _plan(
        job,
        stack,
        method.layout,
        disk(most),
        n_components=options.n_components if options.max_rmse is None else "by --max-rmse",
        method=method.name,
        reason=method.reason,
        precision=method.precision,
        passes=1 + columns_first + (scores or polishes),
        peak_memory_bytes=method.peak_bytes,
    )


def plan_frozen(
    job: Job, stack: Stack, model: Model, layout: Layout, disk: tuple[int, int], precision: str
) -> Plan:
    """For a job that only applies a model. `disk` is for the rows, in output and scratch."""
    disk = (disk[0] + 8 * model.n_features * (model.n_components + _VECTORS), disk[1])
    _check_room(job, *disk)
    return _plan(
        job,
        stack,
        layout,
        disk,
        n_components=model.n_components,
        method=model.method,
        reason=f"the frozen model {model.id}",
        precision=precision,
        passes=1,
        peak_memory_bytes=layout.peak_bytes,
    )


def _check_room(job: Job, output_bytes: int, scratch_bytes: int) -> None:
    if job.destination is not None and job.destination.will_write:
        job.destination.check_room(output_bytes, scratch_bytes)


def _plan(job: Job, stack: Stack, layout: Layout, disk: tuple[int, int], **facts: Any) -> Plan:
    extent, capacity = stack.extent, job.within_budget(lambda capacity: capacity)
    job.spills = disk[1] > 0
    return Plan(
        command=job.command,
        n_samples=extent.n_rows,
        n_samples_is_estimate=not extent.counted,
        n_features=extent.n_features,
        n_inputs=extent.n_inputs,
        dtype=extent.dtype,
        parts=extent.n_parts,
        block_rows=layout.block_rows,
        workers=layout.workers * capacity.processes,
        memory_budget_bytes=capacity.budget,
        output_bytes=disk[0],
        scratch_bytes=disk[1],
        **facts,
    )


def plan_merge(
    job: Job, first: Model, summary: PcaSummary, members: Sequence[Any], capacity: Capacity
) -> Plan:
    d, count = first.n_features, fixed_count(job.options) or first.n_features
    n_rows = sum(m.root["n_samples"] if isinstance(m, Store) else m.n_samples for m in members)
    if isinstance(summary, CovarianceSummary):
        demand = demands.covariance(d, count, "float64", imputes=summary.gaps is not None)
    elif summary.unfilled is not None:
        demand = demands.all_rows_with_gaps(n_rows, d, min(count, n_rows))
    elif summary.truncated:
        demand = demands.sketch(d, summary.rank, summary.precision)
    else:
        demand = demands.all_rows(n_rows, d, min(count, n_rows), summary.precision)
    peak = capacity.held + demand.state + max(demand.afterwards, demand.state + demand.working)
    check_budget(peak, capacity, f"Merging models of {d:,} features")
    output_bytes = demand.state + 8 * d * min(count, n_rows)
    _check_room(job, output_bytes, 0)
    return Plan(
        command=job.command,
        n_samples=n_rows,
        n_samples_is_estimate=False,
        n_features=d,
        n_components=job.options.n_components,
        n_inputs=len(members),
        dtype=first.input_dtype,
        method=first.method,
        reason="the models' own",
        precision=summary.precision,
        parts=len(members),
        block_rows=0,
        workers=1,
        passes=0,
        peak_memory_bytes=peak,
        memory_budget_bytes=capacity.budget,
        output_bytes=output_bytes,
        scratch_bytes=0,
    )

"""Writes the scores of a stack's rows, and measures what they keep of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.api.job import Job
from streampca.api.outcome import Outcome
from streampca.api.stack import Stack
from streampca.model.encoding import SCALED_DTYPES, Encoding
from streampca.model.model import Model
from streampca.model.scoring import (
    DIAGNOSTICS,
    Rebuilder,
    Scorer,
    default_scores_dtype,
    product_dtype,
)
from streampca.options import Options
from streampca.plan import demands
from streampca.plan.layout import Layout, arrange, check_budget
from streampca.runners.base import Capacity
from streampca.store.arrays import value_bytes
from streampca.store.samples import SampleArray, SampleWriter
from streampca.store.write import coordinates_attribute
from streampca.summaries.base import Array
from streampca.tasks.finish import Finish, spill_tasks
from streampca.tasks.score import Finishing, Score, Written
from streampca.tasks.screening import Screen
from streampca.tasks.sinks import SpillSink


@dataclass(frozen=True, eq=False)
class Spilled:
    """Coordinates that a polishing read left in scratch, and their rotation into scores."""

    written: Written
    rotation: Array


def scores_dtype(options: Options, stack: Stack) -> str:
    return options.scores_dtype or default_scores_dtype(stack.dtype)


def scores_bytes(options: Options, stack: Stack, count: int, spilled: int = 0) -> tuple[int, int]:
    """Of the output and of scratch, which may take `spilled` coordinates a row instead."""
    extent, dtype = stack.extent, scores_dtype(options, stack)
    beside = 8 * len(DIAGNOSTICS) * options.diagnostics
    beside += 0 if stack.id_dtype is None else value_bytes(stack.id_dtype) // 2
    through_scratch = spilled or dtype in SCALED_DTYPES or not extent.counted
    scratch = max(count, spilled) * (4 if extent.fits_float32 else 8) + beside
    output = count * np.dtype(dtype).itemsize + beside
    return extent.n_rows * output, extent.n_rows * scratch * bool(through_scratch)


def scores_layout(
    stack: Stack, model: Model, options: Options, capacity: Capacity, beside: int = 0
) -> Layout:
    width = product_dtype(model, stack.dtype).itemsize
    d, count, fills = model.n_features, model.n_components, options.missing == "mean"
    demand = demands.scores(stack.extent, d, count, width, fills=fills, beside=beside)
    sparsely = demands.projecting_sparsely(demand, d, count, stack.extent)
    layout = arrange(sparsely, stack.extent, capacity)
    if layout.sparse and layout.peak_bytes > capacity.budget:
        layout = arrange(demand, stack.extent, capacity)
    check_budget(layout.peak_bytes, capacity, f"Scoring on {model.n_components:,} components")
    return layout


def screen_for(model: Model, policy: str) -> Screen:
    means = model.mean if model.feature_mean is None else model.feature_mean
    return Screen(policy, ~model.present, np.nan_to_num(means) if policy == "mean" else None)


def id_array(stack: Stack) -> dict[str, SampleArray]:
    if stack.id_dtype is None:
        return {}
    name = next((source.id_name for source in stack.sources if source.id_name), None)
    attrs = {"long_name": name} if name else {}
    return {"sample_id": SampleArray(stack.id_dtype, attrs=attrs, text_bytes=stack.id_bytes)}


def write_scores(
    outcome: Outcome, stack: Stack, model: Model, spilled: Spilled | None = None, beside: int = 0
) -> tuple[Stack, dict[str, Any]]:
    """The stack as read, and the run's facts. `beside` is memory taken since planning."""
    job, options = outcome.job, outcome.job.options
    layout = job.within_budget(partial(scores_layout, stack, model, options, beside=beside))
    output_bytes, scratch_bytes = scores_bytes(options, stack, model.n_components)
    outcome.destination.check_room(output_bytes, 0 if spilled else scratch_bytes)
    dtype, working = scores_dtype(options, stack), product_dtype(model, stack.dtype)
    finishing = Finishing(None if spilled is None else spilled.rotation, model.whitening)
    stored = partial(_writer, outcome, model, options, working)

    if spilled is not None:
        read = spilled.written
    else:
        scorer = Scorer.of(model, working, diagnostics=options.diagnostics)
        reading = stack.reading(layout, ids=True, sparse=scorer.takes_sparse_rows)
        arguments = (reading, screen_for(model, options.missing), scorer)
        if stack.extent.counted and dtype not in SCALED_DTYPES:
            writer = stored(stack, Encoding(dtype))
            work = Score(writer, *arguments, replace(finishing, encoding=Encoding(dtype)))
            read = job.read("Scores", model.id, work, stack, layout, writer)
            stack = stack.after(read.receipts)
            return stack, _facts(outcome, stack, model, read)
        work = Score(SpillSink(outcome.destination.scratch), *arguments)
        read = job.read("Scores", model.id, work, stack, layout)

    stack = stack.after(read.receipts)
    finish = partial(_finish, job, read, layout, model.id)
    encoding = Encoding(dtype)
    if dtype in SCALED_DTYPES:
        ranges = finish("Ranges", Finish(None, finishing), None)
        bounds = (np.broadcast_to(b, model.n_components) for b in (ranges.lowest, ranges.highest))
        encoding = Encoding.spanning(dtype, *bounds)
        outcome.writer.encoding(encoding)
        patterns = Rebuilder.of(model, np.float64).patterns
        finishing = replace(finishing, metric=patterns @ patterns.T)
    writer = stored(stack, encoding)
    finished = finish("Writing", Finish(writer, replace(finishing, encoding=encoding)), writer)
    if spilled is not None:
        read.captured, read.error = finished.captured, read.squares - finished.captured
    read.encoding_error = finished.encoding_error
    return stack, _facts(outcome, stack, model, read)


def _finish(
    job: Job,
    read: Written,
    layout: Layout,
    model_id: str,
    label: str,
    work: Finish,
    writer: SampleWriter | None,
) -> Written:
    identity = [model_id, [spill.path for spill in read.held]]
    rows = sum(spill.rows for spill in read.held)
    return job.fold(label, identity, work, partial(spill_tasks, read.held), layout, rows, writer)


def _writer(
    outcome: Outcome,
    model: Model,
    options: Options,
    working: np.dtype[Any],
    stack: Stack,
    encoding: Encoding,
) -> SampleWriter:
    ids = id_array(stack)
    attrs: dict[str, Any] = {"model_id": model.id, **coordinates_attribute(list(ids))}
    layout = {
        name: SampleArray(working, attrs=attrs) for name in DIAGNOSTICS if options.diagnostics
    }
    if np.dtype(encoding.dtype).kind == "i":
        attrs = {**attrs, "_FillValue": encoding.fill_value}
    scores = SampleArray(
        encoding.dtype, (model.n_components,), ("component",), attrs, encoding.fill_value
    )
    return SampleWriter(
        outcome.destination.staging, stack.extent.n_rows, {"scores": scores, **layout, **ids}
    )


def _facts(outcome: Outcome, stack: Stack, model: Model, read: Written) -> dict[str, Any]:
    n_rows = stack.extent.n_rows
    facts: dict[str, Any] = {"n_scored": n_rows, "n_dropped": n_rows - read.kept}
    if read.kept:
        error = max(read.error, 0) + read.encoding_error
        input_bytes = n_rows * model.n_features * stack.dtype.itemsize
        facts |= {
            "captured_share": min(1.0, read.captured / read.squares) if read.squares else 1.0,
            "reconstruction_rmse": math.sqrt(error / (read.kept * int(model.present.sum()))),
            "compression_ratio": input_bytes / outcome.destination.staged_bytes("scores"),
        }
    return facts

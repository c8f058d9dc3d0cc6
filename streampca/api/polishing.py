"""The further reads that bring a truncated fit within its tolerance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xxhash

from streampca.api.job import Job
from streampca.api.scores import Spilled
from streampca.api.stack import Stack
from streampca.errors import DataError
from streampca.model.choice import fixed_count
from streampca.model.finish import Finisher
from streampca.model.model import Model
from streampca.model.scoring import errors_need_residuals
from streampca.plan.method import Method
from streampca.summaries.base import working_dtype
from streampca.summaries.moments import ColumnSummary
from streampca.summaries.panels import inner
from streampca.summaries.polish import PROBES, Polish, random_start
from streampca.summaries.projector import Projector, suits_sparse_rows
from streampca.summaries.svd import Fixed, SvdSummary
from streampca.tasks.score import Multiply, Written
from streampca.tasks.screening import Screen
from streampca.tasks.sinks import SpillSink

# Reads from random directions resolve variances down to this many epsilons of the total.
_LEAST_EPSILONS = 100


def polished(
    job: Job, stack: Stack, finisher: Finisher, method: Method
) -> tuple[Model, Spilled | None]:
    """The first of these reads keeps its coordinates, which give the scores if it is the last."""
    options, dtype = job.options, working_dtype(method.precision)
    sketch = finisher.summary.spectrum(finisher.view, None)
    count = finisher.count(sketch) or len(sketch.values)
    sink = None
    plain = not (options.diagnostics or errors_need_residuals(finisher.draft(sketch.head(count))))
    if plain and options.scores and job.destination is not None:
        sink = SpillSink(job.destination.scratch)
    polish = Polish(sketch, dtype, finisher.varying, finisher.summary.n_rows, method.krylov_blocks)
    del sketch

    for written in _reads(job, stack, finisher, method, polish, sink):
        spilled = written if written.held else None
        if fixed_count(options) is None:
            count = finisher.count(polish.spectrum(count)) or count
        if _is_accurate(job, polish, count):
            break
    model = replace(finisher.model(polish.spectrum(count), count), accuracy="estimate")
    if spilled is None or polish.has_advanced:
        return model, None
    return model, Spilled(spilled, inner(polish.directions, model.directions(dtype)))


def unsketched(columns: ColumnSummary, method: Method, fixed: Fixed) -> SvdSummary:
    """A truncated summary that has kept nothing yet."""
    d = len(columns.moments.squares)
    summary = SvdSummary.empty(d, method.precision, method.rank or d, fixed=fixed)
    epsilon = float(np.finfo(summary.factor.dtype).eps)
    return replace(summary, moments=columns.moments, cut_epsilon=epsilon, **columns.counts())


def iterated(job: Job, stack: Stack, finisher: Finisher, method: Method) -> Model | None:
    """Polishes from random directions, and gives the `unsketched` summary its factor.

    None if the data does not suit that, for its offset, its range or its rank.
    """
    summary, view, count = finisher.summary, finisher.view, fixed_count(job.options)
    assert isinstance(summary, SvdSummary) and count is not None
    dtype, diagonal = (
        working_dtype(method.precision),
        view.diagonal(finisher.moments, summary.weight),
    )
    total = float(diagonal.sum())
    if not (
        _suits_sparse_rows(finisher)
        and finisher.varying.sum() > 2 * (summary.rank + PROBES)
        and 1e-20 < total < 1e20
    ):
        return None
    start = random_start(summary.rank, finisher.varying, total, dtype)
    polish = Polish(start, dtype, finisher.varying, finisher.summary.n_rows, method.krylov_blocks)
    del start
    least = _LEAST_EPSILONS * np.finfo(dtype).eps * total
    for number, _ in enumerate(_reads(job, stack, finisher, method, polish, None)):
        if number and polish.values[count - 1] < least:
            return None
        if number and _is_accurate(job, polish, count):
            break
    else:
        return None
    mean_row = view.mean_row(finisher.moments, summary.weight)
    summary.factor = polish.factor(mean_row).astype(dtype)
    summary.dropped = max(
        total - mean_row @ mean_row - float(np.square(summary.factor).sum(dtype=float)), least
    )
    return replace(finisher.model(polish.spectrum(count), count), accuracy="estimate")


def _reads(
    job: Job,
    stack: Stack,
    finisher: Finisher,
    method: Method,
    polish: Polish,
    sink: SpillSink | None,
) -> Iterator[Written]:
    """Each is absorbed before it is handed over. They end once nothing is left to find."""
    options, summary, layout = job.options, finisher.summary, method.polish_layout
    assert isinstance(summary, SvdSummary) and layout is not None
    screen = Screen(options.missing, finisher.absent, summary.fixed.fill)
    while True:
        directions = polish.directions
        projector = Projector.onto(
            directions,
            finisher.centre,
            finisher.view.multipliers,
            finisher.feature_variance,
            directions.dtype,
        )
        reading = stack.reading(layout, ids=sink is not None, sparse=_suits_sparse_rows(finisher))
        work = Multiply(sink, reading, screen, projector, options.half_life)
        written = job.read("Polish", xxhash.xxh3_64_hexdigest(directions.data), work, stack, layout)
        assert written.image is not None
        polish.absorb(written.image.product)
        written.image = sink = None
        yield written
        if not polish.advance():
            return


def _suits_sparse_rows(finisher: Finisher) -> bool:
    return suits_sparse_rows(finisher.centre, finisher.view.multipliers, finisher.feature_variance)


def _is_accurate(job: Job, polish: Polish, count: int) -> bool:
    """Raises if it is not, and may read no more."""
    error, tolerance = float(polish.relative_error(count).max()), job.options.tolerance
    if error > tolerance and job.passes >= job.options.max_passes:
        raise DataError(
            f"After {job.passes} passes the variances may still be off by {error:.3g}, more "
            f"than the tolerance of {tolerance:g}. Raise --max-passes or --tolerance, "
            "or give an exact method more --memory."
        )
    return error <= tolerance

"""The further reads that bring a truncated fit within its tolerance."""

from __future__ import annotations

from dataclasses import replace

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
from streampca.summaries.panels import inner
from streampca.summaries.polish import Polish
from streampca.summaries.projector import Projector
from streampca.summaries.svd import SvdSummary
from streampca.tasks.score import Multiply
from streampca.tasks.screening import Screen
from streampca.tasks.sinks import SpillSink


def polished(
    job: Job, stack: Stack, finisher: Finisher, method: Method
) -> tuple[Model, Spilled | None]:
    """The first of these reads keeps its coordinates, which give the scores if it is the last."""
    options, summary, layout = job.options, finisher.summary, method.polish_layout
    assert isinstance(summary, SvdSummary) and layout is not None
    dtype, view = working_dtype(method.precision), finisher.view
    sketch = summary.spectrum(view, None)
    count = finisher.count(sketch) or len(sketch.values)
    sink = None
    plain = not (options.diagnostics or errors_need_residuals(finisher.draft(sketch.head(count))))
    if plain and options.scores and job.destination is not None:
        sink = SpillSink(job.destination.scratch)
    varying = view.diagonal(finisher.moments, summary.weight) > 0
    polish = Polish(sketch, dtype, varying, method.krylov_blocks)
    del sketch
    screen = Screen(options.missing, finisher.absent, summary.fixed.fill)

    while True:
        directions = polish.directions
        projector = Projector.onto(
            directions, finisher.centre, view.multipliers, finisher.feature_variance, dtype
        )
        reading = stack.reading(layout, ids=sink is not None)
        work = Multiply(sink, reading, screen, projector, options.half_life)
        written = job.read("Polish", xxhash.xxh3_64_hexdigest(directions.data), work, stack, layout)
        assert written.image is not None
        polish.absorb(written.image.product)
        written.image = None
        if fixed_count(options) is None:
            count = finisher.count(polish.spectrum(count)) or count
        error = float(polish.relative_error(count).max())
        if error <= options.tolerance:
            break
        if job.passes >= options.max_passes:
            raise DataError(
                f"After {job.passes} passes the variances may still be off by {error:.2g}, more "
                f"than the tolerance of {options.tolerance:g}. Raise --max-passes or --tolerance, "
                "or pass --method covariance."
            )
        sink = None
        if not polish.advance():
            break

    model = replace(finisher.model(polish.spectrum(count), count), accuracy="estimate")
    if sink is None:
        return model, None
    return model, Spilled(written, inner(directions, model.directions(dtype)))

"""transform: the scores of new rows, or of another model's scores, under a frozen model."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.api.applying import frozen_options
from streampca.api.call import Call, Output
from streampca.api.cutting import cut
from streampca.api.fitted import FittedModel, load
from streampca.api.job import Job
from streampca.api.moving import moved_stack
from streampca.api.opening import open_stack
from streampca.api.outcome import Outcome
from streampca.api.planning import plan_frozen
from streampca.api.scores import scores_bytes, scores_layout, write_scores
from streampca.model.scoring import product_dtype


def transform(
    model: str | os.PathLike[str] | FittedModel,
    source: Any = None,
    output: Output = None,
    **options: Any,
) -> Any:
    """Store the scores of `source` under a frozen model, with that model.

    `source` may be another store, whose scores are then moved to this model. Returns a
    FittedModel, whose `scores` are lazy, or with `dry_run=True` the Plan.
    """
    call = Call.of("transform", source, output, options)
    call.require_output()
    fitted = load(model)
    frozen = cut(fitted, call.given, may_grow=True)
    settings = call.options(frozen_options(frozen))
    moved = None if "dataset" in call.given else moved_stack(call.source, frozen)
    if moved is not None:
        # A row that was dropped before has no scores to move, and stays dropped.
        if settings.max_drift is not None:
            call.monitor.note("--max-drift judges new rows, and does not apply to a move.")
        dtype = settings.scores_dtype or moved.scores_dtype
        settings = replace(settings, missing="drop", scores_dtype=dtype)

    with Job(call, settings) as job:
        if moved is not None:
            stack = moved.stack
        else:
            scratch = job.temporary_folder
            stack = open_stack(call.source, settings, scratch=scratch, model=frozen, frozen=True)
        job.take_up(stack, fitted.store)
        layout = job.within_budget(partial(scores_layout, stack, frozen, settings))
        disk = scores_bytes(settings, stack, frozen.n_components)
        plan = plan_frozen(
            job, stack, frozen, layout, disk, product_dtype(frozen, stack.dtype).name
        )
        if settings.dry_run:
            return plan

        outcome = Outcome.claim(job, stack, frozen.id)
        store = outcome.finished(stack)
        if store is None:
            stack, run = write_scores(outcome, stack, frozen)
            outcome.check_unchanged(stack)
            outcome.writer.inputs(stack.ledger())
            if "captured_share" in run and moved is not None:
                run["moving_loss"] = 1 - run.pop("captured_share")
                run["moving_rmse"] = run.pop("reconstruction_rmse")
            elif run["n_scored"] and moved is None:
                # Nothing is captured of rows that were all dropped, and the alarm should say so.
                run = {"captured_share": 0.0, **run, "fitted_share": frozen.captured_share}
            store = outcome.publish(frozen, {"passes": job.passes, **run})
            if run["n_dropped"]:
                job.monitor.note(f"Rows dropped for missing values: {run['n_dropped']:,}.")
        result = FittedModel(**frozen.parts(), run=store.root["run"], store=store)
        return result.with_alarm(settings.max_drift)

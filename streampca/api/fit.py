"""fit: components from one read, and scores from a second."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from streampca.api.call import Call, Output
from streampca.api.fitted import FittedModel, Unstored
from streampca.api.job import Job
from streampca.api.learn import Learned, learn, learn_in_one_read, needs_columns_first, plan_method
from streampca.api.opening import open_stack
from streampca.api.outcome import Outcome
from streampca.api.planning import plan_fit
from streampca.api.scores import write_scores
from streampca.api.stack import Stack
from streampca.errors import DataError, UsageError
from streampca.model.choice import check_count, fixed_count, too_coarse
from streampca.model.encoding import SCALED_DTYPES
from streampca.model.finish import Recipe
from streampca.model.model import Model
from streampca.options import Options
from streampca.plan import demands
from streampca.plan.layout import Layout, arrange
from streampca.plan.method import Method, Needs
from streampca.runners.base import Capacity
from streampca.state import array_bytes
from streampca.store.ledger import Ledger
from streampca.store.read import Store


def fit(
    source: Any = None,
    n_components: int | float | str | None = None,
    output: Output = None,
    **options: Any,
) -> Any:
    """Find the principal components of `source`, and store them with its scores in `output`.

    `source` is a path, glob or URL, an array, a data frame, an iterable of batches, or a list of
    these. The options are those of the command line, with `progress=True` to show progress.
    Returns a FittedModel, or with `dry_run=True` the Plan.
    """
    call = Call.of("fit", source, output, {"n_components": n_components, **options})
    if call.given.get("diagnostics") and call.given.get("scores") is False:
        raise UsageError("--diagnostics are stored with the scores. Leave out --no-scores.")
    with Job(call, call.options()) as job:
        stack = open_stack(call.source, job.options, scratch=job.temporary_folder)
        job.take_up(stack)
        extent = stack.extent
        if job.options.weights is None and extent.counted and extent.n_rows > 1:
            check_count(fixed_count(job.options), extent.n_rows, extent.n_features)
        check_count(fixed_count(job.options), None, extent.n_features)
        recipe = Recipe(
            job.options, stack.features, extent.dtype, stack.feature_weights, stack.selection
        )
        method = plan_method(job, stack, Needs())
        plan = plan_fit(job, stack, method, columns_first=needs_columns_first(recipe, method))
        if job.options.dry_run:
            return plan

        outcome = None
        if job.destination is not None:
            outcome = Outcome.claim(job, stack, _features_digest(stack))
            if finished := outcome.finished(stack):
                return FittedModel.from_store(finished)
        learned = _learn(job, stack, recipe, method)
        return conclude(job, outcome, learned, learned.stack.ledger(), {})


def conclude(
    job: Job, outcome: Outcome | None, learned: Learned, counted: Ledger, run: dict[str, Any]
) -> FittedModel:
    """Store what was learned, with the scores of its stack."""
    model, finisher, stack = learned.model, learned.finisher, learned.stack
    if (absent := int(finisher.absent.sum())) and job.command == "fit":
        first = model.features.label(int(finisher.absent.argmax()))
        job.monitor.note(f"Features left out as missing in every row: {absent:,}, from {first} on.")
    if (swamping := finisher.swamping_feature(model)) is not None:
        job.monitor.note(
            f"Beside {model.features.label(swamping)}, other features' variance is too small for "
            "float64 and counts as zero. Look there for a stray value, or pass --scale."
        )
    if job.command == "fit":
        run = {"n_dropped": stack.extent.n_rows - model.n_samples, **run}
    if outcome is None:
        scorer = partial(_score_later, job.options, stack) if stack.rereadable else None
        unstored = Unstored(finisher.summary, finisher.absent, counted, scorer)
        result = FittedModel(**model.parts(), run={"passes": job.passes, **run}, unstored=unstored)
    else:
        outcome.writer.summary(finisher.summary, finisher.absent, counted)
        if job.options.scores:
            beside = array_bytes(finisher.summary)
            beside += demands.model_bytes(model.n_features, model.n_components)
            stack, facts = write_scores(outcome, stack, model, learned.spilled, beside)
            run |= facts
            _check_rmse(job, facts)
        outcome.check_unchanged(stack)
        outcome.writer.inputs(stack.ledger())
        run = {"passes": job.passes, **run}
        result = FittedModel(**model.parts(), run=run, store=outcome.publish(model, run))
    if run.get("n_dropped"):
        job.monitor.note(f"Rows dropped for missing values: {run['n_dropped']:,}.")
    return result


def _check_rmse(job: Job, facts: dict[str, Any]) -> None:
    """Outliers can make scaled scores coarser than the choice of k allowed for."""
    options, rmse = job.options, facts.get("reconstruction_rmse", 0)
    # The measure weighs all rows alike, and an update's covers only the new ones.
    comparable = job.command == "fit" and options.weights is None and options.half_life is None
    if comparable and options.scores_dtype in SCALED_DTYPES and rmse > (options.max_rmse or rmse):
        raise too_coarse(options, rmse)


def _learn(job: Job, stack: Stack, recipe: Recipe, method: Method) -> Learned:
    """A stream is spooled unless one read of it is sure to be enough."""
    options = job.options
    if stack.rereadable:
        return learn(job, stack, recipe, method)
    if not job.writes_scores:
        if options.one_pass and method.truncates and not needs_columns_first(recipe, method):
            return learn(job, stack, recipe, method)
        if options.method != "svd" and (
            layout := job.within_budget(partial(_one_read, stack, options))
        ):
            return learn_in_one_read(job, stack, recipe, layout)
    stack = job.spooled(stack)
    return learn(job, stack, recipe, plan_method(job, stack, Needs()))


def _one_read(stack: Stack, options: Options, capacity: Capacity) -> Layout | None:
    d = stack.features.count
    demand = demands.one_read(d, fixed_count(options) or d, imputes=options.missing == "mean")
    layout = arrange(demand, stack.extent, capacity)
    return layout if layout.peak_bytes <= capacity.budget and d <= 4096 else None


def _features_digest(stack: Stack) -> str:
    features = stack.features
    digest = xxhash.xxh3_64(repr([features.shape, features.dims]).encode())
    labels = [features.names, *(coordinate.values for coordinate in features.coords.values())]
    for array in (*labels, stack.selection, stack.feature_weights):
        digest.update(repr(None if array is None else np.asarray(array).tolist()).encode())
    return digest.hexdigest()


def _score_later(options: Options, stack: Stack, model: Model) -> Store:
    """A temporary store of the scores, which is removed once nothing refers to it."""
    if not options.scores:
        raise DataError("This model was fitted with scores=False. Use its transform method.")
    folder = tempfile.mkdtemp(prefix="streampca-", dir=options.scratch)
    call = Call.of("transform", None, Path(folder, "scores.zarr"), {})
    try:
        with Job(call, replace(options, scheduler=None)) as job:
            outcome = Outcome.claim(job, None, None)
            store = outcome.publish(model, write_scores(outcome, stack, model)[1])
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return store

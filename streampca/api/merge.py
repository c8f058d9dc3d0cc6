"""merge: one model from models of different rows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.api.call import Call, Output
from streampca.api.compatibility import check_same_settings, joint_absence
from streampca.api.fitted import FittedModel, Unstored, load
from streampca.api.job import Job
from streampca.api.outcome import Outcome
from streampca.api.planning import plan_merge
from streampca.api.repeats import check_disjoint
from streampca.api.resolve import model_without_rows
from streampca.errors import DataError, UsageError
from streampca.model.finish import Finisher, Recipe
from streampca.sources.inputs import locate
from streampca.store.ledger import Ledger
from streampca.store.read import Store
from streampca.summaries.combine import PcaSummary, combine
from streampca.summaries.svd import SvdSummary

# What decides the meaning of a summary, and what else must agree unless the merge settles it.
_INHERENT = ("normalize_total", "log1p", "half_life")
_SETTLEABLE = ("scale", "center", "whiten")


def merge(models: Any, output: Output = None, **options: Any) -> Any:
    """One model from several: stores, globs of them, or models in memory. It has no scores.

    With forgetting, give them in the order of their rows. Returns a FittedModel, or with
    `dry_run=True` the Plan.
    """
    call = Call.of("merge", None, output, options)
    members = list(_members(models if isinstance(models, list | tuple) else [models]))
    if not members:
        raise UsageError("No model was given. Name the stores to merge.")
    first = _opened(members[0])
    settings = call.options(replace(first.settings, scores=False))
    stores = [m if isinstance(m, Store) else m.store for m in members]

    with Job(call, replace(settings, scheduler=None)) as job:
        job.check_output([store.location for store in stores if store is not None])
        summary, absent = first.summary()
        plan = job.within_budget(partial(plan_merge, job, first, summary, members))
        if settings.dry_run:
            return plan
        outcome = None
        if job.destination is not None:
            basis = [m.root["job"]["token"] if isinstance(m, Store) else m.id for m in members]
            outcome = Outcome.claim(job, None, basis)
            if finished := outcome.finished(None):
                return FittedModel.from_store(finished)

        counted, dtype = first.counted_inputs(), np.dtype(first.input_dtype)
        for member in members[1:]:
            other = _opened(member)
            later, later_absent = other.summary()
            _check_alike(first, other, [n for n in _SETTLEABLE if n not in call.given])
            _check_summaries(summary, later, first.name, other.name)
            further = other.counted_inputs()
            check_disjoint(counted, further, other.name)
            pair = (summary, absent), (later, later_absent)
            absent = joint_absence(*pair, (first.name, other.name), first)
            summary, counted = combine(summary, later), Ledger.joined([counted, further])
            dtype = np.result_type(dtype, other.input_dtype)
        summary.settle()
        if isinstance(summary, SvdSummary) and summary.truncated:
            asked = replace(first, settings=settings)
            check_same_settings(first, asked, f"the truncated {first.name}", "The merge", ["scale"])
        recipe = replace(Recipe.of(first, settings), input_dtype=dtype.name)
        model = model_without_rows(Finisher(recipe, summary, absent))

        run = {"passes": 0}
        if outcome is None:
            return FittedModel(
                **model.parts(), run=run, unstored=Unstored(summary, absent, counted)
            )
        outcome.writer.summary(summary, absent, counted)
        return FittedModel(**model.parts(), run=run, store=outcome.publish(model, run))


def _members(given: Iterable[Any]) -> Iterator[Store | FittedModel]:
    """Stores are only opened here, so that their arrays are in memory one at a time."""
    for item in given:
        if isinstance(item, str | os.PathLike):
            yield from map(Store, locate([item]))
        else:
            yield load(item)


def _opened(member: Store | FittedModel) -> FittedModel:
    return FittedModel.from_store(member) if isinstance(member, Store) else member


def _check_alike(first: FittedModel, other: FittedModel, settings: list[str]) -> None:
    if first.features.positions_in(other.features, first.name, other.name) is not None:
        raise DataError(
            f"{other.name} has the features of {first.name} in another order. Fit both with the "
            "same --columns, or add its rows with update, which reorders them."
        )
    check_same_settings(first, other, first.name, other.name, [*_INHERENT, *settings])
    for name, option in (("feature_weights", "--feature-weights"), ("selection", "--feature-mask")):
        differ = not np.array_equal(getattr(first, name), getattr(other, name))
        if differ and (name != "selection" or first.feature_names is None):
            raise DataError(
                f"{other.name} and {first.name} differ in {option}. "
                "Give models that were fitted with the same one."
            )


def _check_summaries(earlier: PcaSummary, later: PcaSummary, our_name: str, name: str) -> None:
    fixed = [s.fixed.multipliers for s in (earlier, later) if isinstance(s, SvdSummary)]
    if len(fixed) == 2 and not np.array_equal(*fixed):  # type: ignore[arg-type]
        raise DataError(
            f"{name} and {our_name} were scaled differently before they were truncated, which "
            "cannot be undone. Fit the rows together, or each with --method covariance."
        )
    for ours, theirs in ((earlier, later), (later, earlier)):
        if isinstance(ours, SvdSummary) and ours.may_truncate and theirs.imputes:
            fill = theirs.fixed.fill if isinstance(theirs, SvdSummary) else None
            if fill is None or not np.array_equal(fill, ours.fixed.fill):  # type: ignore[arg-type]
                raise DataError(
                    f"{name} and {our_name} have their gaps filled with different means, which "
                    "cannot be undone in a truncated fit. Fit the rows together, or each with "
                    "enough --memory and --method covariance."
                )

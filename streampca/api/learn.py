"""Reads the rows until their model is known as accurately as promised."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.api.job import Job
from streampca.api.polishing import iterated, polished, unsketched
from streampca.api.resolve import model_without_rows
from streampca.api.scores import Spilled
from streampca.api.stack import Stack
from streampca.errors import BudgetError, DataError
from streampca.model.choice import fixed_count, needs_full_spectrum
from streampca.model.finish import Finisher, Recipe
from streampca.model.model import Model
from streampca.plan import demands
from streampca.plan.layout import Layout, arrange
from streampca.plan.method import Method, Needs, choose_method, count_for
from streampca.summaries.base import PRECISIONS, Array, OutOfRange
from streampca.summaries.checked import Wanted
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.gap_factor import GapFactor
from streampca.summaries.moments import ColumnSummary, Moments
from streampca.summaries.one_read import OneReadSummary
from streampca.summaries.spectrum import Spectrum
from streampca.summaries.svd import Fixed, SvdSummary
from streampca.tasks.screening import MISSING_REMEDY
from streampca.tasks.summarise import MaskVaries, Summarise, Tally

# A summary that has dropped no more than this has nothing to gain from a polish.
_NEGLIGIBLE = 1e-9
TOO_LARGE = (
    "The input has values whose squares overflow float64 (beyond about 1e140). "
    "If they mark missing values, make them NaN; otherwise rescale the data."
)


@dataclass(frozen=True, eq=False)
class Learned:
    model: Model
    finisher: Finisher
    stack: Stack
    spilled: Spilled | None = None


def plan_method(job: Job, stack: Stack, needs: Needs) -> Method:
    options = replace(job.options, scores=job.writes_scores)
    return job.within_budget(partial(choose_method, stack.extent, options, needs=needs))


def needs_columns_first(recipe: Recipe, method: Method) -> bool:
    options = recipe.options
    return method.truncates and (options.missing == "mean" or options.scale or method.iterates)


def finer(needs: Needs, method: Method) -> Needs:
    return replace(needs, precision=PRECISIONS[PRECISIONS.index(method.precision) + 1])


def learn(job: Job, stack: Stack, recipe: Recipe, method: Method) -> Learned:
    """Starts cheaply, and reads again with finer arithmetic or a larger rank if it must."""
    needs, columns = Needs(), None
    while True:
        if columns is None and needs_columns_first(recipe, method):
            columns = read_columns(job, stack)
            stack = stack.after(columns.receipts)
        fixed = fixed_from(columns, recipe, method)
        if columns is not None and method.iterates:
            finisher = Finisher(
                recipe, unsketched(columns.summary, method, fixed), absent_of(columns, recipe)
            )
            if model := iterated(job, stack, finisher, method):
                return Learned(model, finisher, stack)
            method = plan_method(job, stack, needs := replace(needs, sketch_first=True))
            continue
        tally = read_summary(job, stack, method, fixed)
        if tally is None:
            job.monitor.note("The values are too large or too small for float32. Reading again.")
            method = plan_method(job, stack, needs := finer(needs, method))
            continue
        stack = stack.after(tally.receipts)
        finisher = Finisher(recipe, tally.summary, absent_of(columns or tally, recipe))
        spectrum = finisher.spectrum()
        count = finisher.count(spectrum)
        if fixed_count(job.options) is None and _wants_more(job, method, count):
            wider = _wider(job, stack, needs, method)
            if wider is not None:
                job.monitor.note(f"Rank {method.rank} holds too little. Reading again with more.")
                needs, method = wider
                del tally, finisher, spectrum
                continue
            if count is None:
                raise _out_of_reach(job, finisher.draft(spectrum), method)
        if not _is_resolved(spectrum, count) and method.precision != "qr":
            try:
                method = plan_method(job, stack, needs := finer(needs, method))
            except BudgetError:
                # The noise variance alone is not worth failing for.
                if not _is_resolved(spectrum, count, with_rest=False):
                    raise
            else:
                job.monitor.note(
                    f"Rounding hides small variances. Reading again in {method.precision}."
                )
                del tally, finisher, spectrum
                continue
        if count is None or not _wants_polish(job, spectrum.head(count)):
            return Learned(model_without_rows(finisher, None, spectrum), finisher, stack)
        del spectrum
        model, spilled = polished(job, stack, finisher, method)
        return Learned(model, finisher, stack, spilled)


def learn_in_one_read(job: Job, stack: Stack, recipe: Recipe, layout: Layout) -> Learned:
    """For a stream that is not spooled."""
    new_summary = partial(one_read_summary, recipe)
    tally = _tally(job, "Components", None, new_summary, stack, layout)
    tally.summary = tally.summary.result()
    finisher = Finisher(recipe, tally.summary, absent_of(tally, recipe))
    return Learned(model_without_rows(finisher), finisher, stack.after(tally.receipts))


def one_read_summary(recipe: Recipe) -> OneReadSummary:
    options = recipe.options
    full = needs_full_spectrum(options) or options.max_rmse is not None
    count = None if full or isinstance(options.n_components, str) else options.n_components
    return OneReadSummary(
        n_features=recipe.features.count,
        wanted=Wanted(count, recipe.view, float32_allowed=not (options.scale or full)),
        half_life=options.half_life,
        imputes=options.missing == "mean",
    )


def read_columns(job: Job, stack: Stack) -> Tally:
    d, options = stack.features.count, job.options
    demand = demands.columns(d, stack.extent.density)
    layout = job.within_budget(partial(arrange, demand, stack.extent))
    settings: dict[str, Any] = {
        "half_life": options.half_life,
        "imputes": options.missing == "mean",
    }
    new_summary = partial(ColumnSummary, moments=Moments.empty(d), **settings)
    return _tally(job, "Columns", None, new_summary, stack, layout)


def fixed_from(columns: Tally | None, recipe: Recipe, method: Method) -> Fixed:
    if columns is None:
        return recipe.fixed(Moments.empty(0), 0.0, truncates=method.truncates)
    return recipe.fixed(columns.summary.moments, columns.summary.weight, truncates=method.truncates)


def read_summary(job: Job, stack: Stack, method: Method, fixed: Fixed) -> Tally | None:
    """None if the values are beyond the range of float32."""
    d, options, extent = stack.features.count, job.options, stack.extent
    imputes = options.missing == "mean"
    expected = demands.kept_rows(extent.n_rows if extent.counted else int(1.25 * extent.n_rows))
    new_summary: Any
    if method.rank is None:
        new_summary = partial(CovarianceSummary.empty, d, method.precision, imputes=imputes)
    elif imputes and not method.truncates:
        new_summary = partial(GapFactor.empty, d, expected_rows=expected)
    else:
        new_summary = partial(
            SvdSummary.empty, d, method.precision, method.rank, fixed=fixed, expected_rows=expected
        )
    new_summary = partial(new_summary, half_life=options.half_life)
    identity = [method.precision, method.rank, extent.n_inputs]
    try:
        tally = _tally(job, "Components", identity, new_summary, stack, method.layout)
    except _TooLarge:
        if method.precision != "float32":
            raise
        return None
    if isinstance(tally.summary, GapFactor):
        tally.summary = tally.summary.filled()
    return tally


def absent_of(tally: Tally, recipe: Recipe) -> Array:
    if recipe.options.missing == "mean":
        return tally.summary.moments.observed == 0
    return np.zeros(recipe.features.count, bool) if tally.absent is None else tally.absent


class _TooLarge(DataError):
    pass


def _tally(job: Job, label: str, identity: Any, new: Any, stack: Stack, layout: Layout) -> Tally:
    work = Summarise(new, stack.reading(layout), job.options.missing)
    try:
        return job.read(label, identity, work, stack, layout)
    except OutOfRange:
        raise _TooLarge(TOO_LARGE) from None
    except MaskVaries as varies:
        index, feature = varies.args
        piece = stack.pieces[index]
        raise DataError(
            f"{piece.place(0, piece.shaping.input_column(feature))} is missing (NaN), but other "
            f"rows have that feature, so it is no fixed mask. {MISSING_REMEDY}"
        ) from None


def _is_resolved(spectrum: Spectrum, count: int | None, *, with_rest: bool = True) -> bool:
    if count is None:
        return False
    head = spectrum.head(count)
    return head.resolved == len(head.values) and (head.rest_is_resolved or not with_rest)


def _wants_more(job: Job, method: Method, count: int | None) -> bool:
    if not method.truncates or method.rank is None:
        return False
    return count is None or (count > method.rank // 2 and not job.options.one_pass)


def _wider(job: Job, stack: Stack, needs: Needs, method: Method) -> tuple[Needs, Method] | None:
    """The largest of a few larger ranks that the budget allows, or an exact method."""
    assert method.rank is not None
    for growth in () if job.options.one_pass else (3, 2, 1.4):
        wider = replace(needs, count=int(growth * count_for(method.rank)) + 1)
        try:
            return wider, plan_method(job, stack, wider)
        except BudgetError:
            continue
    return None


def _out_of_reach(job: Job, draft: Model, method: Method) -> BudgetError:
    count = min(draft.n_components, count_for(method.rank or 1))
    limit = "one pass" if job.options.one_pass else "the memory budget"
    return BudgetError(
        f"The components asked for are out of reach within {limit}: {count} hold "
        f"{draft.cumulative_variance_ratio[count - 1]:.1%} of the variance. Pass -k {count}, or "
        f"{'leave out --one-pass' if job.options.one_pass else 'a larger --memory'}."
    )


def _wants_polish(job: Job, head: Spectrum) -> bool:
    bound = float((head.truncation / head.values).max(initial=0))
    if job.options.one_pass or bound <= _NEGLIGIBLE:
        return False
    return job.writes_scores or head.relative_error.max() > job.options.tolerance

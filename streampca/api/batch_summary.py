"""Which summary a fit by batches keeps, and what that may cost."""

from __future__ import annotations

import math

import numpy as np

from streampca.api.learn import one_read_summary
from streampca.errors import BudgetError
from streampca.model.choice import fixed_count, needs_full_spectrum
from streampca.model.finish import Recipe
from streampca.parsing import format_size
from streampca.plan import demands
from streampca.plan.method import rank_for
from streampca.runners.machine import this_process
from streampca.summaries.base import Array
from streampca.summaries.moments import Moments
from streampca.summaries.one_read import OneReadSummary, check_values
from streampca.summaries.spectrum import EPSILON
from streampca.summaries.svd import SvdSummary, stack_rows

# A truncated summary is sized for this count when a variance fraction is asked of it.
_FRACTION_COUNT = 160
# A float64 Gram matrix may choose a cut while the wanted variances exceed this share of the total.
_GRAM_SHARE = 1e6 * EPSILON


def new_summary(recipe: Recipe) -> OneReadSummary | SvdSummary:
    """Truncated only if that was asked for, and needs no earlier read."""
    options, d = recipe.options, recipe.features.count
    rank = rank_for(fixed_count(options) or _FRACTION_COUNT)
    if options.method != "svd" or rank >= d or not _can_truncate(recipe):
        return one_read_summary(recipe)
    fixed = recipe.fixed(Moments.empty(0), 0.0, truncates=True)
    return SvdSummary.empty(d, "qr", rank, fixed=fixed, half_life=options.half_life)


def add_truncating(
    summary: SvdSummary, values: Array, weights: Array | None, count: int | None
) -> None:
    """All of the rows or none, with each cut chosen by QR unless a Gram matrix will do."""
    check_values(values, gaps=summary.imputes)
    step = stack_rows(summary.rank, values.shape[1])
    last = min(count or _FRACTION_COUNT, summary.rank - 1)
    multipliers = 1 if summary.fixed.multipliers is None else summary.fixed.multipliers
    for start in range(0, len(values), step):
        # A cut leaves the factor's leading rows along its principal axes, longest first.
        least = np.square(summary.factor[last : last + 1]).sum() if summary.truncated else 0
        total = (summary.moments.squares * multipliers * multipliers).sum()
        summary.precision = "float64" if least > _GRAM_SHARE * total else "qr"
        rows = slice(start, start + step)
        summary.add(values[rows], None if weights is None else weights[rows])
    # The last cut is made when a result is asked for, after rows that were not yet weighed up.
    summary.precision = "qr"


def affordable(recipe: Recipe, n_rows: int) -> tuple[float, int]:
    """How many rows, `n_rows` or more, an exact summary holds within the budget; and threads."""
    options, d = recipe.options, recipe.features.count
    capacity = this_process(options.memory, options.workers)
    budget = options.memory or capacity.budget
    for rows in (math.inf, 1.25 * n_rows, n_rows):
        if (needed := _exact_bytes(recipe, rows)) <= budget:
            threads = (budget - needed) // demands.batch_thread_bytes(d)
            return rows, max(1, min(capacity.cores, threads))
    remedy = "method='svd' for a truncated fit with error bounds"
    if not _can_truncate(recipe):
        remedy = "use fit, which can read the rows again"
    raise BudgetError(
        f"An exact fit of {n_rows:,} rows of {d:,} features by batches needs "
        f"{format_size(needed)} of memory, and may use {format_size(budget)}. "
        f"Give more memory, or {remedy}."
    )


def _can_truncate(recipe: Recipe) -> bool:
    options = recipe.options
    return not (options.scale or options.missing == "mean" or needs_full_spectrum(options))


def _exact_bytes(recipe: Recipe, n_rows: float) -> int:
    d, imputes = recipe.features.count, recipe.options.missing == "mean"
    count = fixed_count(recipe.options) or d
    if n_rows > d:
        demand = demands.one_read(d, count, imputes=imputes)
        return max(demand.state + demand.working, demand.afterwards)
    n = int(n_rows)
    # The waiting rows, and with gaps a factor of twice the width, beside the result.
    waiting = 8 * n * d * (7 if imputes else 2)
    return waiting + demands.all_rows(n, d, min(count, n), "qr").afterwards

"""update: a model plus new rows, without the old rows."""

from __future__ import annotations

import copy
import os
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.api.call import Call, Output
from streampca.api.compatibility import check_same_settings, joint_absence
from streampca.api.fit import conclude
from streampca.api.fitted import FittedModel, load
from streampca.api.job import Job
from streampca.api.learn import Learned, absent_of, finer, plan_method, read_summary
from streampca.api.opening import open_stack
from streampca.api.outcome import Outcome
from streampca.api.planning import plan_fit
from streampca.api.repeats import repeated_inputs
from streampca.api.resolve import model_without_rows
from streampca.api.stack import Stack
from streampca.model.drift import Spread, cosines
from streampca.model.finish import Finisher, Recipe
from streampca.model.model import Model
from streampca.options import in_groups
from streampca.plan.method import Method, Needs
from streampca.state import array_bytes
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array, Precision
from streampca.summaries.combine import PcaSummary, combine
from streampca.summaries.svd import Fixed, SvdSummary
from streampca.tasks.summarise import Tally


def update(
    model: str | os.PathLike[str] | FittedModel,
    source: Any = None,
    output: Output = None,
    **options: Any,
) -> Any:
    """A new model of the old one's rows and those of `source`, with the scores of the latter.

    It keeps the model's count of components, settings and signs unless told otherwise. An input
    that the model has counted is only scored. Returns a FittedModel, or with `dry_run` the Plan.
    """
    call = Call.of("update", source, output, options)
    old = load(model)
    earlier, absent = old.summary()
    truncated = earlier.may_truncate
    kept = replace(old.settings, n_components=old.n_components, max_rmse=None, scores=True)
    settings = call.options(kept)
    if truncated:
        asked = replace(old, settings=settings)
        check_same_settings(old, asked, f"the truncated {old.name}", "The update", ["scale"])
    earlier.half_life = settings.half_life
    needs = Needs(exact=True)
    if isinstance(earlier, SvdSummary):
        precision: Precision | None = "qr" if earlier.precision == "qr" else None
        rank = earlier.rank if truncated else None
        needs = Needs(precision, rank=rank, exact=True, earlier_rows=len(earlier.factor))
    else:
        settings = replace(
            settings, method="covariance" if settings.method == "svd" else settings.method
        )
        needs = replace(needs, earlier_rows=old.n_features + 1)

    with Job(call, settings) as job:
        stack = open_stack(call.source, settings, scratch=job.temporary_folder, model=old)
        job.take_up(stack, old.store)
        counted = old.counted_inputs()
        # The old summary and ledger are added to in copies, so that another attempt can be made.
        job.reserve(2 * (array_bytes(earlier) + counted.fingerprints.nbytes))
        method = plan_method(job, stack, needs)
        plan = plan_fit(job, stack, method)
        if settings.dry_run:
            return plan

        outcome = None
        if job.destination is not None:
            outcome = Outcome.claim(job, stack, [old.id, old.n_samples, old.total_weight])
            if finished := outcome.finished(stack):
                return FittedModel.from_store(finished).with_alarm(settings.max_drift)
        updating = _Update(job, old, earlier, absent, counted)
        learned, added, run = updating.learn(job.spooled(stack), needs, method)
        result = conclude(job, outcome, learned, Ledger.joined([counted, added]), run)
        return result.with_alarm(settings.max_drift)


class _Update:
    def __init__(
        self, job: Job, old: FittedModel, earlier: PcaSummary, absent: Array, counted: Ledger
    ) -> None:
        self._job, self._old, self._counted = job, old, counted
        self._earlier, self._absent = earlier, absent
        self._fixed = earlier.fixed if isinstance(earlier, SvdSummary) else Fixed()
        # Only a truncated summary must fill its gaps before it takes them in.
        imputes = job.options.missing == "mean" and earlier.may_truncate
        fill = earlier.moments.mean if self._fixed.fill is None else self._fixed.fill
        self._fixed = replace(self._fixed, fill=fill if imputes else None)

    def learn(
        self, stack: Stack, needs: Needs, method: Method
    ) -> tuple[Learned, Ledger, dict[str, Any]]:
        """The model, the inputs that it added, and the facts of the run."""
        job, old = self._job, self._old
        fresh, repeated = stack, None
        run: dict[str, Any] = {}
        while True:
            tally = read_summary(job, fresh, method, self._fixed)
            if tally is None:
                method = plan_method(job, stack, needs := finer(needs, method))
                continue
            fresh = fresh.after(tally.receipts)
            later, absent = self._conformed(tally)
            if fresh.extent.n_rows and not run:
                share = Spread.of_summary(later).share_within(old) if later.weight else 0.0
                run = {"predecessor_share": share, "fitted_share": old.captured_share}
            if repeated is None:
                # Repeats are rare, so they are looked for in the hashes that this read took anyway.
                stack, repeated = fresh, repeated_inputs(fresh, self._counted)
                if repeated.any():
                    first = stack.sources[int(repeated.argmax())].name
                    job.monitor.note(
                        f"Inputs counted before, so only scored: {repeated.sum()}, first {first}."
                    )
                    fresh = stack.only(~repeated)
                    del tally, later
                    continue
            summary = (
                combine(copy.deepcopy(self._earlier), later) if later.n_rows else self._earlier
            )
            summary.settle()
            dtype = np.result_type(old.input_dtype, stack.dtype).name
            finisher = Finisher(
                replace(Recipe.of(old, job.options), input_dtype=dtype), summary, absent
            )
            if not later.n_rows and self._asks_nothing_new():
                model = replace(Model(**old.parts()), settings=job.options)
                break
            spectrum = finisher.spectrum()
            head = spectrum.head(finisher.count(spectrum) or len(spectrum.values))
            coarse = method.precision == "float32" and not head.rest_is_resolved
            if (
                method.precision == "qr"
                or not later.n_rows
                or not (coarse or head.resolved < len(head.values))
            ):
                model = model_without_rows(finisher, old, spectrum)
                break
            method = plan_method(job, stack, needs := finer(needs, method))
            del tally, later, summary, finisher

        ledger = fresh.ledger()
        run |= {
            "n_added": later.n_rows,
            "n_dropped": fresh.extent.n_rows - later.n_rows,
            "n_repeated_inputs": int(repeated.sum()),
            "predecessor": old.id,
            "cosines": cosines(old, model).tolist(),
        }
        return Learned(model, finisher, stack), ledger[ledger.rows > 0], run

    def _conformed(self, tally: Tally) -> tuple[PcaSummary, Array]:
        """The new rows' summary, and the features absent from them and the model alike."""
        later, options = tally.summary, self._job.options
        absent = absent_of(tally, Recipe.of(self._old, options))
        if options.missing == "mean" and later.may_truncate:
            # Filled in, a feature that is still absent shows as constant zero.
            absent = self._absent & (later.moments.squares == 0) & (later.moments.mean == 0)
        elif options.missing == "drop" and (absent & ~self._absent).any():
            return SvdSummary.empty(len(absent), "qr", 1), self._absent
        pair = (self._earlier, self._absent), (later, absent)
        return later, joint_absence(*pair, (self._old.name, "the new input"), self._old)

    def _asks_nothing_new(self) -> bool:
        options, old = self._job.options, self._old
        same = all(getattr(options, n) == getattr(old.settings, n) for n in in_groups("model"))
        return same and options.n_components == old.n_components and options.max_rmse is None

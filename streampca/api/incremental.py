"""A fit that is handed its rows a batch at a time, and gives a model whenever asked."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.api.batch_summary import add_truncating, affordable, new_summary
from streampca.api.fitted import FittedModel, Unstored
from streampca.api.learn import TOO_LARGE, one_read_summary
from streampca.api.opening import open_stack
from streampca.api.resolve import model_without_rows
from streampca.api.stack import Stack
from streampca.errors import DataError, UsageError
from streampca.model.choice import check_count, fixed_count
from streampca.model.finish import Finisher, Recipe
from streampca.options import Options, in_groups
from streampca.progress import Monitor
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array, NonFinite, OutOfRange
from streampca.summaries.combine import PcaSummary
from streampca.summaries.one_read import OneReadSummary
from streampca.summaries.svd import SvdSummary
from streampca.tasks.fingerprint import no_receipts
from streampca.tasks.pieces import group_pieces
from streampca.tasks.reading import Reading, Rows, TaskReader
from streampca.tasks.screening import MISSING_REMEDY, Screen

# A larger batch is read in blocks, into a copy of the state.
_BLOCK_VALUES = 2**24


@dataclass(eq=False)
class Incremental:
    """`add` takes all of a batch or none of it, and keeps no reference to it."""

    recipe: Recipe
    summary: OneReadSummary | SvdSummary
    # The features missing in every row so far: all of them, before the first row.
    absent: Array
    counted: Ledger
    n_offered: int = 0
    # The memory budget is known to allow this many rows.
    affordable: float = 0
    _model: FittedModel | None = None

    @classmethod
    def start(cls, batch: Any, weights: Any, options: Options) -> Incremental:
        stack = open_stack(batch, _weighted(options, weights))
        for note in stack.notes:
            Monitor().note(note)
        d = stack.features.count
        check_count(fixed_count(options), None, d)
        recipe = Recipe(options, stack.features, "bool", stack.feature_weights, stack.selection)
        nothing = Ledger.of([], np.zeros(0, np.intp), no_receipts())
        state = cls(recipe, new_summary(recipe), np.zeros(d, bool), nothing)
        # Under the policy mean, or if all values are finite, no feature is absent.
        if not options.sample_axis and state._added_directly(batch, weights) and state.n_offered:
            return state
        return replace(state, absent=np.full(d, options.missing != "mean"))._with(stack)

    @classmethod
    def after(cls, model: FittedModel, options: Options) -> Incremental:
        """Goes on from a model, which is left as it is."""
        earlier, absent = model.summary()
        truncates = earlier.may_truncate
        recipe = _changed(Recipe.of(model, model.settings), options, truncates=truncates)
        earlier.half_life = options.half_life
        summary: Any = earlier
        if not truncates:
            summary = one_read_summary(recipe).after(earlier)
            absent = absent & (not summary.imputes)
        return cls(recipe, summary, absent, model.counted_inputs(), earlier.n_rows)

    def under(self, options: Options) -> Incremental:
        """A copy with other settings."""
        recipe = _changed(self.recipe, options, truncates=isinstance(self.summary, SvdSummary))
        state = replace(self.compacted(), recipe=recipe, affordable=0)
        state.summary.half_life = options.half_life
        if isinstance(state.summary, OneReadSummary):
            state.summary.want(one_read_summary(recipe).wanted)
        return state

    def add(self, batch: Any, weights: Any = None) -> Incremental:
        """The state with the batch's rows: this one, or a copy."""
        if self._added_directly(batch, weights):
            return self
        options = _weighted(self.recipe.options, weights)
        if isinstance(batch, np.ndarray):
            options = replace(options, dataset=None)
        return self._with(open_stack(batch, options, model=self.recipe))

    def model(self) -> FittedModel:
        if self._model is None:
            summary, options = self._result(), self.recipe.options
            absent = self.absent | (summary.imputes & (summary.moments.observed == 0))
            # A truncated summary was asked for, so its bounds are accepted.
            accepting = replace(self.recipe, options=replace(options, one_pass=True))
            model = model_without_rows(Finisher(accepting, summary, absent))
            self._model = FittedModel(
                **{**model.parts(), "settings": options},
                run={"passes": 1, "n_dropped": self.n_offered - summary.n_rows},
                unstored=Unstored(summary, absent, self.counted),
            )
        return self._model

    def compacted(self) -> Incremental:
        """An independent copy that holds no waiting rows, as for pickling."""
        summary = self.summary
        done = summary.compacted() if isinstance(summary, OneReadSummary) else self._result()
        return replace(self, summary=done, _model=None)  # type: ignore[arg-type]

    def _result(self) -> PcaSummary:
        if isinstance(self.summary, OneReadSummary):
            return self.summary.result()
        summary = copy.deepcopy(self.summary)
        summary.settle()
        return summary

    def _added_directly(self, batch: Any, weights: Any) -> bool:
        """Plain rows skip the readers. Anything amiss is left for those to name."""
        recipe, options = self.recipe, self.recipe.options
        if (
            type(batch) is not np.ndarray
            or batch.shape[1:] != self.absent.shape
            or batch.size > _BLOCK_VALUES
            or batch.dtype.kind not in "biuf"
            or batch.itemsize > 8
            or not batch.dtype.isnative
            or recipe.selection is not None
            or any((options.log1p, options.normalize_total, options.columns, options.exclude))
            or self.absent.any()
        ):
            return False
        if weights is not None:
            weights = np.asarray(weights)
            if weights.shape != batch.shape[:1] or weights.dtype.kind not in "biuf":
                return False
            weights = weights.astype(np.float64, copy=False)
            if not (np.isfinite(weights) & (weights >= 0)).all():
                return False
        try:
            self._add_to(self.summary, batch, weights)
        except NonFinite:
            return False
        self._note_added(batch)
        return True

    def _with(self, stack: Stack) -> Incremental:
        extent = stack.extent
        most = max(1, _BLOCK_VALUES // extent.n_features)
        rows = max(1, min(most, extent.n_rows)) if extent.counted else most
        reading = Reading(rows, stack.dtype, fingerprints=False)
        state = self
        for task in group_pieces(stack.pieces, 1):
            for block in TaskReader(task, reading, lambda _: None):
                is_whole = extent.counted and len(block.values) == extent.n_rows
                if state is self and not is_whole:
                    state = replace(self, summary=copy.deepcopy(self.summary))
                state._add_block(block)
        return state

    def _add_block(self, rows: Rows) -> None:
        """As in a fit, a feature that turns up shows all earlier rows to have been incomplete."""
        summary, absent, policy = self.summary, self.absent, self.recipe.options.missing
        if absent.any():
            absent = absent & np.isnan(rows.values).all(axis=0)
            if absent.all() and policy == "error":
                absent = ~absent
            if summary.n_rows and (found := self.absent & ~absent).any():
                if policy != "drop":
                    raise DataError(
                        f"Row 0, {self.recipe.features.label(int(found.argmax()))} of the first "
                        "batch is missing (NaN), but this batch has that feature, so it is no "
                        f"fixed mask. {MISSING_REMEDY}"
                    )
                summary = new_summary(self.recipe)
        Screen(policy, absent).apply(rows, lambda *given: self._add_to(summary, *given))
        self.summary, self.absent = summary, absent
        self._note_added(rows.values)

    def _add_to(
        self, summary: OneReadSummary | SvdSummary, values: Array, weights: Array | None
    ) -> None:
        try:
            if isinstance(summary, SvdSummary):
                add_truncating(summary, values, weights, fixed_count(self.recipe.options))
            else:
                if (n_rows := summary.n_rows + len(values)) > self.affordable:
                    self.affordable, summary.threads = affordable(self.recipe, n_rows)
                summary.add(values, weights)
        except OutOfRange:
            raise DataError(TOO_LARGE) from None

    def _note_added(self, values: Array) -> None:
        if len(values):
            self._model = None
            self.n_offered += len(values)
            dtype = np.promote_types(self.recipe.input_dtype, values.dtype)
            if dtype != self.recipe.input_dtype:
                self.recipe = replace(self.recipe, input_dtype=dtype.name)


def _weighted(options: Options, weights: Any) -> Options:
    return options if weights is None else replace(options, weights=weights)


def _changed(recipe: Recipe, options: Options, *, truncates: bool) -> Recipe:
    """The recipe under new options, unless they are at odds with the rows so far."""
    for name in (*in_groups("features"), "missing", *["scale"] * truncates):
        if not np.array_equal(getattr(options, name), getattr(recipe.options, name)):
            raise UsageError(
                f"{name} was changed after the first rows, which cannot be read again. "
                "Set it back, or start afresh."
            )
    if truncates and options.method != "svd" and not options.one_pass:
        raise DataError(
            "The fit so far is truncated, so adding rows to it cannot be exact. Set "
            "method='svd' to accept error bounds, or fit with method='covariance'."
        )
    check_count(fixed_count(options), None, recipe.features.count)
    return replace(recipe, options=options)

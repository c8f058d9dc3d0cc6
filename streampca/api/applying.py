"""Applies a model to data, with the result in memory."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.api.call import Call
from streampca.api.job import Job
from streampca.api.lazy import is_dask_array, map_rows
from streampca.api.opening import open_stack
from streampca.api.scores import scores_layout, screen_for
from streampca.errors import DataError
from streampca.model.model import Model
from streampca.model.one_row import OneRow
from streampca.model.scoring import (
    DIAGNOSTICS,
    Rebuilder,
    Scorer,
    default_scores_dtype,
    product_dtype,
    rebuilt_dtype,
)
from streampca.options import Options, in_groups
from streampca.summaries.arrays import Workspace
from streampca.summaries.base import Array, NonFinite
from streampca.tasks.score import Score
from streampca.tasks.sinks import ArraySink, MemorySink

# Up to this many values, setting up threads and blocks costs more than it saves.
_DIRECT_VALUES = 2**19


def frozen_options(model: Model) -> Options:
    """The model's settings that also govern new rows."""
    kept = (*in_groups("read", "features", "model"), "n_components", "max_rmse", "method")
    options = Options(**{name: getattr(model.settings, name) for name in kept})
    weights = model.settings.weights
    if model.feature_names is None and isinstance(weights, str) and weights.isdigit():
        # Without names, only its position tells the column of weights from a feature.
        return replace(options, exclude=(*options.exclude, weights))
    return options


class Applier:
    def __init__(self, model: Model, workers: int | None = None) -> None:
        self._model, self._workers = model, workers
        settings = model.settings
        self._takes_plain_rows = model.present.all() and not (
            settings.log1p or settings.normalize_total or settings.sample_axis
        )
        self._scorers: dict[tuple[Any, bool], Scorer] = {}
        self._rebuilders: dict[np.dtype[Any], Rebuilder] = {}
        d = model.n_features
        self._row_shapes = {(1, d), (d,)} - {(1,)} if self._takes_plain_rows else set()
        self._one_row: dict[np.dtype[Any], OneRow] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Applier, (self._model, self._workers)

    def transform(self, data: Any) -> Any:
        if type(data) is np.ndarray and data.shape in self._row_shapes:
            one_row = self._one_row.get(data.dtype) or self._new_one_row(data.dtype)
            if one_row is not None and (found := one_row.scores(data)) is not None:
                return found
        if is_dask_array(data):
            model, axis = self._model, self._model.settings.sample_axis
            rows = np.expand_dims(data, axis) if _is_one_row(data, model) else data
            # Dask runs a chunk on each core already.
            return map_rows(Applier(model, workers=1).transform, rows, axis)
        scores, dtype = self._apply(data, diagnostics=False)
        if self._model.whitening is not None:
            scores["scores"] *= self._model.whitening
        return scores["scores"].astype(default_scores_dtype(dtype), copy=False)

    def coordinates(self, data: Any) -> Array:
        return self._apply(data, diagnostics=False)[0]["scores"]

    def diagnose(self, data: Any) -> dict[str, Array]:
        found, _ = self._apply(data, diagnostics=True)
        return {name: found[name] for name in DIAGNOSTICS}

    def inverse_transform(self, scores: Any) -> Any:
        model = self._model
        if getattr(scores, "model_id", model.id) != model.id:
            raise DataError(
                f"These scores were made by the model {scores.model_id}, not by {model.id}. "
                "Rebuild them with their own, or move them with streampca.transform."
            )
        if is_dask_array(scores):
            rebuilt = map_rows(self.inverse_transform, scores[None] if scores.ndim == 1 else scores)
            return rebuilt[0] if scores.ndim == 1 else rebuilt
        scores = np.asarray(scores)
        if scores.dtype.kind not in "biuf" or scores.shape[-1:] != (model.n_components,):
            raise DataError(
                f"The scores are {scores.dtype} of shape {scores.shape}, and the model has "
                f"{model.n_components} components. Give a number for each."
            )
        dtype = rebuilt_dtype(model, scores.dtype)
        if dtype not in self._rebuilders:
            self._rebuilders[dtype] = Rebuilder.of(model, dtype)
        return self._rebuilders[dtype].rebuild(scores)

    def _new_one_row(self, dtype: np.dtype[Any]) -> OneRow | None:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            return None
        projector, whitening = self._scorer(dtype, False).projector, self._model.whitening
        self._one_row[dtype] = OneRow(projector, whitening, default_scores_dtype(dtype))
        return self._one_row[dtype]

    def _scorer(self, dtype: np.dtype[Any], diagnostics: bool) -> Scorer:
        if (dtype, diagnostics) not in self._scorers:
            # A log-likelihood is a small difference of large sums.
            working = np.dtype(np.float64) if diagnostics else product_dtype(self._model, dtype)
            scorer = Scorer.of(self._model, working, diagnostics=diagnostics)
            self._scorers[dtype, diagnostics] = replace(
                scorer, forms_residuals=diagnostics, measures=diagnostics
            )
        return self._scorers[dtype, diagnostics]

    def _apply(self, data: Any, *, diagnostics: bool) -> tuple[dict[str, Array], np.dtype[Any]]:
        model = self._model
        is_plain = False
        if type(data) is np.ndarray or (type(data) is list and data and np.isscalar(data[0])):
            if type(data) is list and not isinstance(data[0], str):
                data = np.asarray(data)
            if isinstance(data, np.ndarray):
                if _is_one_row(data, model):
                    data = data[None]
                is_plain = data.shape[1:] == (model.n_features,) and data.dtype.kind in "biuf"
        if is_plain and self._takes_plain_rows and data.size <= _DIRECT_VALUES:
            try:
                scored = self._scorer(data.dtype, diagnostics).score(data, Workspace())
                return scored.arrays, data.dtype
            except NonFinite:
                pass  # The general path names the value, or applies the model's policy to it.
        options = replace(frozen_options(model), workers=self._workers)
        if not isinstance(data, str | list | tuple) and not hasattr(data, "__fspath__"):
            options = _for_objects(options, is_plain=is_plain)
        return self._read_and_score(data, options, diagnostics)

    def _read_and_score(
        self, data: Any, options: Options, diagnostics: bool
    ) -> tuple[dict[str, Array], np.dtype[Any]]:
        model = self._model
        with Job(Call.of("transform", None, None, {"quiet": True}), options) as job:
            stack = open_stack(data, options, model=model, frozen=True)
            job.place(stack)
            layout = job.within_budget(partial(scores_layout, stack, model, options))
            scorer = self._scorer(stack.dtype, diagnostics)
            reading = replace(
                stack.reading(layout, sparse=scorer.takes_sparse_rows), fingerprints=False
            )
            nothing = scorer.score(np.zeros((0, model.n_features)), Workspace()).arrays
            in_place = stack.extent.counted and job.options.scheduler is None
            sink = ArraySink.like(nothing, stack.extent.n_rows) if in_place else MemorySink()
            work = Score(sink, reading, screen_for(model, options.missing), scorer)
            batches = [nothing, *job.read("Scores", None, work, stack, layout).held]
        if isinstance(sink, ArraySink):
            return sink.arrays, stack.dtype
        return {name: np.concatenate([b[name] for b in batches]) for name in nothing}, stack.dtype


def _is_one_row(data: Any, model: Model) -> bool:
    return data.shape == model.features.shape != (1,) or data.ndim == 1 < model.n_features


def _for_objects(options: Options, *, is_plain: bool) -> Options:
    """Without the settings that found the data within its file."""
    options = replace(options, dataset=None)
    return replace(options, columns=None, exclude=()) if is_plain else options

"""StreamingPCA's parameters, and its two ways of learning."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from streampca.api.fit import fit
from streampca.api.fitted import FittedModel, Unstored
from streampca.api.incremental import Incremental
from streampca.errors import DataError
from streampca.estimator.inputs import Columns, is_dask, is_table, named, row_weights, table_values
from streampca.estimator.results import Results
from streampca.options import Options, parse_options

_OPTIONS = (
    *("n_components", "whiten", "max_rmse", "scale", "center", "method", "tolerance"),
    *("max_passes", "one_pass", "missing", "half_life", "feature_weights", "feature_mask"),
    *("normalize_total", "log1p", "dataset", "columns", "exclude"),
    *("memory", "workers", "scheduler", "scratch"),
)


class StreamingPCA(Results):
    """PCA with the interface of scikit-learn's PCA and IncrementalPCA, in bounded memory.

    `n_components` is a count, a variance fraction, "mle", or None for all. `whiten`, and the
    parameters from `max_rmse` on, are the options of `streampca.fit`.

    `copy`, `batch_size`, `svd_solver`, `tol`, `iterated_power`, `n_oversamples`,
    `power_iteration_normalizer` and `random_state` are accepted and have no effect: the input is
    never written to, batching does not change the result, and `method` and `tolerance` govern a
    solver that is deterministic.

    Beside scikit-learn's attributes, `model_` is the FittedModel.
    """

    # The parameters under which the state was made, to notice set_params between batches.
    _given: tuple[Any, ...] = ()

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        max_rmse: float | None = None,
        scale: bool = Options.scale,
        center: bool = Options.center,
        method: str = Options.method,
        tolerance: float = Options.tolerance,
        max_passes: int = Options.max_passes,
        one_pass: bool = Options.one_pass,
        missing: str = Options.missing,
        half_life: float | None = None,
        feature_weights: Any = None,
        feature_mask: Any = None,
        normalize_total: float | None = None,
        log1p: bool = Options.log1p,
        dataset: str | None = None,
        columns: Any = None,
        exclude: Any = None,
        memory: int | str | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        scratch: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.max_rmse = max_rmse
        self.scale = scale
        self.center = center
        self.method = method
        self.tolerance = tolerance
        self.max_passes = max_passes
        self.one_pass = one_pass
        self.missing = missing
        self.half_life = half_life
        self.feature_weights = feature_weights
        self.feature_mask = feature_mask
        self.normalize_total = normalize_total
        self.log1p = log1p
        self.dataset = dataset
        self.columns = columns
        self.exclude = exclude
        self.memory = memory
        self.workers = workers
        self.scheduler = scheduler
        self.scratch = scratch

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit afresh to anything that `streampca.fit` takes. Weights count as repeated rows."""
        self._fit(X, sample_weight, None)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        if is_table(X) or is_dask(X):
            return self.fit(X, sample_weight=sample_weight).transform(X)
        # Such a source may not give the same rows again, so the fit itself must score them.
        with tempfile.TemporaryDirectory(prefix="streampca-", dir=self.scratch) as folder:
            return self._fit(X, sample_weight, Path(folder, "fit.zarr")).scores[:]

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, sample_weight: Any = None
    ) -> Self:
        """Add a batch of any size to the rows so far. If that fails, nothing has changed.

        The batch is checked whatever `check_input` says, since that costs next to nothing.
        """
        state, weights = self._state, row_weights(sample_weight)
        given = self._parameters()
        if state is None:
            data, columns = self._first_input(X, least_rows=0)
            state = Incremental.start(data, weights, self._options())
            self._adopt(state, columns)
            return self
        if isinstance(state, FittedModel):
            state = Incremental.after(state, self._options())
        elif not all(
            a is b or np.array_equal(a, b) for a, b in zip(given, self._given, strict=True)
        ):
            state = state.under(self._options())
        rows = self._rows(X)
        self._state = state.add(rows if rows is X else named(rows, self), weights)
        self._given = given
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if isinstance(self._state, Incremental):
            state["_state"] = self._state.compacted()
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _parameters(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in _OPTIONS])

    def _named_options(self) -> dict[str, Any]:
        options = dict(zip(_OPTIONS, self._parameters(), strict=True))
        if self.n_components is None and self.max_rmse is None:
            options["n_components"] = "all"
        return options

    def _options(self) -> Options:
        return Options(**parse_options("fit", self._named_options()))

    def _first_input(self, data: Any, least_rows: int) -> tuple[Any, Columns | None]:
        if self.columns is not None or self.exclude is not None or not is_table(data):
            return data, None
        columns = Columns()
        values = table_values(columns, data, first=True, least_rows=least_rows)
        return named(values, columns), columns

    def _fit(self, source: Any, sample_weight: Any, output: Path | None) -> FittedModel:
        weights = row_weights(sample_weight)
        if isinstance(weights, np.ndarray) and weights.size and (weights == 0).all():
            raise DataError("Every sample weight is zero. Give some rows a positive weight.")
        data, columns = self._first_input(source, least_rows=2 if weights is None else 1)
        options = self._named_options()
        model = fit(data, output=output, weights=weights, scores=output is not None, **options)
        # What would keep the rows, or their weights, alive and in a pickle is left behind.
        unstored = model.unstored
        if unstored is None:
            summary, absent = model.summary()
            unstored = Unstored(summary, absent, model.counted_inputs())
        kept = replace(
            model,
            settings=replace(model.settings, weights=None),
            store=None,
            unstored=replace(unstored, scorer=None),
        )
        self._adopt(kept, columns)
        return model

    def _adopt(self, state: FittedModel | Incremental, columns: Columns | None) -> None:
        self._state, self._tabular, self._given = state, columns is not None, self._parameters()
        self.__dict__.pop("feature_names_in_", None)
        if columns is not None:
            self.__dict__.update(vars(columns))
            return
        features = state.features if isinstance(state, FittedModel) else state.recipe.features
        self.n_features_in_ = features.count
        if features.names is not None:
            self.feature_names_in_ = features.names.astype(object)

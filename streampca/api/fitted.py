"""A model as users hold it: with its scores, its summary, and methods that take their data."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.api.applying import Applier
from streampca.errors import DataError, require
from streampca.location import Location
from streampca.model import probabilistic
from streampca.model.drift import Drift
from streampca.model.model import Model
from streampca.model.scoring import DIAGNOSTICS
from streampca.reporting.overview import notebook_summary
from streampca.store.dataset import model_dataset
from streampca.store.ledger import Ledger
from streampca.store.read import SampleView, Store
from streampca.store.write import accuracy_facts
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary, whole_scatter

if TYPE_CHECKING:
    from streampca.reporting.plots import Plots


@dataclass(frozen=True, eq=False)
class Unstored:
    """What a model without a store keeps in memory instead."""

    summary: PcaSummary
    absent: Array
    counted: Ledger
    # Writes the fitted rows' scores to a temporary store.
    scorer: Callable[[Model], Store] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "scorer": None}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel(Model):
    """`run` holds what the job measured, such as its passes and the rows that it dropped."""

    run: dict[str, Any] = field(default_factory=dict)
    store: Store | None = None
    unstored: Unstored | None = None

    @classmethod
    def from_store(cls, store: Store) -> FittedModel:
        return cls(**store.model().parts(), run=store.root["run"], store=store)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.parts(), "run": self.run, "store": self.store, "unstored": self.unstored}

    @property
    def name(self) -> str:
        return f"the model {self.id}" if self.store is None else self.store.location.name

    @property
    def scores(self) -> SampleView:
        """Of the rows that the job read: lazy, sliceable and decoded."""
        if (scores := self._samples("scores")) is None:
            raise DataError(f"{self.name} holds no scores. Make them with transform.")
        return scores

    @property
    def ids(self) -> SampleView | None:
        """The ids of the scored rows, if the input had any."""
        return self._samples("sample_id")

    @property
    def diagnostics(self) -> dict[str, SampleView]:
        found = {name: self._samples(name) for name in DIAGNOSTICS}
        return {name: view for name, view in found.items() if view is not None}

    @property
    def reconstruction(self) -> SampleView | None:
        return None if self.store is None else self.store.samples("reconstruction")

    @property
    def drift(self) -> Drift | None:
        """After transform or update: how much of the new rows the model, or its parent, held."""
        if "fitted_share" not in self.run:
            return None
        captured = self.run["predecessor_share" if "predecessor" in self.run else "captured_share"]
        return Drift(self.run["fitted_share"], captured, self.run.get("max_drift"))

    @cached_property
    def plot(self) -> Plots:
        """The report's plots, as matplotlib figures: `model.plot.scree()` and others."""
        require("matplotlib", "report", "Plotting")
        from streampca.reporting.plots import Plots

        scorable = self.store or (self.unstored and self.unstored.scorer and self.settings.scores)
        return Plots(self, self._samples if scorable else lambda name: None)

    def _repr_html_(self) -> str:
        return notebook_summary(self, None if self.store is None else self.name)

    def with_alarm(self, max_drift: float | None) -> FittedModel:
        return (
            self if max_drift is None else replace(self, run={**self.run, "max_drift": max_drift})
        )

    def transform(self, data: Any) -> Any:
        """The scores of any source, in memory. A dask array gives a lazy dask array."""
        return self._applier.transform(data)

    def inverse_transform(self, scores: Any) -> Any:
        """Rows rebuilt from scores, in the input's units."""
        return self._applier.inverse_transform(scores)

    def score_samples(self, data: Any) -> Array:
        """Each row's log-likelihood under probabilistic PCA."""
        return self._applier.diagnose(data)["log_likelihood"]

    def diagnose(self, data: Any) -> dict[str, Array]:
        """Each row's reconstruction error, Hotelling's T² and log-likelihood."""
        return self._applier.diagnose(data)

    def latent_means(self, data: Any) -> Array:
        """The posterior mean of each row's latent variables under probabilistic PCA."""
        return probabilistic.latent_means(self, self._applier.coordinates(data))

    def sample(self, n: int, seed: Any = None) -> Array:
        """Rows drawn from the probabilistic model."""
        return probabilistic.sample(self, n, np.random.default_rng(seed))

    def get_covariance(self) -> Array:
        """The probabilistic model's covariance: k components and isotropic noise."""
        return probabilistic.covariance(self)

    def get_precision(self) -> Array:
        return probabilistic.precision(self)

    def covariance_matrix(self) -> Array:
        """The exact sample covariance of the fitted rows, in the input's units."""
        summary, absent = self.summary()
        if (scatter := whole_scatter(summary)) is None:
            raise DataError(
                f"{self.name} has a truncated summary, which lacks the exact covariance. "
                "Fit with method='covariance', or use get_covariance for the model's."
            )
        scatter /= summary.weight - 1
        scatter[absent] = scatter[:, absent] = np.nan
        return scatter

    def correlation_matrix(self) -> Array:
        """As `covariance_matrix`, and NaN for a constant feature."""
        matrix = self.covariance_matrix()
        deviations = np.sqrt(np.diagonal(matrix))
        deviations = np.where(deviations > 0, deviations, np.nan)
        matrix /= deviations
        matrix /= deviations[:, None]
        return matrix

    def summary(self) -> tuple[PcaSummary, Array]:
        """A copy of the mergeable state, and which features were absent."""
        if self.unstored is not None:
            return copy.deepcopy(self.unstored.summary), self.unstored.absent
        return self._own_store().summary()

    def counted_inputs(self) -> Ledger:
        return self.unstored.counted if self.unstored else self._own_store().counted_inputs()

    def to_xarray(self) -> Any:
        """The model as an xarray Dataset, with components on the input's grid if it had one."""
        return model_dataset(require("xarray", "netcdf", "to_xarray"), self)

    def facts(self) -> dict[str, Any]:
        """What --json prints."""
        return {
            "model_id": self.id,
            "n_samples": self.n_samples,
            "n_features": self.n_features,
            "n_components": self.n_components,
            "method": self.method,
            "explained_variance": self.explained_variance.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "variance_error": self.variance_error.tolist(),
            "total_variance": float(self.total_variance),
            "noise_variance": float(self.noise_variance),
            "accuracy": accuracy_facts(self),
            **({} if self.store is None else {"store": self.name}),
            **self.run,
            **({"drift": drift.drift, "alarm": drift.alarm} if (drift := self.drift) else {}),
        }

    @cached_property
    def _applier(self) -> Applier:
        return Applier(Model(**self.parts()))

    @cached_property
    def _scored(self) -> Store:
        if self.store is not None:
            return self.store
        if self.unstored is None or self.unstored.scorer is None:
            raise DataError(
                "This model has no store, and its rows cannot be read again. "
                "Fit with an output to keep their scores."
            )
        return self.unstored.scorer(self)

    def _samples(self, name: str) -> SampleView | None:
        return self._scored.samples(name)

    def _own_store(self) -> Store:
        if self.store is None:
            raise DataError(f"{self.name} holds no summary. Give the model that fit returned.")
        return self.store


def load(store: str | os.PathLike[str] | FittedModel) -> FittedModel:
    """Open a store that streampca wrote."""
    if isinstance(store, FittedModel):
        return store
    if not isinstance(store, str | os.PathLike):
        remedy = "its model_" if hasattr(store, "partial_fit") else "a store's path or a model"
        raise DataError(f"A {type(store).__name__} is no model. Give {remedy}.")
    return FittedModel.from_store(Store(Location.of(store)))

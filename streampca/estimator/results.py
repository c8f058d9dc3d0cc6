"""What a fitted StreamingPCA gives, under scikit-learn's names."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from streampca.api.fitted import FittedModel
from streampca.api.incremental import Incremental
from streampca.errors import DataError
from streampca.estimator.inputs import is_table, table_values
from streampca.summaries.base import Array


class NoModelYet(DataError, NotFittedError):
    """Also an AttributeError, so that `hasattr(pca, "components_")` tells whether there is one."""


def _of_model(name: str) -> Any:
    def get(self: Results) -> Any:
        value = getattr(self.model_, name)
        if isinstance(value, np.ndarray):
            # An edit would reach some results and not others.
            value = value.view()
            value.flags.writeable = False
        return value

    return property(get)


class Results(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    # A model after fit, and the means to make one after partial_fit.
    _state: FittedModel | Incremental | None = None
    # Whether the first input was a table, all of whose columns are features.
    _tabular: bool = False

    components_ = _of_model("components")
    explained_variance_ = _of_model("explained_variance")
    explained_variance_ratio_ = _of_model("explained_variance_ratio")
    singular_values_ = _of_model("singular_values")
    noise_variance_ = _of_model("noise_variance")
    n_components_ = _of_model("n_components")
    _n_features_out = _of_model("n_components")

    @property
    def model_(self) -> FittedModel:
        """After partial_fit, the decomposition is done here, once."""
        state = self._fitted_state()
        try:
            return state.model() if isinstance(state, Incremental) else state
        except DataError as error:
            raise NoModelYet(str(error)) from None

    @property
    def n_samples_seen_(self) -> int:
        return self._summary().n_rows

    n_samples_ = n_samples_seen_

    @property
    def mean_(self) -> Array:
        """What transform subtracts: zero without centring, and NaN for an absent feature."""
        state = self._fitted_state()
        if isinstance(state, FittedModel):
            return state.mean.copy()
        return self._by_feature("mean") * state.recipe.options.center

    @property
    def var_(self) -> Array:
        """Each feature's variance, with the divisor n as in IncrementalPCA."""
        return self._by_feature("squares") / self._summary().weight

    def transform(self, X: Any) -> Any:
        """The scores of the rows, in memory. A dask array gives a lazy dask array."""
        return self.model_.transform(self._rows(X))

    def inverse_transform(self, X: Any) -> Any:
        return self.model_.inverse_transform(X)

    def score_samples(self, X: Any) -> Array:
        """Each row's log-likelihood under probabilistic PCA."""
        return self.model_.score_samples(self._rows(X))

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows that are not dropped for missing values."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> Array:
        return self.model_.get_covariance()

    def get_precision(self) -> Array:
        return self.model_.get_precision()

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def _rows(self, data: Any) -> Any:
        return table_values(self, data, first=False) if self._tabular and is_table(data) else data

    def _fitted_state(self) -> FittedModel | Incremental:
        if self._state is None:
            raise NoModelYet(
                f"This {type(self).__name__} instance is not fitted yet. "
                "Call fit or partial_fit first."
            )
        return self._state

    def _holder(self) -> Any:
        """What has the summary and the absent features."""
        state = self._fitted_state()
        return state if isinstance(state, Incremental) else state.unstored

    def _summary(self) -> Any:
        return self._holder().summary

    def _by_feature(self, name: str) -> Array:
        holder = self._holder()
        if not holder.summary.weight:
            raise NoModelYet("No rows have been counted yet. Give partial_fit some.")
        moments = holder.summary.moments
        return np.where(holder.absent | (moments.observed == 0), np.nan, getattr(moments, name))

"""How far one model has moved from another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.model.model import Model
from streampca.model.probabilistic import signal_variance
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.panels import inner


@dataclass(frozen=True)
class Drift:
    """The share of variance that a model captured when it was fitted, and of newer rows."""

    fitted_share: float
    captured_share: float
    max_drift: float | None = None

    @property
    def drift(self) -> float:
        return self.fitted_share - self.captured_share

    @property
    def alarm(self) -> bool:
        return self.max_drift is not None and self.drift > self.max_drift

    def facts(self) -> dict[str, Any]:
        names = ("fitted_share", "captured_share", "drift", "max_drift", "alarm")
        return {name: getattr(self, name) for name in names}


def cosines(old: Model, new: Model) -> Array:
    """Between each component and its predecessor."""
    shared = min(old.n_components, new.n_components)
    return np.clip(np.vecdot(old.directions()[:shared], new.directions()[:shared]), -1, 1)


def principal_angles(old: Array, new: Array) -> Array:
    """In degrees and rising, between the spans of two sets of orthonormal rows."""
    fewer, more = sorted((old, new), key=len)
    overlap = fewer @ more.T
    cosine = np.linalg.svd(overlap, compute_uv=False)
    # The sines keep the digits of small angles, which the cosines lose.
    sine = np.linalg.svd(fewer - overlap @ more, compute_uv=False)[::-1]
    return np.degrees(np.arctan2(sine, cosine))


@dataclass(frozen=True, eq=False)
class Spread:
    """Rows' mean and covariance in their own units. `within(V)` is the trace of V·C·Vᵀ."""

    mean: Array
    variances: Array
    within: Callable[[Array], float]

    @classmethod
    def of_summary(cls, summary: PcaSummary) -> Spread:
        """For a truncated summary, `within` is a lower bound."""

        def within(directions: Array) -> float:
            if isinstance(summary, CovarianceSummary):
                return (
                    float(np.vdot(directions @ summary.whole_scatter(), directions))
                    / summary.weight
                )
            if (fixed := summary.fixed.multipliers) is not None:
                directions = directions / np.where(fixed > 0, fixed, np.inf)
            return float(np.square(inner(summary.factor, directions)).sum()) / summary.weight

        return cls(summary.moments.mean, summary.moments.squares / summary.weight, within)

    @classmethod
    def of_model(cls, model: Model) -> Spread:
        """Under probabilistic PCA, which is exact along the model's own components."""
        mean = np.nan_to_num(model.mean)

        def within(directions: Array) -> float:
            directions = directions * (model.inverse_multipliers * model.present)
            along = np.square(directions @ model.directions().T) @ signal_variance(model)
            return float(along.sum() + model.noise_variance * np.square(directions).sum())

        return cls(mean, model.feature_variance, within)

    def share_within(self, model: Model, order: Array | None = None) -> float:
        """Of the rows' squared distance from the model's mean, so that a shift counts too.

        `order` gives the place of each of the model's features among those of the rows.
        """
        order = np.arange(model.n_features) if order is None else order
        multipliers = model.multipliers * model.present
        directions = np.zeros((model.n_components, len(self.mean)))
        directions[:, order] = model.directions() * multipliers
        shift = (self.mean[order] - np.nan_to_num(model.mean)) * multipliers
        total = float((self.variances[order] * multipliers) @ multipliers + shift @ shift)
        captured = self.within(directions) + float(np.square(model.directions() @ shift).sum())
        return min(1.0, captured / total) if total else 1.0

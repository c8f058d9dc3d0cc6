"""compare: the drift between two models."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.api.call import Call
from streampca.api.compatibility import check_same_steps
from streampca.api.fitted import FittedModel, load
from streampca.model.drift import Drift, Spread, principal_angles
from streampca.summaries.base import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(Drift):
    """Angles are in degrees. The relative shift is in units of the old data's total spread."""

    principal_angles: Array
    mean_shift: float
    relative_mean_shift: float

    def facts(self) -> dict[str, Any]:
        return {
            "principal_angles": self.principal_angles.tolist(),
            "largest_angle": float(self.principal_angles.max()),
            "mean_shift": self.mean_shift,
            "relative_mean_shift": self.relative_mean_shift,
            **super().facts(),
        }


def compare(
    old: str | os.PathLike[str] | FittedModel,
    new: str | os.PathLike[str] | FittedModel,
    **options: Any,
) -> Comparison:
    """How far `new` has moved from `old`, and how much of its data `old` still captures."""
    max_drift = Call.of("compare", None, None, options).options().max_drift
    old, new = load(old), load(new)
    check_same_steps(old, new, old.name, new.name)
    order = old.features.positions_in(new.features, old.name, new.name)
    order = np.arange(old.n_features) if order is None else order
    # A store that transform wrote holds the old model itself, and its rows' share.
    measured = new.drift if new.id == old.id and "predecessor" not in new.run else None
    exact = new.accuracy == "rounding" and (new.store is None or "summary" in new.store)
    spread = Spread.of_summary(new.summary()[0]) if exact else Spread.of_model(new)

    # The new components as patterns in the data, measured in the old model's units.
    patterns = (new.directions() * new.inverse_multipliers)[:, order] * old.multipliers
    old_mean, new_mean = (m.mean if m.feature_mean is None else m.feature_mean for m in (old, new))
    shift = np.nan_to_num(new_mean[order] - old_mean)
    spread_before = math.sqrt(old.total_variance) or 1.0
    return Comparison(
        fitted_share=old.captured_share if old.total_variance else 1.0,
        captured_share=measured.captured_share if measured else spread.share_within(old, order),
        max_drift=max_drift,
        principal_angles=principal_angles(old.directions(), np.linalg.qr(patterns.T)[0].T),
        mean_shift=float(np.linalg.norm(shift)),
        relative_mean_shift=float(np.linalg.norm(shift * old.multipliers)) / spread_before,
    )

"""How far one model has moved from another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.model.model import Model
from streampca.summaries.base import Array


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

"""The leading eigenpairs of a summary, with what is known of their errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.moments import Moments

ROUNDING_TOLERANCE = 1e-4
EPSILON = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class View:
    """Which scatter is wanted: about the mean or about zero, of columns times `multipliers`."""

    multipliers: Array
    center: bool = True

    def mean_row(self, moments: Moments, weight: float) -> Array:
        """The row whose outer product turns the centred scatter into the one wanted."""
        if self.center:
            return np.zeros_like(self.multipliers)
        return np.sqrt(weight) * moments.mean * self.multipliers

    def diagonal(self, moments: Moments, weight: float) -> Array:
        # Multiplied twice, because a multiplier's square may overflow.
        centred = moments.squares * self.multipliers * self.multipliers
        return centred + self.mean_row(moments, weight) ** 2


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Eigenvalues of a scatter in falling order, with eigenvectors as rows.

    Null directions are left out. Errors are absolute: `rounding` comes from arithmetic, and
    `truncation` is how far a value may lie below the truth for the directions that were dropped.
    """

    values: Array
    vectors: Array
    rounding: Array
    truncation: Array
    total: float
    # The sum of the eigenvalues after these, and the error of `total`.
    rest: float
    total_rounding: float
    # Whether every further eigenvalue is zero.
    complete: bool

    def head(self, count: int) -> Spectrum:
        if count >= len(self.values):
            return self
        return replace(
            self,
            values=self.values[:count],
            vectors=self.vectors[:count],
            rounding=self.rounding[:count],
            truncation=self.truncation[:count],
            rest=self.rest + float(self.values[count:].sum()),
            complete=False,
        )

    @property
    def resolved(self) -> int:
        """How many leading values rounding has moved by less than its tolerance."""
        unresolved = np.flatnonzero(~(self.rounding < ROUNDING_TOLERANCE * self.values))
        return int(unresolved[0]) if len(unresolved) else len(self.values)

    @property
    def rest_is_resolved(self) -> bool:
        # Errors largely cancel in a sum over many directions, so the bound is held to less here.
        return self.complete or self.total_rounding <= 0.1 * self.rest

    @property
    def relative_error(self) -> Array:
        with np.errstate(over="ignore"):
            return (self.rounding + self.truncation) / np.maximum(self.values, np.finfo(float).tiny)


def along(vectors: Array, by_column: Array) -> Array:
    """vᵀ·diag(by_column)·v for each row v."""
    return np.einsum("ij,ij,j->i", vectors, vectors, by_column)

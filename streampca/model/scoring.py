"""From rows to scores and back, a block at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streampca.model.model import Model
from streampca.summaries.arrays import Rows, Workspace, on_host, squares_along, sum_of_squares, take
from streampca.summaries.base import Array
from streampca.summaries.panels import add_product
from streampca.summaries.projector import Projector, suits_sparse_rows

DIAGNOSTICS = ("reconstruction_error", "hotelling_t2", "log_likelihood")
# Float32 products keep about four digits of a score whose variance is this share of the total.
_FLOAT32_SHARE = 1e-6
# Below this dropped share, an error taken as a difference of squares has too few digits.
_DIFFERENCE_SHARE = 1e-4


class Scored(NamedTuple):
    """Unwhitened scores, and sums of squares over the block."""

    coordinates: Array
    squares: float
    captured: float
    # Of the reconstruction error, in the input's units.
    error: float
    diagnostics: dict[str, Array]

    @property
    def arrays(self) -> dict[str, Array]:
        """What there is for each row, under its name in a store."""
        return {"scores": self.coordinates, **self.diagnostics}


def default_scores_dtype(input_dtype: Any) -> str:
    dtype = np.dtype(input_dtype)
    return "float64" if dtype.kind == "f" and dtype.itemsize >= 8 else "float32"


def product_dtype(model: Model, input_dtype: Any) -> np.dtype[Any]:
    """float32 where it holds the input exactly and resolves every score; else float64."""
    sizes = np.concatenate([model.feature_variance, model.multipliers**2, [model.total_variance]])
    sizes = sizes[sizes > 0]
    in_range = not len(sizes) or (sizes.min() > 1e-28 and sizes.max() < 1e24)
    resolves = model.explained_variance.min() >= _FLOAT32_SHARE * model.total_variance
    suits = in_range and resolves and np.can_cast(input_dtype, np.float32)
    return np.dtype(np.float32 if suits else np.float64)


def rebuilt_dtype(model: Model, scores_dtype: Any) -> np.dtype[Any]:
    """float32 only if both the scores and the input were no finer, so a large mean is kept."""
    narrow = np.dtype(scores_dtype).name == "float32" and np.can_cast(model.input_dtype, np.float32)
    return np.dtype(np.float32 if narrow else np.float64)


def errors_need_residuals(model: Model) -> bool:
    """Otherwise a row's reconstruction error is its squared length less that of its scores."""
    little_dropped = model.dropped_variance < _DIFFERENCE_SHARE * model.total_variance
    return little_dropped or bool((model.multipliers != 1).any())


@dataclass(frozen=True, eq=False)
class Scorer:
    """What of a model the scoring of rows needs. Rows must be zero at absent features."""

    projector: Projector
    variances: Array
    noise_variance: float
    log_normaliser: float
    # None if the prepared rows are already in the input's units.
    inverse: Array | None
    weightless: Array | None
    suits_sparse: bool
    forms_residuals: bool
    diagnostics: bool
    # Otherwise only the coordinates are wanted, and the sums may be left at zero.
    measures: bool = True

    @classmethod
    def of(cls, model: Model, dtype: np.dtype[Any], *, diagnostics: bool = False) -> Scorer:
        projector = Projector.onto(
            model.directions(dtype),
            np.nan_to_num(model.mean),
            model.multipliers,
            model.feature_variance,
            dtype,
        )
        return cls(
            projector,
            model.explained_variance,
            model.noise_variance,
            _log_normaliser(model),
            model.inverse_multipliers.astype(dtype) if projector.multipliers is not None else None,
            weightless if (weightless := model.multipliers == 0).any() else None,
            bool(model.present.all())
            and suits_sparse_rows(model.mean, model.multipliers, model.feature_variance),
            forms_residuals=diagnostics or errors_need_residuals(model),
            diagnostics=diagnostics,
        )

    @property
    def takes_sparse_rows(self) -> bool:
        return self.suits_sparse and not self.forms_residuals

    def score(self, values: Rows, workspace: Workspace) -> Scored:
        if not self.measures and isinstance(values, np.ndarray):
            return Scored(self.projector.coordinates(values, workspace), 0.0, 0.0, 0.0, {})
        rows, on_device, squares = self.projector.project(values, workspace)
        coordinates = on_host(on_device)
        captured = sum_of_squares(coordinates)
        if not self.forms_residuals:
            return Scored(coordinates, squares, captured, squares - captured, {})
        add_product(rows, -on_device, workspace.beside(self.projector.directions, rows))
        diagnostics = (
            self._gaussian(coordinates, squares_along(rows, 1)) if self.diagnostics else {}
        )
        if self.inverse is not None:
            rows *= workspace.beside(self.inverse, rows)
        errors = squares_along(rows, 1)
        if self.weightless is not None:
            ignored = on_host(take(values, self.weightless, 1))
            errors += squares_along(ignored - self.projector.centre[self.weightless], 1)
        if self.diagnostics:
            diagnostics["reconstruction_error"] = errors
        return Scored(coordinates, squares, captured, float(errors.sum(dtype=float)), diagnostics)

    def _gaussian(self, coordinates: Array, residual_squares: Array) -> dict[str, Array]:
        real = self.variances > 0
        squares = np.square(coordinates, dtype=np.float64)
        t2 = squares[:, real] @ (1 / self.variances[real])
        outside = residual_squares + squares[:, ~real].sum(axis=1)
        if self.noise_variance > 0:
            distance = t2 + outside / self.noise_variance
        else:
            # The distribution is confined to a subspace, and has no density beyond it.
            slack = 1e-10 * (squares.sum(axis=1) + self.variances.sum())
            distance = np.where(outside > slack, np.inf, t2)
        return {"hotelling_t2": t2, "log_likelihood": self.log_normaliser - distance / 2}


def _log_normaliser(model: Model) -> float:
    """Of probabilistic PCA's density, in the input's units."""
    variances = model.explained_variance[model.explained_variance > 0]
    log_determinant = float(np.log(2 * math.pi * variances).sum())
    if model.noise_variance > 0:
        dropped = int(model.present.sum()) - model.n_components
        log_determinant += dropped * math.log(2 * math.pi * model.noise_variance)
    multipliers = model.multipliers[model.present & (model.multipliers > 0)]
    return float(np.log(multipliers).sum()) - log_determinant / 2


@dataclass(frozen=True, eq=False)
class Rebuilder:
    """rows = scores·patterns + mean, which is NaN at absent features."""

    patterns: Array
    mean: Array

    @classmethod
    def of(cls, model: Model, dtype: Any) -> Rebuilder:
        patterns = model.directions() * model.inverse_multipliers
        if model.whitening is not None:
            patterns *= (np.sqrt(model.explained_variance) * (model.whitening > 0))[:, None]
        return cls(patterns.astype(dtype, copy=False), model.mean.astype(dtype))

    def rebuild(self, scores: Array) -> Array:
        rows = scores.astype(self.patterns.dtype, copy=False) @ self.patterns
        rows += self.mean
        return rows

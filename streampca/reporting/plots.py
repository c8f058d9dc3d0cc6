"""The plots of a model, as `model.plot` offers them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from streampca.errors import DataError, UsageError
from streampca.model.model import Model
from streampca.model.scoring import DIAGNOSTICS
from streampca.reporting import grid_plots, model_plots, row_plots, style
from streampca.reporting.sampling import Sample, largest_rows
from streampca.store.read import SampleView
from streampca.summaries.base import Array

_OUTLIER_AXES = ("hotelling_t2", "reconstruction_error")
_OUTLIERS = 10


class Plots:
    """Each plot is a new matplotlib Figure. Components are numbered from 1, as on the axes."""

    def __init__(self, model: Model, samples: Callable[[str], SampleView | None]) -> None:
        self.model, self.samples = model, samples
        self._sampled: dict[tuple[int, ...], Array] = {}

    def scree(self) -> style.Plot:
        """Each component's share of the variance, and their running total."""
        return model_plots.scree(self.model)

    def loadings(self, components: Iterable[int] | None = None, top: int = 10) -> style.Plot:
        """The `top` features with the largest weights in each component, by default of six."""
        if not isinstance(top, int | np.integer) or top < 1:
            raise UsageError(f"top must be a whole number from 1, not {top!r}.")
        return model_plots.loadings(self.model, self._indices(components, 6), top)

    def components(self, components: Iterable[int] | None = None) -> style.Plot:
        """Components as images or maps: by default twelve images, or six maps."""
        features = self.model.features
        if not grid_plots.has_picture(features):
            raise DataError("This model's features lie on no grid. Use plot.loadings instead.")
        default = 6 if features.coords else 12
        return grid_plots.pictures(self.model, self._indices(components, default))

    def scores(self, components: Iterable[int] | None = None) -> style.Plot:
        """A sample of the scores on each pair of components, by default of the first three."""
        return row_plots.pairs(*self._scores(self._indices(components, 3)))

    def scores_3d(self, components: Iterable[int] | None = None) -> style.Plot:
        """A sample of the scores on three components."""
        if len(indices := self._indices(components, 3)) != 3:
            raise UsageError(f"scores_3d takes 3 components, not {len(indices)}. Use plot.scores.")
        return row_plots.cloud(*self._scores(indices))

    def outliers(self) -> style.Plot:
        """T² against reconstruction error: a sample, and the largest of all rows by name."""
        usual = np.column_stack([self.sample.read(self._view(name)) for name in _OUTLIER_AXES])
        extremes = [
            (np.column_stack([rows[name] for name in _OUTLIER_AXES]), _names(rows))
            for rows in self.extremes.values()
        ]
        return row_plots.outliers(usual, extremes)

    @cached_property
    def sample(self) -> Sample:
        """Which rows the plots show."""
        scores = self._view("scores")
        return Sample.of(len(scores), scores.chunks[0])

    @cached_property
    def extremes(self) -> dict[str, dict[str, Array]]:
        """By error and by T², the ten largest rows: their numbers, ids and diagnostics."""
        found = {}
        for measure in reversed(_OUTLIER_AXES):
            rows = largest_rows(self._view(measure), _OUTLIERS)
            views = {name: self.samples(name) for name in ("sample_id", *DIAGNOSTICS)}
            columns = {name: view[rows] for name, view in views.items() if view is not None}
            found[measure] = {"row": rows, **columns}
        return found

    def sampled_scores(self, indices: list[int]) -> tuple[Array, Array]:
        """The sample's scores and row numbers, without the dropped rows."""
        if (key := tuple(indices)) not in self._sampled:
            self._sampled[key] = self.sample.read(self._view("scores"), indices)
        kept = np.isfinite(self._sampled[key]).all(axis=1)
        return self._sampled[key][kept], self.sample.rows[kept]

    def _scores(self, indices: list[int]) -> tuple[Array, Array, list[str]]:
        scores, rows = self.sampled_scores(indices)
        if not len(rows):
            raise DataError("No sampled row has scores, so there is nothing to plot.")
        return scores, rows, [style.component_title(self.model, index) for index in indices]

    def _view(self, name: str) -> SampleView:
        if (view := self.samples(name)) is None:
            remedy = "transform" if name == "scores" else "--diagnostics"
            raise DataError(f"The model {self.model.id} holds no {name}. Make them with {remedy}.")
        return view

    def _indices(self, numbers: Iterable[int] | None, default: int) -> list[int]:
        count = self.model.n_components
        if numbers is None:
            return list(range(min(default, count)))
        listed = list(numbers) if isinstance(numbers, Iterable) else []
        if not listed or not all(
            isinstance(n, int | np.integer) and 1 <= n <= count for n in listed
        ):
            raise UsageError(f"components must list numbers from 1 to {count}, not {numbers!r}.")
        return [int(number) - 1 for number in listed]


def _names(rows: dict[str, Array]) -> list[str]:
    if "sample_id" in rows:
        return style.spelled(rows["sample_id"])
    return [f"row {row:,}" for row in rows["row"]]

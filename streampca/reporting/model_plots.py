"""Plots of the model alone: its variances, and the features that weigh most."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import MaxNLocator

from streampca.model.model import Model
from streampca.reporting import style
from streampca.reporting.sampling import largest

_MOST_BARS = 80
_NAME_LETTERS = 44


def scree(model: Model) -> style.Plot:
    figure, (each, summed) = style.panels(2, 2, 3.1)
    numbers, ratios = np.arange(1, model.n_components + 1), model.explained_variance_ratio
    few = model.n_components <= _MOST_BARS
    if few:
        each.bar(numbers, ratios, color=style.BLUE, width=0.8)
    else:
        each.plot(numbers, ratios, color=style.BLUE)
    each.set(xlabel="Component", ylabel="Share of the variance", ylim=(0, ratios[0] * 1.05 or 1))
    summed.plot(
        numbers, model.cumulative_variance_ratio, "o-" if few else "-", color=style.BLUE, ms=3
    )
    summed.set(xlabel="Components kept", ylabel="Cumulative share", ylim=(0, 1.03))
    for axes in (each, summed):
        axes.set_xlim(0.4 if few else -0.01 * len(numbers), len(numbers) + 0.6)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
        axes.grid(axis="y", color=style.FAINT)
    return figure


def loadings(model: Model, indices: list[int], top: int) -> style.Plot:
    top = min(top, int(model.present.sum()))
    tops = [largest(np.abs(model.components[index]), top) for index in indices]
    labels = [[style.legible(_feature_name(model, c), _NAME_LETTERS) for c in t] for t in tops]
    roomy = len(indices) == 4 or max(len(name) for names in labels for name in names) > 24
    figure, panels = style.panels(len(indices), 2 if roomy else 3, 0.75 + 0.19 * top)
    for axes, index, columns, names in zip(panels, indices, tops, labels, strict=True):
        weights = model.components[index, columns]
        places = np.arange(len(columns))
        axes.barh(places, weights, 0.72, color=np.where(weights < 0, style.BLUE, style.RED))
        axes.set_yticks(places, names, **style.as_text(names))
        axes.set_ylim(len(columns) - 0.4, -0.6)
        axes.axvline(0, color=style.MASKED, linewidth=0.8)
        axes.spines["left"].set_visible(False)
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_locator(MaxNLocator(3))
        style.entitle(axes, style.component_title(model, index))
    return figure


def _feature_name(model: Model, column: int) -> str:
    features = model.features
    if features.names is not None:
        return str(features.names[column])
    if model.selection is not None:
        return f"column {np.flatnonzero(model.selection)[column]}"
    if len(features.shape) == 1 and not features.dims:
        return f"column {column}"
    labels = []
    for axis, place in enumerate(np.unravel_index(column, features.shape)):
        coordinate = features.coords.get(features.dims[axis]) if features.dims else None
        value = place if coordinate is None else coordinate.values[place]
        if coordinate is not None and isinstance(value, np.floating):
            # So that a latitude of 7e-06 reads as 0.
            is_noise = abs(value) < 1e-5 * np.nanmax(np.abs(coordinate.values))
            value = "0" if is_noise else f"{value:.5g}"
        labels.append(str(value))
    return ", ".join(labels)

"""Plots of a sample of rows: their scores and their diagnostics."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.ticker import MaxNLocator

from streampca.reporting import style
from streampca.summaries.base import Array

_MOST_POINTS = 5_000
_MOST_POINTS_3D = 8_000
_BINS = 90
_TAIL = 0.001
_LABELLED = 3
_DENSITY = ListedColormap(colormaps["YlGnBu"](np.linspace(0.22, 1, 256)))


def pairs(scores: Array, rows: Array, titles: list[str]) -> style.Plot:
    """Each pair of columns, as points or, where they are many, as a density."""
    if len(titles) == 1:
        return _histogram(scores[:, 0], titles[0])
    chosen = list(combinations(range(len(titles)), 2))
    figure, panels = style.panels(len(chosen), 3, 3.4 if len(chosen) > 1 else 5)
    dense = len(scores) > _MOST_POINTS
    spans = [_span(column) for column in scores.T]
    norm = LogNorm(1, 2) if dense else _row_norm(rows)
    for axes, (x, y) in zip(panels, chosen, strict=True):
        axes.set(xlabel=titles[x], ylabel=titles[y])
        if dense:
            counts = np.histogram2d(scores[:, x], scores[:, y], _BINS, [spans[x], spans[y]])[0]
            norm.vmax = max(norm.vmax or 0, counts.max())
            drawn = axes.imshow(
                np.ma.masked_equal(counts.T, 0),
                cmap=_DENSITY,
                norm=norm,
                aspect="auto",
                interpolation="none",
                origin="lower",
                extent=(*spans[x], *spans[y]),
            )
            _note_outside(axes, len(scores) - int(counts.sum()))
        else:
            drawn = axes.scatter(scores[:, x], scores[:, y], c=rows, norm=norm, **_dots(len(rows)))
        axes.locator_params(nbins=5)
    style.colour_bar(figure, drawn, panels, "Rows in a cell" if dense else "Row")
    return figure


def cloud(scores: Array, rows: Array, titles: list[str]) -> style.Plot:
    """Three columns, from two sides."""
    if len(rows) > _MOST_POINTS_3D:
        spans = np.array([_span(column) for column in scores.T]).T
        within = np.flatnonzero(((scores >= spans[0]) & (scores <= spans[1])).all(axis=1))
        shown = np.random.default_rng(0).permutation(within)[:_MOST_POINTS_3D]
        scores, rows = scores[shown], rows[shown]
    figure, norm = style.blank(4.6), _row_norm(rows)
    panels: list[Any] = [figure.add_subplot(1, 2, side, projection="3d") for side in (1, 2)]
    for axes, azimuth in zip(panels, (-60, 30), strict=True):
        axes.scatter(*scores.T, c=rows, norm=norm, depthshade=False, **_dots(len(rows)))
        axes.view_init(20, azimuth)
        axes.set_box_aspect((1.15, 1.15, 0.95), zoom=0.94)
        axes.tick_params(labelsize=7.5, labelcolor=style.INK, pad=1, grid_color=style.FAINT)
        for axis, title in zip((axes.xaxis, axes.yaxis, axes.zaxis), titles, strict=True):
            axis.set_label_text(title, color=style.INK, size=9.5)
            axis.set_major_locator(MaxNLocator(4))
            axis.set_pane_color("#f8f9fb")
            axis.line.set_color(style.MASKED)
    style.colour_bar(figure, ScalarMappable(norm), panels, "Row")
    return figure


def outliers(usual: Array, extremes: list[tuple[Array, list[str]]]) -> style.Plot:
    """Rows as (T², error). Each group of extremes comes in falling order, with its rows' names."""
    figure, (axes,) = style.panels(1, 1, 3.8)
    size, alpha = (3.5, 0.35) if len(usual) > _MOST_POINTS else (8, 0.6)
    axes.plot(*usual.T, ".", ms=size, mew=0, color=style.BLUE, alpha=alpha, rasterized=True)
    labelled: dict[tuple[float, ...], str] = {}
    for points, names in extremes:
        axes.plot(*points.T, "o", ms=5, color=style.RED, markeredgecolor="white", mew=0.5)
        labelled |= dict(zip(map(tuple, points[:_LABELLED]), names, strict=False))
    axes.margins(0.06, 0.1)
    axes.set(xlabel="Hotelling's T²", ylabel="Reconstruction error")
    axes.grid(color=style.FAINT)
    placed: list[Array] = []
    reach = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1) * (0.12, 0.05)
    for point, name in labelled.items():
        if all((np.abs(other - point) > reach).any() for other in placed):
            placed.append(np.array(point))
            text = style.legible(name, 24)
            place = {"xytext": (0, 5), "textcoords": "offset points", "ha": "center"}
            axes.annotate(text, point, size=8, color=style.INK, **place, **style.as_text([text]))
    return figure


def _histogram(values: Array, title: str) -> style.Plot:
    figure, (axes,) = style.panels(1, 1, 3.1)
    counts = axes.hist(values, 60, range=_span(values), color=style.BLUE)[0]
    axes.set(xlabel=title, ylabel="Rows")
    _note_outside(axes, len(values) - int(counts.sum()))
    return figure


def _span(values: Array) -> tuple[float, float]:
    """All the values, unless a few wild ones would squeeze the rest into one cell."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
    margin = (high - low) / 2 or np.inf
    low, high = max(values.min(), low - margin), min(values.max(), high + margin)
    margin = max(0.02 * (high - low), 1e-9 * abs(high)) or 1.0
    return low - margin, high + margin


def _note_outside(axes: Any, count: int) -> None:
    if count:
        axes.set_title(f"{count:,} beyond the axes", loc="right", size=8, color=style.INK)


def _row_norm(rows: Array) -> Normalize:
    return Normalize(0, max(1, rows.max()))


def _dots(count: int) -> dict[str, Any]:
    size = float(np.clip(9000 / count, 3, 26))
    return {"s": size, "linewidths": 0, "alpha": 0.85, "rasterized": count > 500}

"""Components in the shape of a row: as images, as maps, or as values at scattered places."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize

from streampca.features import Features
from streampca.model.model import Model
from streampca.reporting import style
from streampca.reporting.grid_view import edges, long_axes, north_and_east
from streampca.summaries.base import Array

_COLOURS = colormaps["RdBu_r"].with_extremes(bad=style.MASKED)
_MOST_PLACES = 20_000


def has_picture(features: Features) -> bool:
    return len(long_axes(features)) > 1 or _places(features) is not None


def pictures(model: Model, indices: list[int]) -> style.Plot:
    """Each component has its own colour scale, which is white at zero."""
    if (places := _places(model.features)) is not None:
        return _scattered(model, indices, *places)
    up, across = edges(model.features)
    is_map = bool(up.label or across.label)
    by_place = north_and_east(model.features)[0] is not None and bool(up.label and across.label)
    shape = model.features.shape
    height, width = (np.ptp(e.places) if by_place else shape[e.axis] for e in (up, across))
    aspect = float(np.clip(height / width, 0.1, 2))
    columns = 1 if aspect < 0.3 else 2 if aspect < 0.6 else 3 if is_map else 6
    if aspect >= 0.6:
        columns = max(3, min(columns, len(indices)))
    figure, panels = _panels(len(indices), columns, aspect, labelled=is_map)
    for number, (axes, index) in enumerate(zip(panels, indices, strict=True)):
        values, layer = _strongest_layer(model, index, up.axis, across.axis)
        shown = np.ma.masked_invalid(values[np.ix_(up.cells, across.cells)])
        axes.pcolormesh(
            across.places, up.places, shown, cmap=_COLOURS, norm=_norm(values), rasterized=True
        )
        axes.yaxis.set_inverted(not up.rising)
        axes.xaxis.set_inverted(not across.rising)
        style.entitle(axes, style.component_title(model, index) + layer)
        if is_map:
            x, y = (style.legible(edge.label, 32) for edge in (across, up))
            if number + columns >= len(panels):
                axes.set_xlabel(x, **style.as_text([x]))
            if number == 0:
                figure.supylabel(y, size=9.5, color=style.INK, **style.as_text([y]))
            axes.locator_params(axis="y", nbins=4)
        else:
            axes.set_axis_off()
    return figure


def _panels(count: int, columns: int, aspect: float, *, labelled: bool) -> tuple[style.Plot, Any]:
    side = style.WIDTH / columns - (0.6 if labelled else 0.1)
    figure, panels = style.panels(count, columns, side * aspect + (0.9 if labelled else 0.35))
    figure.set_figwidth(style.WIDTH * min(1, count / columns))
    for axes in panels:
        axes.set_box_aspect(aspect)
    return figure, panels


def _strongest_layer(model: Model, index: int, up: int, across: int) -> tuple[Array, str]:
    """Of a grid with more axes, such as colour or depth, the layer with the most weight."""
    features = model.features
    grid = np.moveaxis(model.components[index].reshape(features.shape), (up, across), (-2, -1))
    strength = np.nansum(np.square(grid), axis=(-2, -1))
    layer = np.unravel_index(strength.argmax(), strength.shape)
    others = [axis for axis in range(len(features.shape)) if axis not in (up, across)]
    words = []
    for axis, place in zip(others, layer, strict=True):
        if features.shape[axis] > 1:
            dim = features.dims[axis] if features.dims else "layer"
            value = features.coords[dim].values[place] if dim in features.coords else place
            words.append(f"{dim} {value!s}")
    return grid[layer], style.legible("".join(f", {word}" for word in words), 40)


def _places(features: Features) -> tuple[Array, Array] | None:
    """Each feature's longitude and latitude, for stations and unstructured meshes."""
    north, east = north_and_east(features)
    if north is None or east is None or north.dims != east.dims or len(long_axes(features)) != 1:
        return None
    if north.values.size < features.count:  # A profile at one place is no map.
        return None
    return features.spread(east), features.spread(north)


def _scattered(model: Model, indices: list[int], east: Array, north: Array) -> style.Plot:
    figure, panels = _panels(len(indices), 2, 0.55, labelled=True)
    shown = np.flatnonzero(model.present)
    shown = shown[:: math.ceil(len(shown) / _MOST_PLACES)]
    size = float(np.clip(20_000 / len(shown), 2, 40))
    for axes, index in zip(panels, indices, strict=True):
        values = model.components[index, shown]
        colours = {"c": values, "cmap": _COLOURS, "norm": _norm(values)}
        axes.scatter(east[shown], north[shown], size, linewidths=0, rasterized=True, **colours)
        axes.set(xlabel="longitude", ylabel="latitude", facecolor=style.MASKED)
        style.entitle(axes, style.component_title(model, index))
    return figure


def _norm(values: Array) -> Normalize:
    reach = float(np.abs(np.nan_to_num(values)).max()) or 1.0
    return Normalize(-reach, reach)

"""How a row's grid lies on a page: which axes run across and up, and in which direction."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np

from streampca.features import Coordinate, Features
from streampca.summaries.base import Array

# More cells than a panel has pixels only cost time.
_MOST_CELLS = 500
# A name, a CF standard name or units that marks each direction.
_NORTH = re.compile(r"(grid_|nav_|x)?lat(itude)?|degrees?_?n(orth)?", re.IGNORECASE)
_EAST = re.compile(r"(grid_|nav_|x)?lon(g|gitude)?|degrees?_?e(ast)?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Edge:
    """One axis of the picture. `cells` picks and orders the grid's; `places` are their centres."""

    axis: int
    cells: Array
    places: Array
    # Empty where the places are only indices.
    label: str
    rising: bool


def north_and_east(features: Features) -> tuple[Coordinate | None, Coordinate | None]:
    def find(pattern: re.Pattern[str]) -> Coordinate | None:
        for name, one in features.coords.items():
            marks = (name, one.attrs.get("standard_name"), one.attrs.get("units"))
            if one.values.dtype.kind in "fiu" and any(pattern.fullmatch(str(m)) for m in marks):
                return one
        return None

    return find(_NORTH), find(_EAST)


def long_axes(features: Features) -> list[int]:
    return [axis for axis, size in enumerate(features.shape) if size > 1]


def edges(features: Features) -> tuple[Edge, Edge]:
    """The vertical and the horizontal one, for a grid with at least two axes longer than 1."""
    north, east = north_and_east(features)
    by_length = sorted(long_axes(features), key=lambda axis: -features.shape[axis])
    up = _axis_of(features, north, "y", None)
    across = _axis_of(features, east, "x", up)
    others = [axis for axis in by_length if axis not in (up, across)]
    free = sorted(others[: [up, across].count(None)])
    up = free.pop(0) if up is None else up
    across = free.pop(0) if across is None else across
    return _edge(features, up, north, rising=False), _edge(features, across, east, rising=True)


def _edge(features: Features, axis: int, compass: Coordinate | None, *, rising: bool) -> Edge:
    """`rising` is the direction of plain indices: an image's rows run downwards."""
    size = features.shape[axis]
    order, places, label = np.arange(size), np.arange(size, dtype=float), ""
    dim = features.dims[axis] if features.dims else None
    named = [(n, c) for n, c in features.coords.items() if c.dims == (dim,) and _is_usable(c)]
    named = [(n, c) for n, c in named if c is compass] or [(n, c) for n, c in named if n == dim]
    if named:
        name, own = named[0]
        values = own.values.astype(float)
        if own is compass and rising:
            # A region that crosses the date line or Greenwich stays in one piece.
            values = np.unwrap(values, period=360)
        order = np.argsort(values, kind="stable")
        places, rising = values[order], rising or own.attrs.get("positive") != "down"
        label = f"{name} ({own.attrs['units']})" if own.attrs.get("units") else name
    elif compass is not None and dim in compass.dims:
        rising = _slope(compass, compass.dims.index(dim)) >= 0
    step = math.ceil(size / _MOST_CELLS)
    return Edge(axis, order[::step], places[::step], label, rising)


def _axis_of(
    features: Features, compass: Coordinate | None, letter: str, taken: int | None
) -> int | None:
    """The axis along which a compass coordinate changes most, or else the one of that letter."""
    free = [axis for axis in long_axes(features) if axis != taken and features.dims]
    if compass is not None:
        slopes = {
            axis: abs(_slope(compass, compass.dims.index(features.dims[axis])))
            for axis in free
            if features.dims[axis] in compass.dims
        }
        if slopes:
            return max(slopes, key=slopes.__getitem__)
    return next((axis for axis in free if features.dims[axis].lower() == letter), None)


def _slope(compass: Coordinate, axis: int) -> float:
    steps = np.diff(compass.values.astype(float), axis=axis)
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if steps.size else 0.0


def _is_usable(coordinate: Coordinate) -> bool:
    values = coordinate.values
    numeric = values.dtype.kind in "fiu" and np.isfinite(values).all()
    return bool(numeric) and len(np.unique(values)) == len(values)

"""Options that say something of each feature: which to take, and how to weigh them."""

from __future__ import annotations

from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.features import Coordinate, Features, listed
from streampca.location import Location
from streampca.options import Options
from streampca.sources import formats
from streampca.sources.base import Request, Source
from streampca.sources.columns import ColumnFinder
from streampca.summaries.base import Array

_LATITUDE_NAMES = ("lat", "latitude", "nav_lat", "xlat")


def chosen_columns(source: Source, options: Options, *, first: bool) -> Array | None:
    """The mask of --columns and --exclude, for a reader that does not apply them itself."""
    if source.selects_columns or (options.columns is None and not options.exclude):
        return None
    names, count = source.features.names, source.features.count
    labels = [str(i) for i in range(count)] if names is None else names.tolist()
    finder = ColumnFinder(source.name, labels, by_position=names is None)
    keep = np.full(count, options.columns is None)
    keep[finder.all(options.columns or (), "--columns", needed=True)] = True
    keep[finder.all(options.exclude, "--exclude", needed=first)] = False
    return None if keep.all() else keep


def feature_mask(source: Source, given: Any) -> Array:
    mask = _by_feature(source, given, "--feature-mask")
    if not np.isin(mask, (0, 1)).all():
        raise DataError(
            "--feature-mask must hold true or false for each feature. Give such a mask."
        )
    return mask.astype(bool)


def feature_weights(source: Source, given: Any) -> Array:
    if isinstance(given, str) and given == "coslat":
        return np.sqrt(np.cos(np.radians(_latitudes(source.features, source.name))).clip(0))
    return _by_feature(source, given, "--feature-weights").astype(np.float64)


def check_feature_weights(weights: Array, features: Features) -> None:
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise DataError(
            f"--feature-weights is {weights[bad.argmax()]} for {features.label(int(bad.argmax()))}."
            " Weights must be finite and not negative; use 0 to ignore a feature."
        )


def _by_feature(source: Source, given: Any, option: str) -> Array:
    if not isinstance(given, str):
        values = _aligned(given, source, option)
    elif given.lower().endswith(".npy"):
        file = formats.open_file(Location.of(given), Request())
        blocks = (block for part in file.parts() for block in file.blocks(part, part.rows))
        values = np.concatenate([np.zeros(0), *(block.values.flatten() for block in blocks)])
    else:
        values = source.feature_array(given)
    if values.size != source.features.count or values.dtype.kind not in "biuf":
        raise DataError(
            f"{option} has {values.size:,} values of {values.dtype}, and {source.name} has "
            f"{source.features.count:,} features. Give one number for each."
        )
    return values.reshape(-1)


def _aligned(given: Any, source: Source, option: str) -> Array:
    """An array in the features' order, by its labels where both have them."""
    features, values = source.features, np.asarray(given)
    if hasattr(given, "iloc") and values.ndim == 1 and features.names is not None:
        if list(given.index) == list(range(len(values))):
            return values
        order = features.positions_in(
            Features.named(given.index), source.name, option, allow_extra=True
        )
        return values if order is None else values[order]
    if hasattr(given, "coords") and features.dims and set(given.dims) <= set(features.dims):
        dims = tuple(dim for dim in features.dims if dim in given.dims)
        given = given.transpose(*dims)
        shared = [dim for dim in dims if dim in given.coords and dim in features.coords]
        sizes = tuple(features.shape[features.dims.index(dim)] for dim in dims)
        ours = Features(sizes, dims=dims, coords={dim: features.coords[dim] for dim in shared})
        labels = {dim: Coordinate((dim,), given[dim].values) for dim in shared}
        order = ours.positions_in(
            Features(given.shape, dims=dims, coords=labels), source.name, option
        )
        values = given.values if order is None else given.values.reshape(-1)[order]
        return features.spread(Coordinate(dims, values.reshape(sizes)))
    if values.ndim > 1 and len(features.shape) > 1 and values.shape != features.shape:
        raise DataError(
            f"{option} has shape {values.shape}, and a row of {source.name} has {features.shape}. "
            "Give an array of that shape."
        )
    return values


def _latitudes(features: Features, name: str) -> Array:
    for label, coordinate in features.coords.items():
        units = str(coordinate.attrs.get("units", "")).lower().replace("degrees", "degree")
        if (
            label.lower() in _LATITUDE_NAMES
            or coordinate.attrs.get("standard_name") == "latitude"
            or units in ("degree_north", "degree_n", "degreen")
        ):
            values = features.spread(coordinate).astype(np.float64)
            values = np.degrees(values) if units.startswith("rad") else values
            if not (np.abs(values) <= 90.001).all():
                raise DataError(f"{name}: {label!r} is not in degrees from -90 to 90. Correct it.")
            return values
    held = f"Its coordinates are {listed(features.coords)}. " if features.coords else ""
    raise DataError(
        f"{name} has no latitude coordinate for --feature-weights coslat. {held}"
        "Name an array of weights instead."
    )

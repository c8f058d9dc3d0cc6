"""A grid's coordinates and ids, decoded."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, require
from streampca.features import Coordinate
from streampca.sources import grid_roles
from streampca.sources.cf_decoding import Unpacking
from streampca.sources.grid_variables import Variable
from streampca.sources.labels import TEXT, Labels, plain_labels

# These describe how values were stored, or name variables that the store will not hold.
_DROPPED = {
    *("missing_value", "scale_factor", "add_offset", "valid_range", "valid_min", "valid_max"),
    *("bounds", "climatology", "coordinates", "formula_terms", "grid_mapping", "dtype"),
}
_TIME_WARNINGS = "Unable to decode time axis|Can't decode floating point|Ambiguous reference"


def holds_times(variable: Variable) -> bool:
    return variable.dtype.kind == "M" or " since " in str(variable.attrs.get("units", ""))


def decoded(variable: Variable, data: Variable, rows: slice = slice(None)) -> NDArray[Any]:
    """The values of a variable that goes with `data`."""
    values = variable.stored(rows)
    if grid_roles.axes(variable, data) != variable.dims:
        words = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
        return plain_labels(np.strings.rstrip(words))
    # xarray writes booleans as bytes.
    if variable.attrs.get("dtype") == "bool":
        return values.astype(bool)
    if values.dtype.kind in "iuf":
        values = plain_labels(values)
        # Integer labels must stay integers, so only floats have a default fill value here.
        filled = "f" if variable.in_file else ""
        values = Unpacking(variable.name, values.dtype, variable.attrs, filled=filled)(values)
        if holds_times(variable):
            values = _times(values.reshape(-1), variable.attrs).reshape(values.shape)
    return plain_labels(values)


def _times(numbers: NDArray[Any], attrs: dict[str, Any]) -> NDArray[Any]:
    """Dates, of cftime's types in calendars that numpy lacks."""
    xr = require("xarray", "netcdf", "Reading the times of NetCDF and CF data")
    require("cftime", "netcdf", "Reading the times of NetCDF and CF data")
    kept = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    # Not catch_warnings, which is not thread safe: these announce the choices made here.
    warnings.filterwarnings("ignore", _TIME_WARNINGS, xr.SerializationWarning)
    try:
        times = xr.coding.times.decode_cf_datetime(numbers, **kept, time_unit="us")
    except (ValueError, OverflowError, TypeError):
        # Such as "months since", which has no fixed length.
        return np.array([f"{number} {kept['units']}" for number in numbers.tolist()])
    # cftime has no missing date, and would give the reference date for one.
    return np.where(np.isnan(numbers), "NaT", times) if times.dtype == object else times


def coordinate(variable: Variable, data: Variable, known: Coordinate | None) -> Coordinate:
    """Shares the values of `known` if they are equal, so that many files keep one grid."""
    values = decoded(variable, data)
    numeric = values.dtype.kind == "f"
    if (
        known
        and known.values.dtype == values.dtype
        and np.array_equal(known.values, values, numeric)
    ):
        values = known.values
    dropped = _DROPPED | ({"units", "calendar"} if holds_times(variable) else set())
    attrs = {
        key: np.asarray(value).tolist()
        for key, value in variable.attrs.items()
        if key not in dropped and not key.startswith("_") and _fits_json(value)
    }
    return Coordinate(grid_roles.axes(variable, data), values, attrs)


def _fits_json(value: Any) -> bool:
    items = np.ravel(value).tolist() if isinstance(value, np.ndarray | np.generic) else value
    return all(
        isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item))
        for item in (items if isinstance(items, list | tuple) else [items])
    )


class SampleLabels(Labels):
    """A variable along the sample axis. A short one is kept, which saves opening its file."""

    def __init__(self, variable: Variable, data: Variable) -> None:
        self._variable, self._data, self.length = variable, data, variable.shape[0]
        self._first = decoded(variable, data, slice(0, self.SAMPLE))
        if self.length > self.SAMPLE and decoded(variable, data, slice(-1, None)).dtype == TEXT:
            self._first = plain_labels(self._first.astype(object))
        self.sample(self._first)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        if stop <= len(self._first):
            return self._first[start:stop]
        values = decoded(self._variable, self._data, slice(start, stop))
        if self.dtype == TEXT and values.dtype != TEXT:
            return plain_labels(values.astype(object))
        if values.dtype != self.dtype:
            raise DataError(
                f"{self._variable.name} has a time that is no date, between positions {start:,} "
                f"and {stop:,}. Correct it, or name other ids with --id-column."
            )
        return values

    def working_bytes(self, count: int) -> int:
        # A time may pass through a Python object.
        return 0 if self.length <= self.SAMPLE else 2**22 + 400 * count

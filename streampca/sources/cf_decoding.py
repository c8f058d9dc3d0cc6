"""What CF attributes say that stored numbers mean: missing values, packing and times."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError, require
from streampca.sources.labels import plain_labels

# What NetCDF puts in the unwritten parts of a floating-point variable that names no fill value.
_DEFAULT_FILL = 9.969209968386869e36
# And of a packed one, where netCDF4 also writes them for masked cells.
_DEFAULT_PACKED_FILLS = {"int16": -32767, "int32": -2147483647}
# Values decoded at once. xarray makes several copies of them.
_STRIP = 2**18
_TIME_WARNINGS = "Unable to decode time axis|Can't decode floating point|Ambiguous reference"


def _xarray() -> Any:
    return require("xarray", "netcdf", "Reading NetCDF and CF data")


class Unpacking:
    """Turns stored numbers into values, with NaN for missing ones.

    Only a variable's data, read `in_file`, has default fill values and a valid range applied: on
    an xarray object, the range may describe packing that was undone long ago.
    """

    def __init__(
        self, name: str, stored: np.dtype[Any], attrs: Mapping[str, Any], *, in_file: bool = False
    ) -> None:
        try:
            self._read_attributes(stored, attrs, in_file)
        except (TypeError, ValueError):
            raise DataError(
                f"{name} has a fill value, range, scale or offset that is not a number. "
                "Correct that attribute."
            ) from None
        self.dtype = self._through_xarray(np.zeros(1, stored)).dtype
        masks = bool(self._marks) or self._low is not None or self._high is not None
        if masks:
            self.dtype = np.result_type(self.dtype, np.float32)
        self.changes_values = masks or bool(self._attrs)

    def _read_attributes(
        self, stored: np.dtype[Any], attrs: Mapping[str, Any], in_file: bool
    ) -> None:
        # xarray unpacks in the precision of these two, which is often float32.
        packing = [key for key in ("scale_factor", "add_offset") if key in attrs]
        self._attrs: dict[str, Any] = {
            key: np.float64(np.ravel(attrs[key]).item()) for key in packing
        }
        if stored.kind == "f" and self._attrs.get("scale_factor", 1) == 1:
            self._attrs.pop("scale_factor", None)
        if stored.kind == "f" and self._attrs.get("add_offset", 0) == 0:
            self._attrs.pop("add_offset", None)
        if stored.kind in "iu" and "_Unsigned" in attrs:
            self._attrs["_Unsigned"] = str(attrs["_Unsigned"]).lower()

        given = [attrs.get(key) for key in ("_FillValue", "missing_value")]
        if in_file and given[0] is None and stored.kind == "f":
            given.append(_DEFAULT_FILL)
        elif in_file and given[0] is None and packing and "_Unsigned" not in attrs:
            given.append(_DEFAULT_PACKED_FILLS.get(stored.name))
        marks = (
            _stored_as(mark, stored, "_Unsigned" in attrs)
            for marks in given
            if marks is not None
            for mark in np.ravel(marks)
        )
        self._marks = list(dict.fromkeys(mark for mark in marks if mark is not None))
        # xarray takes one mark without a warning, and is given the first.
        if self._marks and "_Unsigned" not in attrs:
            self._attrs["_FillValue"] = self._marks.pop(0)

        self._low = self._high = None
        if in_file and "_Unsigned" not in attrs:
            limits = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
            self._low, self._high = (_limit(limit, stored, bool(packing)) for limit in limits)

    def __call__(self, stored: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The values, in `out` if one is given and they differ from the stored numbers."""
        if not self.changes_values:
            return stored
        out = np.empty(stored.shape, self.dtype) if out is None else out
        tests: list[tuple[np.ufunc, Any]] = [(np.equal, mark) for mark in self._marks]
        tests += [(np.less, self._low), (np.greater, self._high)]
        numbers, values = stored.reshape(-1), out.reshape(-1)
        for start in range(0, len(numbers), _STRIP):
            strip = slice(start, start + _STRIP)
            values[strip] = self._through_xarray(numbers[strip])
            for compare, limit in tests:
                if limit is not None:
                    values[strip][compare(numbers[strip], limit)] = np.nan
        return out

    def working_bytes(self, count: int) -> int:
        """The result, and xarray's masks and copies."""
        size = count * self.dtype.itemsize + 32 * min(count, _STRIP) + 2**16
        return size if self.changes_values else 0

    def _through_xarray(self, numbers: NDArray[Any]) -> NDArray[Any]:
        if not self._attrs:
            return numbers
        xr = _xarray()
        # A Dataset, the coder of text, or a Variable without fastpath would import dask.array.
        variable = xr.Variable(("cell",), numbers, self._attrs, fastpath=True)
        return xr.conventions.decode_cf_variable(
            "", variable, concat_characters=False, decode_times=False, decode_timedelta=False
        ).values


def _stored_as(mark: Any, stored: np.dtype[Any], wraps: bool) -> Any:
    """A mark of missing values as it would be stored (1e20 is another number in float32)."""
    number = float(mark) if isinstance(mark, str) else mark
    with np.errstate(all="ignore"):
        cast = np.asarray(number).astype(stored)[()]
    if stored.kind == "f":
        return cast if np.isfinite(cast) or cast == number else None
    return cast if stored.kind != "b" and (wraps or cast == number) else None


def _limit(limit: Any, stored: np.dtype[Any], packed: bool) -> Any:
    """CF gives limits in stored units. Files that give them unpacked show it by their type."""
    if limit is None or np.asarray(limit).dtype.kind not in ("iu" if packed else "iuf"):
        return None
    with np.errstate(over="ignore"):
        return np.asarray(limit, stored if stored.kind == "f" else None).reshape(())[()]


def is_time(attrs: Mapping[str, Any]) -> bool:
    return " since " in str(attrs.get("units", ""))


def decode_times(numbers: NDArray[Any], attrs: Mapping[str, Any]) -> NDArray[Any]:
    """Dates, or ISO text in calendars that numpy lacks. Either is the same under any units."""
    xr = _xarray()
    require("cftime", "netcdf", "Reading NetCDF and CF data")
    kept = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    try:
        # Not catch_warnings, which is not thread safe: these announce the choices made here.
        warnings.filterwarnings("ignore", _TIME_WARNINGS, xr.SerializationWarning)
        times = xr.coding.times.decode_cf_datetime(numbers.reshape(-1), **kept, time_unit="us")
    except (ValueError, OverflowError, TypeError):
        # Such as "months since", which has no fixed length.
        times = np.array([f"{number} {kept['units']}" for number in numbers.reshape(-1).tolist()])
    return plain_labels(times.reshape(numbers.shape))

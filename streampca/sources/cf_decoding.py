"""What CF attributes say that stored numbers mean: missing values and packing.

xarray's decoder ignores valid ranges and default fill values, and unpacks in float32 where the
scale has that type.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError

# What NetCDF writes in the unwritten and masked cells of a variable that names no fill value.
# Those of bytes and unsigned integers are left out: they are also what a saturated sensor reads.
_DEFAULT_FILLS = {
    "int16": -32767,
    "int32": -2147483647,
    "int64": -9223372036854775806,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}
# Values decoded at once, so that they stay in cache.
_STRIP = 2**16


class Unpacking:
    """Turns stored numbers into values, with NaN for missing ones.

    NetCDF's default fill value applies to the dtype kinds in `filled`, and a valid range only if
    `ranged`: on an xarray object, it may describe packing that was undone long ago.
    """

    def __init__(
        self,
        name: str,
        stored: np.dtype[Any],
        attrs: Mapping[str, Any],
        *,
        filled: str,
        ranged: bool = False,
    ) -> None:
        self._stored = self._meant = stored
        # NetCDF-3 has only signed integers, and OPeNDAP only unsigned bytes.
        if stored.kind in "iu" and "_Unsigned" in attrs:
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            self._meant = np.dtype(f"{kind}{stored.itemsize}")
        try:
            self._scale = float(np.ravel(attrs.get("scale_factor", 1)).item())
            self._offset = float(np.ravel(attrs.get("add_offset", 0)).item())
            self._packed = (self._scale, self._offset) != (1, 0)
            self._tests = [(np.equal, mark) for mark in self._marks(attrs, filled)]
            self._tests += self._limits(attrs) if ranged else []
        except (TypeError, ValueError):
            raise DataError(
                f"{name} has a fill value, range, scale or offset that is not a number. "
                "Correct that attribute."
            ) from None
        self.dtype = self._meant
        if self._packed or self._tests:
            self.dtype = np.result_type(self._meant, np.float64 if self._packed else np.float32)
        self.changes_values = bool(self._tests) or self._packed or self.dtype != stored

    def __call__(self, stored: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
        """The values, in `out` if one is given and they differ from the stored numbers."""
        if not self.changes_values:
            return stored
        out = np.empty(stored.shape, self.dtype) if out is None else out
        all_numbers, all_values = stored.reshape(-1).view(self._meant), out.reshape(-1)
        for start in range(0, stored.size, _STRIP):
            numbers, values = (a[start : start + _STRIP] for a in (all_numbers, all_values))
            values[:] = numbers
            if self._packed:
                values *= self._scale
                values += self._offset
            for is_missing, limit in self._tests:
                np.copyto(values, np.nan, where=is_missing(numbers, limit))
        return out

    def working_bytes(self, count: int) -> int:
        """The result, and a strip's masks."""
        return count * self.dtype.itemsize + 4 * _STRIP if self.changes_values else 0

    def _marks(self, attrs: Mapping[str, Any], filled: str) -> set[Any]:
        default = _DEFAULT_FILLS.get(self._meant.name) if self._meant.kind in filled else None
        fill = attrs.get("_FillValue", default)
        given = [np.ravel(m) for m in (fill, attrs.get("missing_value")) if m is not None]
        marks = (self._comparable(mark) for marks in given for mark in marks)
        return {mark for mark in marks if self._stored.kind != "b" and not np.isnan(mark)}

    def _limits(self, attrs: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        """CF gives limits in stored units. Files that give them unpacked show it by their type."""
        limits = attrs.get("valid_range", [attrs.get("valid_min"), attrs.get("valid_max")])
        return [
            (is_beyond, self._comparable(limit))
            for is_beyond, limit in zip((np.less, np.greater), limits, strict=True)
            if np.asarray(limit).dtype.kind in ("iu" if self._packed else "iuf")
        ]

    def _comparable(self, given: Any) -> Any:
        """An attribute as it is read once stored: 1e20 is another number in float32."""
        number = np.asarray(float(given) if isinstance(given, str) else given).reshape(())
        with np.errstate(all="ignore"):
            cast = number.astype(self._stored)
        fits = np.isfinite(cast) if self._stored.kind == "f" else cast == number
        return (cast.view(self._meant) if fits else number)[()]

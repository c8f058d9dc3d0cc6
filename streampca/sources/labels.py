"""Names, ids and coordinates in the few dtypes that the rest of the program handles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.sources.vectors import Vector

TEXT = np.dtypes.StringDType()
# Microseconds reach every year that a model run does; nanoseconds end in 2262.
DATES = np.dtype("datetime64[us]")


def plain_labels(values: NDArray[Any]) -> NDArray[Any]:
    """Labels as numbers, dates or text, in native byte order."""
    if values.dtype.kind == "M":
        return values.astype(DATES)
    if values.dtype.kind in "biuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind in "UT":
        return values.astype(TEXT)
    items = values.ravel().tolist() if values.dtype.kind in "SO" else values.ravel()
    return np.array(list(map(_text, items)), TEXT).reshape(values.shape)


def _text(value: Any) -> str:
    if type(value) is str:
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.timedelta64):
        # So that a duration reads the same in any unit, unless that would round it.
        rounded = value.astype("timedelta64[us]")
        value = rounded.item() if rounded.astype(value.dtype) == value else value
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


class Labels(Vector):
    """A vector that learns its dtype, and the size of its text, from its first values."""

    SAMPLE = 1000
    _text_bytes = 0

    def sample(self, first: NDArray[Any]) -> None:
        self.dtype = first.dtype
        if self.dtype.kind == "T":
            # On its way a label is also a bytes object and a str.
            self._text_bytes = 160 + 4 * int(np.strings.str_len(first).max(initial=0))

    @property
    def value_bytes(self) -> int:
        return self.dtype.itemsize + self._text_bytes


class ArrayLabels(Labels):
    def __init__(self, values: NDArray[Any]) -> None:
        self._values, self.length = values, len(values)
        self.sample(self.read(0, self.SAMPLE))

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return plain_labels(self._values[start:stop])

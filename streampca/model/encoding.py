"""Scores in few bits, scaled per component so that none is clipped."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.summaries.base import Array

SCALED_DTYPES = ("float16", "int16", "int8")
_FLOAT16_REACH = 2.0**15


@dataclass(frozen=True, eq=False)
class Encoding:
    """scores = stored·step + offset. An integer dtype keeps its least value for a dropped row."""

    dtype: str
    step: Array | None = None
    offset: Array | None = None

    @classmethod
    def spanning(cls, dtype: str, lowest: Array, highest: Array) -> Encoding:
        if dtype not in SCALED_DTYPES:
            return cls(dtype)
        seen = lowest <= highest
        lowest, highest = (np.where(seen, bound, 0).astype(float) for bound in (lowest, highest))
        if dtype == "float16":
            # Floats are finest near zero, where most scores lie, so zero stays in place.
            offset = np.zeros(len(lowest))
            step = np.maximum(highest, -lowest) / _FLOAT16_REACH
        else:
            offset = (lowest + highest) / 2
            step = (highest - lowest) / 2 / np.iinfo(dtype).max
        return cls(dtype, np.where(step > 0, step, 1.0), offset)

    @property
    def fill_value(self) -> Any:
        return np.iinfo(self.dtype).min if np.dtype(self.dtype).kind == "i" else np.nan

    @property
    def decoded_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64 if self.dtype == "float64" else np.float32)

    def encode(self, scores: Array) -> Array:
        if self.step is None:
            try:
                with np.errstate(over="raise"):
                    return scores.astype(self.dtype, copy=False)
            except FloatingPointError:
                raise DataError(
                    f"A score is too large for {self.dtype}. Pass --scores-dtype float64."
                ) from None
        codes = (scores - self.offset) / self.step
        if np.dtype(self.dtype).kind == "i":
            np.nan_to_num(np.rint(codes, out=codes), copy=False, nan=self.fill_value)
        return codes.astype(self.dtype)

    def decode(self, stored: Array) -> Array:
        if self.step is None or self.offset is None:
            return stored
        scores = stored * self.step + self.offset
        return np.where(stored == self.fill_value, np.nan, scores).astype(self.decoded_dtype)

"""From an input's columns to the model's features: selection, row-wise steps and order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.summaries.base import Array


class UnfitCount(Exception):
    """args: the row and the input's column of a value that the row-wise steps cannot take."""


@dataclass(frozen=True, eq=False)
class Shaping:
    """Takes the columns `before`, applies the steps, then takes the columns `after`."""

    before: Array | None = None
    normalize_total: float | None = None
    log1p: bool = False
    after: Array | None = None

    @property
    def has_steps(self) -> bool:
        return self.normalize_total is not None or self.log1p

    @property
    def changes_rows(self) -> bool:
        return self.has_steps or self.before is not None or self.after is not None

    def dtype(self, given: np.dtype[Any]) -> np.dtype[Any]:
        if not self.has_steps:
            return given
        return np.dtype(np.float64 if given == np.float64 else np.float32)

    def input_column(self, feature: int) -> int:
        for columns in (self.after, self.before):
            feature = feature if columns is None else int(columns[feature])
        return feature

    def apply(self, values: Any) -> Any:
        """`values` is dense or CSR, and is not changed."""
        values = _take(values, self.before)
        if self.has_steps:
            values = self._steps(values.astype(self.dtype(values.dtype)))
        return _take(values, self.after)

    def _steps(self, values: Any) -> Any:
        dense = isinstance(values, np.ndarray)
        entries = values if dense else values.data
        # A total over negative or infinite values means nothing, nor does log(1 + x) at -1.
        least = 0 if self.normalize_total is not None else np.nextafter(entries.dtype.type(-1), 0)
        lowest, highest = (f.reduce(entries, None, initial=0) for f in (np.fmin, np.fmax))
        if lowest < least or highest == np.inf:
            first = int(((entries < least) | (entries == np.inf)).argmax())
            if dense:
                row, column = divmod(first, values.shape[1])
            else:
                row, column = (
                    np.searchsorted(values.indptr, first, "right") - 1,
                    values.indices[first],
                )
            raise UnfitCount(int(row), int(column if self.before is None else self.before[column]))
        if self.normalize_total is not None:
            totals = _row_totals(values)
            factors = (self.normalize_total / np.where(totals > 0, totals, 1)).astype(entries.dtype)
            entries *= factors[:, None] if dense else np.repeat(factors, np.diff(values.indptr))
        if self.log1p:
            np.log1p(entries, out=entries)
        return values


def _take(values: Any, columns: Array | None) -> Any:
    if columns is None:
        return values
    return values.take(columns, axis=1) if isinstance(values, np.ndarray) else values[:, columns]


def _row_totals(values: Any) -> Array:
    """Of the values that are present."""
    if isinstance(values, np.ndarray):
        totals = np.add.reduce(values, axis=1).astype(np.float64)
        unsure = ~np.isfinite(totals)
        totals[unsure] = np.nansum(values[unsure], axis=1, dtype=np.float64)
        return totals
    present = np.nan_to_num(values.data.astype(np.float64), copy=False)
    return type(values)((present, values.indices, values.indptr), values.shape).sum(axis=1)

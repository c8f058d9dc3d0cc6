"""What becomes of missing and infinite values. Blocks without any are never scanned."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from streampca.devices import ArrayApiDevice
from streampca.errors import DataError
from streampca.summaries.arrays import is_sparse
from streampca.summaries.base import Array, NonFinite
from streampca.tasks.reading import Rows

T = TypeVar("T")
MISSING_REMEDY = "Pass --missing drop to leave out such rows, or --missing mean to fill them in."


@dataclass(frozen=True, eq=False)
class Screen:
    """`absent` features count as zero. `fill` stands for missing values under the policy mean."""

    policy: str
    absent: Array | None = None
    fill: Array | None = None

    def apply(
        self,
        rows: Rows,
        use: Callable[[Any, Array | None], T],
        device: ArrayApiDevice | None = None,
    ) -> tuple[T, Array | None]:
        """`use(values, weights)`, which raises NonFinite; and the rows kept, if not all."""
        put = (lambda values: values) if device is None else device.put
        values, weights = rows.values, rows.weights
        kept: Any = None
        if self.absent is not None and self.absent.any():
            values = np.where(self.absent, values.dtype.type(0), values)
        try:
            return use(put(values), weights), None
        except NonFinite:
            values = values.toarray() if is_sparse(values) else values
        unfit = ~np.isfinite(values) if self.policy == "error" else np.isinf(values)
        if unfit.any():
            row, feature = divmod(int(unfit.argmax()), values.shape[1])
            if np.isnan(values[row, feature]):
                raise DataError(f"{rows.place(row, feature)} is missing (NaN). {MISSING_REMEDY}")
            raise DataError(
                f"{rows.place(row, feature)} is infinite. Correct it, or make it NaN and pass "
                "--missing drop or --missing mean."
            )
        missing = np.isnan(values, out=unfit)
        if self.fill is not None:
            values = np.where(missing, self.fill, values)
        else:
            kept = ~missing.any(axis=1)
            values, weights = values[kept], None if weights is None else weights[kept]
        try:
            return use(put(values), weights), kept
        except NonFinite:
            row, feature = divmod(
                int(
                    np.nanargmax(
                        abs(rows.values).toarray() if is_sparse(rows.values) else abs(rows.values)
                    )
                ),
                values.shape[1],
            )
            raise DataError(
                f"{rows.place(row, feature)} is {rows.values[row, feature]:.3g}, too far from "
                "the model's data to be scored. If it marks a missing value, make it NaN."
            ) from None

"""The laws that every summary keeps.

However rows are cut into blocks and summaries, adding and merging them gives the summary of all
the rows: exactly, or within the summary's own bounds once it truncates. Merges may be grouped in
any way, and without forgetting they may be reordered too.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np

from streampca.summaries.arrays import Array as Array
from streampca.summaries.arrays import Rows, is_sparse, on_host, take

Precision = Literal["float32", "float64", "qr"]
PRECISIONS: tuple[Precision, ...] = ("float32", "float64", "qr")
Prepared = TypeVar("Prepared")


class NonFinite(Exception):
    """A block holds NaN or infinity, and was not added."""


class OutOfRange(Exception):
    """A block's squares overflow or underflow the arithmetic in use, and it was not added."""


def working_dtype(precision: Precision) -> np.dtype[Any]:
    return np.dtype(np.float32 if precision == "float32" else np.float64)


@dataclass(kw_only=True, eq=False)
class Summary(ABC, Generic[Prepared]):
    """Row counts, weights and forgetting. Fields that start with `_` are never stored."""

    half_life: float | None = None
    # Whether NaN stands for its column's mean. Otherwise it raises NonFinite, as infinity does.
    imputes: bool = False
    n_rows: int = 0
    weight: float = 0.0
    # The weight that has passed, before forgetting: the clock by which earlier rows decay.
    elapsed: float = 0.0

    def add(
        self,
        values: Rows,
        weights: Array | None = None,
        *,
        only_if: Callable[[Prepared], bool] | None = None,
    ) -> bool:
        """Take in a block of rows with frequency weights: all of it, or none.

        `only_if` sees the block once it is prepared, and may turn it down.
        """
        n_rows = values.shape[0]
        elapsed = float(n_rows if weights is None else weights.sum())
        if self.half_life is not None:
            weights = self._faded(np.ones(n_rows) if weights is None else weights)
        if weights is not None and not weights.all():
            weightless = take(values, weights == 0, 0)
            weightless = weightless.data if is_sparse(weightless) else on_host(weightless)
            if (np.isinf(weightless) if self.imputes else ~np.isfinite(weightless)).any():
                raise NonFinite
            values, weights = take(values, weights > 0, 0), weights[weights > 0]
        if values.shape[0]:
            prepared = self._prepare(values, weights)
            if only_if is not None and not only_if(prepared):
                return False
            self._pass(elapsed)
            self._commit(prepared)
            self.weight += float(n_rows if weights is None else weights.sum())
        self.n_rows += n_rows
        return True

    def merge(self, later: Self) -> Self:
        """Take in the summary of later rows, which keeps its meaning. Returns self."""
        self._pass(later.elapsed)
        self._merge(later)
        self.n_rows += later.n_rows
        self.weight += later.weight
        return self

    def decay(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        self.weight *= factor
        self._decay(factor)

    def settle(self) -> None:
        """Finish deferred work and free the working buffers."""

    def counts(self) -> dict[str, Any]:
        """This class's fields, for making another kind of summary of the same rows."""
        return {field.name: getattr(self, field.name) for field in fields(Summary)}

    def _faded(self, weights: Array) -> Array:
        # A row of weight w fades exactly as w repeated rows would.
        assert self.half_life is not None
        rate = -math.log(2) / self.half_life
        after = np.cumsum(weights[::-1])[::-1] - weights
        return np.exp(rate * after) * np.expm1(rate * weights) / math.expm1(rate)

    def _pass(self, elapsed: float) -> None:
        self.elapsed += elapsed
        if self.half_life is not None:
            self.decay(0.5 ** (elapsed / self.half_life))

    @abstractmethod
    def _prepare(self, values: Rows, weights: Array | None) -> Prepared:
        """All the work that can fail, with the summary's meaning left unchanged."""

    @abstractmethod
    def _commit(self, prepared: Prepared) -> None: ...

    @abstractmethod
    def _merge(self, later: Self) -> None: ...

    @abstractmethod
    def _decay(self, factor: float) -> None: ...

"""What is measured: a data set, and a job on it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

FEWEST_ROWS = 1000


@dataclass(frozen=True)
class Data:
    rows: int
    features: int
    format: str = "hdf5"
    dtype: str = "float32"
    kind: Literal["decaying", "gaps", "sparse", "fashion"] = "decaying"
    # The share of a sparse matrix's entries that are not zero.
    density: float = 1.0
    # If set, the rows repeat after so many, which makes a very large file quick to write.
    period: int = 0
    seed: int = 0

    @property
    def nbytes(self) -> int:
        return self.rows * self.features * np.dtype(self.dtype).itemsize

    @property
    def key(self) -> str:
        """Equal for equal values, whatever the format."""
        values = f"{self.rows}x{self.features}-{self.dtype}-{self.density}"
        return f"{self.kind}-{values}-{self.period}-{self.seed}"

    def rows_in(self, nbytes: int) -> int:
        return max(1, min(self.rows, nbytes * self.rows // self.nbytes))

    def scaled(self, scale: float) -> Data:
        rows = max(round(self.rows * scale), min(self.rows, FEWEST_ROWS))
        period = min(self.period, rows)
        return replace(self, rows=rows - rows % (period or 1), period=period)

    def __str__(self) -> str:
        values = {"sparse": f" at {self.density:.0%}", "gaps": " with gaps"}.get(self.kind, "")
        return f"{self.rows:,}×{self.features:,} {self.dtype}{values}, {self.format}"


@dataclass(frozen=True)
class Case:
    """Ratios are to the first contender."""

    name: str
    data: Data
    k: int
    contenders: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    # The arithmetic that the limit counts.
    kernel: Literal["exact", "truncated", "projection"] = "exact"
    # Rows to fit a model to beforehand, for the jobs that start from one.
    history: Data | None = None
    cold: bool = False
    # The rows are loaded before the clock starts.
    in_memory: bool = False
    # Peers are timed from the start of their process, as a command is.
    with_imports: bool = False
    # A share of the variance to ask for. The first k variances are then the ones checked.
    share: float | None = None

    @property
    def asked(self) -> float:
        return self.share or self.k

    def scaled(self, scale: float) -> Case:
        history = self.history and self.history.scaled(scale)
        return replace(self, data=self.data.scaled(scale), history=history)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Case:
        history = fields["history"] and Data(**fields["history"])
        return cls(**{**fields, "data": Data(**fields["data"]), "history": history})

    def __str__(self) -> str:
        facts = [str(self.data), f"k={self.asked}", *(f"{n}={v}" for n, v in self.options.items())]
        flags = {"cold cache": self.cold, "in memory": self.in_memory}
        return ", ".join([*facts, *(name for name, holds in flags.items() if holds)])

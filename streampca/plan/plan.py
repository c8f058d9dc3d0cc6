"""The plan as users see it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from streampca.parsing import format_size


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are upper bounds where the number of components depends on the data."""

    command: str
    n_samples: int
    n_samples_is_estimate: bool
    n_features: int
    n_components: int | float | str
    n_inputs: int
    dtype: str
    method: str
    reason: str
    precision: str
    parts: int
    block_rows: int
    workers: int
    passes: int
    peak_memory_bytes: int
    memory_budget_bytes: int
    output_bytes: int
    scratch_bytes: int

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        about = "about " * self.n_samples_is_estimate
        at_most = "" if isinstance(self.n_components, int) else "at most "
        lines = {
            "Input": f"{about}{self.n_samples:,} rows × {self.n_features:,} features of "
            f"{self.dtype}; inputs: {self.n_inputs:,}, parts: {self.parts:,}",
            "Components": self.n_components,
            "Method": f"{self.method}: {self.reason}",
            "Arithmetic": self.precision,
            "Passes": f"{self.passes}, and more only if the accuracy needs them",
            "Workers": f"{self.workers}, with blocks of {self.block_rows:,} rows",
            "Peak memory": f"{format_size(self.peak_memory_bytes)} of "
            f"{format_size(self.memory_budget_bytes)}",
            "Output": at_most + format_size(self.output_bytes),
            "Scratch": at_most + format_size(self.scratch_bytes),
        }
        return "\n".join(f"{label:<12} {text}" for label, text in lines.items())

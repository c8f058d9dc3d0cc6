"""Chooses the summary: exact wherever that fits the budget at a sensible cost."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from streampca.model.choice import fixed_count, needs_full_spectrum
from streampca.options import Options
from streampca.parsing import format_size
from streampca.plan import demands
from streampca.plan.layout import Demand, Extent, Layout, arrange, check_budget
from streampca.runners.base import Capacity
from streampca.summaries.base import Precision, working_dtype
from streampca.summaries.polish import PROBES

# Smaller jobs take no noticeable time in float64, and then never need a second attempt.
_FLOAT32_FROM_VALUES = 2_000_000
# Exactness is worth this many operations (seconds, on a laptop), or this multiple of a sketch's.
_CHEAP = 1e12
_WORTHWHILE = 5
# Where k is still unknown: the first guess, and the one by which costs are compared.
_FIRST_COUNT, _TYPICAL_COUNT = 50, 160
# Typical reads of a polish that starts from a sketch, and from random directions.
_POLISHING_READS, _ITERATING_READS = 2, 8
_KRYLOV_BLOCKS = (6, 4, 3)


@dataclass(frozen=True)
class Needs:
    """What the options alone do not tell: the lessons of an earlier attempt, or of a model."""

    precision: Precision | None = None
    # The count for which to size a truncated summary, or the very rank that it must have.
    count: int | None = None
    rank: int | None = None
    exact: bool = False
    # Set once iterating from random directions has proved unsuitable.
    sketch_first: bool = False
    earlier_rows: int = 0


@dataclass(frozen=True)
class Method:
    """`rank` is None for a covariance summary, and the number of features for an exact svd."""

    name: str
    reason: str
    precision: Precision
    rank: int | None
    truncates: bool
    layout: Layout
    peak_bytes: int
    operations: float
    # For the polish: how many blocks of directions are held, and the layout of its reads.
    krylov_blocks: int = 0
    polish_layout: Layout | None = None
    # Whether the first read takes only the columns' moments, and the polish starts from nothing.
    iterates: bool = False


def rank_for(count: int) -> int:
    return max(math.ceil(2.5 * count), count + 24)


def count_for(rank: int) -> int:
    return max(1, min(int(rank / 2.5), rank - 24))


def choose_method(extent: Extent, options: Options, capacity: Capacity, needs: Needs) -> Method:
    choice = _Choice(extent, options, capacity, needs)
    method = choice.best()
    purpose = f"A fit of {extent.n_features:,} features by {method.name}"
    if needs.precision is not None:
        purpose = f"Resolving the smallest variances asked for, in {needs.precision} arithmetic,"
    remedy = ", or ask for fewer components" if method.truncates else ""
    if needs.precision is not None:
        remedy = ", ask for fewer components, or even out the columns with --scale"
    elif not method.truncates and options.method == "covariance":
        remedy = ", or leave the choice to --method auto"
    elif not method.truncates and needs_full_spectrum(options):
        remedy = f"; -k {options.n_components} needs an exact method, and a small count does not"
    check_budget(method.peak_bytes, capacity, purpose, remedy)
    return method


@dataclass(frozen=True)
class _Choice:
    extent: Extent
    options: Options
    capacity: Capacity
    needs: Needs

    @property
    def n(self) -> int:
        padding = 1 if self.extent.counted else 1.25
        return math.ceil(self.extent.n_rows * padding) + self.needs.earlier_rows

    @property
    def d(self) -> int:
        return self.extent.n_features

    @property
    def count(self) -> int:
        """Of the eigenpairs that an exact method must find."""
        return min(fixed_count(self.options) or self.d, self.n + 1, self.d)

    @property
    def precision(self) -> Precision:
        large = self.extent.n_rows * self.d >= _FLOAT32_FROM_VALUES
        quick = large and self.extent.fits_float32 and not needs_full_spectrum(self.options)
        return self.needs.precision or ("float32" if quick else "float64")

    def best(self) -> Method:
        options, needs, budget = self.options, self.needs, self.capacity.budget
        if needs.rank is not None:
            return self._sketch(needs.rank, "the model's summary is truncated")
        asked = options.method != "auto"
        candidates = [self._all_rows()]
        if self.precision != "qr" and options.method != "svd":
            candidates = [self._covariance(), *candidates * (not asked and self.n <= self.d)]
        exact = min(candidates, key=lambda m: (max(m.peak_bytes, budget), m.operations))
        count = fixed_count(options)
        rank = rank_for(count or needs.count or _FIRST_COUNT)
        if options.one_pass and count is None:
            rank = rank_for(needs.count or _TYPICAL_COUNT)
        must_be_exact = (
            needs.exact or needs_full_spectrum(options) or options.method == "covariance"
        )
        if must_be_exact or rank + PROBES >= min(self.n, self.d):
            return exact
        if exact.peak_bytes > budget:
            reason = f"an exact fit would need {format_size(exact.peak_bytes)} of memory"
            return min(self._sketch(rank, reason), exact, key=lambda m: max(m.peak_bytes, budget))
        if asked:
            small = min(self.n, self.d) <= max(4 * rank, 256)
            sketch = exact if small else self._sketch(rank, "it was asked for")
        else:
            typical = self._sketch(rank if count else max(rank, rank_for(_TYPICAL_COUNT)), "")
            if exact.operations <= max(_CHEAP, _WORTHWHILE * typical.operations):
                return exact
            ratio = exact.operations / typical.operations
            sketch = self._sketch(rank, f"an exact fit would take about {ratio:.0f} times as long")
        return sketch if sketch.peak_bytes <= budget else exact

    def _covariance(self) -> Method:
        imputes = self.options.missing == "mean"
        demand = demands.covariance(self.d, self.count, self.precision, imputes=imputes)
        reason = f"exact, from a {self.d:,}×{self.d:,} matrix"
        method = self._method("covariance", reason, None, demand, self._solving(self.d))
        if self.extent.density > demands.SPARSE_GRAM or self.capacity.device is not None:
            return method
        demand = demands.sparse_covariance(self.d, self.count, self.extent.density, imputes=imputes)
        in_float64 = replace(self, needs=replace(self.needs, precision="float64"))
        sparse = in_float64._method("covariance", reason, None, demand, self._solving(self.d))
        return sparse if sparse.peak_bytes <= self.capacity.budget else method

    def _all_rows(self) -> Method:
        n, d = self.n, self.d
        imputes, choice = self.options.missing == "mean", self
        if n > d or imputes:
            choice = replace(self, needs=replace(self.needs, precision="qr"))
        if imputes:
            demand = demands.all_rows_with_gaps(n, d, self.count)
        else:
            demand = demands.all_rows(n, d, self.count, choice.precision)
        if n > d:
            return choice._method("svd", "exact, by QR updates", d, demand, 2 * self._solving(d))
        solving = 2 * n * d * (n + 2 * self.count) + self._solving(n)
        return choice._method(
            "svd", "exact, as the rows are few enough to keep", d, demand, solving
        )

    def _sketch(self, rank: int, why: str) -> Method:
        fills = self.options.missing == "mean"
        demand = demands.sketch(self.d, rank, self.precision, fills=fills)
        method = self._method("svd", f"truncated to rank {rank:,}, as {why}", rank, demand, 0)
        if self.options.one_pass or self.needs.rank is not None:
            return method
        polished = self._polished(method, rank, _POLISHING_READS)
        count, density = fixed_count(self.options), self.extent.density
        if count is None or fills or self.needs.sketch_first or self.precision == "qr":
            return polished
        # A sketch makes every block dense, which can cost more than many sparse reads.
        rank = max(2 * count, count + PROBES)
        reason = f"rank {rank:,} by repeated sparse reads, as {why}"
        first = self._method("svd", reason, rank, demands.columns(self.d, density), 0)
        iterated = replace(self._polished(first, rank, _ITERATING_READS), iterates=True)
        assert iterated.polish_layout is not None
        suits = iterated.polish_layout.sparse and iterated.peak_bytes <= self.capacity.budget
        return iterated if suits and iterated.operations < polished.operations else polished

    def _polished(self, method: Method, rank: int, typical_reads: int) -> Method:
        d, fills = self.d, self.options.missing == "mean"
        count = fixed_count(self.options) or count_for(rank)
        for blocks in _KRYLOV_BLOCKS:
            reads = demands.polish(d, rank, count, self.precision, blocks, fills=fills)
            reads = demands.projecting_sparsely(reads, d, rank + PROBES, self.extent)
            layout = arrange(reads, self.extent, self.capacity)
            quick = layout.workers >= method.layout.workers or blocks == _KRYLOV_BLOCKS[-1]
            if layout.peak_bytes <= self.capacity.budget and quick:
                break
        return replace(
            method,
            peak_bytes=max(method.peak_bytes, layout.peak_bytes),
            operations=method.operations + typical_reads * self.n * reads.operations_per_row,
            krylov_blocks=blocks,
            polish_layout=layout,
        )

    def _solving(self, size: int) -> float:
        return float(size) ** 3 * (6 if self.count <= size // 16 else 25)

    def _method(
        self, name: str, reason: str, rank: int | None, demand: Demand, solving: float
    ) -> Method:
        truncates = rank is not None and rank < self.d
        layout = arrange(demand, self.extent, self.capacity)
        peak = layout.peak_bytes
        if self.options.scores:
            count = fixed_count(self.options) or (
                count_for(rank) if rank and truncates else self.count
            )
            width = working_dtype(self.precision).itemsize
            beside = demand.state + demand.shared * (not truncates)
            beside += demands.model_bytes(self.d, count)
            fills = self.options.missing == "mean"
            scoring = demands.scores(self.extent, self.d, count, width, fills=fills, beside=beside)
            peak = max(peak, arrange(scoring, self.extent, self.capacity).peak_bytes)
        operations = self.extent.n_rows * demand.operations_per_row + solving
        return Method(name, reason, self.precision, rank, truncates, layout, peak, operations)

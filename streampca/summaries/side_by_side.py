"""One batch of narrow rows on several threads, since BLAS makes poor use of its own on them."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise

from streampca.blas import blas_threads
from streampca.summaries.base import Array, NonFinite, OutOfRange, Precision
from streampca.summaries.covariance import CovarianceSummary, block_rows

WeightedRows = tuple[Array, Array | None]
_LEAST_SHARE_VALUES = 2**20
# Beyond this, threaded BLAS is as quick.
_MOST_FEATURES = 384


def useful_threads(n: int, d: int) -> int:
    return n * d // _LEAST_SHARE_VALUES if d <= _MOST_FEATURES else 1


def cut(rows: WeightedRows, count: int) -> list[WeightedRows]:
    values, weights = rows
    edges = pairwise(len(values) * i // count for i in range(count + 1))
    return [(values[a:b], None if weights is None else weights[a:b]) for a, b in edges]


def summarise_on_threads(
    rows: WeightedRows, threads: int, precision: Precision
) -> CovarianceSummary | None:
    """None if there is a value that products cannot take."""
    d = rows[0].shape[1]

    def summarise(share: WeightedRows) -> CovarianceSummary:
        summary = CovarianceSummary.empty(d, precision)
        for block in cut(share, math.ceil(len(share[0]) / block_rows(d))):
            summary.add(*block)
        return summary

    first, *later = cut(rows, threads)
    with blas_threads(1), ThreadPoolExecutor(len(later)) as pool:
        others = pool.map(summarise, later)
        try:
            whole = reduce(CovarianceSummary.merge, others, summarise(first))
        except (NonFinite, OutOfRange):
            return None
        whole.settle()
    return whole

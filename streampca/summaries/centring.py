"""Moves a block close to its mean, so that its products lose nothing to the data's offset."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from streampca.summaries.base import Array, NonFinite, OutOfRange

_SAMPLE_ROWS = 32
# numpy pays for each row of a broadcast, so short rows are joined into runs of this length.
_RUN_LENGTH = 2048
# Sums of float32 squares keep their relative accuracy between these limits.
_FLOAT32_SMALLEST, _FLOAT32_LARGEST = 1e-28, 1e30


class Centred(NamedTuple):
    """`rows` is √weight·(values − centre), zero at gaps; the rest is float64, by column."""

    rows: Array
    centre: Array
    sums: Array
    observed: Array
    # √weight where a value is present and zero at gaps; None if the block has no gaps.
    present: Array | None = None


class Workspace:
    """A buffer of rows that is kept between blocks, since fresh pages are slow."""

    def __init__(self) -> None:
        self._buffer = np.empty((0, 0))

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        held = self._buffer
        if held.dtype != dtype or held.shape[1:] != shape[1:] or len(held) < shape[0]:
            del held
            self._buffer = np.empty((0, 0))
            self._buffer = np.empty(shape, dtype)
        return self._buffer[: shape[0]]


def subtract_row(values: Array, row: Array, out: Array) -> Array:
    """values − row, computed in the dtype of `out`."""
    run = _RUN_LENGTH // len(row)
    whole = len(values) // run * run if run > 1 and values.flags.c_contiguous else 0
    if whole:
        runs = (-1, run * len(row))
        joined = np.tile(row, run)
        np.subtract(
            values[:whole].reshape(runs), joined, out=out[:whole].reshape(runs), dtype=out.dtype
        )
    if whole < len(values):
        np.subtract(values[whole:], row, out=out[whole:], dtype=out.dtype)
    return out


def centre_block(values: Array, weights: Array | None, out: Array, *, gaps: bool) -> Centred:
    """Centre into `out`. A constant column becomes exactly zero."""
    with np.errstate(all="ignore"):
        block = _centre_complete(values, weights, out)
        # A sum is finite only if all of its terms are, which saves scanning the block.
        if np.isfinite(block.sums).all():
            return block
        if np.isinf(values).any() or (not gaps and np.isnan(values).any()):
            raise NonFinite
        block = _centre_with_gaps(values, weights, out)
    if not np.isfinite(block.sums).all():
        raise OutOfRange
    return block


def _centre_complete(values: Array, weights: Array | None, out: Array) -> Centred:
    n, d = values.shape
    if weights is None:
        sample = values[:: max(1, n // _SAMPLE_ROWS)]
        anchor = sample[0].astype(out.dtype)
        centre = anchor + subtract_row(sample, anchor, out[: len(sample)]).mean(axis=0)
        roots = np.ones(n, out.dtype)
        rows = subtract_row(values, centre, out)
        weight = float(n)
    else:
        weight = float(weights.sum())
        anchor = values[weights.argmax()].astype(out.dtype)
        centre = anchor + (weights / weight).astype(out.dtype) @ subtract_row(values, anchor, out)
        roots = np.sqrt(weights).astype(out.dtype)
        rows = subtract_row(values, centre, out)
        rows *= roots[:, None]
    sums = (roots @ rows).astype(np.float64)
    return Centred(rows, centre.astype(np.float64), sums, np.full(d, weight))


def _centre_with_gaps(values: Array, weights: Array | None, out: Array) -> Centred:
    missing = np.isnan(values)
    roots = np.ones(len(values)) if weights is None else np.sqrt(weights)
    present = ~missing * roots[:, None]
    observed = roots @ present
    centre = np.nan_to_num(values[missing.argmin(axis=0), np.arange(values.shape[1])])
    centre = centre.astype(out.dtype)
    for refine in (True, False):
        rows = subtract_row(values, centre, out)
        np.copyto(rows, 0, where=missing)
        rows *= roots[:, None]
        sums = np.einsum("i,ij->j", roots, rows)
        if refine:
            centre = (centre + per_weight(sums, observed)).astype(out.dtype)
    return Centred(rows, centre.astype(np.float64), sums, observed, present)


def per_weight(amounts: Array, weights: Array) -> Array:
    """amounts / weights, where an amount with no weight behind it is zero."""
    return amounts / np.maximum(weights, np.finfo(np.float64).tiny)


def check_range(rows: Array, squares: Array) -> None:
    """Raise OutOfRange unless `squares`, the column sums of rows², can be trusted."""
    if rows.dtype != np.float32:
        if not np.isfinite(squares.sum()):
            raise OutOfRange
    elif not squares.max() < _FLOAT32_LARGEST or (
        squares.min() < _FLOAT32_SMALLEST and rows[:, squares < _FLOAT32_SMALLEST].any()
    ):
        raise OutOfRange

"""Moves a block close to its mean, so that its products lose nothing to the data's offset."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.summaries.arrays import (
    Rows,
    beside,
    column_sums,
    float_dtype,
    is_sparse,
    namespace,
    on_host,
    subtract_row,
    take,
)
from streampca.summaries.base import Array, NonFinite, OutOfRange

_SAMPLE_ROWS = 32
# Sums of float32 squares keep their relative accuracy between these limits.
_FLOAT32_SMALLEST, _FLOAT32_LARGEST = 1e-28, 1e30


class Centred(NamedTuple):
    """`rows` is √weight·(values − centre), zero at gaps; the rest is float64, by column."""

    rows: Rows
    centre: Array
    sums: Array
    observed: Array
    # √weight where a value is present and zero at gaps; None if the block has no gaps.
    present: Array | None = None


def centre_block(
    values: Rows, weights: Array | None, room: Callable[[], Rows], *, gaps: bool
) -> Centred:
    """Dense values are centred into `room()`. A constant column becomes exactly zero."""
    if is_sparse(values):
        return _centre_sparse(values, weights)
    out = room()
    with np.errstate(all="ignore"):
        block = _centre_complete(values, weights, out)
        # A sum is finite only if all of its terms are, which saves scanning the block.
        if np.isfinite(block.sums).all():
            return block
        values = on_host(values)
        if np.isinf(values).any() or (not gaps and np.isnan(values).any()):
            raise NonFinite
        block = _centre_with_gaps(values, weights, on_host(out))
    if not (np.isfinite(block.sums).all() and np.isnan(values).any()):
        raise OutOfRange
    return block


def _centre_complete(values: Rows, weights: Array | None, out: Rows) -> Centred:
    xp, (n, d) = namespace(out), values.shape
    weight = float(n if weights is None else weights.sum())
    if weights is None:
        sample, first = values[:: max(1, n // _SAMPLE_ROWS), :], 0
        shares = np.full(sample.shape[0], 1 / sample.shape[0])
    else:
        sample, first, shares = values, int(weights.argmax()), weights / weight
    anchor = xp.astype(values[first, :], out.dtype)
    centre = anchor + beside(shares, out) @ subtract_row(sample, anchor, out[: len(shares), :])
    rows = subtract_row(values, centre, out)
    roots = beside(np.ones(n, float_dtype(out)) if weights is None else np.sqrt(weights), out)
    if weights is not None:
        rows *= roots[:, None]
    sums = column_sums(roots, rows)
    return Centred(rows, on_host(centre).astype(np.float64), sums, np.full(d, weight))


def _centre_sparse(values: Rows, weights: Array | None) -> Centred:
    """For finite values. Only a column without zeros can lie far from zero, or be constant."""
    (n, d), rows = values.shape, values.astype(np.float64)
    centre = np.zeros(d)
    if (full := np.bincount(rows.indices, minlength=d) == n).any():
        centre[full] = rows[:1].toarray()[0, full]
        rows.data -= centre[rows.indices]
    roots = np.ones(n) if weights is None else np.sqrt(weights)
    if weights is not None:
        rows.data *= np.repeat(roots, np.diff(rows.indptr))
    return Centred(rows, centre, roots @ rows, np.full(d, float(roots @ roots)))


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


def check_range(rows: Rows, squares: Array) -> None:
    """Raise OutOfRange unless `squares`, the column sums of rows², can be trusted."""
    if is_sparse(rows) or rows.dtype != namespace(rows).float32:
        if not np.isfinite(squares.sum()):
            raise OutOfRange
    elif not squares.max() < _FLOAT32_LARGEST or (
        squares.min() < _FLOAT32_SMALLEST
        and namespace(rows).any(take(rows, squares < _FLOAT32_SMALLEST, 1) != 0)
    ):
        raise OutOfRange

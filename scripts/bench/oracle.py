"""The true variances, in float64 throughout, from the seeded rows and not from their file."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bench import weighing
from bench.case import Data
from bench.rows import blocks

# The options that change the variances.
OPTIONS = (
    *("center", "scale", "log1p", "normalize_total", "missing"),
    *("weights", "half_life", "feature_weights", "feature_mask"),
)
_PANEL_VALUES = 2**24


def variances(sets: Sequence[Data], k: int, options: dict[str, Any], scratch: Path) -> np.ndarray:
    """The leading k variances of the data sets, stacked."""
    data = sets[0]
    if data.kind == "sparse":
        return _sparse(data, k)
    if data.period:
        n, p = data.rows, data.period
        once = variances([replace(data, rows=p, period=0)], k, options, scratch)
        return once * (p - 1) / p * n / (n - 1)
    with tempfile.TemporaryFile(dir=scratch) as file:
        for each in sets:
            for block in blocks(each):
                _row_steps(block, options).tofile(file)
        file.flush()
        rows = np.memmap(file, np.float64, "r+").reshape(-1, data.features)
        rows = weighing.weigh(rows, options)
        if weighing.row_weights(options, len(rows)) is not None:
            options = {**options, "center": False}
        gram = sum(panel.T @ panel for panel in _centred_panels(rows, options))
    return np.linalg.eigvalsh(gram)[::-1][:k] / weighing.divisor(options, len(rows))


def worst_error(found: Sequence[float], truth: np.ndarray) -> float:
    """Relative, over the variances that a float64 Gram matrix resolves."""
    resolved = truth[truth > 1e-10 * truth[0]]
    if len(found) < len(resolved):
        return np.inf
    return float(np.abs(np.asarray(found)[: len(resolved)] / resolved - 1).max())


def _row_steps(block: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    block = block.astype(np.float64)
    if options.get("missing") == "drop":
        block = block[~np.isnan(block).any(axis=1)]
    if total := options.get("normalize_total"):
        block *= total / block.sum(axis=1, keepdims=True)
    return np.log1p(block) if options.get("log1p") else block


def _centred_panels(rows: np.ndarray, options: dict[str, Any]) -> Iterator[np.ndarray]:
    """The finished matrix in pieces along its longer axis, each with that axis first."""
    n, d = rows.shape
    bands = np.array_split(rows, -(-rows.size // _PANEL_VALUES))
    mean = sum(np.nansum(b, axis=0) for b in bands) / sum((b == b).sum(axis=0) for b in bands)
    mean, scale = mean * options.get("center", True), np.ones(d)
    if options.get("scale"):
        scale = np.sqrt(sum(np.nansum((b - mean) ** 2, axis=0) for b in bands) / (n - 1))
        scale[scale == 0] = 1
    step = _PANEL_VALUES // min(n, d)
    for start in range(0, max(n, d), step):
        piece, whole = slice(start, start + step), slice(None)
        down, across = (piece, whole) if n >= d else (whole, piece)
        # A gap takes its column's mean, which is now zero.
        panel = np.nan_to_num((rows[down, across] - mean[across]) / scale[across], copy=False)
        yield panel if n >= d else panel.T


def _sparse(data: Data, k: int) -> np.ndarray:
    """Lanczos to machine precision, since the Gram matrix may not fit."""
    from scipy.sparse import vstack
    from scipy.sparse.linalg import LinearOperator, eigsh

    rows = vstack(list(blocks(data)), dtype=np.float64)
    mean = np.asarray(rows.mean(axis=0)).ravel()
    shape = (data.features, data.features)
    scatter = LinearOperator(shape, lambda v: rows.T @ (rows @ v - mean @ v), dtype=np.float64)
    return np.sort(eigsh(scatter, k, return_eigenvectors=False))[::-1] / (data.rows - 1)

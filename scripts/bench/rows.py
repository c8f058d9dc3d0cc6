"""Seeded rows, a block at a time."""

from __future__ import annotations

import gzip
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Data

FASHION = Path("/usr/share/datasets/fashion-mnist")
_BLOCK_VALUES = 2**23


def blocks(data: Data) -> Iterator[Any]:
    if data.period:
        once = np.concatenate(list(blocks(replace(data, rows=data.period, period=0))))
        return repeat(once, data.rows // data.period)
    return {"sparse": _sparse, "fashion": _fashion}.get(data.kind, _decaying)(data)


def regrouped(data: Data, size: int) -> Iterator[np.ndarray]:
    """The same rows in blocks of `size`, and the rest in a last one."""
    held: list[np.ndarray] = []
    for block in blocks(data):
        held.append(block)
        if sum(map(len, held)) >= size:
            rows = np.concatenate(held) if len(held) > 1 else block
            whole = len(rows) - len(rows) % size
            yield from np.split(rows[:whole], whole // size)
            held = [rows[whole:]] if whole < len(rows) else []
    if held:
        yield np.concatenate(held)


def _sizes(data: Data) -> list[int]:
    step = max(1, _BLOCK_VALUES // data.features)
    return [min(step, data.rows - start) for start in range(0, data.rows, step)]


def _decaying(data: Data) -> Iterator[np.ndarray]:
    """Up to 512 directions with standard deviations 10·i^−0.7, noise of 0.05, and a mean."""
    d = data.features
    real: Any = np.float64 if data.dtype == "float64" else np.float32
    # Data sets of one width share their directions, so that one can be another's history.
    shared, own = np.random.default_rng(d), np.random.default_rng([data.seed, d, 1])
    rank = min(d, 512, 2**24 // d)
    directions = np.linalg.qr(shared.standard_normal((d, rank)))[0]
    basis = (directions * 10 * np.arange(1, rank + 1) ** -0.7).T.astype(real)
    mean = shared.standard_normal(d).astype(real)
    for size in _sizes(data):
        block = own.standard_normal((size, rank), real) @ basis
        block += 0.05 * own.standard_normal((size, d), real) + mean
        if data.kind == "gaps":
            block[own.integers(size, size=size // 50), own.integers(d, size=size // 50)] = np.nan
        if data.dtype == "uint8":
            block = np.clip(np.rint(128 + 10 * block), 0, 255)
        yield block.astype(data.dtype, copy=False)


def _sparse(data: Data) -> Iterator[Any]:
    """Like log counts of cells: 64 types of unequal frequency, each with its own gene rates."""
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(data.seed)
    rates = rng.gamma(1.0, data.density, (64, data.features)).astype(np.float32)
    shares = 1 / np.arange(1, 65)
    for size in _sizes(data):
        types = rng.choice(64, size, p=shares / shares.sum())
        found = csr_matrix(rng.random((size, data.features), np.float32) < rates[types])
        values = np.log1p(rng.geometric(0.4, found.nnz)).astype(data.dtype)
        yield csr_matrix((values, found.indices, found.indptr), found.shape)


def _fashion(data: Data) -> Iterator[np.ndarray]:
    files = (FASHION / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    pixels = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16) for f in files]
    yield np.resize(np.concatenate(pixels), (data.rows, data.features)).astype(data.dtype)

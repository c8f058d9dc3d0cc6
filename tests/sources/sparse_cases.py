"""What the tests of the sparse readers share."""

import tracemalloc

import numpy as np
import pytest

from streampca.location import Location
from streampca.sources import base, formats, labelled, sparse_entries, sparse_rows, zipped_npy
from streampca.sources.base import Request
from tests.oracle import oracle
from tests.sources.contract import read_all


def opened(path, **options):
    return formats.open_file(Location.of(path), Request(**options))


def counts(n=100, d=100, dtype=np.float32):
    """Poisson counts with an empty column, an empty row and a full one."""
    values = np.random.default_rng(0).poisson(0.2, (n, d))
    values[7] += 1
    values[:, 3] = values[n - 1] = 0
    return values.astype(dtype)


def shrink(monkeypatch):
    """Make small inputs cross every boundary that large ones do."""
    monkeypatch.setattr(base, "PART_BYTES", 9000)
    monkeypatch.setattr(labelled, "LABELS_AT_ONCE", 10)
    monkeypatch.setattr(sparse_rows, "POINTERS_AT_ONCE", 17)
    monkeypatch.setattr(sparse_entries, "ENTRIES_AT_ONCE", 301)
    monkeypatch.setattr(sparse_entries, "BUCKET_ENTRIES", 150)
    monkeypatch.setattr(sparse_entries, "MOST_GROUPS", 40)
    monkeypatch.setattr(zipped_npy, "SMALL_BYTES", 64)
    monkeypatch.setattr(zipped_npy, "_INFLATED_AT_ONCE", 1000)


def check_variances(source, shape, variances, keep=None):
    values = read_all(source)[0]
    values = values[:, ~np.isnan(values).all(axis=0) if keep is None else keep]
    assert values.shape == shape
    assert oracle(values).variances[:3] == pytest.approx(variances, rel=1e-6)


def check_memory(source, rows):
    """Reading allocates no more than the source says. Returns what it says."""
    tracemalloc.start()
    try:
        for part in source.parts():
            for _block in source.blocks(part, rows):
                pass
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= source.reader_bytes(rows)
    return source.reader_bytes(rows)

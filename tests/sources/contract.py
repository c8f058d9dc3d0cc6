"""What every source must do. Each reader's tests call `check_source`."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def read_part(source, part, rows):
    """Copies of a part's blocks, as (values, ids, weights)."""
    copies = []
    for values, ids, weights in source.blocks(part, rows):
        if isinstance(values, np.ndarray):
            assert values.flags.c_contiguous
            values = values.copy()
        else:
            assert values.format == "csr"
            values = values.toarray()
        assert values.dtype == source.dtype
        assert values.shape[0] <= rows
        assert values.shape[1] == source.features.count
        assert (ids is None) == (source.id_dtype is None)
        assert ids is None or ids.dtype == source.id_dtype
        copies.append((values, *(None if a is None else a.copy() for a in (ids, weights))))
    if source.n_rows is not None:
        assert sum(len(values) for values, _, _ in copies) == part.rows
    return copies


def read_all(source, rows=1000):
    """All of a source's values, ids and weights, its parts read side by side."""
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda part: read_part(source, part, rows), source.parts())
        blocks = [block for part in parts for block in part]
    if not blocks:
        return np.empty((0, source.features.count), source.dtype), None, None
    columns = zip(*blocks, strict=True)
    return tuple(None if column[0] is None else np.concatenate(column) for column in columns)


def check_source(source, values, *, names=None, ids=None, weights=None, picklable=True):
    """The source gives exactly these rows, whatever the block size."""
    assert source.dtype.isnative and source.dtype.kind in "biuf"
    assert source.n_rows in (None, len(values))
    assert source.reader_bytes(7) > 0
    assert source.name in source.place(0, 0)
    json.dumps(source.describe())
    if names is not None:
        assert source.features.names.tolist() == list(names)
    readings = [(source, 7)]
    if source.rereadable:
        readings.append((pickle.loads(pickle.dumps(source)) if picklable else source, 10_000))
    for reader, rows in readings:
        got_values, got_ids, got_weights = read_all(reader, rows)
        np.testing.assert_array_equal(got_values, values)
        if ids is not None:
            assert got_ids.tolist() == list(ids)
        if weights is not None:
            np.testing.assert_array_equal(got_weights, weights)

"""Iterables of batches, as they come and as they are read back from a spool."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from streampca.errors import DataError
from streampca.sources import formats, wrapped
from streampca.sources.base import Request
from tests.sources.contract import check_source, read_all


def stream(batches, **options):
    return formats.open_object(iter(batches), Request(**options))


def frames(*indexes):
    return [pd.DataFrame({"a": np.ones(len(index))}, index) for index in indexes]


@pytest.mark.parametrize(
    ("first", "later", "meant"),
    [
        (np.int32([5, 3]), [7, 9], [5, 3, 7, 9]),
        ([5, 3], [7.0, 9.0], [5, 3, 7, 9]),
        (["a", "b"], [7, 9], ["a", "b", "7", "9"]),
    ],
)
def test_later_ids_take_the_type_of_the_first(first, later, meant):
    check_source(stream(frames(first, later)), np.ones((4, 1)), ids=meant)


@pytest.mark.parametrize(
    "later", [[2**40, 1], [7.5, 1], ["007", "x"], pd.to_datetime(["2020", "2021"])]
)
def test_ids_that_would_change_are_refused(later):
    with pytest.raises(DataError, match="batch 1 has ids of type"):
        read_all(stream(frames(np.int32([5, 3]), later)))


def test_a_single_row_keeps_its_mask():
    rows = np.ma.masked_equal([[1.0, 2], [2, 3]], 2)
    check_source(stream(rows), [[1, np.nan], [np.nan, 3]])


@pytest.mark.parametrize("index", [np.arange(40) * 3, np.arange(40).astype("M8[D]"), ["é"] * 40])
def test_a_spool_gives_back_batches_of_any_lengths(tmp_path, monkeypatch, rng, index):
    monkeypatch.setattr(wrapped, "_RECORD_BYTES", 3000)
    frame = pd.DataFrame(rng.random((40, 3)), index, ["a", "b", "w"])
    edges = [0, 1, 2, 2, 3, 30, 31, 32, 33, 34, 39, 40]
    batches = [frame.iloc[start:stop] for start, stop in pairwise(edges)]
    ticks = []
    spool = wrapped.Spooled(stream(batches, weights="w"), tmp_path, ticks.append)
    ids = read_all(stream([frame]))[1].tolist()
    check_source(spool, frame[["a", "b"]], ids=ids, weights=frame.w, picklable=False)
    assert sum(ticks) == spool.n_rows == 40


def test_a_spool_joins_single_rows_from_one_buffer(tmp_path, rng):
    rows, buffer, ticks = rng.random((3000, 2)), np.empty(2), []
    reused = (np.multiply(row, 1, out=buffer) for row in rows)
    check_source(wrapped.Spooled(stream(reused), tmp_path, ticks.append), rows, picklable=False)
    assert len(ticks) == 3

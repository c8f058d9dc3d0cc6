"""Dask collections on threads. tests/runners has them on a cluster."""

import threading
import tracemalloc
from collections import Counter

import array_api_strict
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from streampca.errors import DataError
from streampca.sources import dask as dask_source
from streampca.sources import dask_graph
from streampca.sources.base import Request
from streampca.sources.formats import open_object
from tests.oracle import oracle
from tests.sources.contract import check_source, read_all


@pytest.fixture
def rows(rng):
    return rng.standard_normal((300, 12)) * np.linspace(3, 1, 12)


class Counted:
    """Counts the calls on each chunk."""

    def __init__(self):
        self.calls, self._lock = Counter(), threading.Lock()

    def __call__(self, chunk, block_id=None, partition_info=None):
        with self._lock:
            self.calls[block_id or (partition_info or {}).get("number")] += 1
        return chunk

    def __dask_tokenize__(self):
        return id(self)


def check_fit(model, rows):
    truth = oracle(rows)
    count = model.n_components
    np.testing.assert_allclose(model.explained_variance, truth.variances[:count], rtol=1e-9)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :count], atol=1e-8)


@pytest.mark.parametrize("chunks", [(300, 12), (70, 12), (70, 5), (300, 1), ((0, 299, 0, 1), 7)])
def test_any_chunks_give_the_rows(rows, chunks):
    check_source(open_object(da.from_array(rows, chunks), Request()), rows)


def test_more_axes_are_flattened_around_the_sample_axis(rng):
    cube = rng.integers(0, 9, (4, 50, 3, 5)).astype(">i2")
    source = open_object(da.from_array(cube, (3, 16, 2, 4)), Request(sample_axis=1))
    check_source(source, np.moveaxis(cube, 1, 0).reshape(50, -1))
    assert source.features.shape == (4, 3, 5)


def test_a_vector_is_one_feature():
    check_source(open_object(da.arange(10, chunks=3), Request()), np.arange(10)[:, None])


def test_unknown_lengths_and_widths(rows):
    array = da.from_array(rows, (40, 5))
    kept, wide = array[:, 0] > 0, da.from_array(np.arange(12) % 3 > 0, 5)
    source = open_object(array[kept], Request())
    assert source.n_rows is None
    check_source(source, rows[rows[:, 0] > 0])
    check_source(open_object(array[:, wide], Request()), rows[:, np.arange(12) % 3 > 0])


def test_sparse_and_masked_chunks(rows):
    thin = np.where(rows > 1, rows, 0)
    for chunks in ((70, 12), (70, 5)):
        sparse = da.from_array(thin, chunks).map_blocks(scipy.sparse.csc_matrix)
        check_source(open_object(sparse, Request()), thin)
    whole = rows.astype(int)
    masked = da.ma.masked_equal(da.from_array(whole, (70, 5)), 1)
    check_source(open_object(masked, Request()), np.where(whole == 1, np.nan, whole))


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_fits_give_the_dense_answer(rows, tmp_path, method):
    array = da.from_array(rows, (40, 5))
    check_fit(streampca.fit(array, 4, tmp_path / "a.zarr", method=method), rows)
    model = streampca.fit(array[array[:, 0] > 0], 4, tmp_path / "b.zarr", method=method)
    check_fit(model, rows[rows[:, 0] > 0])


def test_xarray_and_weights_over_a_dask_array(rows, tmp_path):
    grid = xr.DataArray(rows.reshape(300, 3, 4), dims=("time", "y", "x")).chunk(time=70, x=3)
    check_fit(streampca.fit(grid, 3, tmp_path / "a.zarr"), rows)
    weights = np.arange(300) % 3
    model = streampca.fit(da.from_array(rows, 70), 3, weights=weights)
    truth = oracle(np.repeat(rows, weights, axis=0))
    np.testing.assert_allclose(model.explained_variance, truth.variances[:3])


def test_xarray_over_chunks_of_unknown_size_names_the_remedy(rows):
    array = da.from_array(rows, 70)
    kept = array[array[:, 0] > 0]
    with pytest.raises(DataError, match="compute_chunk_sizes"):
        open_object(xr.Variable(("time", "x"), kept), Request())
    source = open_object(xr.Variable(("time", "x"), kept.compute_chunk_sizes()), Request())
    check_source(source, rows[rows[:, 0] > 0])


@pytest.mark.parametrize("scale", [1, 2])
def test_xarray_over_sparse_chunks(scale):
    array = da.eye(6, 6).map_blocks(scipy.sparse.csr_matrix, meta=np.empty((0, 0)))
    data = xr.DataArray(array, dims=("time", "x"), attrs={"scale_factor": scale})
    check_source(open_object(data, Request()), scale * np.eye(6))


@pytest.mark.parametrize("make", [da.asarray, array_api_strict.asarray])
def test_a_lone_array_has_no_named_weights(rows, make):
    with pytest.raises(DataError, match="no weights named 'w'"):
        open_object(make(rows), Request(weights="w"))


@pytest.mark.parametrize("waiting_bytes", [0, 2**25])
def test_shared_steps_are_computed_once_a_pass(rng, tmp_path, monkeypatch, waiting_bytes):
    monkeypatch.setattr(dask_graph, "WAITING_BYTES", waiting_bytes)
    monkeypatch.setattr(dask_source, "PART_BYTES", 2**16)
    rows, counted = rng.standard_normal((20_000, 4)) * [4, 3, 2, 1], Counted()
    base = da.from_array(rows, (2500, 2)).map_blocks(counted, meta=rows[:0])
    model = streampca.fit(base / base.std() + base[::-1], 2, tmp_path / "a.zarr", workers=3)
    check_fit(model, rows / rows.std() + rows[::-1])
    assert len(counted.calls) == 16 and set(counted.calls.values()) == {2}


@pytest.mark.parametrize("chunks", [(2000, 100), (80_000, 4)])
def test_memory_is_bounded_though_every_chunk_must_wait(monkeypatch, chunks):
    monkeypatch.setattr(dask_graph, "WAITING_BYTES", 2**21)
    monkeypatch.setattr(dask_source, "PART_BYTES", 2**21)
    base = da.random.default_rng(0).random((80_000, 100), chunks=chunks)
    source = open_object(base - base.mean(), Request())
    tracemalloc.start()
    total = sum(b.values.sum() for part in source.parts() for b in source.blocks(part, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(total) < 1e-6 and peak < base.nbytes / 3


def test_a_deep_graph_needs_no_recursion():
    step = dask.delayed(np.zeros)((2, 2))
    for _ in range(1100):
        step = dask.delayed(np.maximum)(step, step)
    source = open_object(da.from_delayed(step, (2, 2), float), Request())
    assert not read_all(source)[0].any()


def test_a_graph_that_gives_other_rows_each_time_is_noticed(rows, tmp_path, rng):
    noisy = da.from_array(rows, 100).map_blocks(lambda c: c + rng.random(), meta=rows[:0])
    with pytest.raises(DataError, match="the dask array changed"):
        streampca.fit(noisy, 2, tmp_path / "a.zarr")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda chunk: 1 / 0, "Computing the dask array failed with ZeroDivisionError"),
        (lambda chunk: chunk[1:], r"chunk 0 .* has shape \(99, 12\)"),
        (lambda chunk: chunk.astype(float), "holds float64, where the array says float32"),
    ],
)
def test_a_graph_that_fails_or_lies_is_refused(rows, step, message):
    narrow = rows.astype(np.float32)
    with pytest.raises(DataError, match=message):
        streampca.fit(da.from_array(narrow, 100).map_blocks(step, meta=narrow[:0]), 2)


def test_other_collections_are_refused():
    with pytest.raises(DataError, match="Give a dask array or a dask data frame"):
        streampca.fit(dask.delayed(np.eye)(3), 2)


def test_a_missing_value_is_named_by_row_or_by_chunk(rows):
    rows[130, 4] = np.nan
    array = da.from_array(rows, (100, 5))
    with pytest.raises(DataError, match="the dask array, row 130, column 4"):
        streampca.fit(array, 2)
    with pytest.raises(DataError, match="the dask array, chunk 1, row 30, column 4"):
        streampca.fit(array[array[:, 0] < 99], 2)


@pytest.fixture
def table(rows):
    frame = pd.DataFrame(rows[:, :3], columns=list("abc"))
    return frame.assign(user=[f"u{i}" for i in range(300)], w=np.arange(300) % 3)


def test_a_data_frame_has_names_ids_and_weights(table):
    frame = dd.from_pandas(table, npartitions=4)
    source = open_object(frame[frame.w >= 0], Request(id_column="user", weights="w"))
    values = table[list("abc")].to_numpy()
    check_source(source, values, names="abc", ids=table.user, weights=table.w)
    check_source(open_object(frame.a, Request()), values[:, :1], names="a")


def test_a_data_frame_is_computed_once_a_pass(table, tmp_path):
    counted = Counted()
    frame = dd.from_pandas(table.drop(columns="w"), npartitions=4)
    frame = frame.map_partitions(counted, meta=frame._meta)
    model = streampca.fit(frame, 2, tmp_path / "a.zarr", id_column="user")
    check_fit(model, table[list("abc")])
    assert model.ids[:].tolist() == table.user.tolist()
    assert counted.calls == dict.fromkeys(range(4), 2)


def test_empty_partitions_and_bad_cells(table):
    frame = dd.from_pandas(table, npartitions=4)
    late = frame[frame.index.to_series() >= 160].drop(columns="w")
    check_source(open_object(late, Request()), table.iloc[160:, :3].to_numpy())
    table.loc[80, "b"] = np.nan
    with pytest.raises(DataError, match=r"frame, partition 1, row 5, .*'b'"):
        streampca.fit(dd.from_pandas(table, npartitions=4), 2)


def test_a_partition_that_belies_its_meta_is_refused(table):
    numbers = table[list("abc")]
    for other, message in ((numbers[list("cba")], "other columns"), (numbers, "holds float64")):
        meta = numbers.astype("float32")[:0]
        frame = dd.from_delayed([dask.delayed(other)], meta=meta, verify_meta=False)
        with pytest.raises(DataError, match=message):
            streampca.fit(frame, 2)


def test_transform_and_its_inverse_are_lazy(rows):
    model, counted = streampca.fit(rows, 4, whiten=True), Counted()
    array = da.from_array(rows, (70, 5)).map_blocks(counted, meta=rows[:0])
    scores = model.transform(array)
    rebuilt = model.inverse_transform(scores.rechunk({1: 3}))
    assert (scores.shape, rebuilt.shape, counted.calls) == ((300, 4), (300, 12), {})
    expected = model.transform(rows)
    np.testing.assert_allclose(scores.compute(), expected)
    np.testing.assert_allclose(rebuilt.compute(), model.inverse_transform(expected))
    np.testing.assert_allclose(model.transform(array[3]).compute(), expected[3:4])
    np.testing.assert_allclose(model.inverse_transform(scores[3]).compute(), rebuilt[3].compute())
    kept = model.transform(array[array[:, 0] > 0]).compute()
    np.testing.assert_allclose(kept, expected[rows[:, 0] > 0])


def test_lazy_transform_replays_the_models_steps(rng):
    counts = rng.poisson(2, (3, 90, 4))
    model = streampca.fit(counts, 3, sample_axis=1, log1p=True)
    scores = model.transform(da.from_array(counts, (2, 40, 3)))
    assert scores.dtype == scores.compute().dtype == np.float32
    np.testing.assert_allclose(scores.compute(), model.transform(counts), atol=1e-5)
    flat = counts[0]
    model = streampca.fit(flat, 2, normalize_total=10)
    sparse = da.from_array(flat, (40, 3)).map_blocks(scipy.sparse.csr_matrix)
    np.testing.assert_allclose(model.transform(sparse).compute(), model.transform(flat), atol=1e-5)


def test_lazy_errors(rows):
    model = streampca.fit(rows, 4)
    with pytest.raises(DataError, match="11"):
        model.transform(da.from_array(rows[:, 1:]))
    with pytest.raises(DataError, match="4 components"):
        model.inverse_transform(da.zeros((9, 3)))
    rows[130, 4] = np.nan
    with pytest.raises(DataError, match=r"In chunk 1 of the dask array: .*row 30, column 4"):
        model.transform(da.from_array(rows, 100)).compute()

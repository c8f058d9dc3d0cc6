"""Iterables are read once, and spooled only when more reads are needed."""

import numpy as np
import pandas as pd
import pytest

import streampca
from streampca.errors import DataError, OutputError
from tests.oracle import assert_matches, oracle, planted


@pytest.mark.parametrize("size", [1, 10, 100, 1000])
def test_the_size_of_the_batches_does_not_matter(rng, size):
    rows = rng.standard_normal((2000, 50)) * np.linspace(2, 1, 50)
    model = streampca.fit((rows[i : i + size] for i in range(0, 2000, size)), 5)
    assert_matches(model, oracle(rows))
    assert model.noise_variance == pytest.approx(2.15, abs=0.05)
    with pytest.raises(DataError, match="cannot be read again"):
        model.scores[:]


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_scores_of_a_stream_come_from_a_spool_that_leaves_nothing(rng, tmp_path, method):
    rows = planted(rng, 400, 300, np.geomspace(9, 0.01, 200))
    frame = pd.DataFrame(rows, [f"row {i}" for i in range(400)], [f"x{i}" for i in range(300)])

    def batches():
        yield from (frame[:3], frame[3:3], frame[3:4], frame[4:].iloc[:, ::-1])

    options = {"method": method, "tolerance": 1e-8, "scratch": tmp_path / "scratch"}
    model = streampca.fit(batches(), 4, tmp_path / "out.zarr", **options)
    np.testing.assert_allclose(model.scores[:], oracle(rows).scores[:, :4], atol=1e-3)
    assert model.ids[:].tolist() == list(frame.index)
    assert not list((tmp_path / "scratch").iterdir())
    assert streampca.fit(batches(), 4, tmp_path / "out.zarr", **options).id == model.id
    with pytest.raises(OutputError, match="other input"):
        streampca.fit(iter([frame[1:]]), 4, tmp_path / "out.zarr", **options)


def test_a_stream_of_variances_far_apart(rng):
    rows = planted(rng, 90_000, 12, np.geomspace(1, 1e-16, 12))
    model = streampca.fit(iter(np.split(rows, 30)), 12)
    np.testing.assert_allclose(model.explained_variance, oracle(rows).variances, rtol=1e-4)


def test_a_batch_that_is_reused_or_a_single_row(rng):
    rows = rng.standard_normal((60, 3))

    def one_buffer():
        buffer = np.empty((6, 3))
        for batch in np.split(rows, 10):
            buffer[:] = batch
            yield buffer

    for stream in (one_buffer(), iter(rows), iter(rows.tolist())):
        assert_matches(streampca.fit(stream, 2), oracle(rows))


def test_an_iterator_of_paths_is_a_list_of_inputs(rng, tmp_path):
    rows = rng.standard_normal((20, 3))
    np.save(tmp_path / "rows.npy", rows)
    assert_matches(streampca.fit(tmp_path.glob("*.npy"), 2), oracle(rows))


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([], "no batches"),
        ([np.eye(3), np.eye(4)], "batch 1 .* 4 features, not 3"),
        ([np.eye(3, dtype="f4"), np.full((2, 3), 0.1)], "batch 1 holds float64"),
        ([np.eye(3), np.full((2, 3), np.inf)], "row 3, column 0"),
    ],
)
def test_bad_streams(batches, message):
    with pytest.raises(DataError, match=message):
        streampca.fit(iter(batches), 1)

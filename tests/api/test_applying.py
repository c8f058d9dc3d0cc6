"""Every route from rows in memory to scores gives the oracle's."""

import numpy as np
import pytest

import streampca
from streampca.errors import DataError
from tests.oracle import assert_matches, oracle, planted

DTYPES = ["bool", "uint8", "int64", "float16", "float32", ">f4", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"whiten": True}], ids=str)
def test_one_row_scores_as_it_does_among_many(rng, dtype, options):
    rows = (planted(rng, 200, 6, [400, 100, 25, 9, 4, 1]) + 100 * (dtype != "bool")).round()
    rows = (rows > 0 if dtype == "bool" else rows).astype(dtype)
    model, truth = streampca.fit(rows, 3, **options), oracle(rows, scale="scale" in options)
    expected = truth.scores[:, :3] / np.sqrt(truth.variances[:3] if "whiten" in options else 1)
    for row in (rows[7], rows[7:8]):
        scores = model.transform(row)
        assert (scores.shape, scores.dtype) == ((1, 3), model.transform(rows).dtype)
        np.testing.assert_allclose(scores[0], expected[7], atol=1e-5 * expected.std())


@pytest.mark.parametrize("dtype", [">f8", "longdouble"])
@pytest.mark.parametrize("n", [1, 50])
def test_fine_rows_of_any_kind_get_float64_scores(rng, dtype, n):
    rows = rng.standard_normal((50, 4)) * [4, 3, 2, 1]
    scores = streampca.fit(rows, 2).transform(rows[:n].astype(dtype))
    np.testing.assert_allclose(scores, oracle(rows).scores[:n, :2], atol=1e-12, strict=True)


def test_info_takes_a_model_or_rows(rng, tmp_path):
    rows = rng.random((50, 4))
    given = (rows, streampca.fit(rows, 2), streampca.fit(rows, 2, tmp_path / "out.zarr"))
    found = [(facts["kind"], facts["n_samples"]) for facts in map(streampca.info, given)]
    assert found == [("input", 50), ("model", 50), ("store", 50)]


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (np.inf, "infinite")])
def test_one_row_that_is_not_finite_is_refused(rng, value, cause):
    model = streampca.fit(rng.random((50, 4)), 2)
    with pytest.raises(DataError, match=cause):
        model.transform(np.array([[1, value, 0, 0]]))


def test_every_float16_is_widened_exactly(rng):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    rows = rng.permutation(np.tile(values[np.isfinite(values)], 2)).reshape(-1, 8)
    assert_matches(streampca.fit(rows, 8), oracle(rows))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 6, 7, 15, 16])
def test_narrow_rows_that_end_within_a_slab(rng, width):
    rows = planted(rng, 5003, width, 0.5 ** np.arange(width)) + 3
    model, truth = streampca.fit(rows, width), oracle(rows)
    assert_matches(model, truth)
    np.testing.assert_allclose(model.transform(rows), truth.scores, atol=1e-9)


def test_scores_from_several_threads_keep_their_order(rng):
    rows = planted(rng, 60_000, 20, 0.7 ** np.arange(20))
    scores = streampca.fit(rows, 3).transform(rows)
    np.testing.assert_allclose(scores, oracle(rows).scores[:, :3], atol=1e-9)


@pytest.mark.parametrize("offset", [0, 1, 30, 1e4])
@pytest.mark.parametrize("n", [50, 40_000])
def test_float32_scores_lose_nothing_to_the_mean(rng, offset, n):
    rows = (planted(rng, n, 20, 0.8 ** np.arange(20)) + offset).astype(np.float32)
    model = streampca.fit(rows, 3)
    expected = (rows - model.mean) @ model.components.T
    np.testing.assert_allclose(model.transform(rows), expected, atol=3e-6)
    rows[n - 3, 4] = np.nan
    with pytest.raises(DataError, match=rf"row {n - 3}.* is missing"):
        model.transform(rows)

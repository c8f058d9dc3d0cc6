"""Exact fits against the oracle."""

import h5py
import numpy as np
import pytest
import zarr

import streampca
from streampca.errors import DataError
from tests.oracle import assert_matches, oracle, planted

both_methods = pytest.mark.parametrize("method", ["covariance", "svd"])


@both_methods
@pytest.mark.parametrize("n", [1000, 700_000])
@pytest.mark.parametrize(
    ("dtype", "offset", "rtol"), [("f4", 1e4, 1e-5), ("f8", 1e9, 1e-10), ("f8", 1e13, 1e-10)]
)
def test_an_offset_costs_no_accuracy(rng, method, n, dtype, offset, rtol):
    rows = (rng.standard_normal((n, 3)) * [3, 2, 1] + offset).astype(dtype)
    model = streampca.fit(np.array_split(rows, 7), 3, method=method)
    assert_matches(model, oracle(rows), rtol)
    np.testing.assert_allclose(model.explained_variance, [9, 4, 1], rtol=0.1)


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-5), ("f8", 1e-10)])
def test_sorted_and_drifting_rows_on_threads(rng, tmp_path, dtype, rtol):
    rows = rng.standard_normal((150_000, 40)) * np.geomspace(5, 1, 40) + 300
    rows = (rows + np.linspace(0, 9, len(rows))[:, None]).astype(dtype)
    np.save(tmp_path / "rows.npy", rows)
    model = streampca.fit(tmp_path / "rows.npy", 6, tmp_path / "out.zarr", workers=3)
    truth = oracle(rows)
    assert_matches(model, truth, rtol)
    assert (model.method, model.run["passes"], model.scores.dtype) == ("covariance", 2, dtype)
    np.testing.assert_allclose(model.mean, truth.mean, rtol=rtol / 1000)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :6], atol=200 * rtol)


@both_methods
@pytest.mark.parametrize("dtype", ["bool", "u1", "i1", ">i2", "i4", "i8", "u8", "f2", ">f8"])
def test_any_real_dtype(rng, method, dtype):
    kind = np.dtype(dtype).kind
    top = np.iinfo(dtype).max if kind in "iu" else 200
    rows = rng.random((500, 4)) * [1, 0.8, 0.6, 0.4] * top
    rows = rows > 60 if kind == "b" else rows.astype(dtype)
    assert_matches(streampca.fit(rows, 4, method=method), oracle(rows))


def test_a_great_many_ones_have_no_variance(tmp_path):
    ones = np.broadcast_to(np.float32(1), (20_000_000, 2))
    model = streampca.fit(ones, 2)
    assert model.mean.tolist() == [1, 1]
    assert model.explained_variance.tolist() == model.explained_variance_ratio.tolist() == [0, 0]
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(2), atol=1e-14)
    assert not streampca.fit(ones[:9], output=tmp_path / "o.zarr", whiten=True).scores[:].any()


@pytest.mark.parametrize("method", ["auto", "covariance", "svd"])
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e6), ("f4", 0), ("f4", 50)])
def test_null_directions_are_never_whitened(rng, tmp_path, method, dtype, offset):
    rows = (planted(rng, 200, 10, [4, 1]) + offset).astype(dtype)
    model = streampca.fit(rows, 10, tmp_path / "out.zarr", whiten=True, method=method)
    for scores in (model.scores[:], model.transform(rows)):
        np.testing.assert_allclose(scores[:, :2].std(axis=0, ddof=1), 1, rtol=1e-5)
        assert not scores[:, 2:].any()
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(model.inverse_transform(model.scores), rows, atol=1e-4)
    if (dtype, offset) == ("f8", 0):
        assert not model.explained_variance[2:].any()


@both_methods
@pytest.mark.parametrize(("dtype", "n"), [("f8", 300), ("f4", 300), ("f4", 600_000)])
def test_scaling_tells_a_constant_column_from_a_tiny_one(rng, method, dtype, n):
    rows = rng.standard_normal((n, 4)) * [1, 5, 0, 1e-20] + [0, 7, 0.1, 0]
    model = streampca.fit(rows.astype(dtype), 4, scale=True, method=method)
    assert model.total_variance == pytest.approx(3)
    assert model.explained_variance[3] == 0
    assert model.scale[2] == 1
    assert model.scale[3] == pytest.approx(1e-20, rel=0.1)
    truth = oracle(rows.astype(dtype), scale=True).variances
    np.testing.assert_allclose(model.explained_variance[:3], truth[:3], rtol=1e-9)
    scores = model.transform(rows.astype(dtype))
    np.testing.assert_allclose(scores[:, :3].var(axis=0, ddof=1, dtype="f8"), truth[:3], rtol=1e-5)


@both_methods
@pytest.mark.parametrize(("asked", "kept"), [(0.5, 1), (0.7, 2), (None, 4), ("all", 6), (1.0, 6)])
def test_the_count_may_be_a_fraction_or_all(rng, method, asked, kept):
    rows = planted(rng, 100, 6, [55, 20, 15, 6, 3, 1])
    assert streampca.fit(rows, asked, method=method).n_components == kept


def test_all_components_of_wide_data_end_with_a_null_one(rng):
    rows = rng.standard_normal((8, 30))
    for method in ("covariance", "svd"):
        model = streampca.fit(rows, "all", method=method)
        np.testing.assert_allclose(model.explained_variance[:7], oracle(rows).variances[:7])
        assert model.explained_variance[7:].tolist() == [0]


def test_signs_agree_across_methods_and_call_paths(rng, tmp_path):
    rows = planted(rng, 400, 300, np.geomspace(50, 0.1, 60))
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = rows
    truth = oracle(rows).components[:4]
    for source, options in [
        (rows, {"method": "covariance"}),
        (rows, {"method": "svd"}),
        (rows[::-1], {"method": "svd", "one_pass": True}),
        (tmp_path / "rows.h5", {}),
        (iter(np.split(rows, 40)), {}),
        (zarr.array(rows, chunks=(70, 64)), {}),
    ]:
        np.testing.assert_allclose(streampca.fit(source, 4, **options).components, truth, atol=1e-2)


def test_a_tie_in_size_makes_the_first_entry_positive():
    rows = np.outer([-2.0, -1, 0, 3], [-1, 1])
    assert streampca.fit(rows, 1).components[0] == pytest.approx([0.5**0.5, -(0.5**0.5)])


def test_files_of_several_formats_and_dtypes_stack_in_order(rng, tmp_path):
    rows = rng.integers(0, 100, (90, 2, 3))
    np.save(tmp_path / "part2.npy", np.asfortranarray(rows[:40].astype(">i2")))
    np.save(tmp_path / "part3.npy", rows[:0])
    with h5py.File(tmp_path / "part10.h5", "w") as file:
        file.create_dataset("x", data=rows[40:70], dtype="f4", chunks=(30, 1, 1), compression=4)
    zarr.create_array(tmp_path / "part11.zarr", data=rows[70:] * 1.0, chunks=(3, 2, 3))
    model = streampca.fit(tmp_path / "part*", 3, tmp_path / "out.zarr")
    truth = oracle(rows.reshape(90, 6))
    assert_matches(model, truth)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :3], atol=1e-9)


def test_scores_without_an_output_are_made_on_demand(rng):
    rows = rng.standard_normal((50, 4))
    model, changed = streampca.fit(rows, 2), streampca.fit(rows, 2)
    assert model.run["passes"] == 1
    scores = model.scores
    del model
    np.testing.assert_allclose(scores[10:20], oracle(rows).scores[10:20, :2])
    rows[3] = 0
    with pytest.raises(DataError, match="changed"):
        changed.scores[:]


@pytest.mark.parametrize(
    ("rows", "k", "message"),
    [
        (np.zeros((1, 3)), 1, "at least two rows, and there is 1"),
        (np.zeros((0, 3)), 1, "at least two rows, and there are none"),
        (np.eye(5, 3), 4, "Give -k 3 or less"),
        (np.eye(3, 5), 4, "Give -k 3 or less"),
        (np.eye(3) * 1e200, 2, "overflow"),
        (np.eye(3) * 1e-170 * [1, 2, 7], 2, "underflow"),
        (np.full((4, 2), np.nan), 1, "Every value"),
        ([np.eye(3), np.eye(4)], 2, "4 features, not 3"),
    ],
)
def test_data_that_cannot_be_fitted(rows, k, message):
    with pytest.raises(DataError, match=message):
        streampca.fit(rows, k)

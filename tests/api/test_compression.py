"""Scores in few bits, the choice of k by error, and rebuilding."""

import numpy as np
import pytest
import xarray as xr

import streampca
from streampca.errors import DataError
from tests.oracle import oracle, planted


@pytest.fixture
def rows(rng):
    return planted(rng, 3000, 30, np.geomspace(1e12, 1e8, 30)) + 5e6


def rmse(rows, rebuilt):
    return np.sqrt(np.nanmean(np.square(rows - rebuilt)))


@pytest.mark.parametrize(("dtype", "step"), [("int8", 1 / 254), ("int16", 2e-5), ("float16", 1e-3)])
@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}])
def test_nothing_is_clipped_and_the_error_is_as_reported(rows, tmp_path, dtype, step, options):
    rows[100] += 30 * (rows[100] - 5e6)
    rows[17, 3] = np.nan
    model = streampca.fit(
        rows, 12, tmp_path / "out.zarr", scores_dtype=dtype, missing="drop", **options
    )
    exact, scores = model.transform(rows), model.scores[:]
    assert np.isnan(scores[17]).all() and np.isfinite(np.delete(scores, 17, axis=0)).all()
    span = np.nanmax(exact, axis=0) - np.nanmin(exact, axis=0)
    assert (np.nanmax(np.abs(scores - exact), axis=0) <= 0.501 * step * span).all()
    rebuilt = streampca.reconstruct(model, tmp_path / "rebuilt.zarr").reconstruction[:]
    assert model.run["reconstruction_rmse"] == pytest.approx(rmse(rows, rebuilt), rel=1e-3)
    ideal = 8 * 30 / (12 * np.dtype(dtype).itemsize)
    assert 0.95 * ideal < model.run["compression_ratio"] < ideal
    stored = xr.open_zarr(tmp_path / "out.zarr")
    decoded = stored["scores"] * stored["scores_step"] + stored["scores_offset"]
    np.testing.assert_allclose(decoded / span, scores / span, atol=1e-6)


@pytest.mark.parametrize("scale", [False, True])
def test_max_rmse_keeps_the_fewest_components_that_meet_it(rows, tmp_path, scale):
    model = streampca.fit(rows, output=tmp_path / "out.zarr", max_rmse=5e4, scale=scale)
    fewer = streampca.reconstruct(model, tmp_path / "fewer.zarr", model.n_components - 1)
    assert model.run["reconstruction_rmse"] <= 5e4 < rmse(rows, fewer.reconstruction[:])


def test_an_error_that_the_dtype_cannot_meet_is_refused(rows, tmp_path):
    with pytest.raises(DataError, match="--scores-dtype"):
        streampca.fit(rows, output=tmp_path / "out.zarr", max_rmse=10, scores_dtype="int8")
    assert not (tmp_path / "out.zarr").exists()


def test_transform_cuts_a_model_either_way(rows, tmp_path):
    model, truth = streampca.fit(rows, 4, tmp_path / "model.zarr"), oracle(rows)
    for k in (2, 9):
        cut = streampca.transform(model, rows, tmp_path / f"{k}.zarr", n_components=k)
        np.testing.assert_allclose(cut.scores[:], truth.scores[:, :k], atol=1e-3)
        assert cut.noise_variance == pytest.approx(truth.variances[k:].mean())
    with pytest.raises(DataError, match="Give -k 4 or less"):
        streampca.reconstruct(model, tmp_path / "rebuilt.zarr", 5)
    with pytest.raises(DataError, match="no summary"):
        streampca.update(tmp_path / "2.zarr", rows[:9] + 1)


def test_a_score_too_large_for_float32_is_not_stored_as_infinity(rng, tmp_path):
    rows = rng.standard_normal((20, 2)) * 1e50
    with pytest.raises(DataError, match="--scores-dtype float64"):
        streampca.fit(rows, 1, tmp_path / "out.zarr", scores_dtype="float32")

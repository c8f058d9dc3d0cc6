"""Names, ids and coordinates, from the input to the store and back."""

import anndata
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from streampca.errors import DataError, OutputError
from tests.oracle import assert_matches, oracle


@pytest.fixture
def frame(rng):
    names = pd.Index([f"00{i}" for i in range(60)], name="user")
    return pd.DataFrame(rng.standard_normal((60, 4)) * [4, 3, 2, 1], names, list("abcd"))


def test_columns_are_matched_by_name_across_files_and_at_transform(frame, tmp_path):
    frame[:30].to_parquet(tmp_path / "1.parquet")
    frame[30:][list("dbca")].to_csv(tmp_path / "2.csv")
    inputs = [tmp_path / "1.parquet", tmp_path / "2.csv"]
    model, truth = streampca.fit(inputs, 2, tmp_path / "out.zarr", id_column="user"), oracle(frame)
    assert_matches(model, truth)
    stored = xr.open_zarr(tmp_path / "out.zarr")
    assert stored["feature"].values.tolist() == model.feature_names.tolist() == list("abcd")
    assert (
        stored["scores"]["sample_id"].values.tolist() == model.ids[:].tolist() == list(frame.index)
    )
    assert "sample" not in stored.indexes
    shuffled = frame.assign(extra=1.0, note="text")[["extra", *"cadb", "note"]]
    np.testing.assert_allclose(model.transform(shuffled), truth.scores[:, :2])
    np.testing.assert_allclose(model.transform(frame.to_numpy()), truth.scores[:, :2])
    with pytest.raises(DataError, match="lacks 'a'"):
        model.transform(frame.rename(columns={"a": "z"}))
    with pytest.raises(DataError, match="also has 'extra'"):
        streampca.fit([frame, shuffled], 2)


def test_a_weight_column_without_a_header_is_no_feature_at_transform(rng, tmp_path):
    rows, weights = rng.standard_normal((40, 3)), rng.integers(1, 4, 40)
    np.savetxt(tmp_path / "rows.csv", np.c_[weights, rows], delimiter=",")
    model = streampca.fit(tmp_path / "rows.csv", 2, weights="0")
    assert_matches(model, oracle(rows.repeat(weights, axis=0)))
    np.testing.assert_allclose(model.transform(tmp_path / "rows.csv"), model.transform(rows))


def test_columns_of_a_plain_array(rng, tmp_path):
    rows = rng.standard_normal((40, 6))
    np.save(tmp_path / "rows.npy", rows)
    model = streampca.fit(tmp_path / "rows.npy", 2, columns="1-4", exclude="3")
    truth = oracle(rows[:, [1, 2, 4]])
    assert_matches(model, truth)
    for same in (tmp_path / "rows.npy", rows, rows[:, [1, 2, 4]]):
        np.testing.assert_allclose(model.transform(same), truth.scores[:, :2])
    with pytest.raises(DataError, match="--id-column"):
        streampca.fit(rows, 2, id_column="0")


@pytest.mark.parametrize("layout", [scipy.sparse.csr_array, scipy.sparse.csc_matrix])
@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_sparse_data_is_centred_exactly(rng, layout, method):
    counts = rng.poisson(0.2, (100, 100))
    counts[:, 7] = 0
    model, truth = streampca.fit(layout(counts), 5, method=method), oracle(counts)
    assert_matches(model, truth)
    np.testing.assert_allclose(model.transform(layout(counts)), truth.scores[:, :5], atol=1e-5)


@pytest.mark.parametrize("layout", [scipy.sparse.csr_matrix, np.asarray])
def test_count_steps_and_the_mask_are_replayed_by_transform(rng, tmp_path, layout):
    counts = rng.poisson(rng.uniform(0.1, 3, 30), (80, 30)).astype(np.float32)
    counts[5] = 0
    cells = anndata.AnnData(layout(counts))
    cells.var_names = [f"gene{i}" for i in range(30)]
    cells.var["highly_variable"] = variable = np.arange(30) % 3 > 0
    cells.write_h5ad(tmp_path / "cells.h5ad")
    options = {"feature_mask": "highly_variable", "normalize_total": 100, "log1p": True}
    streampca.fit(tmp_path / "cells.h5ad", 4, tmp_path / "out.zarr", **options)
    model = streampca.load(tmp_path / "out.zarr")
    totals = np.maximum(counts.sum(axis=1, keepdims=True, dtype=float), 1)
    truth = oracle(np.log1p(100 * counts / totals)[:, variable])
    assert_matches(model, truth, 1e-5)
    assert model.feature_names.tolist() == list(cells.var_names[variable])
    for same in (cells[:, ::-1].copy(), layout(counts)):
        np.testing.assert_allclose(model.transform(same), truth.scores[:, :4], atol=1e-4)
    with pytest.raises(DataError, match="unfiltered counts"):
        model.transform(cells[:, variable].copy())
    counts[9, 4] = -1
    with pytest.raises(DataError, match=r"row 9, column 4 .* no count"):
        model.transform(layout(counts))


@pytest.fixture
def field(rng):
    values = rng.standard_normal((24, 5, 6)) + 280
    values[:, 1, 2:4] = np.nan
    coords = {
        "time": pd.date_range("2001-01-01", periods=24, freq="MS"),
        "lat": ("lat", np.linspace(-60, 80, 5), {"units": "degrees_north"}),
        "lon": np.arange(6) * 60.0,
        "mean": (("lat", "lon"), np.arange(30.0).reshape(5, 6)),
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst")


def test_a_grid_comes_back_with_its_coordinates(field, tmp_path):
    field[:12].to_netcdf(tmp_path / "1.nc")
    field[12:, ::-1].transpose("time", "lon", "lat").to_netcdf(tmp_path / "2.nc")
    model = streampca.fit(tmp_path / "*.nc", 23, tmp_path / "out.zarr", feature_weights="coslat")
    weights = np.sqrt(np.cos(np.radians(field["lat"].values))).repeat(6)
    rows = field.values.reshape(24, 30)
    sea = ~np.isnan(rows[0])
    truth = oracle(rows[:, sea], feature_weights=weights[sea])
    np.testing.assert_allclose(model.explained_variance, truth.variances[:23])
    for dataset in (xr.open_zarr(tmp_path / "out.zarr"), streampca.load(model.name).to_xarray()):
        maps = dataset["component_maps"]
        assert maps.dims == ("component", "lat", "lon")
        assert maps["lat"].attrs["units"] == "degrees_north"
        np.testing.assert_allclose(maps[0].values.ravel()[sea], truth.components[0])
        np.testing.assert_allclose(dataset["mean_map"], field.mean("time"))
    streampca.reconstruct(model, tmp_path / "rebuilt.zarr")
    rebuilt = xr.open_zarr(tmp_path / "rebuilt.zarr")["reconstruction"]
    np.testing.assert_allclose(rebuilt, field)
    np.testing.assert_array_equal(rebuilt["lon"], field["lon"])
    np.testing.assert_array_equal(rebuilt["sample_id"], field["time"])
    np.testing.assert_array_equal(model.ids[:], field["time"])


def test_another_grid_is_refused(field):
    with pytest.raises(DataError, match="coordinate 'lon' has other values"):
        streampca.fit(field, 2).transform(field.assign_coords(lon=field["lon"] + 1))


def test_new_values_behind_a_virtual_dataset_are_another_job(rng, tmp_path):
    with h5py.File(tmp_path / "real.h5", "w") as file:
        layout = h5py.VirtualLayout((20, 3), "f8")
        layout[:] = h5py.VirtualSource(file.create_dataset("x", data=rng.random((20, 3))))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    streampca.fit(tmp_path / "virtual.h5", 2, tmp_path / "out.zarr")
    with h5py.File(tmp_path / "real.h5", "r+") as file:
        file["x"][0] = 9
    with pytest.raises(OutputError, match="other input"):
        streampca.fit(tmp_path / "virtual.h5", 2, tmp_path / "out.zarr")


def test_labelled_weights_are_aligned(field, frame):
    by_latitude = np.sqrt(np.cos(np.radians(field["lat"])))
    everywhere = by_latitude * xr.ones_like(field[0]).drop_vars("time")
    expected = streampca.fit(field, 2, feature_weights="coslat").explained_variance
    for weights in (by_latitude, by_latitude[::-1], everywhere.T, everywhere[::-1]):
        model = streampca.fit(field, 2, feature_weights=weights)
        np.testing.assert_allclose(model.explained_variance, expected)
    with pytest.raises(DataError, match="shape"):
        streampca.fit(field, 2, feature_weights=everywhere.values.T)
    weights = pd.Series([1.0, 2, 3, 4], list("abcd"))
    model = streampca.fit(frame, 2, feature_weights=weights[::-1])
    assert_matches(model, oracle(frame, feature_weights=weights.to_numpy()))


def test_units_must_agree_and_come_back(field, tmp_path):
    first, second = field[:12].assign_attrs(units="m s**-1"), field[12:]
    model = streampca.fit([first, second.assign_attrs(units="m/s")], 2, tmp_path / "out.zarr")
    assert (
        streampca.reconstruct(model, tmp_path / "r.zarr").reconstruction.attrs["units"] == "m s**-1"
    )
    with pytest.raises(DataError, match="is in 'knots'"):
        streampca.load(tmp_path / "out.zarr").transform(second.assign_attrs(units="knots"))


def test_packed_land_without_a_fill_value_is_missing(field, tmp_path):
    with netCDF4.Dataset(tmp_path / "packed.nc", "w") as file:
        dims = [file.createDimension(*pair).name for pair in field.sizes.items()]
        packed = file.createVariable("sst", "i2", dims)
        packed.scale_factor, packed.add_offset = 0.001, 280.0
        packed[:] = np.ma.masked_array(field.fillna(280).values, field.isnull().values)
    assert streampca.fit(tmp_path / "packed.nc", 2).present.sum() == 28

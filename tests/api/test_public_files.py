"""Files written by other tools, through the whole job, against their published figures."""

import numpy as np
import pytest
import xarray as xr

import streampca
from streampca.errors import DataError

PENGUINS = "Culmen Length (mm),Culmen Depth (mm),Flipper Length (mm),Body Mass (g)"
COMPLETE_SCALED = {"missing": "drop", "scale": True}
FILES = {
    "wine.data": ({"columns": "1-13", "scale": True}, (178, 13), [4.70585, 2.496974, 1.446072]),
    "NCI60data.npy": ({"scale": True}, (64, 6830), [775.8157, 461.4486, 392.8508]),
    "mnist_5k.csv.gz": ({"exclude": "784"}, (5000, 784), [337853.4, 248167.9, 213324.1]),
    "Auto.data": (COMPLETE_SCALED, (392, 8), [5.375872, 0.9436633, 0.8116436]),
    "penguins_raw.csv": (
        {"columns": PENGUINS, **COMPLETE_SCALED},
        (342, 4),
        [2.753755, 0.7725168, 0.3652359],
    ),
    "10x_v3_filtered_feature_bc_matrix.h5": ({}, (1107, 507), [38.58403, 8.327351, 3.195893]),
    "anndataR_example.h5ad": (
        {"feature_mask": "highly_variable"},
        (50, 39),
        [0.93129, 0.8226369, 0.7864338],
    ),
    "anndata_v0.7.8.h5ad": ({}, (30, 20), [1.716107, 1.147781, 1.080303]),
    "hdf5plugin_blosc.h5": ({}, (100, 10000), [8.416667e14]),
    "matlab73_partial.mat": ({"dataset": "var1"}, (128, 128), [0.3718724, 0.3308498, 0.2960903]),
    "pytables_float.h5": ({"dataset": "float32"}, (5, 6), [15]),
    "pytables_smpl_f64be.h5": ({}, (6, 5), [17.5]),
    "ostia_monthly.nc": (
        {"dataset": "surface_temperature"},
        (54, 5721),
        [4221.754, 1581.763, 505.4194],
    ),
    "bcsd_obs_1999.nc": ({"dataset": "tas"}, (12, 2080), [112018.5, 177.9345, 94.01433]),
    "sub.nc": ({"dataset": "u"}, (10, 162), [281.353, 13.98374, 6.79253]),
    "byte_stream_split.zstd.parquet": ({}, (300, 2), [1.034301, 0.9728182]),
    "delta_binary_packed.parquet": ({}, (200, 66), [2.212933e37, 2.048875e37, 8.321205e36]),
    "fixed_length_decimal.parquet": ({}, (24, 1), [50]),
    "int32_with_null_pages.parquet": ({"missing": "drop"}, (725, 1), [1.520146e18]),
    "zarrjava_shard_index_start.zarr": ({}, (16, 256), [3.802836e8]),
    "zarrs_v2_array_blosc_F.zarr": ({}, (10, 10), [9166.667]),
    "pbmc68k_reduced.zarr.zip": ({}, (700, 765), [40.3512, 26.19698, 18.60411]),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", FILES)
def test_fit_transform_and_reconstruct(public_data, tmp_path, name):
    options, shape, variances = FILES[name]
    model = streampca.fit(public_data / name, len(variances), tmp_path / "fit.zarr", **options)
    assert (model.n_samples, model.present.sum()) == shape
    np.testing.assert_allclose(model.explained_variance, variances, rtol=2e-6)
    np.testing.assert_allclose(
        np.nanvar(model.scores[:], axis=0, ddof=1, dtype="f8"), variances, rtol=1e-5
    )
    again = streampca.transform(tmp_path / "fit.zarr", public_data / name, tmp_path / "again.zarr")
    np.testing.assert_allclose(again.scores[:], model.scores[:], atol=1e-5 * variances[0] ** 0.5)
    streampca.reconstruct(tmp_path / "again.zarr", tmp_path / "rebuilt.zarr")
    rebuilt = xr.open_zarr(tmp_path / "rebuilt.zarr")["reconstruction"]
    assert rebuilt.shape == (len(model.scores), *model.features.shape)


def test_published_ratios_and_deviations(public_data):
    wine = streampca.fit(public_data / "wine.data", 3, columns="1-13", scale=True)
    np.testing.assert_allclose(wine.explained_variance_ratio, [0.36198848, 0.1920749, 0.11123631])
    genes = streampca.fit(public_data / "NCI60data.npy", 3, scale=True)
    np.testing.assert_allclose(genes.explained_variance**0.5, [27.8535, 21.48136, 19.82046], 2e-6)


@pytest.mark.parametrize(
    "name", ["anndata_v0.11.4.h5ad", "matlab73_complex.mat", "list_columns.parquet"]
)
def test_files_that_cannot_be_fitted(public_data, name):
    with pytest.raises(DataError, match=name):
        streampca.fit(public_data / name, 1)

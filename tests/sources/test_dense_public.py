import numpy as np
import pytest

from streampca.errors import DataError
from tests.sources.contract import read_all
from tests.sources.dense_cases import open_one


@pytest.mark.parametrize(
    ("file", "dataset", "shape", "variances"),
    [
        ("NCI60data.npy", None, (64, 6830), [775.8157, 461.4486, 392.8508]),
        ("hdf5plugin_blosc.h5", None, (100, 10000), [8.416667e14]),
        ("matlab73_partial.mat", "var1", (128, 128), [0.3718724, 0.3308498, 0.2960903]),
        ("pytables_float.h5", "float32", (5, 6), [15]),
        ("pytables_float.h5", "longdouble", (5, 6), [15]),
        ("pytables_smpl_f64be.h5", None, (6, 5), [17.5]),
        ("zarrjava_shard_index_start.zarr", None, (16, 256), [3.802836e8]),
        ("zarrs_v2_array_blosc_F.zarr", None, (10, 10), [9166.667]),
    ],
)
def test_published_variances(public_data, file, dataset, shape, variances):
    values = read_all(open_one(public_data / file, dataset=dataset))[0].astype(float)
    assert values.shape == shape
    values -= values.mean(axis=0)
    if file.startswith("NCI60"):
        values /= values.std(axis=0, ddof=1)
    found = np.linalg.svd(values, compute_uv=False) ** 2 / (len(values) - 1)
    np.testing.assert_allclose(found[: len(variances)], variances, rtol=1e-6)


def test_matlab_complex(public_data):
    with pytest.raises(DataError, match="complex numbers"):
        open_one(public_data / "matlab73_complex.mat")

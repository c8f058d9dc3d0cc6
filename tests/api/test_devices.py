"""The device path against the oracle: on array-api-strict's devices, and on a GPU if there is one.

array-api-strict refuses to mix devices or to turn their arrays into numpy's unasked, so a step
that leaves the array API fails here.
"""

from dataclasses import dataclass, field

import array_api_strict
import numpy as np
import pytest

import streampca
from streampca.devices import ArrayApiDevice, CudaDevice
from streampca.errors import DataError, StreamPCAError
from tests.oracle import assert_matches, oracle, planted


@dataclass(frozen=True)
class Counted(ArrayApiDevice):
    rows: list = field(default_factory=list)

    def put(self, values):
        self.rows.append(len(values))
        return super().put(values)


def has_gpu():
    try:
        CudaDevice().check()
    except StreamPCAError:
        return False
    return True


@pytest.fixture(params=["strict", "cuda"])
def device(request):
    if request.param == "strict":
        return ArrayApiDevice("array_api_strict", 1)
    if not has_gpu():
        pytest.skip("there is no GPU")
    return CudaDevice()


def test_every_read_goes_through_the_device(rng, tmp_path):
    device = Counted("array_api_strict", 2)
    rows = planted(rng, 500, 400, np.geomspace(9, 1e-3, 50))
    for method in ("covariance", "svd"):
        device.rows.clear()
        model = streampca.fit(rows, 3, tmp_path / f"{method}.zarr", method=method, device=device)
        # The first block is the check of the device's precision.
        assert sum(device.rows[1:]) == model.run["passes"] * len(rows)


@pytest.mark.parametrize(
    ("dtype", "offset", "rtol"),
    [("f4", 1e4, 1e-5), ("f8", 1e9, 1e-10), ("u1", 99, 1e-5), ("f2", 0, 1e-5)],
)
def test_covariance_and_scores(device, rng, tmp_path, dtype, offset, rtol):
    rows = (rng.standard_normal((70_001, 30)) * np.geomspace(20, 4, 30) + offset).astype(dtype)
    model = streampca.fit(np.array_split(rows, 3), 5, tmp_path / "out.zarr", device=device)
    truth = oracle(rows)
    assert_matches(model, truth, rtol)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :5], atol=max(1e3 * rtol, 1e-6))


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_every_option_gives_what_the_cpu_gives(device, rng, tmp_path, method, missing):
    rows = planted(rng, 600, 300, np.geomspace(900, 1, 9)) + 0.1 * rng.standard_normal((600, 300))
    rows[::17, 5] = rows[:, 8] = np.nan
    options = {
        "method": method,
        "missing": missing,
        "weights": np.resize([1, 2, 0], 600),
        "feature_weights": np.r_[0, rng.uniform(1, 2, 299)],
        "half_life": 500,
        "tolerance": 1e-8,
        "scale": True,
        "whiten": True,
        "diagnostics": True,
    }
    ours = streampca.fit(np.split(rows, 3), 4, tmp_path / "device.zarr", device=device, **options)
    cpu = streampca.fit(rows, 4, tmp_path / "cpu.zarr", **options)
    np.testing.assert_allclose(ours.explained_variance, cpu.explained_variance, rtol=1e-8)
    np.testing.assert_allclose(ours.scores[:], cpu.scores[:], atol=1e-4)
    for name, values in cpu.diagnostics.items():
        np.testing.assert_allclose(ours.diagnostics[name][:], values[:], rtol=1e-4)


def test_a_truncated_float32_fit(device, rng):
    rows = planted(rng, 800, 2600, 100 / np.arange(1, 513) ** 1.4, np.float32)
    model = streampca.fit(rows, 10, method="svd", device=device)
    assert_matches(model, oracle(rows), 1e-2, vectors=False)


def test_the_precision_rule_holds(device, rng):
    rows = planted(rng, 110_000, 20, np.geomspace(1, 1e-12, 20), np.float32)
    model = streampca.fit(rows, 20, device=device)
    np.testing.assert_allclose(model.explained_variance, oracle(rows).variances, rtol=1e-4)


def test_a_bad_value_is_named(device, rng):
    rows = rng.standard_normal((50, 4))
    rows[7, 2] = np.inf
    with pytest.raises(DataError, match="row 7, column 2"):
        streampca.fit(rows, 2, device=device)


def test_an_array_on_the_device_is_a_source(device, rng):
    rows = rng.standard_normal((4, 50, 3))
    model = streampca.fit(device.put(rows), 2, sample_axis=1)
    assert_matches(model, oracle(rows.transpose(1, 0, 2).reshape(50, 12)))


def test_a_device_that_rounds_its_inputs_as_tf32_does_is_refused():
    class Coarse(ArrayApiDevice):
        def put(self, values):
            return array_api_strict.asarray(values.astype(np.float16).astype(np.float32))

    with pytest.raises(StreamPCAError, match="TF32"):
        streampca.fit(np.eye(3), 1, device=Coarse("array_api_strict"))


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error():
    with pytest.raises(StreamPCAError, match="--device cuda"):
        streampca.fit(np.eye(3), 1, device="cuda")

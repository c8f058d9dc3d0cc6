"""What other readers see in a store, and that stores of every format still open."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import streampca
from streampca.errors import DataError
from tests.oracle import assert_matches, oracle

FROZEN = Path(__file__).parent / "frozen"


def frozen_rows():
    """What the frozen stores were fitted to. Plain arithmetic, so that it never changes."""
    i = np.arange(12.0)[:, None]
    return (i * [3, 5, 7, 11]) ** 2 % 13 * [4, 3, 2, 1]


@pytest.fixture
def rows(rng):
    return rng.standard_normal((50, 5)) * [5, 4, 3, 2, 1]


@pytest.mark.filterwarnings("error")
def test_zarr_and_xarray_read_a_store_unaided(rows, tmp_path):
    model, truth = streampca.fit(rows, 2, tmp_path / "out.zarr"), oracle(rows)
    group, dataset = zarr.open_group(tmp_path / "out.zarr"), xr.open_zarr(tmp_path / "out.zarr")
    expected = {
        "components": (("component", "feature"), truth.components[:2]),
        "explained_variance": (("component",), truth.variances[:2]),
        "explained_variance_ratio": (("component",), truth.variances[:2] / truth.variances.sum()),
        "singular_values": (("component",), np.sqrt(49 * truth.variances[:2])),
        "mean": (("feature",), truth.mean),
        "scale": (("feature",), np.ones(5)),
        "scores": (("sample", "component"), truth.scores[:, :2]),
    }
    for name, (dims, values) in expected.items():
        assert dataset[name].dims == dims
        np.testing.assert_allclose(dataset[name], values)
        np.testing.assert_allclose(group[name][:], values)
    root = group.attrs["streampca"]
    assert (root["format"], root["n_samples"], root["model_id"]) == (1, 50, model.id)
    assert root["total_variance"] == pytest.approx(truth.variances.sum())
    assert root["noise_variance"] == pytest.approx(truth.variances[2:].mean())
    assert group["scores"].attrs["model_id"] == model.id
    assert group["inputs/rows"][:].tolist() == [[0, 50]]
    for document in (tmp_path / "out.zarr").rglob("zarr.json"):
        json.loads(document.read_text(), parse_constant=pytest.fail)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
@pytest.mark.parametrize("ids", ["str", "uint8", "float32", "datetime64[s]", "timedelta64[s]"])
def test_the_metadata_is_what_zarr_would_write(rows, tmp_path, dtype, ids):
    def described():
        members = zarr.open_group(tmp_path / "out.zarr").members(max_depth=None)
        return {name: repr(member.metadata) for name, member in members}

    frame = pd.DataFrame(rows, columns=list("abcde")).assign(key=np.arange(50).astype(ids))
    streampca.fit(frame, 2, tmp_path / "out.zarr", id_column="key", scores_dtype=dtype)
    ours = described()
    zarr.consolidate_metadata(tmp_path / "out.zarr")
    assert ours == described()
    assert {"sample_id", "summary/inputs/name"} < ours.keys()


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b + b"0", lambda b: b"?" + b[1:]])
def test_a_damaged_chunk_is_refused(rows, tmp_path, damage):
    streampca.fit(rows, 2, tmp_path / "out.zarr")
    chunk = tmp_path / "out.zarr/mean/c.0"
    chunk.write_bytes(damage(chunk.read_bytes()))
    with pytest.raises(DataError, match=r"mean/c\.0 fails its checksum"):
        streampca.load(tmp_path / "out.zarr")


@pytest.mark.parametrize("name", ["covariance", "svd"])
def test_frozen_stores_of_format_1_open_whole(name, tmp_path):
    rows = frozen_rows()
    store = shutil.copytree(FROZEN / "format-1" / f"{name}.zarr", tmp_path / "frozen.zarr")
    model, truth = streampca.load(store), oracle(rows)
    assert streampca.info(store)["method"] == name
    assert model.id == model.scores.model_id
    assert_matches(model, truth)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :2], atol=1e-3)
    assert model.feature_names.tolist() == ["a", "b", "c", "d"]
    assert model.ids[:].tolist() == [f"row {i}" for i in range(12)]
    more = np.vstack([rows, rows[:5] + 1])
    updated = streampca.update(store, more[12:], n_components=4)
    np.testing.assert_allclose(updated.explained_variance, oracle(more).variances)
    assert streampca.update(store, FROZEN / "rows.csv").run["n_repeated_inputs"] == 1


def test_a_frozen_store_with_gaps_is_refilled_by_an_update():
    rows = frozen_rows()
    updated = streampca.update(FROZEN / "format-1" / "gaps.zarr", rows[4:])
    rows[1, 2] = np.delete(rows[:, 2], 1).mean()
    np.testing.assert_allclose(updated.explained_variance, oracle(rows).variances[:2])


def test_a_later_format_is_refused(rows, tmp_path):
    streampca.fit(rows, 2, tmp_path / "out.zarr")
    root = tmp_path / "out.zarr" / "zarr.json"
    root.write_text(root.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(DataError, match=r"format 2.*Upgrade"):
        streampca.load(tmp_path / "out.zarr")


@pytest.mark.parametrize(
    "key",
    [
        7, -1, slice(3, 9), slice(None, None, -7), slice(9, 3), (4, 1), (slice(None), 1),
        (Ellipsis, 0), [9, 2, 9], ([1, 2], [0, 2]), np.arange(50) % 3 == 0, [],
    ],
)  # fmt: skip
def test_scores_slice_as_an_array_does(rows, tmp_path, key):
    model = streampca.fit(rows, 3, tmp_path / "out.zarr", scores_dtype="int16")
    np.testing.assert_array_equal(model.scores[key], np.asarray(model.scores)[key], strict=True)


def test_scores_of_a_replaced_store_are_not_taken_for_the_old_ones(rows, tmp_path):
    old = streampca.fit(rows, 2, tmp_path / "out.zarr")
    scores = old.scores
    streampca.fit(rows[::-1], 2, tmp_path / "out.zarr", overwrite=True)
    with pytest.raises(DataError, match="replaced"):
        scores[:5]

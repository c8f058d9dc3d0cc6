"""Whole jobs on a cluster."""

import json
import os
import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca
from streampca.errors import ClusterError, DataError
from streampca.sources import base
from streampca.sources import dask as dask_source
from tests.oracle import oracle, planted
from tests.runners.works import events, traced

needs_proc = pytest.mark.skipif(not Path("/proc/self/cwd").is_dir(), reason="needs /proc")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(base, "PART_BYTES", 2**16)
    monkeypatch.setattr(dask_source, "PART_BYTES", 2**16)


@pytest.fixture
def rows(rng):
    return rng.standard_normal((40_000, 6)) * np.linspace(3, 1, 6) + 5


@pytest.fixture
def path(rows, tmp_path):
    np.save(tmp_path / "rows.npy", rows)
    return tmp_path / "rows.npy"


@pytest.fixture
def default_client(client):
    with dask.config.set(scheduler=client):
        yield client


def check_fit(model, rows):
    truth, count = oracle(rows), model.n_components
    np.testing.assert_allclose(model.explained_variance, truth.variances[:count], rtol=1e-9)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :count], atol=1e-8)


def test_fit_update_transform_and_reconstruct(client, rows, path, tmp_path):
    model = streampca.fit(path, "all", tmp_path / "fit.zarr", scheduler=client)
    check_fit(model, rows)
    assert pickle.loads(pickle.dumps(model)).id == model.id
    scored = streampca.transform(
        model, path, tmp_path / "int16.zarr", scheduler=client, scores_dtype="int16"
    )
    np.testing.assert_allclose(scored.scores[:], model.scores[:], atol=1e-3)
    rebuilt = streampca.reconstruct(model, tmp_path / "rebuilt.zarr", scheduler=client)
    np.testing.assert_allclose(rebuilt.reconstruction[:], rows)
    np.save(tmp_path / "more.npy", 2 * rows)
    updated = streampca.update(model, tmp_path / "more.npy", scheduler=client)
    truth = oracle(np.vstack([rows, 2 * rows]))
    np.testing.assert_allclose(updated.explained_variance, truth.variances)
    assert not [*tmp_path.glob(".*"), *tmp_path.rglob("*.token")]


def test_a_truncated_fit_is_polished(client, rng, tmp_path):
    rows = planted(rng, 3000, 200, 0.9 ** np.arange(200))
    np.save(tmp_path / "wide.npy", rows)
    model = streampca.fit(
        tmp_path / "wide.npy", 5, tmp_path / "out.zarr", method="svd", scheduler=client
    )
    np.testing.assert_allclose(model.explained_variance, 0.9 ** np.arange(5), rtol=1e-2)
    np.testing.assert_allclose(model.scores[:], model.transform(rows), atol=1e-8)


def test_text_with_ids_and_dropped_rows(client, rows, tmp_path, monkeypatch):
    # To name a line, a worker cuts the file into parts again, and must cut as we do.
    monkeypatch.undo()
    table = pd.DataFrame(rows[:9000], columns=list("abcdef"))
    table.loc[7000, "c"] = np.nan
    table["user"] = [f"u{i}" for i in range(len(table))]
    for shard in range(3):
        table[3000 * shard : 3000 * (shard + 1)].to_csv(tmp_path / f"{shard}.csv", index=False)
    inputs, options = str(tmp_path / "*.csv"), {"id_column": "user", "scheduler": client}
    with pytest.raises(DataError) as on_threads:
        streampca.fit(inputs, 2, id_column="user")
    with pytest.raises(DataError) as on_cluster:
        streampca.fit(inputs, 2, tmp_path / "out.zarr", **options)
    assert str(on_cluster.value) == str(on_threads.value)
    model = streampca.fit(inputs, 2, tmp_path / "out.zarr", missing="drop", **options)
    truth = oracle(np.delete(rows[:9000], 7000, axis=0))
    np.testing.assert_allclose(np.delete(model.scores[:], 7000, 0), truth.scores[:, :2], atol=1e-8)
    assert model.ids[:].tolist() == table.user.tolist()


def test_what_workers_cannot_read_runs_here(rows, tmp_path, capsys):
    for name, source in (("the array", rows), ("the batches", iter(np.split(rows, 4)))):
        unread = str(tmp_path / "scheduler.json")
        check_fit(streampca.fit(source, 2, tmp_path / f"{name}.zarr", scheduler=unread), rows)
        assert f"Only this process can read {name}" in capsys.readouterr().err


@needs_proc
def test_workers_must_see_the_same_files(loopback, client, rows, path, tmp_path, monkeypatch):
    """This path leads each process to its own working directory, as to a disk of its own."""
    monkeypatch.chdir(tmp_path)
    own, worker = "/proc/self/cwd", r"The worker tcp://127.0.0.1:\d+"
    with pytest.raises(ClusterError, match=f"{worker} cannot read the input {own}/rows.npy"):
        streampca.fit(f"{own}/rows.npy", 2, scheduler=client)
    np.save(loopback.folder / "rows.npy", rows[::-1])
    with pytest.raises(ClusterError, match=f"{worker} finds other data at {own}/rows.npy"):
        streampca.fit(f"{own}/rows.npy", 2, scheduler=client)
    options = {"scheduler": client, "scratch": f"{own}/scratch"}
    with pytest.raises(ClusterError, match=f"{worker} cannot write to .*{own}/scratch"):
        streampca.fit(path, 2, "out.zarr", scores_dtype="int8", **options)
    # Checkpoints alone are the client's affair.
    check_fit(streampca.fit(path, 2, "out.zarr", **options), rows)


def test_workers_must_share_the_output(client, path, tmp_path):
    """Each process has a memory:// of its own."""
    with pytest.raises(ClusterError, match=r"cannot write to .*memory://private/out\.zarr"):
        streampca.fit(path, 2, "memory://private/out.zarr", scheduler=client, scratch=str(tmp_path))


@pytest.mark.parametrize("unknown", [False, True])
def test_a_dask_array_is_computed_once_a_pass_on_the_workers(
    default_client, rows, tmp_path, unknown
):
    array = da.from_array(rows, (5000, 4)).map_blocks(traced, tmp_path, meta=rows[:0])
    array, rows = array / array.std(), rows / rows.std()
    if unknown:
        array, rows = array[array[:, 0] > 2], rows[rows[:, 0] > 2]
    check_fit(streampca.fit(array, 3, tmp_path / "out.zarr"), rows)
    names, processes = zip(*events(tmp_path, "chunk"), strict=True)
    assert len(set(names)) == 16 and set(Counter(names).values()) == {2}
    assert os.getpid() not in processes


def test_persisted_chunks_are_used_and_left_in_place(client, rows, tmp_path):
    array = da.from_array(rows, (40_000, 1)).map_blocks(traced, tmp_path, meta=rows[:0])
    array = client.persist(array)
    check_fit(streampca.fit(array, 3, tmp_path / "out.zarr"), rows)
    model = streampca.fit(array, 3)
    check_fit(model, rows)
    scores = client.compute(model.transform(array)).result()
    np.testing.assert_allclose(scores, model.scores[:], atol=1e-10)
    assert len(events(tmp_path, "chunk")) == 6


def test_a_persisted_data_frame(client, rows, tmp_path):
    table = pd.DataFrame(rows[:900], columns=list("abcdef")).assign(name="text")
    frame = client.persist(dd.from_pandas(table, npartitions=3))
    check_fit(streampca.fit(frame, 3, tmp_path / "out.zarr"), rows[:900])


def test_xarray_over_dask(client, rows, tmp_path):
    array = da.from_array(rows, 5000).map_blocks(traced, tmp_path, meta=rows[:0])
    grid = xr.DataArray(array, dims=("time", "x"), coords={"time": np.arange(len(rows)) * 2})
    model = streampca.fit(grid, 3, tmp_path / "out.zarr", scheduler=client)
    check_fit(model, rows)
    assert model.ids[-1] == 2 * len(rows) - 2
    assert os.getpid() not in dict(events(tmp_path, "chunk")).values()


def test_a_shuffled_data_frame(default_client, rows, tmp_path):
    table = pd.DataFrame(rows[:4000], columns=list("abcdef")).assign(key=np.arange(4000)[::-1])
    frame = dd.from_pandas(table, npartitions=4).set_index("key", divisions=[0, 900, 2000, 3999])
    model = streampca.fit(frame, 3, tmp_path / "out.zarr")
    check_fit(model, rows[:4000][::-1])
    assert model.ids[:].tolist() == list(range(4000))
    np.testing.assert_allclose(model.transform(frame), model.scores[:], atol=1e-10)


def test_faults_of_a_graph(client, rows, tmp_path):
    array = da.from_array(rows, 5000)
    with pytest.raises(DataError, match="Computing the dask array failed with ZeroDivisionError"):
        streampca.fit(array.map_blocks(lambda c: 1 / 0, meta=rows[:0]), 2, scheduler=client)
    noisy = array.map_blocks(lambda c: c + np.random.default_rng().random(), meta=rows[:0])
    with pytest.raises(DataError, match="the dask array changed"):
        streampca.fit(noisy, 2, tmp_path / "out.zarr", scheduler=client)


def test_a_local_cluster_from_the_command_line_is_quiet(rng, tmp_path):
    pytest.importorskip("distributed")
    rows = rng.standard_normal((9000, 4)) * [4, 3, 2, 1]
    for shard, values in enumerate(np.split(rows, 3)):
        np.save(tmp_path / f"{shard}.npy", values)
    command = "fit *.npy -o out.zarr -k 2 --scheduler local --workers 2 --quiet --json"
    done = subprocess.run(
        [sys.executable, "-m", "streampca", *command.split()], cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads(done.stdout)["n_samples"] == 9000
    check_fit(streampca.load(tmp_path / "out.zarr"), rows)

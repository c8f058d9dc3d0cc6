import json
import lzma
import subprocess
import sys

import numpy as np
import pytest

import streampca
from streampca.errors import DataError, OutputError, UsageError
from tests.oracle import oracle
from tests.s3_server import bucket, s3  # noqa: F401

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
csv = pytest.importorskip("pyarrow.csv")

TEXTS = ["007", "", "NA", 'a "b", c', "two\r\nlines", " 温度 ", "=1+1", "tab\there"]


def fitted(folder, ids=None, name="user", **options):
    rows = np.random.default_rng(0).standard_normal((8, 3)) * [1e-7, 1, 1e3]
    columns = {"a": rows[:, 0], "b": rows[:, 1], "c": [*rows[:2, 2], None, *rows[3:, 2]]}
    if ids is not None:
        columns[name], options["id_column"] = ids, name
    return streampca.fit(pa.table(columns), 2, folder / "m.zarr", missing="drop", **options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("export"), TEXTS, diagnostics=True)


@pytest.fixture(scope="module")
def long_store(tmp_path_factory):
    rows = np.random.default_rng(0).standard_normal((300_000, 3)) * [3, 2, 1]
    path = tmp_path_factory.mktemp("export") / "long.zarr"
    streampca.fit(rows, 2, path)
    return path, rows


@pytest.mark.parametrize(
    "name",
    ["t.parquet", "T.PQ", "t.csv", "t.tsv", "t.CSV.GZ", "t.csv.bz2", "t.csv.xz", "t.csv.zst"],
)
def test_values_come_back_exactly(model, tmp_path, name):
    output = tmp_path / name
    facts = streampca.export(model, output)
    assert facts == {"n_exported": 8, "output": str(output), "model_id": model.id}
    if "sv" in name.lower():
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(output.suffix.lower())
        table = csv.read_csv(
            lzma.open(output) if ".xz" in name else pa.input_stream(output, codec),  # noqa: SIM115
            parse_options=csv.ParseOptions(
                delimiter="\t" if "tsv" in name else ",", newlines_in_values=True
            ),
            convert_options=csv.ConvertOptions(column_types={"model_id": pa.string()}),
        )
    else:
        table = pq.read_table(output)
    expected = dict(zip(["PC1", "PC2"], model.scores[:].T, strict=True)) | model.diagnostics
    assert table.column_names == ["user", *expected, "model_id"]
    assert table["user"].to_pylist() == TEXTS
    assert table["model_id"].to_pylist() == [model.id] * 8
    for column, values in expected.items():
        assert table[column].to_pylist() == [*values[:2], None, *values[3:]]

    # The same job again is done already; another's file is refused at its first difference.
    version = output.stat().st_mtime_ns
    assert streampca.export(model, output) == facts
    assert output.stat().st_mtime_ns == version
    for other in (output.read_bytes()[:-1], output.read_bytes() + b"x", b"mine", b""):
        output.write_bytes(other)
        with pytest.raises(OutputError, match="--overwrite"):
            streampca.export(model, output)
        assert output.read_bytes() == other
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(8, dtype=np.int32),
        np.uint64(2**64 - 9) + np.arange(8, dtype=np.uint64),
        np.datetime64("2026-01-01T00:00:00.000001") + np.arange(8).astype("m8[us]"),
    ],
    ids=["int32", "uint64", "time"],
)
def test_ids_keep_their_type_and_even_a_name_of_ours(tmp_path, ids):
    model = fitted(tmp_path, ids, "model_id", scores_dtype="int8")
    streampca.export(model, tmp_path / "t.parquet")
    table = pq.read_table(tmp_path / "t.parquet")
    assert table.column_names == ["model_id", "PC1", "PC2", "streampca_model_id"]
    np.testing.assert_array_equal(table["model_id"].to_numpy(), ids, strict=True)
    np.testing.assert_array_equal(table["PC2"].to_numpy(), model.scores[:, 1], strict=True)


def test_many_chunks_stay_in_order_from_the_command_line(long_store, tmp_path):
    store, rows = long_store
    command = [sys.executable, "-m", "streampca", "export", store, "-o", tmp_path / "t.csv"]
    done = subprocess.run([*command, "--json"], capture_output=True, check=True)
    assert json.loads(done.stdout)["n_exported"] == len(rows)
    table = csv.read_csv(tmp_path / "t.csv")
    np.testing.assert_array_equal(table["row"], np.arange(len(rows)))
    np.testing.assert_allclose(table["PC2"], oracle(rows).scores[:, 1], atol=1e-9)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_failure_halfway_leaves_the_old_file(tmp_path, rng, name):
    model = streampca.fit(rng.standard_normal((140_000, 2)), 1, tmp_path / "m.zarr")
    (tmp_path / "m.zarr/scores/c.1.0").unlink()
    (tmp_path / name).write_text("old")
    with pytest.raises(DataError, match="damaged"):
        streampca.export(model, tmp_path / name, overwrite=True)
    assert (tmp_path / name).read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.zarr", name]


def test_overwrite_keeps_a_private_file_private(model, tmp_path):
    (output := tmp_path / "t.csv").touch(0o600)
    streampca.export(model, output, overwrite=True)
    assert output.read_text().startswith('"user","PC1"')
    assert output.stat().st_mode & 0o777 == 0o600


def test_refusals(model, tmp_path):
    (tmp_path / "link").symlink_to(model.store.location.address)
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    for output, error, words in [
        (None, UsageError, "needs an output"),
        (tmp_path / "t.xlsx", UsageError, r"\.parquet"),
        (tmp_path / "link/scores/t.csv", OutputError, "inside a store"),
        (tmp_path / "folder.csv", OutputError, "not a file"),
        (tmp_path / "file/t.csv", OutputError, "Cannot write"),
    ]:
        with pytest.raises(error, match=words):
            streampca.export(model, output, overwrite=True)
    with pytest.raises(DataError, match="no scores"):
        streampca.export(fitted(tmp_path, scores=False), tmp_path / "t.csv")


def test_object_storage(long_store, bucket, tmp_path):  # noqa: F811
    store, rows = long_store
    remote, url = bucket.upload(store), f"{bucket.url}/t.parquet"
    for _ in range(2):
        streampca.export(remote, url)
    assert pq.read_table(url.removeprefix("s3://"), filesystem=bucket.filesystem).num_rows == len(
        rows
    )
    with pytest.raises(OutputError, match="inside a store"):
        streampca.export(remote, f"{remote}/t.csv")
    with pytest.raises(OutputError, match="Cannot write"):
        streampca.export(store, f"{bucket.url}-absent/t.csv")

    bucket.filesystem.rm(f"{remote}/scores/c.2.0")
    with pytest.raises(DataError, match="damaged"):
        streampca.export(remote, f"{bucket.url}/broken.csv")
    assert not bucket.filesystem.exists(f"{bucket.url}/broken.csv")
    assert not bucket.filesystem.list_multipart_uploads(bucket.url.removeprefix("s3://"))

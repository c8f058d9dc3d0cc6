import functools
import gc
import http.server
import shutil
import threading

import h5py
import numpy as np
import pytest
import zarr

from streampca.errors import DataError
from streampca.location import Location, redact
from streampca.sources import hdf5
from streampca.sources.base import Request
from streampca.sources.inputs import locate, open_inputs
from tests.s3_server import bucket, s3  # noqa: F401
from tests.sources.contract import check_source, read_all
from tests.sources.dense_cases import counting, open_one

# ruff: noqa: F811 (a test's argument is named after the imported fixture)

VALUES = counting(40, 2000)


def write(directory, layout):
    path = directory / f"x.{layout.split()[0]}"
    if path.suffix == ".npy":
        np.save(path, np.asarray(VALUES, order=layout[-1]))
    elif path.suffix == ".h5":
        chunks = {"h5": None, "h5 gzip": (16, 500), "h5 tiny": (2, 100)}[layout]
        with h5py.File(path, "w") as root:
            root.create_dataset("X", data=VALUES, chunks=chunks, compression=chunks and "gzip")
    else:
        shards = (40, 2000) if "sharded" in layout else None
        zarr.create_array(path, name="X", data=VALUES, chunks=(20, 2000), shards=shards)
        if "zip" in layout:
            return directory / shutil.make_archive(str(path), "zip", path)
    return path


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("streampca.retrying._RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def web(tmp_path):
    """Python's own web server, which ignores Range headers."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    "layout", ["npy C", "npy F", "h5", "h5 gzip", "h5 tiny", "zarr", "zarr sharded", "zarr zip"]
)
def test_formats(bucket, tmp_path, layout):
    check_source(open_one(bucket.upload(write(tmp_path, layout))), VALUES)


@pytest.mark.parametrize("layout", ["npy C", "h5 gzip", "h5 tiny", "zarr sharded"])
def test_passing_errors_are_retried(bucket, tmp_path, layout):
    source = open_one(bucket.upload(write(tmp_path, layout)))
    bucket.server.faults.extend(["409 Conflict"] * 2)
    np.testing.assert_array_equal(read_all(source)[0], VALUES)
    assert not bucket.server.faults
    bucket.server.faults.extend(["409 Conflict"] * 100)
    with pytest.raises(DataError, match="Cannot read s3://"):
        read_all(source)


def test_a_glob_costs_one_request_a_file(bucket, tmp_path):
    (tmp_path / "d").mkdir()
    for number in range(30):
        np.save(tmp_path / f"d/{number}.npy", np.full((2, 3), number))
    url = bucket.upload(tmp_path / "d")
    bucket.server.requests.clear()
    sources = open_inputs(f"{url}/*.npy", Request())
    stamps = {source.location.stamp() for source in sources}
    assert len(stamps) == 30
    assert len(bucket.server.requests) <= 30 + 6
    assert [read_all(source)[0][0, 0] for source in sources] == list(range(30))


def test_directories(bucket):
    data = ["d/k=2/a.parquet", "d/k=10/a.parquet", "d/run[1].npy", "d/store/zarr.json"]
    for key in [*data, "d/_SUCCESS", "d/store/c/0"]:
        bucket.filesystem.pipe(f"{bucket.url}/{key}", b"?")
    expected = [f"{bucket.url}/{key.removesuffix('/zarr.json')}" for key in data]
    for given in ("", "/d", "/d/", "/d/*", "/**"):
        assert [found.name for found in locate([bucket.url + given])] == expected
    assert [found.name for found in locate([expected[2]])] == [expected[2]]
    for given, message in [("/x.npy", "does not exist"), ("/*.npy", "No file matches")]:
        with pytest.raises(DataError, match=message):
            locate([bucket.url + given])


def test_stamps_follow_the_content(bucket):
    url = f"{bucket.url}/x.npy"
    bucket.filesystem.pipe(url, b"one")
    first = Location.of(url).stamp()
    assert locate([url])[0].stamp() == locate([f"{bucket.url}/*"])[0].stamp() == first
    bucket.filesystem.pipe(url, b"two")
    assert Location.of(url).stamp() == locate([url])[0].stamp() != first


def test_garbage_is_not_collected_while_h5py_waits_for_the_network(bucket, tmp_path):
    with hdf5.open_root(Location.of(bucket.upload(write(tmp_path, "h5")))):
        assert not gc.isenabled()
    assert gc.isenabled()


def test_data_in_other_files_is_refused(bucket, tmp_path):
    with h5py.File(tmp_path / "link.h5", "w") as root:
        root["Y"], root["X"] = VALUES, h5py.ExternalLink("other.h5", "Y")
    with pytest.raises(DataError, match="link"):
        open_one(bucket.upload(tmp_path / "link.h5"), dataset="X")


def test_web_addresses_are_shown_without_credentials(web, tmp_path):
    np.save(tmp_path / "small.npy", VALUES[:3, :4])
    np.save(tmp_path / "large.npy", np.zeros((600, 1000)))
    address = f"http://user:hunter2@{web}/{{}}.npy?signature=hunter2"
    source = open_one(address.format("small"))
    assert source.name == f"http://{web}/small.npy"
    np.testing.assert_array_equal(read_all(source)[0], VALUES[:3, :4])
    for name, message in [("absent", "does not exist"), ("large", "parts of files")]:
        with pytest.raises(DataError, match=message) as caught:
            open_one(address.format(name))
        assert "hunter2" not in str(caught.value)
        assert caught.value.__cause__ is None


def test_redact():
    assert redact("no s3://key:se/cr@et@bucket/a?X-Sig=1 here") == "no s3://bucket/a here"
    assert redact("s3://bucket/part-?.npy") == "s3://bucket/part-?.npy"

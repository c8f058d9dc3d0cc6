import os
import threading
from pathlib import Path

import numpy as np
import pytest

from streampca.errors import DataError, UsageError
from streampca.sources.base import Request
from streampca.sources.inputs import locate, open_inputs
from tests.sources.contract import read_all
from tests.sources.dense_cases import counting


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def names(*given):
    return [location.name for location in locate(given)]


def stacked(given):
    return np.concatenate([read_all(source)[0] for source in open_inputs(given, Request())])


def test_globs_are_in_natural_order_and_lists_as_given():
    touch("p10.npy", "p2.npy", "p1.npy", "other.txt")
    assert names("p*.npy") == ["p1.npy", "p2.npy", "p10.npy"]
    assert names("p2.npy", Path("p1.npy"), "p2.npy") == ["p2.npy", "p1.npy", "p2.npy"]


def test_directories_are_walked_without_their_bookkeeping():
    data = ["d/_day=1/a.parquet", "d/day=2/a.parquet", "d/day=10/a.parquet"]
    touch(*data, "d/_SUCCESS", "d/_metadata", "d/.hidden/a", "d/day=2/a.crc", "d/_temporary/0/a")
    assert names("d/") == names("d/*") == data
    Path("d/day=2/loop").symlink_to("..")
    assert names("d") == data


def test_a_recursive_glob_names_each_file_once():
    touch("d/a/1.npy", "d/a/b/2.npy", "d/s.zarr/zarr.json", "d/s.zarr/c/0")
    assert names("d/**") == ["d/a/1.npy", "d/a/b/2.npy", "d/s.zarr"]
    assert names("**/*.npy") == ["d/a/1.npy", "d/a/b/2.npy"]


def test_zarr_stores_are_inputs():
    touch("d/one/.zarray", "d/one/0.0", "d/two/zarr.json")
    assert names("d") == names("d/*") == ["d/one", "d/two"]


def test_an_existing_name_is_not_a_pattern():
    touch("run[1].npy", "run1.npy")
    assert names("run[1].npy") == ["run[1].npy"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("*.npy", "No file matches"),
        ("x.npy", "does not exist"),
        ("empty", "no data files"),
        ("links", r"dangling.*does not exist"),
    ],
)
def test_inputs_that_name_nothing(given, message):
    touch("empty/_SUCCESS", "links/a.npy")
    Path("links/dangling").symlink_to("nowhere")
    with pytest.raises(DataError, match=message):
        locate([given])


@pytest.mark.parametrize("given", [[], "", ["-", "-"]])
def test_bad_usage(given):
    with pytest.raises(UsageError):
        open_inputs(given, Request())


def test_files_and_arrays_are_stacked():
    values = counting(9, 2)
    np.save("a.npy", values[:3])
    np.save("none.npy", values[:0])
    given = ["none.npy", "a.npy", values[3:6], values[6:].tolist()]
    np.testing.assert_array_equal(stacked(given), values)
    locations = [source.location for source in open_inputs(given, Request())]
    assert [location and location.name for location in locations] == [*given[:2], None, None]


@pytest.mark.parametrize("convert", [np.ndarray.tolist, list, tuple])
def test_a_list_of_rows_is_one_array(convert):
    np.testing.assert_array_equal(stacked(convert(counting(4, 3))), counting(4, 3))


def test_a_file_is_known_by_its_content():
    np.save("x.npy", counting(4, 3))
    np.testing.assert_array_equal(stacked(Path("x.npy").rename("x.csv")), counting(4, 3))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_a_stream():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=("a,b\n1,2\n3,5\n",), daemon=True).start()
    (source,) = open_inputs("pipe", Request())
    assert not source.rereadable
    assert read_all(source)[0].tolist() == [[1, 2], [3, 5]]

"""HDF5 that spans files, and HDF5 as other tools write it."""

import h5py
import numpy as np
import pytest

from streampca.errors import DataError
from streampca.sources.base import Request
from streampca.sources.inputs import open_inputs
from tests.sources.contract import check_source
from tests.sources.dense_cases import as_rows, counting, open_one

VALUES = counting(60, 20)


def write_virtual(directory, halves=(0, 1)):
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    for half in halves:
        rows = slice(30 * half, 30 * half + 30)
        with h5py.File(directory / f"{half}.h5", "w") as root:
            root.create_dataset("X", data=VALUES[rows], compression="gzip")
        layout[rows] = h5py.VirtualSource(f"{half}.h5", "X", (30, 20))
    with h5py.File(directory / "all.h5", "w") as root:
        root.create_virtual_dataset("X", layout)
    return directory / "all.h5"


def write_matlab(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as root:
        root["#refs#/a"] = np.ones((3, 3))
        for name, (kind, values) in variables.items():
            root[name] = values.T
            root[name].attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return path


def test_files_of_one_size_are_not_mistaken_for_each_other(tmp_path):
    stored = [VALUES, VALUES + 1, VALUES + 2, VALUES.astype("i4"), VALUES.astype(">f4")]
    for number, values in enumerate(stored):
        with h5py.File(tmp_path / f"{number}.h5", "w") as root:
            root["X"] = values
    sources = open_inputs(tmp_path, Request())
    for number, (source, values) in enumerate(zip(sources, stored, strict=True)):
        assert source.name.endswith(f"{number}.h5:X")
        check_source(source, values)


def test_virtual_dataset(tmp_path):
    check_source(open_one(write_virtual(tmp_path)), VALUES)


@pytest.mark.parametrize("fault", ["file", "dataset", "short", "unwritten", "unmapped"])
def test_virtual_dataset_with_a_hole(tmp_path, fault):
    path = write_virtual(tmp_path, (0,) if fault == "unmapped" else (0, 1))
    with h5py.File(tmp_path / "1.h5", "w") as root:
        if fault == "short":
            root["X"] = VALUES[:10]
        elif fault == "unwritten":
            root.create_dataset("X", (30, 20), "f4")
    if fault == "file":
        (tmp_path / "1.h5").unlink()
    with pytest.raises(DataError, match=r"all.h5:X.*(missing|never written|every cell)"):
        open_one(path)


@pytest.mark.parametrize("chunks", [None, (30, 20), (2, 20)])
def test_a_link_is_read_from_the_file_that_it_leads_to(tmp_path, chunks):
    with h5py.File(tmp_path / "data.h5", "w") as root:
        root.create_dataset("X", data=VALUES, chunks=chunks)
    with h5py.File(tmp_path / "link.h5", "w") as root:
        root["padding"], root["X"] = np.ones(9000), h5py.ExternalLink("data.h5", "X")
    check_source(open_one(tmp_path / "link.h5"), VALUES)
    with h5py.File(tmp_path / "link.h5") as root:
        check_source(open_one(root["X"]), VALUES)


def test_external_raw_storage(tmp_path):
    path, raw = tmp_path / "x.h5", tmp_path / "x.raw"
    raw.write_bytes(b"head" + VALUES.tobytes())
    with h5py.File(path, "w") as root:
        root.create_dataset("X", VALUES.shape, "f4", external=[("x.raw", 4, VALUES.nbytes)])
    check_source(open_one(path), VALUES)
    raw.write_bytes(VALUES.tobytes())
    with pytest.raises(DataError, match="cut short"):
        open_one(path)
    raw.unlink()
    with pytest.raises(DataError, match=r"x.raw, which is missing"):
        open_one(path)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_matlab_axes_are_as_matlab_shows_them(tmp_path, axis):
    values = counting(9, 4, 5)
    weights = np.arange(1.0, values.shape[axis] + 1)
    path = write_matlab(
        tmp_path / "x.mat",
        X=("single", values),
        row=("double", weights[None, :]),
        column=("double", weights[:, None]),
        names=("char", np.ones((9, 3), "u2")),
    )
    for name in ("row", "column"):
        source = open_one(path, sample_axis=axis, weights=name)
        check_source(source, as_rows(values, axis), weights=weights)
    with pytest.raises(DataError, match="MATLAB char"):
        open_one(path, dataset="names")


def test_older_matlab_files(tmp_path):
    pytest.importorskip("scipy.io").savemat(tmp_path / "old.mat", {"X": VALUES})
    with pytest.raises(DataError, match=r"-v7\.3"):
        open_one(tmp_path / "old.mat")


@pytest.mark.parametrize(
    ("attribute", "word"), [("pandas_type", "pandas"), ("MATLAB_sparse", "sparse")]
)
def test_groups_that_are_not_plain_arrays(tmp_path, attribute, word):
    with h5py.File(tmp_path / "x.h5", "w") as root:
        root["table/values"] = VALUES
        root["table"].attrs[attribute] = 1
    with pytest.raises(DataError, match=word):
        open_one(tmp_path / "x.h5")

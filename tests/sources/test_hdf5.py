import tracemalloc

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.errors import BudgetError, DataError
from streampca.sources.base import Part
from streampca.sources.hdf5_chunks import DirectChunks
from tests.sources.contract import check_source, read_all, read_part
from tests.sources.dense_cases import as_rows, counting, open_one

VALUES = counting(300, 20)
DIRECT = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle": {"compression": "gzip", "shuffle": True},
    "checksum": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "checksum alone": {"fletcher32": True},
    "lzf": {"compression": "lzf", "shuffle": True},
    "blosc": hdf5plugin.Blosc(),
    "lz4": hdf5plugin.LZ4(),
    "zstd": hdf5plugin.Zstd(),
}
THROUGH_HDF5 = {"bitshuffle": hdf5plugin.Bitshuffle(), "shuffle alone": {"shuffle": True}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.h5"


@pytest.fixture(autouse=True, scope="module")
def own_filters():
    """netCDF4, once imported, offers HDF5 a Blosc filter that cannot write through h5py."""
    hdf5plugin.register(force=True)


def write(path, values=VALUES, file=None, **layout):
    with h5py.File(path, "w", **(file or {})) as root:
        root.create_dataset("X", data=values, **layout)
    return path


@pytest.mark.parametrize("name", DIRECT | THROUGH_HDF5)
@pytest.mark.parametrize("noisy", [False, True])
def test_filters(path, rng, name, noisy):
    values = rng.integers(0, 2**32, VALUES.shape, dtype="u4") if noisy else VALUES
    source = open_one(write(path, values, chunks=(50, 10), **(DIRECT | THROUGH_HDF5)[name]))
    assert isinstance(source.storage, DirectChunks) == (name in DIRECT)
    check_source(source, values)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", ">f8", "f2", "longdouble"])
@pytest.mark.parametrize("chunks", [None, (128, 16), (2, 3)])
@pytest.mark.parametrize("userblock", [0, 512])
def test_types_and_user_blocks(path, dtype, chunks, userblock):
    values = VALUES[:140].astype(dtype)
    write(path, values, {"userblock_size": userblock}, chunks=chunks)
    check_source(open_one(path), values)


@settings(max_examples=60, deadline=None)
@given(st.data())
def test_any_chunks_axis_and_rows(tmp_path_factory, data):
    shape = data.draw(st.lists(st.integers(16, 30), min_size=2, max_size=3))
    chunks = tuple(data.draw(st.integers(12 if len(shape) == 2 else 5, size)) for size in shape)
    axis = data.draw(st.integers(0, len(shape) - 1))
    start = data.draw(st.integers(0, shape[axis] - 1))
    stop = data.draw(st.integers(start + 1, shape[axis]))
    values = counting(*shape, dtype="f8")
    path = write(tmp_path_factory.getbasetemp() / "drawn.h5", values, chunks=chunks)
    source = open_one(path, sample_axis=axis)
    blocks = read_part(source, Part(start, stop, stop - start), data.draw(st.integers(1, 40)))
    got = np.concatenate([block[0] for block in blocks])
    np.testing.assert_array_equal(got, as_rows(values, axis)[start:stop])


@pytest.mark.parametrize("maxshape", [None, (None, 20), (300, None), (None, None), (900, 70)])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_every_kind_of_chunk_index(path, maxshape, libver):
    write(path, file={"libver": libver}, chunks=(64, 8), maxshape=maxshape, compression="gzip")
    check_source(open_one(path), VALUES)


@pytest.mark.parametrize("axis", [0, 1])
def test_chunks_that_span_all_rows_stay_within_the_stated_memory(path, tmp_path, axis):
    values = counting(40_000, 60)
    stored, chunks = (values, (40_000, 1)) if axis == 0 else (values.T, (1, 40_000))
    source = open_one(write(path, stored, chunks=chunks, compression="lzf"), sample_axis=axis)
    assert source.reader_bytes(50) < values.nbytes / 2 < source.reader_bytes(5000)
    tracemalloc.start()
    done = 0
    for block in source.blocks(*source.parts(), 50):
        assert (block.values == values[done : done + len(block.values)]).all()
        done += len(block.values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert done == len(values)
    assert peak <= source.reader_bytes(50)
    with pytest.raises(BudgetError, match="--scratch"):
        read_all(open_one(path, sample_axis=axis, scratch=path / "impossible"), 50)


def test_a_type_that_needs_conversion(path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(2)
    with h5py.File(path, "w") as root:
        h5py.h5d.create(root.id, b"X", twelve_bits, h5py.h5s.create_simple(VALUES.shape))
        root["X"][...] = -VALUES
    check_source(open_one(path), -VALUES)


@pytest.mark.parametrize("chunks", [None, (50,)])
def test_weights_and_feature_arrays(path, chunks):
    with h5py.File(path, "w") as root:
        root["run/X"], root["run/keep"] = VALUES, np.arange(20) < 5
        root.create_dataset("run/w", data=np.arange(300.0), chunks=chunks)
    source = open_one(path, weights="w")
    check_source(source, VALUES, weights=np.arange(300))
    assert source.feature_array("keep").tolist() == [True] * 5 + [False] * 15
    with pytest.raises(DataError, match="each feature"):
        source.feature_array("w")
    with pytest.raises(DataError, match="each of the 300 rows"):
        open_one(path, dataset="run/X", weights="keep")


def test_weights_come_from_the_closest_group_unless_their_path_is_absolute(path):
    with h5py.File(path, "w") as root:
        root["a/b/X"], root["a/w"], root["w"] = VALUES, np.ones(300), np.arange(300)
        root["a/b/u"], root["u"] = np.ones(300), np.arange(300)
    for name, weights in [("w", 1), ("u", 1), ("/w", np.arange(300)), ("/u", np.arange(300))]:
        check_source(open_one(path, weights=name), VALUES, weights=weights)


def test_choosing_the_dataset(path):
    with h5py.File(path, "w") as root:
        root["labels"], root["names"] = np.arange(300), np.array([[b"a", b"b"]])
        root["dangling"] = h5py.SoftLink("/nowhere")
        root["lost"] = h5py.ExternalLink("absent.h5", "/X")
        root["train/X"] = VALUES
        root["train/loop"], root["alias"] = root["train"], h5py.SoftLink("/train/X")
    check_source(open_one(path), VALUES)
    check_source(open_one(path, dataset="/labels"), np.arange(300)[:, None])
    with h5py.File(path, "a") as root:
        del root["alias"]
        root["test/X"] = VALUES[:5]
    check_source(open_one(path, dataset="test"), VALUES[:5])
    for dataset, message in [
        (None, r"'test/X' \(5×20\), 'train/X' \(300×20\).*--dataset"),
        ("Y", "no readable array named 'Y'.*'train/X'"),
        ("lost", "link into absent.h5"),
        ("names", "text"),
    ]:
        with pytest.raises(DataError, match=message):
            open_one(path, dataset=dataset)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "no array of numbers"),
        ({"a": np.ones(3), "b": np.ones(3)}, "no matrix"),
        ({"X": np.ones((3, 2), complex)}, "complex"),
        ({"X": np.ones((3, 2), complex), "positions": np.ones((3, 2))}, "several"),
        ({"X": np.ones(3, "f4,i4")}, "not numbers"),
        ({"X": h5py.Empty("f4")}, "single value"),
        ({"m/data": [1.0], "m/indices": [0], "m/indptr": [0, 1]}, "sparse"),
        ({"matrix": VALUES, "row_attrs/Gene": [1], "col_attrs/Cell": [1]}, "Loom"),
    ],
)
def test_files_without_one_real_matrix(path, contents, message):
    with h5py.File(path, "w") as root:
        root.update(contents)
    with pytest.raises(DataError, match=f"x.h5.*{message}"):
        open_one(path)


@pytest.mark.parametrize("chunks", [None, (64, 20), (2, 20)])
def test_unwritten_storage(path, chunks):
    with h5py.File(path, "w") as root:
        dataset = root.create_dataset("X", VALUES.shape, "f4", chunks=chunks)
        if chunks:
            dataset[:100] = VALUES[:100]
    with pytest.raises(DataError, match=r"x.h5:X.*(never|not completely) written"):
        open_one(path)


def test_no_rows(path):
    check_source(open_one(write(path, VALUES[:0], maxshape=(None, 20))), VALUES[:0])


@pytest.mark.parametrize("length", [0, 7, 500, 10_000])
def test_truncated(path, length):
    path.write_bytes(write(path).read_bytes()[:length])
    with pytest.raises(DataError, match=r"x.h5.*cut short"):
        open_one(path)


@pytest.mark.parametrize("name", ["gzip", "checksum alone", "zstd", "blosc"])
@pytest.mark.parametrize("chunks", [(64, 20), (4, 20)])
def test_damaged_chunk(path, name, chunks):
    with h5py.File(write(path, chunks=chunks, **DIRECT[name])) as root:
        chunk = root["X"].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(b"\x7f" * 4)
    with pytest.raises(DataError, match=r"x.h5.*damaged"):
        read_all(open_one(path))


def test_unknown_filter(path):
    with h5py.File(path, "w") as root:
        layout = {"chunks": (4, 4), "compression": 40_000, "allow_unknown_filter": True}
        root.create_dataset("X", (4, 4), "f4", **layout).id.write_direct_chunk((0, 0), b"?")
    with pytest.raises(DataError, match="filter 40000"):
        open_one(path)


@pytest.mark.parametrize("chunks", [None, (64, 20), (2, 20)])
@pytest.mark.parametrize("state", ["read", "write", "memory", "deleted"])
def test_open_datasets(path, state, chunks):
    mode = "r" if state in ("read", "deleted") else "r+"
    with h5py.File(write(path, chunks=chunks), mode, "core" if state == "memory" else None) as root:
        dataset, expected = root["X"], VALUES + (mode == "r+")
        if mode == "r+":
            dataset[...] = expected
        if state == "deleted":
            path.unlink()
        for given_object in (dataset, root):
            check_source(open_one(given_object), expected, picklable=state in ("read", "write"))
        assert dataset[0, 1] == expected[0, 1]
    with pytest.raises(DataError, match="not an open"):
        open_one(dataset)


def test_cf_packing_is_decoded(path):
    with h5py.File(write(path, VALUES.astype("i2")), "a") as root:
        root["X"].attrs.update(scale_factor=0.5, _FillValue=np.int16(7))
    check_source(open_one(path), np.where(VALUES == 7, np.nan, VALUES / 2))

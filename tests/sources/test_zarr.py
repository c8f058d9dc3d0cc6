import json
import shutil

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, TransposeCodec

from streampca.errors import DataError
from tests.sources.contract import check_source, read_all
from tests.sources.dense_cases import as_rows, counting, open_one

VALUES = counting(30, 4, 6)
LAYOUTS = {
    "zstd": {},
    "blosc": {"compressors": BloscCodec()},
    "sharded": {"shards": (16, 4, 8)},
    "transposed": {"filters": TransposeCodec(order=(2, 0, 1))},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "v2": {"zarr_format": 2},
    "v2 Fortran": {"zarr_format": 2, "order": "F"},
    "v2 big-endian": {"zarr_format": 2, "dtype": ">f4"},
    "v2 delta": {"zarr_format": 2, "filters": [numcodecs.Delta("f4")]},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.zarr"


@pytest.fixture(params=["zarr-python", "tensorstore"])
def either_library(request, monkeypatch):
    if request.param == "tensorstore":
        monkeypatch.setattr("streampca.sources.zarr._TENSORSTORE_BYTES", 0)


def write(store, values=VALUES, **layout):
    layout = {"dtype": values.dtype, "chunks": (8, 4, 4)[: values.ndim], **layout}
    array = zarr.create_array(store, shape=values.shape, **layout)
    array[...] = values
    return array


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(path, either_library, layout):
    write(path, **LAYOUTS[layout])
    for axis in (0, 2):
        check_source(open_one(path, sample_axis=axis), as_rows(VALUES, axis))


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2"])
def test_dtypes(path, either_library, dtype):
    write(path, VALUES.astype(dtype))
    check_source(open_one(path), as_rows(VALUES.astype(dtype)))


@pytest.mark.parametrize("version", [2, 3])
def test_absent_chunks_hold_the_fill_value(path, either_library, version):
    values = VALUES.copy()
    values[8:24] = 5
    assert write(path, values, fill_value=5, zarr_format=version).nchunks_initialized == 4
    check_source(open_one(path), as_rows(values))


def test_damaged_chunk(path, either_library):
    write(path)
    (path / "c/1/0/0").write_bytes(b"not zstd")
    with pytest.raises(DataError, match=r"x.zarr.*damaged"):
        read_all(open_one(path))


def test_short_uncompressed_chunk(path, either_library):
    write(path, compressors=None)
    (path / "c/1/0/0").write_bytes(bytes(16))
    with pytest.raises(DataError, match=r"x.zarr.*damaged"):
        read_all(open_one(path))


@pytest.mark.parametrize("metadata", [None, "{", '{"zarr_format": 3}'])
def test_damaged_metadata(path, metadata):
    write(path)
    (path / "zarr.json").unlink()
    if metadata:
        (path / "zarr.json").write_text(metadata)
    with pytest.raises(DataError, match=r"x.zarr"):
        open_one(path)


def test_stored_objects_are_never_unpickled(path, tmp_path):
    write(path, np.ones((2, 2)), zarr_format=2, compressors=None)
    marker = tmp_path / "unpickled"
    (path / "0.0").write_bytes(f"cos\nmkdir\n(V{marker}\ntR.".encode())
    metadata = json.loads((path / ".zarray").read_text())
    for change in ({"filters": [{"id": "pickle"}]}, {"compressor": {"id": "pickle"}}):
        (path / ".zarray").write_text(json.dumps(metadata | change))
        with pytest.raises(DataError, match="pickle"):
            read_all(open_one(path))
        assert not marker.exists()


@pytest.mark.parametrize("version", [2, 3])
def test_groups(path, version):
    write(path, name="run/X", zarr_format=version)
    write(path, np.arange(30.0), name="run/w", zarr_format=version)
    write(path, np.arange(24) < 3, name="keep", zarr_format=version)
    (path / "broken").mkdir()
    (path / "broken" / ("zarr.json" if version == 3 else ".zarray")).write_text("{")
    for given in (path, path / "run/X"):
        check_source(open_one(given, weights="w"), as_rows(VALUES), weights=np.arange(30))
    assert open_one(path).feature_array("keep").sum() == 3
    write(path, VALUES[:3], name="Y", zarr_format=version)
    check_source(open_one(path, dataset="Y"), as_rows(VALUES[:3]))
    with pytest.raises(DataError, match=r"'Y' \(3×4×6\), 'run/X'"):
        open_one(path)
    with pytest.raises(DataError, match="no readable array named 'Z'"):
        open_one(path, dataset="Z")


@pytest.mark.parametrize("with_folder", [False, True])
@pytest.mark.parametrize("layout", ["v2", "sharded"])
def test_zipped(path, with_folder, layout):
    values = VALUES.copy()
    values[16:] = 0
    write(path, values, name="X", **LAYOUTS[layout])
    inside = (path.parent, path.name) if with_folder else (path,)
    check_source(open_one(shutil.make_archive(str(path), "zip", *inside)), as_rows(values))


def test_open_objects(path):
    check_source(open_one(write(path, name="X")), as_rows(VALUES))
    check_source(open_one(zarr.open_group(path)), as_rows(VALUES))
    check_source(open_one(write({})), as_rows(VALUES))


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_conventions_are_followed(path, version):
    values = np.where(VALUES == 7, np.nan, VALUES / 2)
    data = xr.DataArray(values, dims=("time", "y", "x"), coords={"x": np.arange(6)}, name="t")
    encoding = {"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    data.to_zarr(path, encoding=encoding, zarr_format=version, consolidated=False)
    for given in (path, path / "t"):
        source = open_one(given)
        check_source(source, as_rows(values))
        assert "x" in source.features.coords


def test_our_own_stores_are_plain_groups(path):
    root = zarr.create_group(path, attributes={"streampca": {}})
    root.create_array("reconstruction", data=VALUES, dimension_names=("sample", "y", "x"))
    root.create_array("x", data=np.arange(6), dimension_names=("x",))
    check_source(open_one(path, dataset="reconstruction"), as_rows(VALUES))
    root.create_array("scores", data=np.ones((3, 2), "i1"))
    with pytest.raises(DataError, match="scaled to fit int8"):
        open_one(path, dataset="scores")

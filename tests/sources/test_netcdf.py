import json
import subprocess
import sys
import uuid

import fsspec
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from streampca.errors import DataError
from streampca.sources import base, formats, labels
from streampca.sources.base import Request
from tests.sources.contract import check_source, read_all
from tests.sources.sparse_cases import check_memory, check_variances, opened

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:numpy.ndarray size changed")

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
DAYS = np.datetime64("2000-01-01", "us") + np.arange(20) * np.timedelta64(1, "D")
PACKED = np.random.default_rng(0).integers(-30_000, 30_000, (20, 3, 5)).astype(np.int16)
PACKED[:, 0, 0] = PACKED[4, 1, 1] = -999
SCALE, OFFSET = np.float32(1e-4), np.float32(273.15)
KELVIN = np.where(PACKED == -999, np.nan, PACKED * np.float64(SCALE) + np.float64(OFFSET))
ROWS = KELVIN.reshape(20, 15)


def climate():
    """A dataset as it is stored."""
    attrs = {"_FillValue": np.int16(-999), "scale_factor": SCALE, "add_offset": OFFSET}
    attrs |= {"grid_mapping": "crs", "cell_measures": "area: area", "coordinates": "height z"}
    return xr.Dataset(
        {
            "tas": (("time", "lat", "lon"), PACKED, attrs),
            "edges": (("time", "two"), np.zeros((20, 2))),
            "crs": ((), np.int32(0)),
            "area": (("lon", "lat"), np.arange(15.0).reshape(5, 3)),
            "z": (("lat", "lon"), np.arange(15.0).reshape(3, 5)),
            "height": ((), 2.0),
            "days": ("time", np.arange(20, dtype=np.int16)),
        },
        {
            "time": ("time", np.arange(20.0), {"units": "days since 2000-1-1", "bounds": "edges"}),
            "lat": ("lat", [-30.0, 0, 60], {"units": "degrees_north", "step": np.float32(30)}),
            "lon": ("lon", np.arange(5, dtype=np.float32)),
        },
    )


def write(data, path, kind="NETCDF4", unlimited="time"):
    if kind.startswith("zarr"):
        path = path.with_suffix(".zarr")
        data.to_zarr(path, zarr_format=int(kind[-1]), mode="w")
        return path
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for dim, size in data.sizes.items():
            file.createDimension(dim, None if dim == unlimited else size)
        for key, variable in data.variables.items():
            attrs = dict(variable.attrs)
            fill = attrs.pop("_FillValue", None)
            packs = {"zlib": True} if kind == "NETCDF4" and variable.dims else {}
            stored = file.createVariable(
                key, variable.dtype, variable.dims, fill_value=fill, **packs
            )
            stored.set_auto_maskandscale(False)
            stored.setncatts(attrs)
            stored[...] = variable.values
    return path


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4", "zarr2", "zarr3"])
def test_packed_data_with_its_grid(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(base, "PART_BYTES", 200)
    monkeypatch.setattr(labels.Labels, "SAMPLE", 8)
    path = write(climate(), tmp_path / "c.nc", kind)
    source = opened(path, weights="days")
    check_source(source, ROWS, ids=DAYS.tolist(), weights=np.arange(20))
    features = source.features
    assert (source.id_name, features.dims, features.shape) == ("time", ("lat", "lon"), (3, 5))
    assert features.coords.keys() == {"lat", "lon", "height", "z"}
    assert json.loads(json.dumps(features.coords["lat"].attrs)) == climate().lat.attrs
    assert features.spread(features.coords["z"]).tolist() == list(range(15))
    assert source.feature_array("area").tolist() == [*climate().area.values.T.flat]
    assert source.feature_array("lat").tolist() == [-30] * 5 + [0] * 5 + [60] * 5
    assert source.describe()["variables"]["tas"] == {"time": 20, "lat": 3, "lon": 5}
    for axis in (1, 2):
        turned = opened(path, sample_axis=axis)
        check_source(turned, np.moveaxis(KELVIN, axis, 0).reshape(KELVIN.shape[axis], -1))
        np.testing.assert_array_equal(turned.features.coords["time"].values, DAYS)


@pytest.mark.parametrize("unlimited", ["time", None])
def test_a_lone_classic_variable_has_no_padding(tmp_path, unlimited):
    data = xr.Dataset({"tas": climate().tas.variable})
    check_source(opened(write(data, tmp_path / "c.nc", CLASSIC[0], unlimited)), ROWS)


@pytest.mark.parametrize("kind", [CLASSIC[0], "NETCDF4"])
def test_urls(tmp_path, kind):
    url = f"memory://{uuid.uuid4().hex}/c.nc"
    with fsspec.open(url, "wb") as file:
        file.write(write(climate(), tmp_path / "c.nc", kind).read_bytes())
    check_source(opened(url), ROWS, ids=DAYS.tolist())


@pytest.mark.parametrize("how", ["loaded", "lazy", "dask", "undecoded"])
def test_xarray_objects(tmp_path, how):
    options = {"dask": {"chunks": {"time": 6, "lon": 2}}, "undecoded": {"decode_cf": False}}
    with xr.open_dataset(write(climate(), tmp_path / "c.nc"), **options.get(how, {})) as data:
        if how == "loaded":
            data.load()
        rows = ROWS if how == "undecoded" else data.tas.compute().values.reshape(20, 15)
        for given in (data, data.tas):
            source = formats.open_object(given, Request())
            check_source(source, rows, ids=DAYS.tolist())
            assert source.features.coords["lat"].attrs["units"] == "degrees_north"
        part = formats.open_object(data.tas[3:9, ::-1].transpose(), Request(sample_axis=-1))
        check_source(part, rows.reshape(20, 3, 5)[3:9, ::-1].swapaxes(1, 2).reshape(6, 15))
        assert data.tas.variable._in_memory == (how == "loaded")


@pytest.mark.parametrize("kind", [CLASSIC[0], "NETCDF4"])
@pytest.mark.parametrize(
    ("dtype", "stored", "attrs", "meant"),
    [
        ("f4", [1, 1e20, 3], {"_FillValue": np.float32(1e20)}, [1, np.nan, 3]),
        ("f4", [1, 1e20, 3], {"missing_value": 1e20}, [1, np.nan, 3]),
        ("i2", [1, 2, 3], {"_FillValue": np.int16(1), "missing_value": 2}, [np.nan, np.nan, 3]),
        ("f4", [1, netCDF4.default_fillvals["f4"], 3], {}, [1, np.nan, 3]),
        ("i2", [1, -9, 300], {"valid_range": [0, 100]}, [1, np.nan, np.nan]),
        ("i2", [1, 2, 300], {"valid_range": [0.0, 200.0], "scale_factor": 0.5}, [0.5, 1, 150]),
        ("i1", [1, -2, -1], {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [1, 254, np.nan]),
        ("i4", [2**24 + 1, 0, 3], {"_FillValue": np.int32(0)}, [2**24 + 1, np.nan, 3]),
        ("i1", [1, -6, -5], {"_Unsigned": "true", "valid_max": np.int8(-6)}, [1, 250, np.nan]),
        ("i2", [-32767, 1], {"_Unsigned": "true", "scale_factor": 0.5}, [16384.5, 0.5]),
        ("i2", [-32767, 1], {"_FillValue": np.int16(1)}, [-32767, np.nan]),
        ("i2", [1, 300], {"valid_max": 200.0, "scale_factor": 1.0}, [1, np.nan]),
    ],
)
def test_missing_values(tmp_path, kind, dtype, stored, attrs, meant):
    data = xr.Dataset({"v": (("time", "x"), np.array([stored], dtype), attrs)})
    check_source(opened(write(data, tmp_path / "c.nc", kind)), np.array([meant]))


@pytest.mark.parametrize("kind", [CLASSIC[2], "NETCDF4"])
@pytest.mark.parametrize("attrs", [{}, {"scale_factor": 0.5, "add_offset": 3.0}])
@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "f4", "f8"])
def test_cells_that_netcdf4_masked_without_a_fill_value(tmp_path, kind, attrs, dtype):
    with netCDF4.Dataset(tmp_path / "c.nc", "w", format=kind) as file:
        axes = file.createDimension("time", 2), file.createDimension("x", 2)
        variable = file.createVariable("v", dtype, axes)
        variable.setncatts(attrs)
        variable[0], variable[1, 1] = np.ma.masked_equal([4, 5], 5), -7
        meant = variable[:].astype(float).filled(np.nan)
    np.testing.assert_array_equal(meant, [[4, np.nan], [np.nan, -7]])
    check_source(opened(tmp_path / "c.nc"), meant)


@pytest.mark.parametrize(("dtype", "extreme"), [("i1", -127), ("u1", 255), ("u2", 65535)])
def test_saturated_values_are_not_missing(tmp_path, dtype, extreme):
    data = xr.Dataset({"v": (("time", "x"), np.array([[extreme, 1]], dtype))})
    check_source(opened(write(data, tmp_path / "c.nc")), [[extreme, 1]])


def test_integers_outside_netcdf_files_have_no_default_fill_value(tmp_path):
    stored, attrs = np.int16([[-32767, 1]]), {"scale_factor": 2.0}
    data = xr.Dataset({"v": (("time", "x"), stored, attrs)})
    with h5py.File(tmp_path / "c.h5", "w") as root:
        root.create_dataset("v", data=stored).attrs.update(attrs)
    for path in (tmp_path / "c.h5", *(write(data, tmp_path / k, k) for k in ("zarr2", "zarr3"))):
        check_source(opened(path), [[-65534, 2]])
    check_source(formats.open_object(data, Request()), [[-65534, 2]])


@pytest.mark.parametrize("kind", [CLASSIC[0], "NETCDF4"])
def test_masked_weights_are_missing_and_integer_ids_stay_integers(tmp_path, kind):
    gap = np.float32([1, netCDF4.default_fillvals["f4"]])
    held = {"v": (("time", "x"), np.eye(2)), "w": ("time", gap), "area": ("x", gap)}
    data = xr.Dataset(held, {"time": np.int32([7, 8])})
    source = opened(write(data, tmp_path / "c.nc", kind), weights="w")
    check_source(source, np.eye(2), ids=[7, 8], weights=[1, np.nan])
    assert source.id_dtype == np.int32
    np.testing.assert_array_equal(source.feature_array("area"), [1, np.nan])


def test_only_times_need_xarray(tmp_path):
    path = write(climate().drop_vars(["time", "edges"]), tmp_path / "c.nc")
    fit = f"streampca.fit({str(path)!r}, 1, missing='drop').n_samples"
    code = f"import sys, streampca; sys.modules['xarray'] = None; print({fit})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "19\n"


@pytest.mark.parametrize("axis", [0, 1])
def test_packed_hdf5_with_no_named_dimensions_and_a_named_type(tmp_path, axis):
    rows = np.moveaxis(KELVIN, axis, 0)
    weights, area = np.arange(len(rows)), np.arange(rows[0].size).reshape(rows[0].shape)
    with h5py.File(tmp_path / "c.h5", "w") as root:
        root["tas"], root["w"], root["area"], root["type"] = PACKED, weights, area, np.dtype("f4")
        root["tas"].attrs.update(_FillValue=-999, scale_factor=SCALE, add_offset=OFFSET)
    source = opened(tmp_path / "c.h5", dataset="tas", weights="w", sample_axis=axis)
    check_source(source, rows.reshape(len(rows), -1), weights=weights)
    assert source.feature_array("area").tolist() == [*area.flat]


@pytest.mark.parametrize(
    ("steps", "meant"),
    [
        (np.array([21_600, 90_000], "m8[s]"), ["6:00:00", "1 day, 1:00:00"]),
        (np.array([6, 25], "m8[h]").astype("m8[ns]"), ["6:00:00", "1 day, 1:00:00"]),
        (np.array([1, 2], "m8[ns]"), ["1 nanoseconds", "2 nanoseconds"]),
    ],
)
def test_durations_read_the_same_in_any_unit_and_are_not_rounded(steps, meant):
    data = xr.DataArray(np.eye(2), {"step": steps}, ["step", "x"])
    check_source(formats.open_object(data, Request()), np.eye(2), ids=meant)


@pytest.mark.parametrize("kind", ["zarr2", "zarr3"])
def test_float_fill_values_in_zarr(tmp_path, kind):
    data = xr.Dataset({"v": (("time", "x"), np.float32([[1, np.nan]]), {}, {"_FillValue": 1e20})})
    path = write(data, tmp_path / "c", kind)
    for given in (path, path / "v"):
        check_source(opened(given), np.array([[1, np.nan]]))


@pytest.mark.parametrize(
    ("units", "calendar", "number", "meant"),
    [
        ("hours since 1999-12-31 12:00", "standard", 12, DAYS[0].item()),
        ("hours since 1-1-1 00:00:0.0", "standard", 17522904, DAYS[0].item()),
        ("days since 2300-01-01", "standard", 0.5, np.datetime64("2300-01-01T12", "us").item()),
        ("days since 2000-01-01", "360_day", 59, "2000-02-30T00:00:00"),
        ("days since 2000-01-01", "noleap", 59, "2000-03-01T00:00:00"),
        ("months since 2000-01-01", "standard", 2, "2.0 months since 2000-01-01"),
    ],
)
def test_times_mean_the_same_under_any_units(tmp_path, units, calendar, number, meant):
    time = ("time", [float(number)], {"units": units, "calendar": calendar})
    data = xr.Dataset({"v": (("time", "x"), [[1.0]])}, {"time": time})
    check_source(opened(write(data, tmp_path / "c.nc")), [[1]], ids=[meant])


@pytest.mark.parametrize(
    ("calendar", "meant"),
    [("standard", [DAYS[1].item(), None]), ("noleap", ["2000-01-02T00:00:00", "NaT"])],
)
def test_an_unwritten_time_is_no_date(tmp_path, calendar, meant):
    attrs = {"units": "days since 2000-01-01", "calendar": calendar}
    time = ("time", [1, netCDF4.default_fillvals["f8"]], attrs)
    data = xr.Dataset({"v": (("time", "x"), np.eye(2))}, {"time": time})
    check_source(opened(write(data, tmp_path / "c.nc")), np.eye(2), ids=meant)


def test_flipped_latitudes_align_and_equal_grids_are_shared(tmp_path):
    first = opened(write(climate(), tmp_path / "a.nc")).features
    flipped = climate().isel(lat=slice(None, None, -1))
    source = opened(write(flipped, tmp_path / "b.nc", CLASSIC[0]), expected=first)
    order = first.positions_in(source.features, "a", "b")
    np.testing.assert_array_equal(read_all(source)[0][:, order], ROWS)
    assert source.features.coords["lon"].values is first.coords["lon"].values


def test_station_names_and_groups(tmp_path):
    data = xr.Dataset({"v": (("station", "x"), np.eye(2))}, {"station": ["Oslo", "Tromsø"]})
    data.to_netcdf(tmp_path / "3.nc", format=CLASSIC[0])
    data.to_netcdf(tmp_path / "4.nc", group="a/b")
    for path in (tmp_path / "3.nc", tmp_path / "4.nc"):
        check_source(opened(path), np.eye(2), ids=["Oslo", "Tromsø"])


@pytest.mark.parametrize("kind", [CLASSIC[0], "NETCDF4"])
def test_refusals_name_the_choices(tmp_path, kind):
    path = write(climate().assign(pr=climate().tas), tmp_path / "c.nc", kind)
    with pytest.raises(DataError, match=r"variables: '(pr|tas)', '(pr|tas)'\. Choose"):
        opened(path)
    with pytest.raises(DataError, match=r"no variable 'ts'.*'pr'"):
        opened(path, dataset="ts")
    with pytest.raises(DataError, match="along 'time' alone"):
        opened(path, dataset="tas", weights="area")
    with pytest.raises(DataError, match="on that grid"):
        opened(path, dataset="tas").feature_array("pr")


@pytest.mark.parametrize("kind", [*CLASSIC, "NETCDF4"])
def test_truncated_files_are_refused(tmp_path, kind):
    path = write(climate(), tmp_path / "c.nc", kind)
    data = path.read_bytes()
    for size in (0, 6, 100, len(data) // 2, len(data) - 4):
        path.write_bytes(data[:size])
        with pytest.raises(DataError, match=r"c\.nc"):
            read_all(opened(path))


@pytest.mark.parametrize("kind", [CLASSIC[0], "NETCDF4"])
def test_memory_is_within_the_estimate(tmp_path, kind):
    data = climate().isel(time=np.arange(200) % 20, lat=[1] * 100, lon=[1, 2] * 50)
    check_memory(opened(write(data, tmp_path / "c.nc", kind)), 32)


@pytest.mark.parametrize(
    ("file", "dataset", "shape", "variances"),
    [
        ("ostia_monthly.nc", None, (54, 5721), [4221.754, 1581.763, 505.4194]),
        ("bcsd_obs_1999.nc", "tas", (12, 2080), [112018.5, 177.9345, 94.01433]),
        ("sub.nc", "u", (10, 162), [281.353, 13.98374, 6.79253]),
    ],
)
def test_public_files(public_data, file, dataset, shape, variances):
    source = opened(public_data / file, dataset=dataset)
    check_variances(source, shape, variances)
    assert source.id_dtype.kind == "M"

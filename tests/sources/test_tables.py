"""One set of rules for columns, held against every kind of table."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

from streampca.errors import DataError
from streampca.features import Features
from streampca.location import Location
from streampca.sources import formats
from streampca.sources.base import Request
from tests.oracle import oracle
from tests.sources.contract import check_source, read_all

XY = [[1.5, 20], [-2.25, 3], [4, 7]]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
}
OBJECTS = {"pandas": lambda frame: frame, "pyarrow": pa.table, "polars": pl.from_pandas}
TYPED = ["parquet", "feather", *OBJECTS]


@pytest.fixture(params=[*WRITERS, *OBJECTS])
def opened(request, tmp_path):
    def open_table(frame, folder="", **options):
        kind = request.param
        if kind in OBJECTS:
            return formats.open_object(OBJECTS[kind](frame), Request(**options))
        path = tmp_path / folder / f"t.{kind}"
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[kind](frame, path)
        return formats.open_file(Location.of(path), Request(**options))

    return open_table


def among(kinds):
    return pytest.mark.parametrize("opened", kinds, indirect=True)


def table(**more):
    return pd.DataFrame({"x": [1.5, -2.25, 4], **more, "y": [20, 3, 7]})


def test_text_and_dates_are_left_out_and_named(opened):
    source = opened(table(city=list("abc"), day=pd.date_range("2024-01-01", periods=3)))
    check_source(source, XY, names="xy")
    assert source.id_dtype is None and source.selects_columns
    assert "'city'" in source.notes[0] and "'day'" in source.notes[1]
    assert source.describe()["columns"] == {
        "x": "feature",
        "city": "left out: text",
        "day": "left out: dates or times",
        "y": "feature",
    }


def test_options(opened):
    frame = table(code=["007", "8", "9"], w=[1, 2, 0], z=[0.0, 1, 2])
    source = opened(frame, id_column="code", weights="w", exclude=("z",))
    check_source(source, XY, names="xy", ids=["007", "8", "9"], weights=[1, 2, 0])
    assert source.id_name == "code"
    check_source(opened(frame, columns=("y", "x")), np.fliplr(XY), names="yx")
    for options in ({"columns": ("q",)}, {"exclude": ("q",)}, {"id_column": "q"}, {"weights": "q"}):
        with pytest.raises(DataError, match="no column 'q'"):
            opened(frame, **options)


@pytest.mark.parametrize("name", ["id", "customer_id", "userId"])
def test_a_plain_id_is_ambiguous(opened, name):
    frame = table(**{name: [2**53 + 1, 2**53, 5]})
    with pytest.raises(DataError, match=f"--id-column {name}.*--columns"):
        opened(frame)
    check_source(opened(frame, id_column=name), XY, ids=frame[name])
    assert opened(frame, columns=("x", name)).features.count == 2


def test_other_integers_are_features(opened):
    assert (
        opened(table(acid=[1, 2, 3], site_id=[1, 1, 2], flag=[True, False, True])).features.count
        == 5
    )


def test_a_stray_word_is_an_error(opened):
    with pytest.raises(DataError, match=r"(row 1|line 3), column 'z'.*'oops' is not a number"):
        read_all(opened(table(z=["1.5", "oops", "2"])))


def test_gaps(opened):
    source = opened(table(z=pd.array([1, None, 3], "Int64")), columns=("z", "x"))
    check_source(source, [[1, 1.5], [np.nan, -2.25], [3, 4]])


def test_a_model_takes_only_its_columns(opened):
    frame = table(id=[1, 2, 3], z=["1.5", "oops", "2"])
    options = {"expected": Features.named("yx"), "frozen": True}
    source = opened(frame, exclude=("gone",), id_column="gone too", **options)
    check_source(source, XY, names="xy")


def test_a_later_input_shows_its_extra_columns(opened):
    assert opened(table(z=[1, 2, 3]), expected=Features.named("xy")).features.count == 3


@among(list(WRITERS))
def test_partition_keys_are_not_features(opened):
    source = opened(table(year=[2024] * 3), "year=2024/x=1")
    check_source(source, XY, names="xy")
    assert "partition keys" in source.notes[0]


@among(["parquet", "pandas", "pyarrow"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b", "007"]),
        pd.Index([5, 3, 9], name="id"),
        pd.RangeIndex(10, 16, 2, name="id"),
        pd.date_range("2024-01-01", periods=3, unit="us"),
        pd.date_range("2024-01-01", periods=3, unit="us", tz="UTC"),
    ],
)
def test_a_pandas_index_gives_ids(opened, index):
    ids = index.tz_localize(None) if isinstance(index, pd.DatetimeIndex) else index
    source = opened(table().set_axis(index))
    check_source(source, XY, names="xy", ids=ids)
    assert source.id_name == index.name


@among(["parquet", "pandas"])
def test_a_level_of_an_index_gives_ids(opened):
    frame = table(a=[1, 1, 2], b=list("pqr")).set_index(["a", "b"])
    assert opened(frame).id_dtype is None
    check_source(opened(frame, id_column="b"), XY, names="xy", ids="pqr")


@among(TYPED)
@pytest.mark.parametrize(
    ("types", "dtype"),
    [
        (("f4", "i2"), "f4"),
        (("f2", "u1"), "f4"),
        (("f4", "i4"), "f8"),
        (("i8", "u8"), "f8"),
        (("i1", "u4"), "f8"),
    ],
)
def test_dtypes(opened, types, dtype):
    limits = [np.iinfo(t).max if t[0] != "f" else 0.5 for t in types]
    frame = pd.DataFrame({t: np.array([1, top], t) for t, top in zip(types, limits, strict=True)})
    source = opened(frame)
    assert source.dtype == dtype
    check_source(source, np.array([[1, 1], limits], dtype))


@among(TYPED)
def test_a_list_column(opened):
    rows = [np.float32([1, 2]), None, np.float32([3, 4])]
    source = opened(table(embedding=rows, id=[4, 5, 6]), id_column="id")
    assert source.features.names is None and source.dtype == np.float32
    check_source(source, [[1, 2], [np.nan, np.nan], [3, 4]], ids=[4, 5, 6])
    assert "item 1 of 'embedding'" in source.place(0, 1)
    check_source(opened(table(embedding=rows), exclude=("embedding",)), XY)
    with pytest.raises(DataError, match="--columns"):
        opened(table(a=rows, b=rows))
    with pytest.raises(DataError, match=r"row 2, column 'a'.*1 items, not 2"):
        read_all(opened(table(a=[[1.0, 2], [3.0, 4], [5.0]])))


@among(TYPED)
def test_no_rows(opened):
    check_source(opened(table(id=[1, 2, 3], t=list("abc"))[:0], exclude=("id",)), np.empty((0, 2)))


def test_numbered_pandas_columns_have_no_names():
    source = formats.open_object(pd.DataFrame(XY, index=list("abc")), Request())
    assert source.features.names is None
    check_source(source, XY, ids="abc")


def test_pandas_objects():
    frame = pd.DataFrame({"a": [1, 2.5, None], "b": [1.0, "oops", 2]}, dtype=object)
    check_source(formats.open_object(frame, Request(exclude=("b",))), [[1], [2.5], [np.nan]])
    with pytest.raises(DataError, match="row 1, column 'b'"):
        read_all(formats.open_object(frame, Request()))


def test_batches_and_series():
    for data in (
        pa.record_batch({"x": [1, 2]}),
        pa.array([1, 2]),
        pd.Series([1, 2]),
        pl.Series("x", [1, 2]),
    ):
        check_source(formats.open_object(data, Request()), [[1], [2]])


def test_lazy_tables():
    lazy = pl.from_pandas(table()).lazy()
    for data in (lazy, pa.table(table()).to_reader(2), pyarrow.dataset.dataset(pa.table(table()))):
        check_source(formats.open_object(data, Request()), XY, names="xy")


PENGUINS = ("Culmen Length (mm)", "Culmen Depth (mm)", "Flipper Length (mm)", "Body Mass (g)")


@pytest.mark.parametrize(
    ("file", "options", "scale", "shape", "variances"),
    [
        ("wine.data", {"columns": ("1-13",)}, True, (178, 13), [4.70585, 2.496974, 1.446072]),
        ("mnist_5k.csv.gz", {"exclude": ("784",)}, False, (5000, 784), [337853.4, 248167.9]),
        ("Auto.data", {}, True, (392, 8), [5.375872, 0.9436633, 0.8116436]),
        ("penguins_raw.csv", {"columns": PENGUINS}, True, (342, 4), [2.753755, 0.7725168]),
        ("byte_stream_split.zstd.parquet", {}, False, (300, 2), [1.034301, 0.9728182]),
        ("delta_binary_packed.parquet", {}, False, (200, 66), [2.212933e37, 2.048875e37]),
        ("fixed_length_decimal.parquet", {}, False, (24, 1), [50]),
        ("int32_with_null_pages.parquet", {}, False, (725, 1), [1.520146e18]),
    ],
)
def test_public_tables(public_data, file, options, scale, shape, variances):
    rows = read_all(formats.open_file(Location.of(public_data / file), Request(**options)))[0]
    rows = rows[~np.isnan(rows).any(axis=1)]
    assert rows.shape == shape
    found = oracle(rows, scale=scale).variances[: len(variances)]
    np.testing.assert_allclose(found, variances, rtol=1e-6)


def test_public_ragged_lists(public_data):
    with pytest.raises(DataError, match=r"'int64_list'.*one length"):
        read_all(formats.open_file(Location.of(public_data / "list_columns.parquet"), Request()))

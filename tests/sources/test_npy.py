import numpy as np
import pytest

from streampca.errors import DataError
from tests.sources.contract import check_source, read_all
from tests.sources.dense_cases import as_rows, counting, open_one


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.npy"


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", "f4", ">f8", "longdouble"])
def test_any_real_dtype(path, dtype):
    values = counting(23, 5, dtype=dtype)
    np.save(path, values)
    check_source(open_one(path), values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_any_order_and_sample_axis(path, order, axis):
    values = counting(30, 9, 70)
    np.save(path, np.asarray(values, order=order))
    source = open_one(path, sample_axis=axis)
    check_source(source, as_rows(values, axis))
    assert source.features.shape == np.moveaxis(values, axis, 0).shape[1:]


def test_tall_fortran_columns_are_read_in_runs(path):
    values = counting(9000, 3)
    np.save(path, np.asfortranarray(values))
    check_source(open_one(path), values)


def test_parts_follow_each_other(path, monkeypatch):
    monkeypatch.setattr("streampca.sources.base.PART_BYTES", 200)
    values = counting(95, 5)
    np.save(path, values)
    source = open_one(path)
    assert len(source.parts()) == 10
    check_source(source, values)


@pytest.mark.parametrize("shape", [(11,), (0, 4)])
def test_one_feature_or_no_rows(path, shape):
    np.save(path, counting(*shape))
    check_source(open_one(path), counting(*shape).reshape(shape[0], shape[-1] if shape[1:] else 1))


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_header_versions(path, version):
    with path.open("wb") as file:
        np.lib.format.write_array(file, counting(4, 3), version)
    check_source(open_one(path), counting(4, 3))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((3, 2), complex), "complex"),
        (np.array([["a", "b"]]), "text"),
        (np.array([[1, None]]), "object"),
        (np.zeros(3, "f4,f4"), "not numbers"),
        (np.zeros((3, 2), "M8[s]"), "datetime"),
        (np.float64(1), "single value"),
        (np.zeros((3, 0)), "0 features"),
    ],
)
def test_unfit_arrays(path, values, message):
    np.save(path, values)
    with pytest.raises(DataError, match=f"x.npy.*{message}"):
        open_one(path)


@pytest.mark.parametrize("length", [0, 5, 9, 60, 128, 200])
def test_truncated(path, length):
    np.save(path, counting(10, 4))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match=r"x.npy.*(cut short|header)"):
        open_one(path)


def test_truncated_after_opening(path):
    np.save(path, counting(10, 4))
    source = open_one(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="cut short"):
        read_all(source)


def test_appended_arrays_are_not_silently_dropped(path):
    with path.open("wb") as file:
        np.save(file, counting(3, 2))
        np.save(file, counting(3, 2))
    with pytest.raises(DataError, match="after its array"):
        open_one(path)


@pytest.mark.parametrize("options", [{"sample_axis": 2}, {"weights": "w"}])
def test_options_that_do_not_fit(path, options):
    np.save(path, counting(3, 2))
    with pytest.raises(DataError, match=r"no axis 2|no weights"):
        open_one(path, **options)

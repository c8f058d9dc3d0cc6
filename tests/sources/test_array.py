import sys

import numpy as np
import psutil
import pytest

from streampca.errors import DataError
from tests.sources.contract import check_source
from tests.sources.dense_cases import as_rows, counting, open_one

LAYOUTS = {
    "C": lambda x: x,
    "Fortran": np.asfortranarray,
    "strided": lambda x: x[::2, ::-1, 1:],
    "swapped": lambda x: x.astype(">i4"),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 2])
def test_layouts(layout, axis):
    values = LAYOUTS[layout](counting(80, 3, 70))
    check_source(open_one(values, sample_axis=axis), as_rows(values, axis))


def test_c_arrays_are_not_copied():
    values = counting(20, 3)
    source = open_one(values)
    assert np.shares_memory(next(source.blocks(source.parts()[0], 5)).values, values)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_masked_cells_are_missing(dtype):
    values = np.ma.masked_equal(counting(20, 3, dtype=dtype), 31)
    check_source(open_one(values), values.astype(float).filled(np.nan))
    assert values.data[10, 1] == 31


@pytest.mark.parametrize("values", [[[1, 2], [3]], [[1, None]], np.ones((2, 2), complex), 3.5])
def test_unfit_objects(values):
    with pytest.raises(DataError):
        open_one(values)


def test_changes_to_a_private_map_survive_reading(tmp_path):
    values = counting(3000, 8)
    np.save(tmp_path / "x.npy", values)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="c")
    mapped += 1
    check_source(open_one(mapped), values + 1)
    np.testing.assert_array_equal(mapped, values + 1)


@pytest.mark.skipif(sys.platform != "linux", reason="measures Linux's resident set")
@pytest.mark.parametrize("order", "CF")
def test_a_memory_map_does_not_become_resident(tmp_path, order):
    np.save(tmp_path / "x.npy", np.ones((2**19, 32), "f4", order=order))
    source = open_one(np.load(tmp_path / "x.npy", mmap_mode="r"))
    process, total = psutil.Process(), 0
    before = peak = process.memory_info().rss
    for part in source.parts():
        for block in source.blocks(part, 2**14):
            total += int(block.values.sum())
            peak = max(peak, process.memory_info().rss)
    assert total == 2**24
    assert peak - before <= source.reader_bytes(2**14) < 2**24

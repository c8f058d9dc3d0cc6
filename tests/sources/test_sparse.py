import gc
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from streampca.errors import BudgetError, DataError, UsageError
from streampca.sources import formats, scratch_copy
from streampca.sources.base import Request
from tests.sources.contract import check_source, read_all
from tests.sources.sparse_cases import check_memory, counts, shrink


def opened(matrix, **options):
    return formats.open_object(matrix, Request(**options))


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "lil", "dok"])
def test_every_format_gives_the_dense_rows(layout, small, monkeypatch):
    if small:
        shrink(monkeypatch)
    values = counts(100, 60)
    source = opened(sp.csr_array(values).asformat(layout))
    assert (len(source.parts()) > 2) == small
    check_source(source, values)
    check_source(opened(sp.csr_matrix(values).asformat(layout), sample_axis=1), values.T)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float64])
@pytest.mark.parametrize("values", [np.eye(9, 4), np.zeros((5, 3)), np.zeros((0, 3))])
def test_dtypes_and_empty_matrices(layout, dtype, values):
    source = opened(sp.csr_array(values.astype(dtype)).asformat(layout))
    assert source.dtype == dtype
    check_source(source, values)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_duplicates_are_summed_and_the_input_is_untouched(layout, rng, monkeypatch):
    shrink(monkeypatch)
    major, minor = np.repeat(np.arange(4), 500), rng.integers(0, 4, 2000)
    if layout == "coo":
        matrix = sp.coo_array((np.ones(2000), (major, minor)))
    else:
        matrix = getattr(sp, f"{layout}_array")((np.ones(2000), minor, np.arange(5) * 500))
    before = pickle.dumps(matrix)
    source = opened(matrix)
    check_source(source, matrix.toarray())
    assert sum(b.values.nnz for part in source.parts() for b in source.blocks(part, 3)) == 16
    assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "position", "value"),
    [("indices", 5, 100), ("indices", 5, -1), ("indptr", 5, 10**6), ("indptr", 0, 1)],
)
def test_damaged_indices_are_refused(layout, array, position, value):
    matrix = sp.csr_array(counts()).asformat(layout)
    getattr(matrix, array)[position] = value
    with pytest.raises(DataError, match="damaged sparse matrix"):
        read_all(opened(matrix))


def test_what_is_no_real_matrix_is_refused():
    with pytest.raises(DataError, match="complex"):
        opened(sp.csr_array(np.eye(3) * 1j))
    with pytest.raises(DataError, match="two axes"):
        opened(sp.coo_array(np.ones(3)))
    with pytest.raises(DataError, match="limit"):
        opened(sp.csr_array((2, 10**9)))
    with pytest.raises(DataError, match="--weights"):
        opened(sp.eye_array(3), weights="w")
    with pytest.raises(UsageError, match="--sample-axis"):
        opened(sp.eye_array(3), sample_axis=2)


def test_columns_are_dealt_once_into_a_file_that_goes_with_the_source(tmp_path):
    gc.collect()
    before = set(scratch_copy._files)
    source = opened(sp.csc_array(counts()), scratch=tmp_path)
    for reader in (source, pickle.loads(pickle.dumps(source))):
        read_all(reader)
    assert len(set(scratch_copy._files) - before) == 1
    assert not list(tmp_path.iterdir())
    del source, reader
    gc.collect()
    assert set(scratch_copy._files) <= before


def test_unusable_scratch_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BudgetError, match="--scratch"):
        read_all(opened(sp.csc_array(counts()), scratch=tmp_path / "file"))


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_memory_is_within_the_estimate_for_very_uneven_rows(layout):
    crowded = sp.csr_array(np.ones((60, 50_000), np.float32))
    matrix = sp.vstack([sp.eye_array(100_000, 50_000, dtype=np.float32), crowded])
    assert check_memory(opened(matrix.asformat(layout)), 2048) < 80 * 2**20

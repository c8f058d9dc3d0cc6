import numpy as np
import pytest

from streampca.reporting.sampling import MOST_CHUNKS, MOST_ROWS, Sample, largest


@pytest.mark.parametrize(
    ("n_rows", "chunk_rows"),
    [(1, 1), (999, 100), (10**7, 2**17), (257 * 2**14 + 1, 2**14), (10**9, 2**14), (10**5, 100)],
)
def test_a_sample_is_bounded_and_fair_to_sorted_rows(n_rows, chunk_rows):
    sample = Sample.of(n_rows, chunk_rows)
    rows = sample.rows
    assert len(rows) <= MOST_ROWS and len(sample.groups) <= MOST_CHUNKS
    assert all(len(set(group // chunk_rows)) == 1 for group in sample.groups)
    assert (np.diff(rows) > 0).all() and rows[0] >= 0 and rows[-1] < n_rows
    assert np.abs(rows / n_rows - np.arange(len(rows)) / len(rows)).max() < 0.01
    assert f"{len(rows):,}" in sample.describe() and f"{n_rows:,} rows" in sample.describe()


def test_a_sample_does_not_beat_with_periodic_rows():
    rows = Sample.of(7 * MOST_ROWS, 2**17).rows
    np.testing.assert_allclose(np.bincount(rows % 7) / len(rows), 1 / 7, atol=0.01)


def test_dropped_rows_are_never_the_largest():
    assert largest(np.array([1, np.nan, np.inf, 3]), 10).tolist() == [2, 3, 0]
    assert largest(np.array([]), 10).tolist() == []

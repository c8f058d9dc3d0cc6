import numpy as np
import pytest

from streampca.summaries.eigen import leading_eigenpairs

SIZE = 1250
SPECTRA = {
    "decaying": 1 / np.arange(1, SIZE + 1) ** 1.4,
    "flat": np.linspace(1, 0.99, SIZE),
    "repeated": np.r_[np.full(12, 3.0), np.geomspace(1, 1e-3, SIZE - 12)],
    "low rank": np.r_[5.0, 4, 3, np.zeros(SIZE - 3)],
}


@pytest.fixture(scope="module")
def axes():
    return np.linalg.qr(np.random.default_rng(0).standard_normal((SIZE, SIZE)))[0]


@pytest.mark.parametrize("count", [8, 40], ids=["iterated", "direct"])
@pytest.mark.parametrize("name", SPECTRA)
def test_a_large_matrix_gives_its_leading_pairs_to_full_precision(axes, name, count):
    matrix = (axes * SPECTRA[name]) @ axes.T
    values, vectors = leading_eigenpairs(matrix.copy(), count)
    np.testing.assert_allclose(values, SPECTRA[name][:count], rtol=1e-11, atol=1e-14)
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-12)
    np.testing.assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-10)


@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_a_matrix_whose_squares_are_out_of_range(axes, unit):
    values, _ = leading_eigenpairs((axes * SPECTRA["decaying"]) @ axes.T * unit, 5)
    np.testing.assert_allclose(values, SPECTRA["decaying"][:5] * unit, rtol=1e-11)

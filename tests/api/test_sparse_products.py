"""Thin sparse data is multiplied as it is, with the dense matrix's result."""

import numpy as np
import pytest
import scipy.sparse

import streampca
from streampca.errors import DataError
from tests.oracle import assert_matches, oracle


def counts(rng, n, d, density, dtype="f4"):
    """Rows in a dozen groups, each with its own favourite columns."""
    rates = rng.gamma(0.3, 1, (12, d)) * np.geomspace(3, 0.5, 12)[:, None]
    return rng.poisson(rates[rng.integers(0, 12, n)] * density / rates.mean()).astype(dtype)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_a_sparse_scatter_is_exact(rng, tmp_path, options):
    dense = counts(rng, 1500, 400, 0.01, "f8")
    dense[:, 3], dense[:, 4] = 0.1, 5 + rng.standard_normal(1500)
    weights = np.resize([1, 0, 2], 1500)
    parts = [scipy.sparse.csr_array(part) for part in np.split(dense, [700, 710])]
    model = streampca.fit(parts, 4, tmp_path / "out.zarr", weights=weights, **options)
    assert_matches(model, oracle(dense.repeat(weights, axis=0), **options))
    assert model.scale[3] == 1
    np.testing.assert_allclose(model.scores[:], model.transform(dense), atol=1e-9)
    error = np.sqrt(np.mean((dense - model.inverse_transform(model.scores[:])) ** 2))
    assert model.run["reconstruction_rmse"] == pytest.approx(error)


def test_a_full_column_far_from_zero(rng):
    dense = counts(rng, 1000, 300, 0.01, "f8")
    dense[:, 0] = 1e9 + rng.standard_normal(1000)
    sparse, truth = scipy.sparse.csr_array(dense), oracle(dense)
    model = streampca.fit(sparse, 3)
    assert_matches(model, truth)
    np.testing.assert_allclose(model.transform(sparse), truth.scores[:, :3], atol=1e-6)


def test_missing_values_in_sparse_blocks(rng):
    dense = counts(rng, 1000, 300, 0.01)
    dense[900, 7] = np.nan
    parts = [scipy.sparse.csr_array(part) for part in np.split(dense, 2)]
    with pytest.raises(DataError, match="row 400, column 7"):
        streampca.fit(parts, 3)
    assert_matches(streampca.fit(parts, 3, missing="drop"), oracle(np.delete(dense, 900, 0)))


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_wide_sparse_data_is_iterated_without_a_sketch(rng, tmp_path, options):
    dense = counts(rng, 1200, 2500, 0.01)
    sparse, truth = scipy.sparse.csr_array(dense), oracle(dense, **options)
    assert "sparse reads" in streampca.fit(sparse, 6, method="svd", dry_run=True).reason
    model = streampca.fit(sparse, 6, tmp_path / "out.zarr", method="svd", **options)
    error = np.abs(model.explained_variance / truth.variances[:6] - 1)
    assert (error <= model.variance_error + 1e-5).all() and model.variance_error.max() <= 1e-2
    spread = np.square(model.scores[:]).sum(axis=0, dtype=float) / 1199
    np.testing.assert_allclose(spread, model.explained_variance, rtol=1e-4)

    # The stored summary is a true lower bound, and about as good as the model.
    cut = streampca.merge(tmp_path / "out.zarr", n_components=9, one_pass=True)
    assert (cut.explained_variance <= truth.variances[:9] * (1 + 1e-5)).all()
    assert (cut.explained_variance * (1 + cut.variance_error) >= truth.variances[:9]).all()
    np.testing.assert_allclose(cut.explained_variance[:6], truth.variances[:6], rtol=1e-2)


def test_sparse_data_of_low_rank_falls_back_to_a_sketch(rng):
    dense = counts(rng, 4, 2500, 0.01)[rng.integers(0, 4, 1200)]
    model = streampca.fit(scipy.sparse.csr_array(dense), 6, method="svd")
    np.testing.assert_allclose(model.explained_variance[:3], oracle(dense).variances[:3], rtol=1e-6)
    assert not model.explained_variance[3:].any()

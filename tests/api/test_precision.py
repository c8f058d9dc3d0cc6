"""Rounding moves no variance by more than 1e-4, whatever their range."""

import numpy as np
import pytest

import streampca
from streampca.errors import DataError
from tests.oracle import oracle, planted


def assert_resolved(model, rows, **options):
    truth = oracle(rows, **options).variances
    k = model.n_components
    np.testing.assert_allclose(model.explained_variance, truth[:k], rtol=1e-4)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("span", [1e3, 1e6, 1e12, 1e18])
@pytest.mark.parametrize("shape", [(110_000, 20), (24, 90_000)], ids=["tall", "wide"])
def test_variances_of_any_span(rng, dtype, span, shape):
    span = min(span, 1e12) if dtype == "f4" else span
    rows = planted(rng, *shape, np.geomspace(1, 1 / span, 20), dtype)
    assert_resolved(streampca.fit(rows, 20), rows)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_columns_in_wildly_different_units(rng, tmp_path, dtype):
    rows = rng.standard_normal((300_000, 7)) @ (np.eye(7) + 0.3)
    rows = (rows * [1e-3, 1e6, 1, 1e3, 1e-2, 1e5, 10]).astype(dtype)
    model = streampca.fit(rows, 7, tmp_path / "out.zarr")
    assert_resolved(model, rows)
    spread = model.scores[:].var(axis=0, ddof=1, dtype=np.float64)
    np.testing.assert_allclose(spread, model.explained_variance, rtol=1e-4)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_float32_values_whose_squares_are_out_of_range(rng, size):
    rows = (rng.standard_normal((600_000, 4)) * [4, 3, 2, 1] * size).astype(np.float32)
    model = streampca.fit(rows, 4)
    assert_resolved(model, rows)
    np.testing.assert_allclose(model.transform(rows[:9]), oracle(rows).scores[:9], atol=1e-5 * size)


def test_an_uncentred_fit_resolves_what_lies_beneath_a_large_mean(rng):
    rows = rng.standard_normal((2000, 5)) * [5, 4, 3, 2, 1] + 1e8
    assert_resolved(streampca.fit(rows, 5, center=False), rows, center=False)


def test_a_noise_variance_far_below_the_signal(rng):
    rows = planted(rng, 110_000, 20, [1, 0.9, *np.full(18, 1e-8)], np.float32)
    assert streampca.fit(rows, 2).noise_variance == pytest.approx(1e-8, rel=1e-3)


def test_well_conditioned_float32_data_takes_one_read_in_float32(rng):
    rows = planted(rng, 110_000, 20, np.geomspace(30, 1, 20), np.float32)
    assert streampca.fit(rows, 20, dry_run=True).precision == "float32"
    assert streampca.fit(rows, 20).run["passes"] == 1


def test_a_cut_that_the_rounding_cannot_support_is_refused(rng):
    rows = planted(rng, 110_000, 20, np.r_[np.ones(10), np.geomspace(1e-6, 1e-7, 10)], np.float32)
    model = streampca.fit(rows, 2)
    assert_resolved(streampca.merge(model, n_components=10), rows)
    with pytest.raises(DataError, match=r"rounding hides .* component 11. Give -k 10"):
        streampca.merge(model, n_components=15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_truncated_fit_beside_one_huge_column(rng, dtype):
    rows = planted(rng, 700, 3000, 1 / np.arange(1, 301) ** 1.5)
    rows[:, 5] = 1e7 * rng.standard_normal(700)
    rows = rows.astype(dtype)
    model = streampca.fit(rows, 8, method="svd")
    assert model.accuracy == "estimate"
    np.testing.assert_allclose(model.explained_variance, oracle(rows).variances[:8], rtol=1e-2)


def test_a_value_that_swamps_the_other_columns_is_pointed_out(rng, capsys):
    rows = rng.standard_normal((300, 4))
    rows[5, 2] = 9.97e36
    assert not streampca.fit(rows, 3).explained_variance[1:].any()
    assert "Beside column 2" in capsys.readouterr().err


@pytest.mark.parametrize("d", [1, 3, 7, 33, 70])
def test_repeated_values_that_round_alike(rng, d):
    """Long float32 sums of a few distinct values drift in one direction."""
    rows = (1.1 * rng.integers(0, 2, (2_400_000 // d, d))).astype(np.float32)
    rows[len(rows) // 2 :] += np.float32(1.3)
    model, truth = streampca.fit(rows, 1), oracle(rows)
    assert model.run["passes"] == 1
    np.testing.assert_allclose(model.mean, truth.mean, rtol=0, atol=2e-6)
    assert abs(model.explained_variance[0] / truth.variances[0] - 1) <= model.variance_error[0]


@pytest.mark.parametrize("span", [1e2, 1e6, 1e12])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}], ids=str)
def test_few_wide_float32_rows_lie_within_their_stated_error(rng, span, options):
    variances = np.concatenate([np.geomspace(span, 1, 10), np.full(280, 0.5)])
    rows = planted(rng, 300, 7000, variances, np.float32) + np.float32(0.01)
    model, truth = streampca.fit(rows, 10, **options), oracle(rows, **options)
    errors = np.abs(model.explained_variance / truth.variances[:10] - 1)
    assert (errors <= model.variance_error + 1e-9).all()
    assert model.variance_error.max() < 1e-4
    assert abs(model.components[0] @ truth.components[0]) == pytest.approx(1)

"""The defining properties of PCA and its variants, under each kind of summary."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import streampca
from streampca.errors import DataError
from tests.oracle import assert_matches, oracle, planted

K = 4
KINDS = {
    "covariance": ((400, 9), {"method": "covariance"}),
    "svd by QR": ((400, 9), {"method": "svd"}),
    "svd of few rows": ((40, 70), {"method": "svd"}),
    "truncated svd": ((400, 300), {"method": "svd", "tolerance": 1e-9}),
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.fixture
def rows(kind, rng):
    (n, d), _ = kind
    signal = planted(rng, n, d, np.geomspace(30, 1, 8) * d)
    return (signal + 0.5 * rng.standard_normal((n, d))) * rng.uniform(1, 3, d) + rng.normal(0, 9, d)


@pytest.fixture
def fit(kind):
    def run(source, k=K, output=None, **options):
        return streampca.fit(source, k, output, **kind[1], **options)

    return run


def test_defining_properties(fit, rows, rng, tmp_path):
    model, truth = fit(rows, K, tmp_path / "out.zarr"), oracle(rows)
    scores, n = model.scores[:], len(rows)
    assert_matches(model, truth, 1e-8)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(K), atol=1e-12)
    np.testing.assert_allclose(np.cov(scores.T), np.diag(model.explained_variance), atol=1e-7)
    np.testing.assert_allclose(model.singular_values, np.linalg.norm(scores, axis=0))
    error = np.square(rows - model.inverse_transform(scores)).sum() / (n - 1)
    assert error == pytest.approx(truth.variances[K:].sum())
    assert model.noise_variance == pytest.approx(error / (rows.shape[1] - K))
    assert model.cumulative_variance_ratio[-1] == pytest.approx(1 - error / truth.variances.sum())
    centred = rows - rows.mean(axis=0)
    for nudge in (1e-2, 1, 100):
        other = np.linalg.qr(model.components.T + nudge * rng.standard_normal((rows.shape[1], K)))[
            0
        ]
        assert np.square(centred - centred @ other @ other.T).sum() / (n - 1) > error


@pytest.mark.parametrize(
    "options", [{"scale": True}, {"center": False}, {"scale": True, "center": False}]
)
def test_scaling_and_no_centring(fit, rows, tmp_path, options):
    model, truth = fit(rows, K, tmp_path / "out.zarr", **options), oracle(rows, **options)
    assert_matches(model, truth, 1e-8, vectors=False)
    np.testing.assert_allclose(model.scores[:], truth.scores[:, :K], atol=1e-3)
    assert model.mean.any() == options.get("center", True)


def test_row_weights_are_repeated_rows(fit, rows, tmp_path):
    weights = np.resize([1, 2, 3, 0, 1], len(rows))
    model = fit(np.array_split(rows, 3), K, tmp_path / "out.zarr", weights=weights, scale=True)
    assert_matches(model, oracle(rows.repeat(weights, axis=0), scale=True), 1e-8)
    np.testing.assert_allclose(model.scores[:], model.transform(rows), atol=1e-9)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, -2, 1], r"row 2 .* weight -2"),
        ([1, np.nan, 1, 1], r"row 1 .* weight nan"),
        ([0.2] * 4, "add up to 0.8"),
        ([0.25, 0.25, 0.25, 0.25 + 1e-15], "add up to 1, .* Multiply"),
        ([1, 1], "one number for each row"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(DataError, match=message):
        streampca.fit(np.eye(4), 1, weights=weights)


@pytest.mark.parametrize("scale", [False, True])
def test_feature_weights_multiply_the_data(fit, rows, rng, tmp_path, scale):
    weights = np.r_[0, rng.uniform(0.5, 2, rows.shape[1] - 1)]
    np.save(tmp_path / "weights.npy", weights)
    options = {"feature_weights": tmp_path / "weights.npy", "scale": scale}
    model = fit(rows, K, tmp_path / "out.zarr", **options)
    assert_matches(model, oracle(rows, scale=scale, feature_weights=weights), 1e-8)
    rebuilt = model.inverse_transform(model.scores[:])
    np.testing.assert_allclose(rebuilt[:, 0], rows[:, 0].mean())
    rmse = np.sqrt(np.mean((rows - rebuilt) ** 2))
    assert model.run["reconstruction_rmse"] == pytest.approx(rmse)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_missing_values_and_a_mask(fit, rows, rng, tmp_path, missing, center, scale):
    gappy = rng.choice(len(rows), len(rows) // 5, replace=False)
    rows[gappy, rng.integers(0, rows.shape[1], len(gappy))] = rows[0, 1] = np.nan
    complete = ~np.isnan(rows).any(axis=1)
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows)
    kept = complete if missing == "drop" else np.ones(len(rows), bool)
    masked = np.insert(rows, [2, 2], np.nan, axis=1)
    options = {"missing": missing, "center": center, "scale": scale}
    model = fit(np.array_split(masked, 3), K, tmp_path / "out.zarr", **options)
    truth = oracle(filled[kept], center=center, scale=scale)
    np.testing.assert_allclose(model.explained_variance, truth.variances[:K], rtol=1e-8)
    assert (model.n_samples, model.run["n_dropped"]) == (kept.sum(), (~kept).sum())
    assert np.flatnonzero(np.isnan(model.mean)).tolist() == [2, 3]
    assert np.isnan(model.components[:, 2:4]).all()
    for scores in (model.scores[:], model.transform(masked)):
        assert np.isnan(scores[~kept]).all()
        np.testing.assert_allclose(scores[kept], truth.scores[:, :K], atol=1e-3)


def test_features_missing_in_every_row_need_no_option(fit, rows):
    model = fit(np.insert(rows, 0, np.nan, axis=1))
    truth = oracle(rows)
    np.testing.assert_allclose(model.components[:, 1:], truth.components[:K], atol=1e-5)
    assert model.noise_variance == pytest.approx(truth.variances[K:].sum() / (rows.shape[1] - K))
    assert np.isnan(model.inverse_transform(np.zeros(K))[0])


@pytest.mark.parametrize("gap_in", [slice(0, 20_000), slice(20_000, None), slice(10_000, 30_000)])
@pytest.mark.parametrize("workers", [1, 2])
def test_a_mask_that_varies_by_row(rng, gap_in, workers):
    rows = rng.standard_normal((40_000, 3))
    rows[gap_in, 1] = np.nan
    with pytest.raises(DataError, match=r"row 0, column 1 .* missing.*--missing drop"):
        streampca.fit(np.split(rows, 4), 2, workers=workers)
    model = streampca.fit(np.split(rows, 4), 2, missing="drop", workers=workers)
    assert_matches(model, oracle(rows[~np.isnan(rows[:, 1])]))


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_bad_values_are_named(fit, rows, missing):
    rows[31, 5] = -np.inf
    with pytest.raises(DataError, match=r"row 31, column 5 .* infinite.*--missing"):
        fit(rows, missing=missing)
    rows[31, 5] = np.nan
    with pytest.raises(DataError, match=r"row 31, column 5 .* missing.*--missing"):
        fit(rows)


@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"scale": True}])
def test_probabilistic_pca(fit, rows, tmp_path, options):
    model = fit(rows, K, tmp_path / "out.zarr", diagnostics=True, **options)
    d, scale = rows.shape[1], rows.std(axis=0, ddof=1) if "scale" in options else 1
    truth = oracle(rows / scale)
    noise = truth.variances[K:].sum() / (d - K)
    factors = truth.components[:K].T * np.sqrt(truth.variances[:K] - noise)
    prepared = factors @ factors.T + noise * np.eye(d)
    covariance = prepared * np.outer(scale, scale)
    np.testing.assert_allclose(model.get_covariance(), covariance, atol=1e-5 * covariance.max())
    np.testing.assert_allclose(model.get_precision() @ model.get_covariance(), np.eye(d), atol=1e-8)
    density = multivariate_normal(rows.mean(axis=0), covariance).logpdf(rows)
    np.testing.assert_allclose(model.score_samples(rows), density, rtol=1e-5)
    posterior = (rows - rows.mean(axis=0)) / scale @ np.linalg.solve(prepared, factors)
    np.testing.assert_allclose(model.latent_means(rows), posterior, atol=1e-4)

    stored = {name: view[:] for name, view in model.diagnostics.items()}
    errors = np.square(rows - model.inverse_transform(model.scores[:])).sum(axis=1)
    t2 = (truth.scores[:, :K] ** 2 / truth.variances[:K]).sum(axis=1)
    np.testing.assert_allclose(stored["log_likelihood"], density, rtol=1e-5)
    np.testing.assert_allclose(stored["reconstruction_error"], errors)
    np.testing.assert_allclose(stored["hotelling_t2"], t2, atol=1e-4)


def test_samples_have_the_models_covariance(rng):
    model = streampca.fit(rng.standard_normal((500, 4)) * [9, 3, 2, 1] + 5, 2, scale=True)
    drawn = model.sample(200_000, seed=1)
    np.testing.assert_allclose(drawn.mean(axis=0), model.mean, atol=0.1)
    np.testing.assert_allclose(np.cov(drawn.T), model.get_covariance(), rtol=0.02, atol=0.2)
    np.testing.assert_array_equal(model.sample(3, seed=2), model.sample(3, seed=2))


def test_the_likelihood_of_a_model_without_noise(rng):
    rows = planted(rng, 50, 3, [4, 1])
    model = streampca.fit(rows, 2)
    expected = multivariate_normal(np.zeros(3), np.cov(rows.T), allow_singular=True).logpdf(rows)
    np.testing.assert_allclose(model.score_samples(rows), expected)
    assert model.score_samples(rows[:1] + 1) == -np.inf


def test_loadings_are_correlations(fit, rows, kind):
    # Directions converge as the square root of the variances' error.
    atol = 2e-3 if "tolerance" in kind[1] else 1e-9
    for model in (fit(rows), fit(rows, scale=True, whiten=True), fit(rows, center=False)):
        correlations = np.corrcoef(model.transform(rows).T, rows.T)[:K, K:]
        np.testing.assert_allclose(model.loadings, correlations, atol=atol)


def test_exact_matrices_where_the_summary_has_them(fit, rows, kind, tmp_path):
    fit(rows, K, tmp_path / "out.zarr", scale=True)
    model = streampca.load(tmp_path / "out.zarr")
    if "tolerance" in kind[1]:
        with pytest.raises(DataError, match="truncated"):
            model.covariance_matrix()
    else:
        np.testing.assert_allclose(model.covariance_matrix(), np.cov(rows.T), atol=1e-9)
        np.testing.assert_allclose(model.correlation_matrix(), np.corrcoef(rows.T), atol=1e-12)


@pytest.mark.parametrize("method", ["covariance", "svd"])
@pytest.mark.parametrize("seed", range(6))
def test_mle_agrees_with_scikit_learn(method, seed):
    from sklearn.decomposition import PCA

    rng = np.random.default_rng(seed)
    rows = planted(rng, 120, 15, np.geomspace(8, 0.3, 2 + seed)) + rng.standard_normal((120, 15))
    expected = PCA("mle", svd_solver="full").fit(rows).n_components_
    assert streampca.fit(rows, "mle", method=method).n_components == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.vstack([np.eye(4), -np.eye(4)]), "variances are equal"), (np.eye(3, 9), "as many rows")],
)
def test_mle_refuses_what_it_cannot_judge(rows, message):
    with pytest.raises(DataError, match=message):
        streampca.fit(rows, "mle")


def test_transform_of_one_row_none_and_the_wrong_width(rng):
    rows = rng.standard_normal((30, 2, 3))
    model, scores = streampca.fit(rows, 2), oracle(rows.reshape(30, 6)).scores[:, :2]
    for one in (rows[:1], rows[0], rows[0].ravel(), rows[0].ravel().tolist(), [rows[0].ravel()]):
        np.testing.assert_allclose(model.transform(one), scores[:1])
    assert model.transform(rows[:0]).shape == (0, 2)
    with pytest.raises(DataError, match="5 features, not 6"):
        model.transform(np.zeros((3, 5)))
    with pytest.raises(DataError, match=r"row 0, column 0 .* missing"):
        model.transform(np.full((1, 6), np.nan))

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import streampca
from streampca import StreamingPCA
from streampca.errors import BudgetError, DataError, UsageError
from tests.oracle import oracle, planted


def in_batches(pca, rows, size, weights=None):
    for start in range(0, rows.shape[0], size):
        where = slice(start, start + size)
        pca.partial_fit(rows[where], sample_weight=None if weights is None else weights[where])
    return pca


@pytest.fixture(params=["fit", "partial_fit"])
def learn(request):
    def run(rows, count=None, weights=None, **parameters):
        pca = StreamingPCA(count, **parameters)
        if request.param == "fit":
            return pca.fit(rows, sample_weight=weights)
        return in_batches(pca, rows, 37, weights)

    return run


@pytest.fixture
def B(rng):
    return rng.standard_normal((1000, 3)) * [3, 2, 1]


@pytest.fixture
def X(rng):
    return rng.standard_normal((2000, 50)) * np.linspace(2, 1, 50)


def assert_fits(pca, rows, rtol=1e-8, **settings):
    truth, k = oracle(rows, **settings), pca.n_components_
    assert_allclose(pca.explained_variance_, truth.variances[:k], rtol=rtol)
    assert_allclose(pca.components_, truth.components[:k], atol=100 * rtol)


@estimator_checks.parametrize_with_checks([StreamingPCA()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_scikit_learns_checks_of_names(check):
    getattr(estimator_checks, check)("StreamingPCA", StreamingPCA())


@pytest.mark.parametrize("count", [None, 5, 0.8, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_it_stands_in_for_pca(learn, X, count, whiten):
    theirs = PCA(count, whiten=whiten, svd_solver="full").fit(X)
    parameters = theirs.get_params()
    ours = learn(X, parameters.pop("n_components"), **parameters)
    for name in vars(theirs):
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    if not whiten:
        assert_allclose(ours.score_samples(X), theirs.score_samples(X))
        assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
        assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-10)


def test_it_stands_in_for_incremental_pca(learn, B):
    theirs = IncrementalPCA(batch_size=100).fit(B)
    ours = learn(B, batch_size=100, copy=False)
    for name in ("n_samples_seen_", "mean_", "var_", "components_", "singular_values_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name))


def test_pipeline_and_grid_search(X):
    pipeline = make_pipeline(StreamingPCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"streamingpca__n_components": [1, 50]}, cv=2)
    assert search.fit(X, X[:, -1] > 0).best_params_ == {"streamingpca__n_components": 50}


def test_large_offsets(learn, B):
    for rows in ((B + 1e4).astype(np.float32), B + 1e9):
        assert_fits(learn(rows), rows, rtol=1e-6)


@pytest.mark.parametrize("sizes", [[10] * 10, [1, 1, 50], [0, 1, 0, 1, 1, 0]])
def test_batches_of_any_size(rng, sizes):
    rows, pca = rng.standard_normal((101, 4)), StreamingPCA(3)
    for batch in np.split(rows, np.cumsum(sizes)):
        pca.partial_fit(batch)
    assert pca.n_samples_seen_ == 101
    assert_fits(pca, rows)


def test_too_few_rows_give_counts_and_means_but_no_components(B):
    pca = StreamingPCA(3).partial_fit(B[:2])
    assert_allclose(pca.mean_, B[:2].mean(axis=0))
    assert not hasattr(pca, "components_")
    with pytest.raises(NotFittedError, match="3 components of data with 2 rows"):
        pca.transform(B)


@pytest.mark.parametrize("size", [10, 100, 1000])
def test_the_batch_size_does_not_matter(X, size):
    pca = in_batches(StreamingPCA(5), X, size)
    assert_fits(pca, X)
    assert pca.noise_variance_ == pytest.approx(oracle(X).variances[5:].mean())


@pytest.mark.parametrize("order", [1, -1])
def test_a_direction_that_is_weak_in_every_batch(order):
    rows = np.array([[3, 0], [-3, 0], *[[0, 1], [0, -1]] * 100])[::order]
    assert_allclose(in_batches(StreamingPCA(1), rows, 2).components_, [[0, 1]], atol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers(learn, rng, dtype):
    rows = rng.integers(0, np.iinfo(dtype).max, (300, 4), dtype, endpoint=True)
    assert_fits(learn(rows), rows)


def test_weights_beyond_32_bits(learn, B):
    pca = learn(B, weights=np.full(len(B), 2**31 - 1, np.int32))
    assert_allclose(pca.explained_variance_, oracle(B).variances * 0.999)


def test_null_directions_are_not_whitened(learn, rng):
    rows = planted(rng, 200, 10, [4, 1])
    scores = learn(rows, 10, whiten=True).transform(rows)
    assert_allclose(scores.var(axis=0, ddof=1), [1, 1] + [0] * 8)


def test_whitening_leaves_the_likelihood_alone(learn, B):
    assert learn(B, 2, whiten=True).score(B) == pytest.approx(learn(B, 2).score(B))


def test_mle_refuses_equal_variances(learn):
    with pytest.raises(DataError, match="leading variances are equal"):
        learn(np.vstack([np.eye(4), -np.eye(4)]), "mle").transform(np.eye(4))


@pytest.mark.parametrize("method", ["auto", "covariance", "svd"])
def test_signs_are_the_same_by_every_route(learn, rng, method):
    rows = planted(rng, 500, 60, [9, 4, 1])
    assert_fits(learn(rows, 3, method=method), rows)
    scores = StreamingPCA(3, method=method).fit_transform(rows)
    assert_allclose(scores, oracle(rows).scores[:, :3], atol=1e-8)


def test_missing_values(learn, rng):
    rows = rng.standard_normal((100, 5))
    rows[3:][rng.random((97, 5)) < 0.05] = np.nan
    row, column = np.argwhere(np.isnan(rows))[0]
    with pytest.raises(DataError, match=f"row {row}, column {column}.*missing"):
        learn(rows)
    assert_fits(learn(rows, missing="drop"), rows[~np.isnan(rows).any(axis=1)])
    assert_fits(learn(rows, missing="mean"), np.where(np.isnan(rows), np.nanmean(rows, 0), rows))
    rows[1, 2] = np.inf
    with pytest.raises(DataError, match=r"row 1, column 2.*infinite"):
        learn(rows, missing="mean")


@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
def test_a_feature_missing_in_every_row(learn, B, missing):
    rows = np.insert(B, 1, np.nan, axis=1)
    pca = learn(rows, missing=missing)
    assert np.isnan([pca.mean_[1], pca.var_[1], *pca.components_[:, 1]]).all()
    assert_allclose(pca.transform(rows), oracle(B).scores, atol=1e-8)


def test_a_feature_that_turns_up_in_a_later_batch(B):
    B[:5, 1] = np.nan
    with pytest.raises(DataError, match=r"column 1 .*no fixed mask"):
        in_batches(StreamingPCA(), B, 1)
    assert_fits(in_batches(StreamingPCA(missing="drop"), B, 5), B[5:])
    filled = np.where(np.isnan(B), np.nanmean(B, axis=0), B)
    assert_fits(in_batches(StreamingPCA(missing="mean"), B, 5), filled)


def test_weights_are_repeated_rows(learn, B):
    weights = np.tile([1, 2, 3, 0, 1], 200)
    assert_fits(learn(B, weights=weights), B.repeat(weights, axis=0))


def test_forgetting_does_not_depend_on_the_batches(B):
    whole = StreamingPCA(half_life=100).fit(B)
    for size in (1, 50):
        pca = in_batches(StreamingPCA(half_life=100), B, size)
        for name in ("components_", "explained_variance_", "mean_", "var_"):
            assert_allclose(getattr(pca, name), getattr(whole, name), rtol=1e-9)


def test_fit_starts_afresh_and_one_row_is_scored(B):
    pca = StreamingPCA(2).partial_fit(B + 5).fit(B).fit(B)
    assert pca.n_samples_ == 1000
    assert_allclose(pca.transform(B[:1]), oracle(B).scores[:1, :2])


@pytest.mark.parametrize(
    "settings", [{"scale": True}, {"center": False}, {"feature_weights": [1.0, 3.0, 0.5]}]
)
def test_streampcas_own_settings(learn, B, settings):
    assert_fits(learn(B + 1, **settings), B + 1, **settings)


def test_steps_and_masks_apply_to_every_batch(learn, rng):
    counts, mask = rng.poisson(3, (200, 6)).astype(float), np.arange(6) != 2
    pca = learn(counts, log1p=True, feature_mask=mask)
    assert_allclose(pca.transform(counts), oracle(np.log1p(counts[:, mask])).scores, atol=1e-8)


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_variances_that_span_sixteen_orders(learn, rng, method):
    rows = planted(rng, 5000, 40, np.logspace(0, -16, 6))
    assert_allclose(
        learn(rows, 6, method=method).explained_variance_, oracle(rows).variances[:6], rtol=1e-4
    )


@pytest.mark.parametrize("first", [20, 1500])
@pytest.mark.parametrize("missing", ["error", "mean"])
def test_partial_fit_goes_on_from_fit(X, first, missing):
    pca = StreamingPCA(5, missing=missing).fit(X[:first])
    earlier = pca.model_
    assert_fits(in_batches(pca, X[first:], 300), X)
    assert_allclose(earlier.covariance_matrix(), np.cov(X[:first].T), atol=1e-12)


@pytest.mark.parametrize("missing", ["error", "mean"])
@pytest.mark.parametrize(("first", "method"), [(20, "auto"), (900, "auto"), (900, "svd")])
def test_a_mask_outlasts_fit(rng, first, method, missing):
    complete = planted(rng, 1000, 300, [9, 4, 1])
    rows = np.insert(complete, 1, np.nan, axis=1)
    pca = StreamingPCA(3, method=method, missing=missing).fit(rows[:first])
    assert np.isnan(pca.partial_fit(rows[first:]).components_[:, 1]).all()
    assert_allclose(pca.explained_variance_, [9, 4, 1])


def test_svd_is_truncated_within_its_bounds(rng):
    rows = planted(rng, 1500, 300, 1 / np.arange(1, 301) ** 1.5)
    truth = oracle(rows).variances[:4]
    fresh, fitted = StreamingPCA(4, method="svd"), StreamingPCA(4, method="svd").fit(rows[:700])
    with pytest.raises(DataError, match="cannot be exact"):
        copy.copy(fitted).set_params(method="auto").partial_fit(rows)
    for pca in (in_batches(fresh, rows, 90), in_batches(fitted, rows[700:], 90)):
        found, model = pca.explained_variance_, pca.model_
        assert model.accuracy == "bound"
        assert (found <= truth).all() and (truth <= found * (1 + model.variance_error)).all()
        assert_allclose(found, truth, rtol=0.05)


def test_parameters_may_change_between_batches(X):
    pca = StreamingPCA(2).partial_fit(X[:900])
    assert_fits(pca.set_params(n_components=7).partial_fit(X[900:]), X)
    assert pca.n_components_ == 7
    with pytest.raises(UsageError, match="log1p was changed"):
        pca.set_params(log1p=True).partial_fit(X)


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
@pytest.mark.parametrize("method", ["auto", "svd"])
def test_a_failed_batch_changes_nothing(X, begin, method):
    pca = getattr(StreamingPCA(2, method=method, half_life=500), begin)(X[:900])
    twin, spoiled = copy.deepcopy(pca), X.copy()
    spoiled[1999, 7] = np.nan
    for batch, weights, message in [
        (spoiled, None, "row 1999, column 7"),
        (iter([X, X, spoiled]), None, "column 7"),
        (X * 1e200, None, "overflow"),
        (X[:, :49], None, "49 features"),
        (X[:3], [1, -1, 1], "row 1 .* has the weight -1"),
        (X[:3], [1, 1], "one number for each row"),
        (X[0], None, "2D array"),
    ]:
        with pytest.raises(DataError, match=message):
            pca.partial_fit(batch, sample_weight=weights)
    assert pca.n_samples_seen_ == 900
    assert_array_equal(pca.components_, twin.components_)


def test_a_failed_first_batch_leaves_it_unfitted():
    pca = StreamingPCA()
    with pytest.raises(DataError, match="row 1, column 'b'"):
        pca.partial_fit(pd.DataFrame({"a": [1.0, 2.0], "b": [1.0, np.nan]}))
    assert vars(pca) == vars(StreamingPCA())


def test_an_exact_fit_beyond_the_budget_is_refused(rng):
    pca = StreamingPCA(2, memory="100MB").partial_fit(rng.standard_normal((10, 5000)))
    with pytest.raises(BudgetError, match="method='svd'"):
        pca.partial_fit(np.zeros((1000, 5000), np.float32))
    assert pca.n_samples_seen_ == 10


def test_partial_fit_decomposes_nothing_until_asked(rng, monkeypatch):
    rows = planted(rng, 20_000, 8, np.logspace(0, -16, 8))
    rows[:9000] = rng.standard_normal((9000, 8))
    with monkeypatch.context() as patch:
        for name in ("svd", "eigh", "eigvalsh"):
            patch.delattr(np.linalg, name)
        pca = in_batches(StreamingPCA(), rows, 3000)
        assert_allclose(pca.var_, rows.var(axis=0))
    assert pca.model_ is pca.model_


def test_the_callers_buffers_may_be_reused(B):
    pca, buffer, weights = StreamingPCA(), np.empty((100, 3)), np.empty(100)
    for batch in np.split(B, 10):
        buffer[:], weights[:] = batch, 1
        pca.partial_fit(buffer, sample_weight=weights)
        buffer[:], weights[:] = 0, 7
    assert_fits(pca, B)


def test_batches_of_mixed_kinds(X):
    X = X.astype(np.float32).astype(float)
    kinds = [
        np.float32,
        scipy.sparse.csc_array,
        np.ndarray.tolist,
        np.asfortranarray,
        np.ma.asarray,
    ]
    pca = StreamingPCA(3)
    for kind, batch in zip(kinds, np.split(X, 5), strict=True):
        pca.partial_fit(kind(batch))
    assert_fits(pca, X)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_every_column_of_a_frame_is_a_feature(learn, B, frame):
    names = ["id", "Unnamed: 0", "c"]
    pca = learn(frame(dict(zip(names, B.T, strict=True))))
    assert list(pca.feature_names_in_) == list(pca.model_.feature_names) == names
    assert_fits(pca, B)


def test_dask_arrays_stay_lazy(B):
    scores = StreamingPCA().fit_transform(da.from_array(B, chunks=(300, 3)))
    assert_allclose(scores.compute(), oracle(B).scores, atol=1e-8)


def test_other_sources(B, tmp_path):
    frame = pd.DataFrame(B, columns=["a", "b", "c"]).assign(label="text")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "rows.npy", B)
    scores, halves = oracle(B).scores, np.split(B, 2)
    for source in (tmp_path / "rows.csv", str(tmp_path / "rows.npy"), halves, iter(halves)):
        pca = StreamingPCA()
        assert_allclose(pca.fit_transform(source), scores, atol=1e-8)
        assert_fits(pca.partial_fit(B), np.vstack([B, B]))
    assert_allclose(StreamingPCA(exclude="label").fit_transform(frame), scores, atol=1e-8)
    by_name = StreamingPCA().partial_fit(tmp_path / "rows.csv")
    assert_allclose(by_name.transform(frame.iloc[:, ::-1]), scores, atol=1e-8)


def test_pickles_go_on_and_hold_no_rows(learn, X):
    pca = learn(X[:1900], 5, weights=np.ones(1900))
    pickled = pickle.dumps(pca)
    assert len(pickled) < X.nbytes / 20
    for twin in (pickle.loads(pickled), copy.copy(pca), pca):
        assert_fits(twin.partial_fit(X[1900:]), X)


def test_the_rows_are_not_kept_alive(learn, rng):
    rows = rng.standard_normal((500, 4))
    pca, watcher = learn(rows), weakref.ref(rows)
    del rows
    gc.collect()
    assert watcher() is None and pca.n_samples_ == 500


def test_the_model_can_be_merged_and_updated(learn, B):
    first, second = learn(B[:600]).model_, learn(B[600:]).model_
    for model in (streampca.merge([first, second]), streampca.update(first, B[600:])):
        assert_allclose(model.explained_variance, oracle(B).variances)


def test_only_the_estimator_needs_scikit_learn():
    script = (
        "import sys; sys.modules['sklearn'] = None; import streampca; "
        "streampca.fit([[1, 2], [3, 5], [4, 4]]); streampca.StreamingPCA"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "StreamingPCA needs sklearn, from streampca's 'sklearn' extra" in done.stderr

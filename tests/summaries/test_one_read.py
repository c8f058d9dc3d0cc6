"""Rows that are read once, held to the oracle however awkward their sizes and order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.api.learn import one_read_summary
from streampca.api.resolve import model_without_rows
from streampca.errors import DataError
from streampca.features import Features
from streampca.model.finish import Finisher, Recipe
from streampca.options import Options
from streampca.summaries.base import NonFinite, OutOfRange
from tests.oracle import oracle, planted

N, D = 13_000, 12


def recipe_for(rows, **options):
    return Recipe(Options(**options), Features(rows.shape[1:]), rows.dtype.name)


def summarise(recipe, rows, batch=1500, weights=None):
    summary = one_read_summary(recipe)
    for start in range(0, len(rows), batch):
        where = slice(start, start + batch)
        summary.add(rows[where], None if weights is None else weights[where])
    return summary


def model_of(recipe, summary):
    return model_without_rows(Finisher(recipe, summary.result(), np.zeros(D, bool)))


def noise(rng):
    return rng.standard_normal((N, D)) * np.linspace(2, 1, D)


def late(change):
    def make(rng):
        rows = noise(rng)
        rows[9000:] = change(rows[9000:], rng)
        return rows

    return make


def with_column(values):
    return lambda rng: np.c_[noise(rng)[:, 1:], values(rng)]


CASES = {
    "plain": noise,
    "offset": lambda rng: noise(rng) + 1e9,
    "float32 offset": lambda rng: (noise(rng) + 1e4).astype(np.float32),
    "float32 span": lambda rng: planted(rng, N, D, np.logspace(0, -9, D), np.float32),
    "float32 huge": lambda rng: (noise(rng) * 1e25).astype(np.float32),
    "float32 tiny": lambda rng: (noise(rng) * 1e-25).astype(np.float32),
    "span 1e12": lambda rng: planted(rng, N, D, np.logspace(0, -12, D)),
    "span 1e18": lambda rng: planted(rng, N, D, np.logspace(0, -18, D)),
    "units": lambda rng: noise(rng) * np.logspace(5, -4, D),
    "drift": lambda rng: noise(rng) + np.linspace(0, 1e8, N)[:, None],
    "float32 drift": lambda rng: (noise(rng) + np.linspace(0, 1e4, N)[:, None]).astype("f4"),
    "late jump": late(lambda rows, rng: rows + 1e8),
    "late giant": late(lambda rows, rng: rows + 1e8 * rng.standard_normal((len(rows), 1))),
    "early giant": lambda rng: CASES["late giant"](rng)[::-1],
    "float32 late giant": lambda rng: late(lambda rows, _: rows + 1e4 * rows[:, :1])(rng).astype(
        np.float32
    ),
    "column wakes": with_column(lambda rng: 1e-8 * rng.standard_normal(N) * (np.arange(N) > 9000)),
    "constant column": with_column(lambda rng: np.full(N, 0.1)),
    "rank 2": lambda rng: planted(rng, N, D, [4, 1]),
    "uint8": lambda rng: rng.integers(0, 256, (N, D), np.uint8),
}


def assert_variances(model, truth):
    kept = truth.variances[: model.n_components]
    assert_allclose(model.explained_variance, kept, rtol=1e-4, atol=1e-26 * kept[0])


@pytest.mark.parametrize("count", [3, "all", 0.95])
@pytest.mark.parametrize("case", CASES)
def test_variances_are_the_oracles(rng, case, count):
    rows = CASES[case](rng)
    recipe = recipe_for(rows, n_components=count)
    model, truth = model_of(recipe, summarise(recipe, rows)), oracle(rows)
    assert_variances(model, truth)
    if model.n_components < D:
        dropped = truth.variances[model.n_components :].mean()
        assert_allclose(model.noise_variance, dropped, rtol=1e-3, atol=1e-26 * truth.variances[0])


@pytest.mark.parametrize("count", [3, "all"])
@pytest.mark.parametrize("case", CASES)
def test_batches_shared_among_threads(rng, monkeypatch, case, count):
    monkeypatch.setattr("streampca.summaries.side_by_side._LEAST_SHARE_VALUES", 1000)
    rows, weights = CASES[case](rng), rng.integers(0, 3, N)
    recipe = recipe_for(rows, n_components=count)
    summary = one_read_summary(recipe)
    summary.threads = 3
    for half in np.split(np.arange(N), 2):
        with pytest.raises(NonFinite):
            summary.add(np.vstack([rows[half], np.full(D, np.nan)]))
        summary.add(rows[half], weights[half].astype(float))
    assert_variances(model_of(recipe, summary), oracle(np.repeat(rows, weights, axis=0)))


@pytest.mark.parametrize("options", [{"scale": True}, {"center": False}])
@pytest.mark.parametrize("case", [case for case in CASES if case != "constant column"])
def test_scaled_and_uncentred(rng, case, options):
    rows = CASES[case](rng)
    recipe = recipe_for(rows, n_components=9, **options)
    assert_variances(model_of(recipe, summarise(recipe, rows, 5000)), oracle(rows, **options))


@pytest.mark.parametrize("gappy", [slice(None), slice(0, 3000), slice(9500, None)])
@pytest.mark.parametrize(
    "case", ["offset", "float32 span", "span 1e18", "units", "drift", "column wakes", "rank 2"]
)
def test_gaps_take_the_final_means(rng, case, gappy):
    rows = CASES[case](rng)
    gaps = rows[gappy, :3]
    gaps[rng.random(gaps.shape) < 0.05] = np.nan
    recipe = recipe_for(rows, n_components="all", missing="mean")
    shifted = rows.astype(float) - np.nanmedian(rows, axis=0)
    filled = np.where(np.isnan(rows), np.nanmean(shifted, axis=0), shifted)
    model = model_of(recipe, summarise(recipe, rows))
    assert_variances(model, oracle(filled))
    assert_allclose(model.feature_variance, filled.var(axis=0, ddof=1), rtol=1e-6, atol=1e-60)


def test_gaps_filled_far_from_their_own_rows_are_refused_and_not_guessed(rng):
    rows = CASES["late jump"](rng)
    rows[10:20, 0] = np.nan
    recipe = recipe_for(rows, n_components="all", missing="mean")
    with pytest.raises(DataError, match="rounding hides"):
        model_of(recipe, summarise(recipe, rows))


@pytest.mark.parametrize("half_life", [None, 40, 6000])
@pytest.mark.parametrize("case", ["plain", "float32 offset", "span 1e18", "early giant", "drift"])
def test_weights_and_forgetting_match_repeated_rows(rng, case, half_life):
    rows, weights = CASES[case](rng), rng.integers(0, 3, N)
    recipe = recipe_for(rows, n_components=10, half_life=half_life)
    model = model_of(recipe, summarise(recipe, rows, 700, weights.astype(float)))
    repeated = rows.repeat(weights, axis=0).astype(float)
    shares = 0.5 ** (np.arange(len(repeated))[::-1] / (half_life or np.inf))
    repeated -= repeated[-1]
    repeated -= np.average(repeated, axis=0, weights=shares)
    singular = np.linalg.svd(repeated * np.sqrt(shares)[:, None], compute_uv=False)
    assert_allclose(model.explained_variance, singular[:10] ** 2 / (shares.sum() - 1), rtol=1e-4)


@pytest.mark.parametrize(
    ("case", "precision"), [("float32 offset", "float32"), ("float32 span", "float64")]
)
def test_the_cheapest_arithmetic_that_will_do_is_used(rng, case, precision):
    rows = CASES[case](rng)
    summary = summarise(recipe_for(rows, n_components=7), rows)
    assert summary.factor is None
    assert summary.products.summary.precision == precision


def test_a_result_is_independent_of_what_follows(rng):
    rows = noise(rng)
    recipe = recipe_for(rows, n_components=3)
    summary = summarise(recipe, rows[:7000])
    early = summary.result()
    summary.add(rows[7000:])
    model = model_without_rows(Finisher(recipe, early, np.zeros(D, bool)))
    assert_variances(model, oracle(rows[:7000]))
    assert_variances(model_of(recipe, summary), oracle(rows))


@pytest.mark.parametrize(
    ("value", "error"), [(np.nan, NonFinite), (-np.inf, NonFinite), (1e200, OutOfRange)]
)
def test_a_refused_block_changes_nothing(rng, value, error):
    rows = noise(rng)
    recipe = recipe_for(rows, n_components=3, half_life=1e15)
    summary = summarise(recipe, rows[:100])
    rows[-1, -1] = value
    with pytest.raises(error):
        summary.add(rows)
    assert_variances(model_of(recipe, summary), oracle(rows[:100]))


@pytest.mark.parametrize("case", ["plain", "span 1e18", "late giant"])
def test_a_stream_is_fitted_in_one_read(rng, case):
    rows = CASES[case](rng)
    model = streampca.fit(iter(np.array_split(rows, 20)), "all")
    assert model.run["passes"] == 1
    assert_variances(model, oracle(rows))

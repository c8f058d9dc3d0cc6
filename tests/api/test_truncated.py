"""The truncated svd method: its tolerance, its estimates and its bounds."""

import re
from functools import cache

import numpy as np
import pytest

import streampca
from streampca.errors import BudgetError, DataError
from streampca.summaries.polish import Image, Polish
from streampca.summaries.projector import Projector
from streampca.summaries.spectrum import View
from streampca.summaries.svd import SvdSummary
from tests.oracle import assert_matches, oracle, planted


def weak_in_every_block(rng, noise, weak=0.3, strong=15, d=300):
    axes = np.linalg.qr(rng.standard_normal((d, strong + 1)))[0].T
    first = 2.7 * rng.standard_normal((300, strong)) @ axes[:strong]
    later = weak * rng.standard_normal((30_000, 1)) * axes[strong]
    return np.vstack([first, later + noise * rng.standard_normal(later.shape)])


def sorted_clusters(rng):
    centres = rng.standard_normal((40, 500)) * np.geomspace(1, 0.2, 40)[:, None]
    return centres.repeat(30, axis=0) + 0.5 * rng.standard_normal((1200, 500))


MAKERS = {
    "decaying": lambda rng: planted(rng, 800, 2600, 100 / np.arange(1, 513) ** 1.4),
    "flat": lambda rng: rng.standard_normal((1500, 600)),
    "flat and wide": lambda rng: rng.standard_normal((500, 1500)),
    "level": lambda rng: planted(rng, 700, 400, np.linspace(1, 0.99, 380)),
    "sorted": sorted_clusters,
    "weak": lambda rng: weak_in_every_block(rng, 0, strong=40),
    "weak in noise": lambda rng: weak_in_every_block(rng, 0.2, 0.25, strong=40),
}


@cache
def case(name):
    rows = (MAKERS[name](np.random.default_rng(1)) + 20).astype(np.float32)
    return rows, oracle(rows)


@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize("tolerance", [1e-2, 1e-3])
def test_variances_are_within_their_estimates_and_the_tolerance(tmp_path, name, tolerance):
    rows, truth = case(name)
    options = {
        "method": "svd",
        "tolerance": tolerance,
        "max_passes": 20 if tolerance > 1e-3 else 60,
    }
    model = streampca.fit(rows, 10, tmp_path / "out.zarr", **options)
    error = np.abs(model.explained_variance / truth.variances[:10] - 1)
    assert model.accuracy == "estimate"
    assert (error <= model.variance_error + 1e-6).all()
    assert model.variance_error.max() <= tolerance
    scores = model.scores[:].astype(np.float64)
    scale = model.explained_variance[0]
    np.testing.assert_allclose(
        np.cov(scores.T), np.diag(model.explained_variance), atol=1e-5 * scale
    )
    np.testing.assert_allclose(model.transform(rows), scores, atol=1e-4 * scale**0.5)


@pytest.mark.parametrize("name", MAKERS)
def test_one_pass_carries_bounds_that_hold(name):
    rows, truth = case(name)
    model = streampca.fit(np.array_split(rows, 4), 10, method="svd", one_pass=True)
    assert (model.accuracy, model.run["passes"]) == ("bound", 1)
    assert (model.explained_variance <= truth.variances[:10] * (1 + 1e-5)).all()
    assert (model.explained_variance * (1 + model.variance_error) >= truth.variances[:10]).all()
    assert model.total_variance == pytest.approx(truth.variances.sum(), rel=1e-6)


def test_a_decaying_spectrum_is_polished_by_the_read_that_scores_it(tmp_path):
    rows, _ = case("decaying")
    model = streampca.fit(rows, 10, tmp_path / "out.zarr", method="svd")
    assert model.run["passes"] == 2
    error = rows - model.inverse_transform(model.scores[:]).astype(np.float64)
    assert model.run["reconstruction_rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-4)


def test_probes_find_a_top_direction_that_the_summary_missed_altogether(rng):
    rows = weak_in_every_block(rng, 0, weak=0.4, d=900)
    summary, view = SvdSummary.empty(900, "float64", 15), View(np.ones(900))
    for block in np.split(rows, len(rows) // 30):
        summary.add(block)
    summary.settle()
    top = np.var(rows[300:] @ (rows[-1] / np.linalg.norm(rows[-1]))) * 30_000
    polish = Polish(summary.spectrum(view, None), np.dtype("f8"), np.ones(900, bool), len(rows), 4)
    ones = np.ones(900)
    projector = Projector.onto(polish.directions, summary.moments.mean, ones, ones, np.dtype("f8"))
    image = Image(product=np.zeros(polish.directions.shape))
    image.project_and_add(projector, rows)
    polish.absorb(image.product)
    assert polish.values[0] < 0.9 * top <= polish.values[0] + polish.shortfall(1)[0]


@pytest.mark.parametrize("batches", [1, 51, 101])
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("method", ["auto", "svd"])
def test_an_early_strong_direction_does_not_hide_a_steady_one(batches, flipped, method):
    rows = np.array([[3, 0], [-3, 0], *100 * [[0, 1], [0, -1]]], float)[:: -1 if flipped else 1]
    model = streampca.fit(iter(np.array_split(rows, batches)), 1, method=method)
    np.testing.assert_allclose(model.components, [[0, 1]], atol=1e-12)


def test_running_out_of_passes_fails_with_the_accuracy_reached(tmp_path):
    with pytest.raises(DataError, match=r"After 3 passes .* off by 0\.\d+.*--max-passes"):
        streampca.fit(case("flat")[0], 10, tmp_path / "out.zarr", method="svd", max_passes=3)
    assert not (tmp_path / "out.zarr").exists()


def test_the_rank_grows_to_reach_a_fraction():
    rows, truth = case("decaying")
    model = streampca.fit(rows, 0.96, method="svd")
    needed = np.searchsorted(np.cumsum(truth.variances) / truth.variances.sum(), 0.96) + 1
    assert needed > 70
    assert needed <= model.n_components <= needed + 1
    assert_matches(model, truth, 1e-2, vectors=False)


def test_a_fraction_out_of_reach_names_the_share_and_the_count(rng):
    rows = rng.standard_normal((1700, 1700), np.float32)
    with pytest.raises(BudgetError, match=r"160 hold \d\d\.\d% of the variance. Pass -k 160"):
        streampca.fit(rows, 0.99, method="svd", one_pass=True)


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_few_very_wide_rows_are_exact_without_a_square_matrix(rng, method):
    rows = rng.standard_normal((103, 207_400), np.float32)
    rows *= np.linspace(3, 1, 103, dtype=np.float32)[:, None]
    model = streampca.fit(rows, 10, method=method, memory="600MB")
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    truth = np.linalg.eigvalsh(centred @ centred.T)[::-1] / 102
    assert (model.method, model.accuracy, model.run["passes"]) == ("svd", "rounding", 1)
    np.testing.assert_allclose(model.explained_variance, truth[:10], rtol=1e-6)


def test_data_of_low_rank_is_exact_and_its_nulls_are_zero(rng):
    rows = planted(rng, 900, 700, [9, 4, 1])
    model = streampca.fit(rows, 6, method="svd")
    np.testing.assert_allclose(model.explained_variance, [9, 4, 1, 0, 0, 0], rtol=1e-10)


@pytest.mark.parametrize(
    ("shape", "k", "memory", "method", "reason"),
    [
        ((500_000, 768), 64, "512MB", "covariance", "exact"),
        ((60_000, 4096), 64, "2GB", "covariance", "exact"),
        ((60_000, 4096), 64, "420MB", "svd", "truncated .* memory"),
        ((8000, 30_000), 50, "20GB", "svd", "truncated .* times as long"),
        ((1000, 30_000), 50, "2GB", "svd", "exact"),
        ((5000, 1_000_000), 10, "4GB", "svd", "truncated"),
    ],
)
def test_the_plan_says_what_it_chose_and_why(shape, k, memory, method, reason):
    rows = np.broadcast_to(np.float32(0), shape)
    plan = streampca.fit(rows, k, memory=memory, dry_run=True)
    assert plan.method == method
    assert re.search(reason, plan.reason)
    assert plan.peak_memory_bytes <= plan.memory_budget_bytes

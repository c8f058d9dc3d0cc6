"""One suite of laws, run against every summary."""

import copy
import pickle
from functools import reduce

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.state import flatten, rebuild
from streampca.store.schema import SUMMARY_TYPES
from streampca.summaries.base import NonFinite
from streampca.summaries.combine import combine
from streampca.summaries.covariance import CovarianceSummary
from streampca.summaries.spectrum import View
from streampca.summaries.svd import SvdSummary
from tests.oracle import oracle

D = 12
VIEW = View(np.ones(D))
EXACT = {
    "covariance": lambda **given: CovarianceSummary.empty(D, "float64", **given),
    "covariance float32": lambda **given: CovarianceSummary.empty(D, "float32", **given),
    "svd": lambda **given: SvdSummary.empty(D, "qr", D, **given),
    "svd float32": lambda **given: SvdSummary.empty(D, "float32", D, **given),
}
TRUNCATED = {
    f"truncated {precision}": lambda p=precision, **given: SvdSummary.empty(D, p, 5, **given)
    for precision in ("float32", "float64", "qr")
}
KINDS = EXACT | TRUNCATED
every_kind = pytest.mark.parametrize("kind", KINDS)
quickly = settings(max_examples=20, deadline=None, derandomize=True, database=None)
cuts = st.lists(st.integers(0, 200), max_size=8).map(sorted)
seeds = st.integers(0, 2**16)


def drifting_rows(seed, n=200):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((n, D)) * np.geomspace(4, 0.5, D) + np.linspace(0, 3, n)[:, None]
    return (rows + 1000).astype(np.float32)


def summary_of(kind, *blocks, **given):
    summary = KINDS[kind](**given)
    for block in blocks:
        summary.add(*block) if isinstance(block, tuple) else summary.add(block)
    summary.settle()
    return summary


def assert_describes(summary, rows):
    """The truth lies within the summary's own bounds, which are tight unless it truncates."""
    summary.settle()
    truth = oracle(rows)
    spectrum = summary.spectrum(VIEW, 4)
    true_values = truth.variances[:4] * (len(rows) - 1)
    slack = spectrum.rounding + 1e-12 * true_values
    assert (spectrum.rounding < 1e-4 * true_values).all()
    assert (spectrum.values <= true_values + slack).all()
    assert (true_values <= spectrum.values + spectrum.truncation + slack).all()
    assert spectrum.truncation.any() == getattr(summary, "truncated", False)
    assert summary.weight == pytest.approx(len(rows))
    assert spectrum.total == pytest.approx(truth.variances.sum() * (len(rows) - 1), rel=1e-5)
    np.testing.assert_allclose(summary.moments.mean, truth.mean, atol=1e-5)


@every_kind
@quickly
@given(seeds, cuts)
def test_blocks_may_be_cut_anywhere(kind, seed, edges):
    rows = drifting_rows(seed)
    assert_describes(summary_of(kind, *np.split(rows, edges)), rows)


@every_kind
@quickly
@given(seeds, cuts, st.randoms())
def test_merges_may_be_grouped_and_ordered_in_any_way(kind, seed, edges, random):
    rows = drifting_rows(seed)
    summaries = [summary_of(kind, shard) for shard in np.split(rows, edges)]
    while len(summaries) > 1:
        random.shuffle(summaries)
        summaries.append(summaries.pop().merge(summaries.pop()))
    assert_describes(summaries[0], rows)


@every_kind
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_shards_of_one_none_and_many_rows(kind, order):
    rows = drifting_rows(0, 1000)
    shards = [summary_of(kind, shard) for shard in np.split(rows, [1, 1])]
    assert_describes(reduce(lambda a, b: a.merge(b), (shards[i] for i in order)), rows)


@every_kind
def test_a_merge_leaves_its_argument_alone(kind):
    rows = drifting_rows(1)
    later = summary_of(kind, rows[100:])
    summary_of(kind).merge(later).merge(summary_of(kind, rows[:100])).add(rows)
    assert_describes(later, rows[100:])


@every_kind
@quickly
@given(seeds, cuts)
def test_weights_are_repeats(kind, seed, edges):
    rows = drifting_rows(seed)
    weights = np.random.default_rng(seed).integers(0, 4, len(rows))
    blocks = zip(np.split(rows, edges), np.split(weights.astype(float), edges), strict=True)
    assert_describes(summary_of(kind, *blocks), rows.repeat(weights, axis=0))


@every_kind
def test_a_refused_block_leaves_no_trace(kind):
    rows = drifting_rows(2)
    summary = summary_of(kind, rows)
    bad = rows[:9].copy()
    bad[4, 3] = np.inf
    with pytest.raises(NonFinite):
        summary.add(bad)
    assert_describes(summary, rows)


@every_kind
def test_a_summary_goes_on_after_being_stored_sent_or_copied(kind):
    rows = drifting_rows(3)
    summary = summary_of(kind, rows[:120])
    outline, arrays = flatten(summary)
    stored = rebuild(outline, lambda name: arrays[name].copy(), SUMMARY_TYPES)
    for twin in (stored, pickle.loads(pickle.dumps(summary)), copy.deepcopy(summary)):
        twin.add(rows[120:])
        assert_describes(twin, rows)


@pytest.mark.parametrize("kind", EXACT)
@quickly
@given(seeds, cuts)
def test_forgetting_ignores_how_rows_are_batched(kind, seed, edges):
    rows = drifting_rows(seed)
    weights = 0.5 ** (np.arange(len(rows))[::-1] / 30)
    centred = rows - np.average(rows.astype(float), axis=0, weights=weights)
    truth = np.linalg.svd(centred * np.sqrt(weights)[:, None], compute_uv=False) ** 2
    shards = np.split(rows, edges)
    merged = reduce(lambda a, b: a.merge(b), (summary_of(kind, s, half_life=30) for s in shards))
    for summary in (summary_of(kind, *shards, half_life=30), merged):
        np.testing.assert_allclose(summary.spectrum(VIEW, D).values, truth, rtol=2e-5)
        assert summary.weight == pytest.approx(weights.sum())


@pytest.mark.parametrize("kind", EXACT)
def test_counts_may_pass_two_to_the_31(kind):
    rows = drifting_rows(4)
    summary = summary_of(kind, rows)
    for _ in range(25):
        summary.merge(copy.deepcopy(summary)).settle()
    assert summary.n_rows == 200 * 2**25
    values = summary.spectrum(VIEW, 3).values / summary.weight
    np.testing.assert_allclose(values, oracle(rows).variances[:3] * 199 / 200, rtol=1e-5)


@pytest.mark.parametrize("earlier", KINDS)
@pytest.mark.parametrize("later", KINDS)
def test_any_two_kinds_combine(earlier, later):
    rows = drifting_rows(5)
    assert_describes(combine(summary_of(earlier, rows[:90]), summary_of(later, rows[90:])), rows)


@quickly
@given(seeds, cuts)
def test_mean_imputation_is_exact_in_one_pass(seed, edges):
    rows = drifting_rows(seed).astype(float)
    gaps = np.random.default_rng(seed).random(rows.shape) < 0.1
    gaps[:60], gaps[150:, 2] = False, True
    rows[gaps] = np.nan
    truth = oracle(np.where(gaps, np.nanmean(rows, axis=0), rows)).variances
    shards = np.split(rows, edges)
    parts = [summary_of("covariance", shard, imputes=True) for shard in shards]
    merged = reduce(lambda a, b: a.merge(b), parts[::-1])
    for summary in (summary_of("covariance", *shards, imputes=True), merged):
        np.testing.assert_allclose(summary.spectrum(VIEW, D).values / 199, truth, rtol=1e-10)

"""update, merge and compare."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import subspace_angles
from sklearn.base import clone

import streampca
from streampca.errors import DataError, OutputError
from tests.oracle import oracle, planted


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows(rng):
    return rng.standard_normal((900, 6)) * [6, 5, 4, 3, 2, 1] + np.linspace(0, 4, 900)[:, None]


def assert_same_up_to_sign(model, truth, rtol=1e-10):
    k = model.n_components
    np.testing.assert_allclose(model.explained_variance, truth.variances[:k], rtol=rtol)
    overlap = np.abs(np.vecdot(model.components, truth.components[:k]))
    np.testing.assert_allclose(overlap, 1, atol=rtol)


@pytest.mark.parametrize("options", [{}, {"scale": True, "whiten": True}, {"method": "svd"}])
def test_thirty_nights_equal_one_fit(rows, options):
    nights = np.split(rows, 30)
    model = streampca.fit(nights[0], 3, **options)
    for night in nights[1:]:
        old, model = model, streampca.update(model, night)
        assert model.run["cosines"] == pytest.approx(np.vecdot(old.components, model.components))
        assert min(model.run["cosines"]) >= 0
    assert_same_up_to_sign(model, oracle(rows, scale="scale" in options))
    assert (model.n_samples, model.settings.whiten) == (900, "whiten" in options)


def test_an_update_keeps_k_unless_told_and_scores_the_new_rows(rows):
    old = streampca.fit(rows[:500], 0.6, "old.zarr", scores_dtype="int16")
    new = streampca.update("old.zarr", rows[500:], "new.zarr")
    assert new.n_components == old.n_components == 2
    assert new.scores.stored_dtype == np.int16
    np.testing.assert_allclose(new.scores[:], new.transform(rows[500:]), atol=1e-3)
    assert_same_up_to_sign(
        streampca.update(old, rows[500:], n_components=5, scale=True), oracle(rows, scale=True)
    )
    with pytest.raises(DataError, match="made by the model"):
        new.inverse_transform(old.scores)
    with pytest.raises(OutputError, match="is the input"):
        streampca.update("old.zarr", rows[500:], "old.zarr", overwrite=True)


def test_wide_models_stay_exact_as_they_grow(rng):
    rows = rng.standard_normal((150, 100)) * np.geomspace(5, 1, 100)
    model = streampca.fit(rows[:30], 4, "0.zarr")
    for night in range(1, 5):
        model = streampca.update(f"{night - 1}.zarr", rows[30 * night :][:30], f"{night}.zarr")
    assert_same_up_to_sign(model, oracle(rows))


def test_mean_imputation_stays_exact(rows, rng):
    rows[rng.random(rows.shape) < 0.05] = rows[:300, 2] = np.nan
    first, second = (streampca.fit(part, 3, missing="mean") for part in (rows[:300], rows[300:]))
    truth = oracle(np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows))
    assert_same_up_to_sign(streampca.update(first, rows[300:]), truth)
    assert_same_up_to_sign(streampca.merge([first, second]), truth)


@pytest.mark.parametrize("half_life", [None, 70])
@pytest.mark.parametrize("first_gaps", ["scattered", "none", "a column"])
@pytest.mark.parametrize(
    ("shape", "cut"), [((100, 400), 50), ((100, 60), 30), ((100, 60), 70), ((150, 60), 50)]
)
def test_gaps_among_few_rows_follow_the_means(rng, shape, cut, first_gaps, half_life):
    rows = planted(rng, *shape, 0.6 ** np.arange(40)) + 1e3
    rows[cut:] += 0.3
    gaps = rng.random(shape) < 0.2
    gaps[:cut] &= first_gaps == "scattered"
    gaps[:cut, 3] |= first_gaps == "a column"
    rows[gaps] = np.nan
    weights = 0.5 ** (np.arange(len(rows))[::-1] / (half_life or np.inf))
    mean = weights @ np.nan_to_num(rows) / (weights @ ~gaps)
    centred = np.nan_to_num(rows - mean) * np.sqrt(weights)[:, None]
    truth = np.linalg.svd(centred, compute_uv=False)[:5] ** 2 / (weights.sum() - 1)

    options = {"n_components": 5, "missing": "mean", "half_life": half_life}
    streampca.fit(rows[:cut], output="a.zarr", **options)
    streampca.fit(rows[cut:], output="b.zarr", **options)
    streampca.update("a.zarr", rows[cut:-9], "c.zarr")
    learner = streampca.StreamingPCA(**options)
    for model in (
        streampca.fit(rows, **options),
        streampca.merge(["a.zarr", "b.zarr"], "m.zarr"),
        streampca.update("c.zarr", rows[-9:]),
        learner.fit(rows[:cut]).partial_fit(rows[cut:]).model_,
        streampca.update(clone(learner).partial_fit(rows[:cut]).model_, rows[cut:]),
    ):
        np.testing.assert_allclose(model.explained_variance, truth, rtol=1e-8)
        np.testing.assert_allclose(model.mean, mean, rtol=1e-12)
    assert streampca.load("m.zarr").n_samples == len(rows)


def test_wide_rows_with_gaps_on_several_threads(rng):
    rows = planted(rng, 300, 16_000, 1e4 * 0.6 ** np.arange(20), np.float32)
    rows[150:] += 1
    rows[rng.random(rows.shape) < 0.1] = np.nan
    assert streampca.fit(rows, 4, missing="mean", workers=2, dry_run=True).workers == 2
    filled = np.where(np.isnan(rows), np.nanmean(rows, axis=0, dtype=float), rows)
    assert_same_up_to_sign(streampca.fit(rows, 4, missing="mean", workers=2), oracle(filled))


def test_truncated_fits_that_were_filled_differently_do_not_merge(rng):
    rows = planted(rng, 800, 400, 0.5 ** np.arange(30))
    rows[rng.random(rows.shape) < 0.01] = np.nan
    halves = [streampca.fit(half, 2, missing="mean", method="svd") for half in np.split(rows, 2)]
    with pytest.raises(DataError, match="filled with different means"):
        streampca.merge(halves, one_pass=True)


def test_an_input_seen_before_is_scored_but_not_counted(rows):
    for name, part in zip("abc", np.split(rows, 3), strict=True):
        np.save(f"{name}.npy", part)
    np.save("empty.npy", rows[:0])
    Path("empty.csv").touch()
    streampca.fit("a.npy", 3, "1.zarr")
    shutil.copy("a.npy", "renamed.npy")
    shutil.copy("b.npy", "copy.npy")
    second = streampca.update("1.zarr", ["renamed.npy", "b.npy", "empty.npy", "copy.npy"], "2.zarr")
    assert (second.n_samples, len(second.scores), second.run["n_repeated_inputs"]) == (600, 900, 2)
    for number, nothing_new in enumerate(("b.npy", "empty.npy", "empty.csv")):
        assert streampca.update("2.zarr", nothing_new, f"same{number}.zarr").id == second.id
    shutil.copy("c.npy", "a.npy")
    assert_same_up_to_sign(streampca.update("2.zarr", "a.npy", "3.zarr"), oracle(rows))


@pytest.mark.parametrize("before", [2, 20, 300])
def test_a_file_that_has_grown_is_refused(rows, before):
    frame = pd.DataFrame(rows, columns=list("abcdef"))
    frame[:before].to_csv("log.csv", index=False)
    old = streampca.fit("log.csv", 1)
    frame.to_csv("log.csv", index=False)
    with pytest.raises(DataError, match=f"counted with {before}. If it has grown"):
        streampca.update(old, "log.csv")
    with pytest.raises(DataError, match="count twice"):
        streampca.merge([old, streampca.fit("log.csv", 1)])
    whole = streampca.fit("log.csv", 1)
    frame[:before].to_csv("log.csv", index=False)
    with pytest.raises(DataError, match="cut short"):
        streampca.update(whole, "log.csv")


def test_files_that_merely_open_alike_are_new(rows):
    rows[:20] = rows[400:420] = 0
    first, second = streampca.fit(rows[:400], 2), streampca.fit(rows[400:], 2)
    assert_same_up_to_sign(streampca.update(first, rows[400:]), oracle(rows))
    assert_same_up_to_sign(streampca.merge([first, second]), oracle(rows))


def test_a_job_array_merges_into_one_fit(rows):
    for number, shard in enumerate(np.split(rows, [2, 500])):
        streampca.fit(shard, 2, f"shard{number}.zarr", scores=False)
    merged = streampca.merge("shard*.zarr", output="model.zarr", n_components=4)
    np.testing.assert_allclose(merged.components, oracle(rows).components[:4])
    assert_same_up_to_sign(streampca.load("model.zarr"), oracle(rows))
    with pytest.raises(DataError, match="count twice"):
        streampca.merge(["model.zarr", "shard1.zarr"])
    assert streampca.update("model.zarr", rows[500:]).n_samples == 900


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": True}, "--scale"),
        ({"center": False}, "--center"),
        ({"log1p": True}, "--log1p"),
        ({"half_life": 9}, "--half-life"),
        ({"feature_weights": np.arange(6)}, "--feature-weights"),
        ({"columns": "0-4"}, "5 features, not 6"),
    ],
)
def test_models_that_differ_do_not_merge(rows, options, message):
    rows = np.abs(rows)
    with pytest.raises(DataError, match=message):
        streampca.merge([streampca.fit(rows[:400], 2), streampca.fit(rows[400:], 2, **options)])


def test_another_mask_is_refused(rows):
    masked = rows[:400].copy()
    masked[:, 2] = np.nan
    for first, second in ((masked, rows[400:]), (rows[400:], masked)):
        with pytest.raises(DataError, match="column 2 is missing in every row"):
            streampca.update(streampca.fit(first, 2), second)


def test_truncated_models_add_up_their_bounds(rng):
    steep = planted(rng, 1200, 400, 1 / np.arange(1, 201) ** 4)
    halves = [streampca.fit(half, 3, method="svd") for half in np.split(steep, 2)]
    for joined in (streampca.merge(halves), streampca.update(halves[0], steep[600:])):
        assert joined.accuracy == "bound"
        error = 1 - joined.explained_variance / oracle(steep).variances[:3]
        assert (error <= joined.variance_error).all() and joined.variance_error.max() < 1e-2

    flat = rng.standard_normal((1200, 400))
    old = streampca.fit(flat[:600], 3, method="svd")
    with pytest.raises(DataError, match="--one-pass"):
        streampca.update(old, flat[600:])
    with pytest.raises(DataError, match="--scale"):
        streampca.update(old, flat[600:], one_pass=True, scale=True)
    rough = streampca.update(old, flat[600:], one_pass=True)
    assert (
        rough.explained_variance * (1 + rough.variance_error) >= oracle(flat).variances[:3]
    ).all()
    assert streampca.update(old, flat[:600]).id == old.id


@pytest.mark.parametrize("method", ["covariance", "svd"])
def test_forgetting_does_not_depend_on_batches(rows, method):
    weights = 0.5 ** (np.arange(900)[::-1] / 100)
    centred = (rows - np.average(rows, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    truth = np.linalg.svd(centred, compute_uv=False)[:3] ** 2 / (weights.sum() - 1)
    options = {"half_life": 100, "method": method}
    early, late = (streampca.fit(part, 3, **options) for part in (rows[:700], rows[700:]))
    for model in (
        streampca.fit(iter(np.split(rows, 900)), 3, **options),
        streampca.fit(np.split(rows, 18), 3, **options),
        streampca.update(early, rows[700:]),
        streampca.merge([early, late]),
    ):
        np.testing.assert_allclose(model.explained_variance, truth, rtol=1e-10)


def test_compare(rng):
    before = rng.standard_normal((500, 5)) * [5, 4, 1, 1, 1]
    after = rng.standard_normal((500, 5)) * [5, 1, 4, 1, 1] + [0, 0, 0, 3, 0]
    old, new = streampca.fit(before, 2), streampca.fit(after, 2)
    drift = streampca.compare(old, new, max_drift=0.1)
    angles = np.degrees(subspace_angles(old.components.T, new.components.T))
    np.testing.assert_allclose(drift.principal_angles, np.sort(angles))
    assert drift.mean_shift == pytest.approx(np.linalg.norm(after.mean(0) - before.mean(0)))
    share = np.square(old.transform(after)).sum() / np.square(after - old.mean).sum()
    assert drift.captured_share == pytest.approx(share)
    assert drift.alarm
    for run in (streampca.transform(old, after, "t.zarr"), streampca.update(old, after)):
        assert run.drift.captured_share == pytest.approx(share)
    assert streampca.compare(old, "t.zarr").captured_share == pytest.approx(share)
    still = streampca.compare(old, old, max_drift=1e-9)
    assert not still.alarm and still.principal_angles.max() < 1e-10


def test_scores_move_to_a_new_model(rows):
    rows[7, 0] = np.nan
    frame = pd.DataFrame(rows, [f"r{i}" for i in range(900)], list("abcdef"))
    old = streampca.fit(frame[:400], 3, "old.zarr", missing="drop")
    new = streampca.fit(frame[400:].iloc[:, ::-1], 2, "new.zarr")
    moved = streampca.transform("new.zarr", "old.zarr", "moved.zarr")
    rebuilt = np.delete(old.inverse_transform(old.scores), 7, axis=0)[:, ::-1]
    np.testing.assert_allclose(np.delete(moved.scores[:], 7, axis=0), new.transform(rebuilt))
    assert np.isnan(moved.scores[7]).all()
    assert (moved.scores.model_id, moved.ids[7]) == (new.id, "r7")
    lost = np.square(rebuilt - new.inverse_transform(new.transform(rebuilt))).sum()
    assert moved.run["moving_loss"] == pytest.approx(lost / np.square(rebuilt - new.mean).sum())


def test_a_copy_with_its_columns_moved_is_not_counted_again(rows):
    frame = pd.DataFrame(rows, columns=list("abcdef"))
    assert streampca.update(streampca.fit(frame, 2), frame.iloc[:, ::-1]).n_samples == 900


def test_a_night_whose_rows_are_all_dropped_raises_the_alarm(rows):
    model, night = streampca.fit(rows, 2, missing="drop"), np.full((9, 6), np.nan)
    assert streampca.transform(model, night, "t.zarr", max_drift=0.1).drift.alarm
    assert streampca.update(model, night, max_drift=0.1).drift.alarm


def test_an_empty_file_has_no_scores(rows):
    Path("empty.csv").touch()
    model = streampca.fit(rows, 2)
    assert streampca.transform(model, "empty.csv", "t.zarr").scores[:].shape == (0, 2)
    with pytest.raises(DataError, match=r"empty\.csv holds no data"):
        streampca.fit("empty.csv")


def test_scores_of_different_models_do_not_stack(rows):
    streampca.fit(rows[:400], 2, "a.zarr"), streampca.fit(rows[400:], 2, "b.zarr")
    with pytest.raises(DataError, match="scores of model"):
        streampca.fit(["a.zarr", "b.zarr"], 1, dataset="scores")


def test_repeating_a_job_finds_a_damaged_chunk(rows):
    streampca.fit(rows, 2, "out.zarr")
    chunk = Path("out.zarr/scores/c.0.0")
    chunk.write_bytes(b"x" + chunk.read_bytes()[1:])
    with pytest.raises(DataError, match="scores fails its checksum"):
        streampca.fit(rows, 2, "out.zarr")

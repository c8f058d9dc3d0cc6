"""A killed job goes on from its checkpoint, and ends byte for byte as an undisturbed one."""

import os
import shutil
import signal

import numpy as np
import pytest

import streampca
from tests.faults.child import AtCall, InStage
from tests.faults.jobs import content
from tests.faults.processes import Run, run
from tests.faults.stalls import stalled
from tests.oracle import oracle

KILLED = -signal.SIGKILL
STAGES = [
    ("fit", 2, ["Components", "Scores"]),
    ("int8", 2, ["Scores", "Ranges", "Writing"]),
    ("csv", 2, ["Components", "Scores"]),
    ("svd", 1, ["Components", "Polish", "Writing"]),
    ("scaled svd", 2, ["Columns", "Components", "Polish"]),
    ("transform", 1, ["Scores"]),
    ("update", 2, ["Components", "Scores"]),
    ("reconstruct", 2, ["Rebuilding"]),
]


@pytest.mark.parametrize(("name", "workers", "stages"), STAGES, ids=[row[0] for row in STAGES])
def test_a_job_killed_in_each_stage_resumes_there(jobs, expected, out, name, workers, stages):
    command = [*jobs[name], "--workers", workers]
    runs = [run([*command, "-o", out], InStage(stage), status=KILLED) for stage in stages]
    assert not out.exists()
    runs.append(run([*command, "-o", out]))
    assert [later.resumed[-1] for later in runs[1:]] == stages
    assert content(out) == expected(command)
    assert list(out.parent.iterdir()) == [out]


def test_text_ids_resume_through_scratch(jobs, expected, out):
    command = ["transform", jobs["reconstruct"][1], jobs["csv"][1]]
    for stage in ("Scores", "Writing"):
        run([*command, "-o", out], InStage(stage), status=KILLED)
    assert run([*command, "-o", out]).resumed == ["Scores", "Writing"]
    assert content(out) == expected(command)
    assert streampca.load(out).ids[:].tolist() == [f"é{i}" for i in range(10800)]


def test_the_last_task_alone_rounds_as_it_would_among_the_others(jobs, expected, out):
    command = [*jobs["svd"], "--workers", 2]
    saves = AtCall("streampca.store.checkpoints:Checkpoints", "is_due", "'stage_ends': True")
    run([*command, "-o", out], saves, status=KILLED)
    assert run([*command, "-o", out]).resumed == ["Components"]
    assert content(out) == expected(command)


def test_another_number_of_workers_resumes_too(jobs, out):
    run([*jobs["fit"], "-o", out, "--workers", 2], InStage("Components"), status=KILLED)
    assert run([*jobs["fit"], "-o", out, "--workers", 1]).resumed == ["Components"]
    truth = oracle(np.load(jobs["fit"][1]))
    np.testing.assert_allclose(streampca.load(out).scores[:], truth.scores[:, :8], atol=1e-4)


@pytest.mark.parametrize("change", ["input", "setting"])
def test_a_change_after_the_kill_starts_afresh(jobs, out, tmp_path, change):
    source = shutil.copy(jobs["fit"][1], tmp_path / "tall.npy")
    command = ["fit", source, "-k", 3, "-o", out]
    run(command, InStage("Scores"), status=KILLED)
    rows, times = np.load(source), source.stat()
    if change == "input":
        rows[:100] *= 3
        np.save(source, rows)
        os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert not run([*command, *["--scale"] * (change == "setting")]).resumed
    truth = oracle(rows, scale=change == "setting")
    np.testing.assert_allclose(streampca.load(out).scores[:], truth.scores[:, :3], atol=1e-3)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(("options", "stage"), [([], "Scores"), (["--no-scores"], "Components")])
def test_an_input_that_changes_during_the_job_is_an_error(jobs, out, tmp_path, options, stage):
    source = shutil.copy(jobs["fit"][1], tmp_path / "tall.npy")
    command = ["fit", source, "-k", 3, "--workers", 1, "-o", out, *options]
    with stalled(Run(command, InStage(stage, signal.SIGSTOP))) as job:
        rows = np.load(source)
        rows[-1, 0] += 1
        np.save(source, rows)
    assert job.wait().status == 1
    assert "tall.npy changed while the job was reading it" in job.errors
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize(
    ("name", "lost"), [("fit", "*.checkpoint"), ("int8", "*.spill"), ("fit", "store/scores/c.0.0")]
)
def test_lost_or_damaged_unfinished_files_are_made_again(jobs, expected, out, name, lost):
    run([*jobs[name], "-o", out], InStage("Scores"), status=KILLED)
    victims = list(out.parent.glob(f".*/job-*/{lost}"))
    assert victims
    for path in victims:
        os.truncate(path, path.stat().st_size // 2) if "*" in lost else path.unlink()
    run([*jobs[name], "-o", out])
    assert content(out) == expected(jobs[name])


def test_repeated_kills_leave_no_more_than_one(jobs, out):
    saving = AtCall("streampca.store.checkpoints:Checkpoints", "save")
    command = [*jobs["int8"], "-o", out, "--workers", 1]
    run(command, InStage("Scores"), status=KILLED)
    spills = []
    for _ in range(2):
        run(command, saving, status=KILLED)
        spills.append({path.name for path in out.parent.rglob("*.spill")})
    assert len(spills[0]) == len(spills[1]) == len(spills[0] & spills[1]) + 1
    run([*jobs["fit"], "-o", out], saving, status=KILLED)
    assert len(list(out.parent.glob(".*/job-*"))) == 1


def test_work_that_nobody_resumed_for_weeks_is_removed(jobs, out):
    run([*jobs["fit"], "-o", out.with_name("old")], InStage("Components"), status=KILLED)
    shutil.copytree(out.with_name(".old.streampca"), out.with_name(".recent.streampca"))
    for path in (old := out.with_name(".old.streampca"), *old.iterdir()):
        os.utime(path, (0, 0))
    run([*jobs["fit"], "-o", out])
    assert set(out.parent.iterdir()) == {out.with_name(".recent.streampca"), out}

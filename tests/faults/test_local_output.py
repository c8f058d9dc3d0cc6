"""A local store appears whole or not at all, and stays so."""

import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca.errors import BudgetError, DataError, OutputError
from tests.faults.child import AtCall, FullDisk, InStage
from tests.faults.jobs import content
from tests.faults.processes import Run, run
from tests.faults.stalls import stalled


@pytest.fixture
def rows(rng):
    return rng.standard_normal((50, 4))


def test_a_second_job_is_refused_while_the_first_lives(jobs, expected, out, tmp_path):
    with stalled(Run([*jobs["fit"], "-o", out], InStage("Scores", signal.SIGSTOP))) as first:
        for options in ({}, {"overwrite": True, "scratch": tmp_path}):
            with pytest.raises(OutputError, match="Another job is writing"):
                streampca.fit(jobs["fit"][1], 2, out, **options)
    assert first.wait().status == 0
    assert content(out) == expected(jobs["fit"])


def test_a_kill_between_the_renames_of_an_overwrite_loses_nothing(jobs, expected, out, rows):
    streampca.fit(rows, 2, out)
    old, command = content(out), [*jobs["fit"], "-o", out, "--overwrite"]
    run(command, AtCall("pathlib:Path", "rename", "/store'"), status=-signal.SIGKILL)
    with pytest.raises(DataError, match="was killed, run that again"):
        streampca.load(out)
    run(command[:-1], status=1)
    assert content(out) == old
    assert run(command).resumed == ["Components", "Scores"]
    assert content(out) == expected(jobs["fit"])
    assert list(out.parent.iterdir()) == [out]


def test_a_kill_just_after_publishing_is_cleared_up(jobs, expected, out, rows):
    streampca.fit(rows, 2, out)
    run(
        [*jobs["fit"], "-o", out, "--overwrite"], AtCall("shutil", "rmtree"), status=-signal.SIGKILL
    )
    run([*jobs["fit"], "-o", out, "--overwrite"])
    assert content(out) == expected(jobs["fit"])
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("name", ["fit", "int8"])
def test_a_full_disk_gives_one_message_and_keeps_the_checkpoint(jobs, expected, out, name):
    failed = run([*jobs[name], "-o", out], FullDisk("Scores"), status=1)
    assert failed.errors.count("Error") == 1
    assert "The disk filled up" in failed.errors
    assert not out.exists()
    assert run([*jobs[name], "-o", out]).resumed == ["Components", "Scores"]
    assert content(out) == expected(jobs[name])


def test_too_little_disk_is_refused_before_any_row_is_read(out):
    rows = np.broadcast_to(np.nan, (shutil.disk_usage(out.parents[1]).total // 8000, 2000))
    with pytest.raises(BudgetError, match="of disk in"):
        streampca.fit(rows, 2000, out)
    assert not out.parent.exists()


def test_every_file_is_on_the_disk_before_the_store_appears(out, rows, monkeypatch):
    synced, fsync = {}, os.fsync

    def noted(descriptor):
        fsync(descriptor)
        synced[os.fstat(descriptor).st_ino] = out.exists()

    monkeypatch.setattr(os, "fsync", noted)
    streampca.fit(rows, 2, out)
    assert not any(synced[path.stat().st_ino] for path in (out, *out.rglob("*")))
    assert synced[out.parent.stat().st_ino]


@pytest.mark.parametrize("harm", ["lost", "flipped", "emptied"])
def test_harm_to_any_chunk_is_an_error(jobs, out, harm):
    table = out.parents[1] / "table.csv"
    table.write_text("name,a,b,c\nx,1,2,0\ny,2,1,0\nz,4,4,0\n")
    streampca.fit(table, 2, out, id_column="name", scores_dtype="int8", diagnostics=True)
    # These are derived again on loading, and are there for other readers.
    derived = ("explained_variance_ratio", "singular_values")
    chunks = [p for p in out.rglob("c.*") if p.parent.name not in derived]
    assert len(chunks) > 20

    def read_everything():
        model = streampca.load(out)
        model.summary(), model.counted_inputs(), model.store.inputs()
        return [view[:] for view in (model.scores, model.ids, *model.diagnostics.values())]

    for chunk in chunks[:: 1 if harm == "lost" else 3]:
        whole = chunk.read_bytes()
        chunk.write_bytes(bytes([whole[0] ^ 1]) + whole[1:] if harm == "flipped" else b"")
        if harm == "lost":
            chunk.unlink()
        with pytest.raises(DataError, match="damaged"):
            read_everything()
        chunk.write_bytes(whole)
    read_everything()


def test_info_notices_a_lost_chunk_without_reading_any(out, rows):
    streampca.fit(rows, 2, out)
    (out / "scores/c.0.0").unlink()
    with pytest.raises(DataError, match="chunks of scores are missing"):
        streampca.info(out)


def test_scratch_in_the_temporary_folder_is_private(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tmp_path.chmod(0o1777)
    seen = {}

    def batches():
        yield from [rows] * 100
        seen.update({path: path.stat().st_mode for path in tmp_path.iterdir()})

    streampca.fit(batches(), 2, "memory://private.zarr", scores=False)
    [(folder, mode)] = seen.items()
    assert stat.S_IMODE(mode) == 0o700
    assert not list(tmp_path.iterdir())

    folder.symlink_to(Path(tempfile.mkdtemp()))
    with pytest.raises(OutputError, match="not this user's own folder"):
        streampca.fit(rows, 2, "memory://private.zarr", overwrite=True)

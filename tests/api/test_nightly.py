"""The commands of docs/nightly.md and the example in configs/, over a few simulated nights."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streampca
from tests.oracle import oracle

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytest.importorskip("matplotlib")

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "nightly.md").read_text()
SET_UP, NIGHT, LOOK, SWITCH = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)


def shell(commands, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["sh", "-ec", commands],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )


def versions(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_the_recipe(tmp_path, rng):
    folder = tmp_path / "feature store"
    shutil.copytree(ROOT / "configs", folder)
    basis, everything = np.linalg.qr(rng.standard_normal((20, 20)))[0], []

    def arrive(name, directions):
        rows = (rng.standard_normal((600, 5)) * [9, 7, 5, 4, 3]) @ basis[directions]
        rows += 0.1 * rng.standard_normal(rows.shape)
        columns = {f"f{i}": column for i, column in enumerate(rows.T)}
        (folder / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"user": np.arange(600), **columns}), folder / name)
        everything.append(rows)

    def run(commands, status=0):
        done = shell(commands, folder)
        assert done.returncode == status, done.stderr
        return done

    arrive("history/2025.parquet", [0, 1, 2, 3, 4])
    run(SET_UP)
    first = streampca.load(folder / "frozen.zarr")
    arrive("incoming/2026-03-02.parquet", [0, 1, 2, 3, 4])
    assert run(NIGHT).stderr == ""

    arrive("incoming/2026-03-03.parquet", [0, 1, 2, 10, 11])
    second_night = NIGHT.replace("03-02", "03-03")
    assert "Drift alarm" in run(second_night, 3).stderr
    before = versions(folder / "scores"), versions(folder / "tables")
    run(second_night, 3)
    assert (versions(folder / "scores"), versions(folder / "tables")) == before
    assert streampca.load(folder / "frozen.zarr").id == first.id
    candidate = streampca.load(folder / "candidate.zarr")
    assert candidate.n_samples == 1800
    truth = oracle(np.vstack(everything)).variances[:8]
    np.testing.assert_allclose(candidate.explained_variance, truth, rtol=1e-3)

    assert "Principal angles" in run(LOOK).stdout
    assert candidate.id in (folder / "candidate.html").read_text()
    (folder / "incoming/2026-03-02.parquet").unlink()
    assert run(SWITCH).stdout.count("Lost in the move") == 1
    assert streampca.load(folder / "frozen.zarr").id == candidate.id

    # The cron line, for the night that raised the alarm: the new model holds it.
    cron = re.search(r"cd /srv/features && (.*)", PAGE)[1]
    cron = re.sub(r'"\$\(date .*\)"', "2026-03-03", cron)
    run(cron if shutil.which("flock") else second_night)
    assert streampca.load(folder / "candidate.zarr").n_samples == 1800

    name = (folder / "frozen.zarr").readlink().stem
    for night, rows in zip(("2026-03-02", "2026-03-03"), everything[1:], strict=True):
        assert streampca.load(folder / f"scores/{name}/{night}.zarr").scores.stored_dtype == np.int8
        table = pq.read_table(folder / f"tables/{name}/{night}.parquet").to_pydict()
        assert table.pop("user") == list(range(600))
        assert set(table.pop("model_id")) == {candidate.id}
        rebuilt = candidate.inverse_transform(np.column_stack(list(table.values())))
        assert np.sqrt(np.mean((rebuilt - rows) ** 2)) < 0.12


def test_a_night_without_its_file_fails_and_leaves_the_candidate(tmp_path, rng):
    shutil.copytree(ROOT / "configs", tmp_path, dirs_exist_ok=True)
    streampca.fit(rng.standard_normal((20, 3)), 2, tmp_path / "models/first.zarr")
    for link in ("frozen.zarr", "candidate.zarr"):
        (tmp_path / link).symlink_to("models/first.zarr")
    done = shell(NIGHT, tmp_path)
    assert done.returncode == 1 and "2026-03-02.parquet" in done.stderr
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["first.zarr"]

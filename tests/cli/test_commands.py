import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
import zarr

from streampca.cli.main import main
from tests.cli.process import streampca
from tests.oracle import oracle


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*")}


def test_the_main_job_in_a_real_process(rows, tmp_path):
    done = streampca("fit", "rows.h5", "-o", "out.zarr", "-k", 3, "--memory", "512MB", cwd=tmp_path)
    assert done.returncode == 0
    assert f"{oracle(rows).variances[0]:.6g}" in done.stdout
    assert "Components: 200 of 200 rows" in done.stderr and "\r" not in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.zarr", "rows.h5"]


def test_a_terminal_gets_a_bar_with_rate_and_time_left(rows, tmp_path):

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    command = [sys.executable, "-m", "streampca", "fit", "rows.h5", "-o", "out.zarr"]
    subprocess.run(command, cwd=tmp_path, stderr=theirs, stdout=subprocess.DEVNULL, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    assert "100%|" in shown and "<00:00" in shown and "rows/s" in shown


@pytest.mark.parametrize("flags", [[], ["--no-scores"]])
def test_standard_input(rows, tmp_path, flags):
    text = "\n".join(",".join(map(repr, row)) for row in rows.tolist()).encode()
    done = streampca(
        "fit", "-", "-o", "o.zarr", "-k", 2, "--json", *flags, cwd=tmp_path, stdin=text
    )
    facts = json.loads(done.stdout)
    np.testing.assert_allclose(facts["explained_variance"], oracle(rows).variances[:2])
    assert facts["passes"] == 2 - len(flags)


def test_help_loads_no_numerical_library():
    code = (
        "import sys; from streampca.cli.main import main; main(['--help'], standalone_mode=False);"
        "assert not {'numpy', 'zarr', 'h5py', 'dask', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("command", main.commands)
def test_help_has_examples(run, command):
    assert f"  streampca {command}" in run(f"{command} --help").stdout


def test_fit_transform_reconstruct_and_info(run, rows):
    facts = json.loads(run("fit rows.h5 -o out.zarr -k all --scale --whiten --json").stdout)
    truth = oracle(rows, scale=True)
    assert (facts["n_samples"], facts["n_features"], facts["n_components"]) == (200, 6, 6)
    assert (facts["method"], facts["passes"]) == ("covariance", 2)
    np.testing.assert_allclose(facts["explained_variance_ratio"], truth.variances / 6)
    quiet = run("transform out.zarr rows.h5 -o new.zarr -k 2 --quiet")
    assert (quiet.exit_code, quiet.stderr) == (0, "")
    whitened = truth.scores[:, :2] / np.sqrt(truth.variances[:2])
    np.testing.assert_allclose(zarr.open_group("new.zarr")["scores"][:], whitened)
    assert run("reconstruct out.zarr -o back.zarr").exit_code == 0
    np.testing.assert_allclose(zarr.open_group("back.zarr")["reconstruction"][:], rows)
    assert json.loads(run("info out.zarr --json").stdout).items() >= facts.items()
    assert "200 rows × 6 features of float64" in run("info rows.h5").stdout


def test_update_merge_compare_and_the_alarm(run, rows):
    np.save("turned.npy", rows[:, ::-1])
    run("fit rows.h5 -o a.zarr -k 2")
    run("fit turned.npy -o b.zarr -k 2 --no-scores")
    both = oracle(np.vstack([rows, rows[:, ::-1]])).variances[:2]
    for line in ("update a.zarr turned.npy -o c.zarr", "merge a.zarr b.zarr -o d.zarr"):
        np.testing.assert_allclose(
            json.loads(run(f"{line} --json").stdout)["explained_variance"], both
        )
    assert "Cosine" in run("info c.zarr").stdout
    assert run("compare a.zarr a.zarr --max-drift 0.1").exit_code == 0
    for line in ("compare a.zarr b.zarr", *2 * ["transform a.zarr turned.npy -o t.zarr"]):
        alarmed = run(f"{line} --max-drift 0.1 --json")
        assert alarmed.exit_code == 3 and json.loads(alarmed.stdout)["alarm"]


def test_a_dry_run_prints_the_plan_and_writes_nothing(run, rows, tmp_path):
    before = snapshot(tmp_path)
    assert "covariance: exact" in run("fit rows.h5 -o deep/out.zarr -k 2 --dry-run").stdout
    plan = json.loads(run("fit rows.h5 -k 2 --dry-run --json --memory 8GiB").stdout)
    assert (plan["passes"], plan["memory_budget_bytes"]) == (2, 8 * 2**30)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "line", ["fit rows.h5 -k 2", "transform m.zarr rows.h5", "reconstruct m.zarr", "merge m.zarr"]
)
def test_repeating_a_finished_job_changes_nothing(run, rows, line):
    run("fit rows.h5 -o m.zarr -k 3")
    first, before = run(f"{line} -o out.zarr --json"), snapshot("out.zarr")
    for _ in range(2):
        again = run(f"{line} -o out.zarr --json --workers 1")
        assert (again.exit_code, again.stdout) == (0, first.stdout)
        os.utime("rows.h5")
    assert snapshot("out.zarr") == before


def test_flags_beat_the_config_file(run, rows):
    Path("job.toml").write_text(
        'inputs = ["rows.h5"]\noutput = "a.zarr"\nn-components = 2\nscale = true\nmemory = "9GB"'
    )
    facts = json.loads(run("fit --config job.toml --json").stdout)
    np.testing.assert_allclose(facts["explained_variance"], oracle(rows, scale=True).variances[:2])
    facts = json.loads(run("fit --config job.toml -o b.zarr --no-scale -k 3 --json").stdout)
    np.testing.assert_allclose(facts["explained_variance"], oracle(rows).variances[:3])


def test_inputs_from_a_list(run, rows):
    np.save("more rows.npy", rows[:9])
    Path("list.txt").write_bytes(b"\xef\xbb\xbfrows.h5\r\n\r\nmore rows.npy\r\n")
    assert json.loads(run("fit --inputs-from list.txt -o o.zarr --json").stdout)["n_samples"] == 209


def test_demo(tmp_path):
    facts = json.loads(streampca("demo", "--json", cwd=tmp_path).stdout)
    np.testing.assert_allclose(facts["explained_variance"], np.arange(8, 0, -1) ** 2, rtol=0.02)
    assert [path.name for path in tmp_path.iterdir()] == ["demo.zarr"]

"""Measured peaks of real processes, against the cap and the plan."""

import json
import subprocess
import sys

import h5py
import numpy as np
import polars as pl
import pytest

from tests.cli.process import streampca

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
REPORT_PEAK = """
import atexit, re, sys
status = lambda: open("/proc/self/status").read()
atexit.register(lambda: print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", status())[1])))
"""


def peak_of(code, *arguments, cwd):
    command = [sys.executable, "-c", REPORT_PEAK + code, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-1])


def command_peak(line, cwd):
    return peak_of("from streampca.cli.main import main; main()", *line.split(), cwd=cwd)


def write(path, n, d, dtype="f4"):
    rng = np.random.default_rng(0)
    block = rng.standard_normal((min(n, 2000), d), np.float32)
    block *= np.arange(1, len(block) + 1, dtype=np.float32)[:, None] ** -0.7
    with h5py.File(path, "w") as file:
        data = file.create_dataset("x", (n, d), dtype)
        for start in range(0, n, len(block)):
            data[start : start + len(block)] = block[: n - start]


def test_ten_times_the_rows_take_no_more_memory(tmp_path):
    peaks = []
    for n in (60_000, 600_000):
        write(tmp_path / "rows.h5", n, 192)
        lines = ("fit rows.h5 -k 32 -o a", "transform a rows.h5 -o b", "reconstruct b -o c")
        peaks.append([command_peak(f"{x} --memory 200MB --overwrite", tmp_path) for x in lines])
    assert max(peaks[1]) < 200e6
    assert (np.array(peaks[1]) < np.array(peaks[0]) + 25e6).all()


def test_a_float16_memory_map_is_not_kept_resident(tmp_path):
    code = "import numpy, streampca; streampca.fit(numpy.load('x.npy', mmap_mode='r'), 4)"
    peaks = []
    for n in (200_000, 2_000_000):
        block = np.random.default_rng(0).random((1000, 100)).astype("f2")
        np.save(tmp_path / "x.npy", np.tile(block, (n // 1000, 1)))
        peaks.append(peak_of(code, cwd=tmp_path))
    assert peaks[1] < peaks[0] + 20e6


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((9000, 1500), "f4", "-k 20 --memory 250MB"),
        ((9000, 1500), "f8", "-k all --memory 300MB"),
        ((30_000, 300), "f8", "-k 20 --method svd --scale --diagnostics --memory 200MB"),
        ((30_000, 300), "f4", "-k 200 --method svd --memory 200MB"),
        ((2000, 15_000), "f4", "-k 20 --memory 250MB --scores-dtype int8"),
        ((150, 200_000), "f4", "-k 5 --memory 450MB"),
        ((400_000, 64), "f4", "-k 8 --workers 64 --memory 220MB"),
        ((100_000, 600), "f4", "-k 8 --workers 64 --memory 900MB"),
        ((700, 40_000), "f4", "-k 5 --scale --workers 64 --memory 700MB"),
    ],
)
def test_the_peak_is_within_the_plan(tmp_path, shape, dtype, options):
    write(tmp_path / "rows.h5", *shape, dtype)
    line = f"fit rows.h5 -o out.zarr {options}"
    plan = json.loads(streampca(*line.split(), "--dry-run", "--json", cwd=tmp_path).stdout)
    assert command_peak(line, tmp_path) < plan["peak_memory_bytes"] <= plan["memory_budget_bytes"]


def test_wide_rows_with_gaps_stay_within_the_plan(tmp_path):
    write(tmp_path / "rows.h5", 400, 20_000)
    with h5py.File(tmp_path / "rows.h5", "a") as file:
        file["x"][::7, ::3] = np.nan
    line = "fit rows.h5 -o out.zarr -k 5 --missing mean --memory 1GB"
    plan = json.loads(streampca(*line.split(), "--dry-run", "--json", cwd=tmp_path).stdout)
    assert plan["reason"].startswith("exact")
    assert command_peak(line, tmp_path) < plan["peak_memory_bytes"]


def test_long_ids_stay_within_the_cap(tmp_path):
    ids = [str(i).ljust(2600 if i > 10_000 else 8, "x") for i in range(30_000)]
    pl.DataFrame({"id": ids, "x": np.arange(30_000.0)}).write_parquet(tmp_path / "t.parquet")
    for line in ("fit t.parquet --id-column id -o a --memory 300MB", "export a -o a.parquet"):
        assert command_peak(line, tmp_path) < 300e6


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_small_table_needs_little(tmp_path, rng, kind):
    getattr(pl.DataFrame(rng.random((5000, 8))), f"write_{kind}")(tmp_path / "t")
    assert command_peak("fit t -o a --memory 200MB", tmp_path) < 200e6

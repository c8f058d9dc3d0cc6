"""The manual's examples run, on small files of the names that they use.

The pages on nightly runs and clusters have tests of their own.
"""

import re
import shlex
import shutil
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from streampca.options import DEFINITIONS, flag_name
from tests.cli import process

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = "README commands python store inputs tables sparse grids migrating report"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    rows = rng.standard_normal((200, 70), np.float32)
    (folder / "runs" / "1").mkdir(parents=True)
    for name in ("features.h5", "new.h5", "b.h5", "runs/1/part-1.h5"):
        with h5py.File(folder / name, "w") as file:
            file["x"] = rng.permuted(rows, axis=0)
    np.save(folder / "a.npy", rows)
    np.savetxt(folder / "wine.data", rows[:, :14], delimiter=",")
    table = pd.DataFrame(rows[:, :3], columns=["spent", "visits", "zip"])
    table.to_csv(folder / "measurements.csv", index=False)
    table.assign(customer_id=range(200)).to_parquet(folder / "sales.parquet")
    cells = anndata.AnnData(scipy.sparse.csr_matrix(rng.poisson(1, (200, 70)).astype("f4")))
    cells.var["highly_variable"] = np.arange(70) > 9
    for name in ("cells.h5ad", "new_cells.h5ad"):
        cells.write_h5ad(folder / name)
    for year in (1990, 1991):
        time = pd.date_range(str(year), periods=12, freq="MS")
        grid = {"time": time, "lat": [-30.0, 0, 30], "lon": np.arange(5.0)}
        xr.DataArray(rng.random((12, 3, 5)), grid, name="sst").to_netcdf(folder / f"sst_{year}.nc")
    shutil.copytree(ROOT / "configs", folder / "configs")
    streampca.fit(rows, 3, folder / "out.zarr")
    return folder


@pytest.mark.parametrize("name", WITH_EXAMPLES.split())
def test_a_pages_examples_run(samples, tmp_path, monkeypatch, name):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    [page] = [page for page in PAGES if page.stem == name]
    rows = np.load("a.npy")
    namespace, ran = {"X": rows, "batches": np.split(rows, 4)}, 0
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        lines = code.replace("\\\n", " ").splitlines()
        commands = [line for line in lines if line.startswith("streampca ") and "s3://" not in line]
        for example in [code] if language == "python" else commands:
            # Each example is written for a reader who has not run the others.
            for output in re.findall(r"fit[ (][^()]*?(\w+\.zarr)", example):
                shutil.rmtree(output, ignore_errors=True)
            if language == "python":
                exec(example, namespace)
            else:
                result = process.streampca(*shlex.split(example, comments=True)[1:])
                assert result.returncode == 0, (example, result.stderr)
            ran += 1
    assert ran


def test_every_option_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    flags = (flag_name(name)[2:] for name in DEFINITIONS)
    assert [flag for flag in flags if not re.search(f"`--(no-)?{flag}`", manual)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

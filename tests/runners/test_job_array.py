"""The SLURM job array's script, with a stand-in for sbatch that runs each job at once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import streampca
from tests.oracle import oracle

SCRIPT = Path(__file__).parents[2] / "configs" / "slurm" / "job_array.sh"
SBATCH = """#!/bin/bash
set -e
last=1
while [[ $1 == --* ]]; do
    if [[ $1 == --array=1-* ]]; then last=${1#*=1-}; fi
    shift
done
for number in $(seq "$last"); do SLURM_ARRAY_TASK_ID=$number "$@" >&2; done
echo "7;cluster"
"""


def test_shards_fitted_apart_give_one_fit(rng, tmp_path):
    rows = rng.standard_normal((500, 6)) * np.linspace(3, 1, 6) + np.linspace(0, 9, 500)[:, None]
    np.save(tmp_path / "first shard.npy", rows[:120])
    np.save(tmp_path / "second.npy", rows[120:])
    (tmp_path / "shards.txt").write_text("first shard.npy\nsecond.npy")
    (tmp_path / "sbatch").write_text(SBATCH)
    (tmp_path / "sbatch").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [SCRIPT, "submit", "shards.txt", "out", "3"]
    subprocess.run(command, cwd=tmp_path, env={**os.environ, "PATH": path}, check=True)

    truth = oracle(rows)
    model = streampca.load(tmp_path / "out" / "model.zarr")
    np.testing.assert_allclose(model.explained_variance, truth.variances[:3])
    scores = [streampca.load(tmp_path / "out" / "scores" / f"{n}.zarr").scores[:] for n in (1, 2)]
    np.testing.assert_allclose(np.vstack(scores), truth.scores[:, :3], atol=1e-9)

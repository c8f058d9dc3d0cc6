"""Measures the share of a fit that goes to saving checkpoints, waiting for the disk included.

python scripts/checkpoint_cost.py --features 2048 --repeats 28
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import streampca
from streampca.store.checkpoints import Checkpoints

_VALUES = 50_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=28, help="of one 200 MB input")
    parser.add_argument("--scores-dtype", default="float32")
    options = parser.parse_args()
    saves: list[tuple[float, float]] = []
    save = Checkpoints.save

    def timed_save(*arguments: Any) -> None:
        wall, cpu = time.perf_counter(), time.thread_time()
        save(*arguments)
        saves.append((time.perf_counter() - wall, time.thread_time() - cpu))

    Checkpoints.save = timed_save  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        source, d = Path(folder, "rows.npy"), options.features
        rows = np.random.default_rng(0).standard_normal((_VALUES // d, d), np.float32)
        np.save(source, rows / np.arange(1, d + 1, dtype=np.float32) ** 0.5)
        inputs, output = [source] * options.repeats, Path(folder, "out.zarr")
        wall, cpu = time.perf_counter(), time.process_time()
        model = streampca.fit(inputs, 32, output, scores_dtype=options.scores_dtype)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    saving_wall, saving_cpu = np.reshape(saves, (-1, 2)).sum(axis=0)
    facts = {
        "shape": [model.n_samples, d],
        "seconds": round(wall, 1),
        "cpu_seconds": round(cpu, 1),
        "checkpoints": len(saves),
        "share_of_time": round(saving_wall / wall, 4),
        "share_of_cpu": round(saving_cpu / cpu, 4),
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()

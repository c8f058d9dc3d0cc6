"""Kills jobs at random moments, and checks that each still ends as an undisturbed run does.

Run it from a clone, with the `test` extra installed:  python scripts/fault_trial.py --help
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    # Imported here, as each job's process loads this file again.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from scripts.trial import disk, kills, workers
    from scripts.trial.record import Trial
    from tests.faults.jobs import make_jobs

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="of the moments and the victims")
    parser.add_argument("--local", type=int, default=100, help="kills of local runs")
    parser.add_argument("--workers", type=int, default=20, help="kills of a cluster's workers")
    parser.add_argument("--s3", type=int, default=10, help="kills of runs that write to S3")
    parser.add_argument("--full-disk", type=int, default=3, help="runs that meet a full disk")
    options = parser.parse_args()
    parts = {
        "local": kills.local,
        "workers": workers.on_cluster,
        "s3": kills.on_s3,
        "full_disk": disk.full_disk,
    }
    with tempfile.TemporaryDirectory(prefix="streampca-trial-") as folder:
        jobs = make_jobs(Path(folder), rows=12_000)
        for name, part in parts.items():
            if count := getattr(options, name):
                trial = Trial(jobs, Path(folder), random.Random(f"{options.seed} {name}"))
                began = time.monotonic()
                part(trial, count)
                seconds = round(time.monotonic() - began)
                counts = dict(sorted(trial.counts.items()))
                print(
                    json.dumps({"part": name, "seconds": seconds, **counts}, indent=1), flush=True
                )


if __name__ == "__main__":
    main()

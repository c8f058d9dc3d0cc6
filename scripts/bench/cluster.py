"""A running dask cluster on loopback, for streampca and its peers alike."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from bench.trial import Trial, peak_bytes


def _import(modules: tuple[str, ...]) -> None:
    for module in modules:
        import_module(module)


@contextmanager
def cluster(trial: Trial, workers: int, *modules: str) -> Iterator[Any]:
    """A client of single-thread workers that have imported `modules` and never spill."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(trial.output.parent),
        ) as running,
        Client(running) as client,
    ):
        client.run(_import, modules)
        yield client
        trial.result.note = f"largest worker {max(client.run(peak_bytes).values()) / 1e6:,.0f} MB"

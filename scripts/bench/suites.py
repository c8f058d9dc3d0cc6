"""The fixed cases, by suite."""

from __future__ import annotations

import os
from dataclasses import replace

from bench.case import Case, Data
from bench.formats import FORMATS

TALL = Data(500_000, 768)
NARROW = Data(10_000_000, 32)
FASHION = Data(70_000, 784, "hdf5-gzip", "uint8", "fashion")
NIGHT = Data(200_000, 768, seed=1)
_MACHINE_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

OURS = ("streampca", "scores")
EXACT = ("sklearn", "intelex", "intelex-pca", "faiss")
_EVERY = (*OURS, *EXACT, "incremental", "dask-ml", "dask-ml-exact", "limit")
_COMMANDS = ("cli-fit", "cli-transform", "cli-reconstruct")


def with_loaders(format: str, peers: tuple[str, ...]) -> tuple[str, ...]:
    """The peers behind the usual loader, and those that take a whole array behind the others."""
    whole = [peer for peer in peers if peer.startswith(("sklearn", "intelex-pca", "numpy"))]
    return *peers, *(f"{peer}+{other}" for other in FORMATS[format].loaders[1:] for peer in whole)


def _memory(name: str, rows: int) -> Case:
    data = Data(rows, 768, period=10_000)
    return Case(name, data, 64, _COMMANDS, {"memory": "256MB"}, history=data)


def _format(format: str) -> Case:
    data = Data(200_000 if format.startswith("csv") else 300_000, 256, format)
    return Case(format, data, 32, (*OURS, *with_loaders(format, EXACT), "limit"))


def _sparse(name: str, rows: int, features: int, density: float, *peers: str) -> Case:
    data = Data(rows, features, "h5ad", kind="sparse", density=density)
    return Case(
        name, data, 50, (*OURS, "sklearn-arpack", "scanpy", *peers, "limit"), {}, "truncated"
    )


# fmt: off
SUITES = {
    "main": [
        Case("tall", TALL, 64, _EVERY),
        Case("narrow", NARROW, 8, _EVERY),
        Case("fashion", FASHION, 50, (*OURS, *EXACT, "incremental", "limit")),
    ],
    "memory": [
        *(_memory(f"memory-{times}x", 200_000 * times) for times in (1, 10)),
        *(Case(f"files-{times}x", Data(10_000 * times, 256, "small-files"), 32, ("streampca",))
          for times in (1, 10)),
    ],
    "startup": [
        Case("help", Data(1000, 20), 5, ("cli-help",)),
        *(Case(f"small-{format}", Data(1000, 20, format), 5, ("cli-fit", "sklearn"),
               with_imports=True) for format in ("hdf5", "csv")),
    ],
    "shapes": [
        Case("wide", Data(8000, 30_000), 50,
             (*OURS, "sklearn-randomized", "incremental", "limit"), kernel="truncated"),
        Case("square", Data(60_000, 4096), 64, (*OURS, *EXACT, "sklearn-randomized", "limit"),
             {"memory": "4GB"}),
        Case("batches", TALL, 64, ("partial-fit", "intelex", "incremental", "limit")),
    ],
    "formats": [_format(format) for format in FORMATS if format not in ("hdf5", "h5ad")],
    "sparse": [
        _sparse("sparse-2000", 200_000, 2000, 0.08, "sklearn", "scanpy-eigh"),
        _sparse("sparse-30000", 100_000, 30_000, 0.01),
    ],
    "cluster": [
        Case("two-workers", replace(TALL, format="zarr"), 64,
             ("cluster", "cluster-1", "streampca", "dask-ml-cluster", "dask-ml-exact-cluster",
              "limit")),
    ],
    "nightly": [
        Case("update-short", NIGHT, 64, ("update", "scores"), history=Data(10_000, 768)),
        Case("update-long", NIGHT, 64, ("update", "scores"),
             history=replace(TALL, format="small-files")),
        Case("transform", TALL, 64, ("transform", "sklearn-loop", "faiss-loop", "limit"),
             kernel="projection", history=TALL),
        Case("one-row", Data(2000, 768), 64, ("row", "sklearn-row", "faiss-row"),
             history=Data(2000, 768), in_memory=True),
        Case("int8", FASHION, 50, ("scores", "int8")),
        Case("report", NARROW, 8, ("report",), history=NARROW),
    ],
}
# A quarter larger than the machine's memory, so it runs only when named.
HUGE = Case(
    "huge", Data(_MACHINE_BYTES * 5 // 4 // 1024, 256, period=2**15), 32, ("streampca", "read"),
    cold=True)
# fmt: on

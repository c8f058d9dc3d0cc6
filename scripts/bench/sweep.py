"""A seeded draw of workloads that nobody tuned to."""

from __future__ import annotations

import math
from dataclasses import replace
from random import Random
from typing import Any

from bench.case import Case, Data
from bench.formats import FORMATS
from bench.suites import EXACT, with_loaders
from bench.weighing import DRAWN

_FITS = ("fit", "fit", "fit", "command", "estimator", "partial-fit", "update", "dask")
# The interfaces that start from a model of the same rows, and their contenders.
_APPLYING = {
    "transform": ("transform", "sklearn-loop", "faiss-loop", "limit"),
    "many-rows": ("array", "sklearn-array", "faiss-array", "limit"),
    "one-row": ("row", "sklearn-row", "faiss-row"),
    "reconstruct": ("reconstruct", "sklearn-inverse", "limit"),
}
# Options that a peer can match, each with what it needs of the data.
_OPTIONS: tuple[tuple[dict[str, Any], dict[str, Any]], ...] = (
    ({"scale": True}, {}),
    ({"center": False}, {}),
    ({"whiten": True}, {}),
    ({"method": "svd"}, {}),
    ({"memory": "4GB"}, {}),
    ({"missing": "drop"}, {"kind": "gaps", "dtype": "float32"}),
    ({"missing": "mean"}, {"kind": "gaps", "dtype": "float32"}),
    ({"normalize_total": 1e4, "log1p": True}, {"dtype": "uint8"}),
    ({"half_life": 10**6}, {}),
    ({"one_pass": True}, {}),
    ({}, {"kind": "sparse", "format": "h5ad", "dtype": "float32"}),
)
# The command line would take these from a file.
_ARRAY_OPTIONS: tuple[tuple[dict[str, Any], dict[str, Any]], ...] = tuple(
    ({name: DRAWN}, {}) for name in ("weights", "feature_weights", "feature_mask")
)
# The peers do none of this extra work.
_SCORING_OPTIONS = ({"diagnostics": True}, {"scores_dtype": "float16"}, {"scores_dtype": "int8"})
# The oracle and the exact peers decompose a square matrix of the shorter side.
_LONGEST_SHORT_SIDE = 4096


def draw(seed: int, count: int, sizes: tuple[float, float]) -> list[Case]:
    """Workload i is the same whatever the count. `sizes` bounds its bytes."""
    return [_workload(Random(f"{seed}-{i}"), i, sizes) for i in range(count)]


def _log_uniform(rng: Random, low: int, high: int) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _data(rng: Random, interface: str, needs: dict[str, Any], sizes: tuple[float, float]) -> Data:
    formats = [name for name in FORMATS if name != "h5ad"]
    if interface in ("estimator", "many-rows", "one-row", "reconstruct"):
        formats = ["npy"]
    format = "zarr" if interface == "dask" else rng.choice(formats)
    text = format.startswith("csv")
    dtypes = ["uint8", "float32", "float64"] + ["float16"] * (not text and format != "netcdf4")
    dtype = rng.choice(dtypes)
    # Nobody keeps 200,000 named columns; and the incremental peers need tall data.
    few = text or format == "parquet" or interface in ("partial-fit", "dask", "update")
    while True:
        shape = _log_uniform(rng, 1000, 10**8), _log_uniform(rng, 4, 1000 if few else 200_000)
        data = replace(Data(*shape, format, dtype), **needs)
        size = 10 * math.prod(shape) if text else data.nbytes
        if data.kind == "sparse":
            # With at least a few values in a row.
            least = min(0.2, max(0.005, 4 / data.features))
            data = replace(data, density=_log_uniform(rng, round(1000 * least), 200) / 1000)
        if (
            sizes[0] <= size <= max(sizes[1], 2 * sizes[0], 10**6)
            and min(shape) <= _LONGEST_SHORT_SIDE
        ):
            return data


def _fit_peers(data: Data, k: int, options: dict[str, Any]) -> tuple[str, ...]:
    """Those that could be the fastest."""
    side = min(data.rows, data.features)
    few = side >= 256 and k <= side // 4
    if data.kind == "sparse":
        return ("sklearn-arpack",) * (k < side) + ("sklearn",) * (data.features <= 2 * side)
    if options.get("center") is False or options.keys() & {"weights", "half_life"}:
        return ("numpy", "sklearn-truncated") if few else ("numpy",)
    tall = data.features <= min(2 * data.rows, _LONGEST_SHORT_SIDE)
    exact: tuple[str, ...] = EXACT if tall else ("faiss",)
    if options.keys() & {"scale", "missing", "log1p", "feature_weights", "feature_mask"}:
        exact = tuple(peer for peer in exact if peer != "intelex")
    if few:
        return *exact, "sklearn-randomized"
    return exact if "sklearn" in exact else (*exact, "sklearn-full")


def _workload(rng: Random, number: int, sizes: tuple[float, float]) -> Case:
    interface = rng.choice([*_FITS, *_APPLYING])
    choices = {
        "fit": _OPTIONS + _ARRAY_OPTIONS,
        "command": _OPTIONS,
        "transform": [(options, {}) for options in _SCORING_OPTIONS],
    }.get(interface)
    options, needs = rng.choice(choices) if choices and rng.random() < 0.6 else ({}, {})
    data = _data(rng, interface, needs, sizes)
    if "weights" in options and data.format.startswith("csv"):
        options = {}  # An array of weights needs the rows to be counted beforehand.
    # Centring, and the rows dropped for gaps, leave fewer directions than rows.
    most = min(data.features, data.rows - 1 - data.rows // 50 * (data.kind == "gaps"))
    most = min(most, data.features * 3 // 4) if "feature_mask" in options else most
    k = most if rng.random() < 0.15 else _log_uniform(rng, 2, min(most, 256))
    in_memory = interface in ("estimator", "many-rows", "one-row")
    cold = not in_memory and interface != "reconstruct" and rng.random() < 0.3
    case = Case(f"{number}-{interface}", data, k, (), options, cold=cold, in_memory=in_memory)
    if interface not in ("estimator", "partial-fit", "many-rows", "one-row"):
        # The peers have the whole machine, and 512 MB cannot hold every draw's components.
        options = {"memory": "512MB" if k * data.features < 10**6 else "8GB", **options}
    if interface in _APPLYING:
        contenders = _APPLYING[interface]
        return replace(
            case, contenders=contenders, options=options, kernel="projection", history=data
        )

    if (
        interface in ("fit", "command", "estimator")
        and data.kind != "sparse"
        and rng.random() < 0.1
    ):
        case, k = replace(case, k=2, share=0.9), most
    peers = with_loaders(data.format, _fit_peers(data, k, options))
    if interface == "partial-fit":
        peers = ("intelex", "incremental")
    elif interface == "dask":
        peers = ("dask-ml-cluster", "dask-ml-exact-cluster")
    elif interface == "update":
        # Beside the peers' fits of the new rows alone, which store no scores.
        options = {**options, "scores": False}
        case = replace(case, history=Data(2000, data.features, dtype=data.dtype, seed=1))
    ours = {"fit": "streampca", "command": "cli-model", "dask": "cluster"}.get(interface, interface)
    return replace(
        case,
        contenders=(ours, *peers, "limit"),
        options=options,
        kernel="exact" if data.features <= _LONGEST_SHORT_SIDE or k == most else "truncated",
        with_imports=interface == "command",
    )

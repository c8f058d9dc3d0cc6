"""The hardware and the libraries that a run's figures belong to."""

from __future__ import annotations

import platform
import re
from importlib.metadata import distributions
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

from bench.decoders import CORES

_LIBRARIES = (
    *("streampca", "numpy", "scipy", "h5py", "zarr", "tensorstore", "pyarrow", "pandas", "polars"),
    *("xarray", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scanpy", "dask", "dask-ml"),
)


def describe() -> dict[str, str]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = names[0] if names else platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'unknown')} kernel)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    installed = {found.name.replace("_", "-"): found.version for found in distributions()}
    versions = [f"{name} {installed[name]}" for name in _LIBRARIES if name in installed]
    return {
        "Hardware": f"{processor}, {CORES} cores, {memory:.0f} GiB",
        "BLAS": ", ".join(sorted(blas)),
        "Libraries": ", ".join([f"Python {platform.python_version()}", *versions]),
    }

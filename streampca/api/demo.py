"""demo: the main job, on data that it makes."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from streampca.api.call import Call, Output
from streampca.api.fit import fit
from streampca.api.fitted import FittedModel
from streampca.parsing import format_size

_ROWS, _FEATURES, _SIGNALS, _BLOCK_ROWS = 400_000, 192, 8, 10_000
_MEMORY = "256MB"


def demo(output: Output = None, **options: Any) -> FittedModel:
    """Fit a temporary HDF5 file that is larger than the memory allowed, into demo.zarr."""
    call = Call.of("demo", None, None, options)
    output = "demo.zarr" if output is None else output
    with tempfile.TemporaryDirectory(prefix="streampca-") as folder:
        path = Path(folder, "features.h5")
        call.monitor.note(
            f"Writing {_ROWS:,} × {_FEATURES} float32 values ({format_size(4 * _ROWS * _FEATURES)})"
            f", with {_SIGNALS} planted directions of variance 64, 49, ... 1."
        )
        _write_features(path)
        call.monitor.note(f"streampca fit {path.name} -o {output} -k {_SIGNALS} --memory {_MEMORY}")
        return fit(path, _SIGNALS, output, memory=_MEMORY, progress=call.monitor, **call.given)


def _write_features(path: Path) -> None:
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.standard_normal((_FEATURES, _SIGNALS)))[0].T
    patterns = (directions * np.arange(_SIGNALS, 0, -1)[:, None]).astype(np.float32)
    with h5py.File(path, "w") as file:
        features = file.create_dataset("features", (_ROWS, _FEATURES), np.float32)
        for start in range(0, _ROWS, _BLOCK_ROWS):
            rows = rng.random((_BLOCK_ROWS, _FEATURES), np.float32)
            rows *= 0.1
            rows += rng.standard_normal((_BLOCK_ROWS, _SIGNALS), np.float32) @ patterns
            features[start : start + _BLOCK_ROWS] = rows

"""Other libraries applying a fitted model, and writing the same zarr as streampca."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench.ours import apply
from bench.trial import Trial, as_real, column_variances

Map = Callable[[np.ndarray], np.ndarray]


def _sklearn(components: np.ndarray, mean: np.ndarray) -> tuple[Map, Map]:
    import sklearn
    from sklearn.decomposition import PCA

    sklearn.set_config(assume_finite=True)
    model = PCA(len(components))
    model.components_, model.mean_, model.n_features_in_ = components, mean, len(mean)
    return lambda rows: model.transform(as_real(rows)), model.inverse_transform


def _faiss(components: np.ndarray, mean: np.ndarray) -> tuple[Map, Map]:
    import faiss

    model = faiss.LinearTransform(len(mean), len(components), True)
    faiss.copy_array_to_vector(components.astype(np.float32).ravel(), model.A)
    faiss.copy_array_to_vector((-components @ mean).astype(np.float32), model.b)
    model.is_trained = model.is_orthonormal = True
    return model.apply, model.reverse_transform


def _maps(trial: Trial, library: str) -> tuple[Any, Map, Map]:
    """The model's store, and the library's maps to scores and back with the same components."""
    import zarr

    store: Any = zarr.open_group(trial.model, mode="r")
    arrays = (store[name][:].astype(store["scores"].dtype) for name in ("components", "mean"))
    return store, *{"sklearn": _sklearn, "faiss": _faiss}[library](*arrays)


def _write(array: Any, blocks: Iterable[np.ndarray]) -> None:
    """In whole chunks and from another thread, so that writing overlaps the loop."""
    # Otherwise zarr compares each chunk with the fill value.
    array = array.with_config({"write_empty_chunks": True})
    unit = (array.shards or array.chunks)[0]
    held, start = list[np.ndarray](), 0
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(int)
        for block in blocks:
            held.append(block)
            count = sum(map(len, held))
            if whole := count if start + count == array.shape[0] else count - count % unit:
                rows = np.concatenate(held) if len(held) > 1 else block
                writing.result()
                writing = pool.submit(array.__setitem__, slice(start, start + whole), rows[:whole])
                held, start = [rows[whole:]] if whole < count else [], start + whole
        writing.result()


def transform(trial: Trial, library: str) -> Any:
    import zarr

    store, project, _ = _maps(trial, library)
    size = max(trial.case.data.rows_in(2**23), 256)
    with trial.clock():
        scores = zarr.from_array(trial.output, data=store["scores"], write_data=False)
        _write(scores, map(project, trial.batches(size)))
    return column_variances(scores)


def transform_array(trial: Trial, library: str, one_row: bool = False) -> Any:
    return apply(trial, _maps(trial, library)[1], one_row)


def reconstruct(trial: Trial) -> Any:
    import zarr

    store, _, rebuild = _maps(trial, "sklearn")
    data, stored = trial.case.data, store["scores"]
    size = max(1, min(data.rows, 2**20 // data.features))
    with trial.clock(loads=False):
        rows = zarr.create_array(
            trial.output,
            shape=(data.rows, data.features),
            dtype=stored.dtype,
            chunks=(size, data.features),
            compressors=stored.compressors,
        )
        scores = stored[:]
        _write(rows, (rebuild(scores[i : i + size]) for i in range(0, data.rows, size)))
    return column_variances(rows, store["components"][:])

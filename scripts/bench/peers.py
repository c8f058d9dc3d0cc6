"""Other libraries' fits, each on all cores, with no copy or check that can be turned off."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from bench import weighing
from bench.cluster import cluster
from bench.decoders import CORES
from bench.oracle import OPTIONS
from bench.trial import Trial, as_real


def _prepared(trial: Trial) -> Any:
    """The loaded rows, after the steps that the case's options ask for, in place."""
    rows, options = trial.load(), trial.case.options
    if trial.case.data.kind == "sparse":
        return rows
    if options.keys() & OPTIONS and not rows.flags.writeable:
        rows = rows.copy()
    if options.get("missing") == "drop":
        rows = rows[~np.isnan(rows.sum(axis=1))]
    elif options.get("missing") == "mean":
        down, across = np.nonzero(np.isnan(rows))
        rows[down, across] = 0
        counts = len(rows) - np.bincount(across, minlength=rows.shape[1])
        rows[down, across] = (rows.sum(axis=0, dtype=float) / counts)[across]
    if total := options.get("normalize_total"):
        rows *= total / rows.sum(axis=1, keepdims=True)
    if options.get("log1p"):
        np.log1p(rows, out=rows)
    if options.get("scale"):
        rows -= rows.mean(axis=0, dtype=float).astype(rows.dtype)
        deviations = np.sqrt(np.einsum("ij,ij->j", rows, rows) / (len(rows) - 1))
        rows /= np.where(deviations > 0, deviations, 1)
    return weighing.weigh(rows, options)


def _decomposition(package: str) -> Any:
    import sklearn

    sklearn.set_config(assume_finite=True)
    return import_module(f"{package}.decomposition")


def pca(trial: Trial, solver: str, package: str = "sklearn") -> Any:
    module = _decomposition(package)
    model = module.PCA(trial.case.asked, svd_solver=solver, copy=False, random_state=0)
    with trial.clock():
        return model.fit(_prepared(trial)).explained_variance_


def truncated_svd(trial: Trial) -> Any:
    model = _decomposition("sklearn").TruncatedSVD(trial.case.k, random_state=0)
    with trial.clock():
        squares = model.fit(_prepared(trial)).singular_values_ ** 2
    return squares / weighing.divisor(trial.case.options, trial.case.data.rows)


def uncentred_gram(trial: Trial) -> Any:
    with trial.clock():
        rows = _prepared(trial)
        gram = rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T
        squares = np.linalg.eigh(gram)[0][::-1]
    return squares / weighing.divisor(trial.case.options, len(rows))


def incremental(trial: Trial, package: str) -> Any:
    data, k = trial.case.data, trial.case.k
    model = _decomposition(package).IncrementalPCA(k, copy=False)
    # The fastest batch sizes of those tried at 32, 768 and 30,000 features.
    if package != "sklearn":
        size = max(data.rows_in(2**24), 30 * data.features)
    elif data.features > data.rows:
        size = 8 * k
    else:
        size = max(data.rows_in(2**21), 20 * data.features)
    with trial.clock():
        for number, batch in enumerate(trial.batches(size)):
            # intelex learns the width while it checks the first batch.
            model.partial_fit(as_real(batch), check_input=number == 0)
        return model.explained_variance_


def faiss_pca(trial: Trial) -> Any:
    import faiss

    with trial.clock():
        rows = _prepared(trial)
        model = faiss.PCAMatrix(rows.shape[1], trial.case.k)
        model.max_points_per_d = len(rows)
        model.train(rows)
    return faiss.vector_to_array(model.eigenvalues) / (len(rows) - 1)


def scanpy_pca(trial: Trial, solver: str) -> Any:
    """pp.pca always finds the scores too."""
    import scanpy

    with trial.clock("sklearn.decomposition", "dask.array"):
        cells = scanpy.read_h5ad(trial.path)
        scanpy.pp.pca(cells, trial.case.k, svd_solver=solver)
    return cells.uns["pca"]["variance"]


def dask_ml(trial: Trial, solver: str, workers: int = 0) -> Any:
    import dask.array
    from dask_ml.decomposition import PCA
    from threadpoolctl import threadpool_limits

    data, modules = trial.case.data, ("dask_ml.decomposition", "zarr")
    model = PCA(trial.case.k, svd_solver=solver, copy=False, random_state=0)
    size = max(min(data.rows_in(2**26), -(-data.rows // (workers or CORES))), data.features)
    # With a task on each core, BLAS threads would only contend.
    running = cluster(trial, workers, *modules) if workers else threadpool_limits(1)
    with running, trial.clock():
        stored = trial.open()
        chunk = (getattr(stored, "chunks", None) or (1,))[0]
        rows = dask.array.from_array(stored, (chunk * -(-size // chunk), -1), name=False)
        return model.fit(as_real(rows)).explained_variance_

"""The contenders, one to a row. `NAME+LOADER` is a peer behind another loader than the usual."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from bench import limit, ours, peer_loops, peers
from bench.trial import Trial


class Contender(NamedTuple):
    label: str
    run: Callable[[Trial], Any]
    # A slow one runs once, whatever --repeats says.
    slow: bool = False


def _row(label: str, run: Callable[..., Any], *args: Any, slow: bool = False) -> Contender:
    return Contender(label, partial(_call, run, args), slow)


def _call(run: Callable[..., Any], args: tuple[Any, ...], trial: Trial) -> Any:
    return run(trial, *args)


_EIGH, _INTELEX = "covariance_eigh", "sklearnex"

OURS = {
    "streampca": _row("streampca", ours.fit),
    "scores": _row("streampca, with scores stored", ours.fit, True),
    "int8": _row("streampca, with int8 scores stored", ours.quantised, "int8"),
    "cluster": _row("streampca, two workers", ours.fit_on_cluster, 2),
    "cluster-1": _row("streampca, one worker", ours.fit_on_cluster, 1),
    "estimator": _row("StreamingPCA.fit", ours.estimator),
    "partial-fit": _row("StreamingPCA.partial_fit", ours.estimator, True),
    "update": _row("streampca.update", ours.update),
    "transform": _row("streampca.transform", ours.transform),
    "array": _row("model.transform", ours.transform_array),
    "row": _row("model.transform, a row a call", ours.transform_array, True),
    "reconstruct": _row("streampca.reconstruct", ours.reconstruct),
    "report": _row("streampca.report", ours.report),
    "cli-help": _row("`streampca --help`", ours.command, "--help"),
    "cli-fit": _row("`streampca fit`", ours.command, "fit"),
    "cli-model": _row("`streampca fit --no-scores`", ours.command, "fit", "--no-scores"),
    "cli-transform": _row("`streampca transform`", ours.command, "transform"),
    "cli-reconstruct": _row("`streampca reconstruct`", ours.command, "reconstruct"),
}
PEERS = {
    "sklearn": _row("scikit-learn covariance_eigh", peers.pca, _EIGH),
    "sklearn-randomized": _row("scikit-learn randomized", peers.pca, "randomized"),
    "sklearn-arpack": _row("scikit-learn arpack", peers.pca, "arpack"),
    "sklearn-full": _row("scikit-learn full", peers.pca, "full", slow=True),
    "sklearn-truncated": _row("scikit-learn TruncatedSVD", peers.truncated_svd),
    "incremental": _row("scikit-learn IncrementalPCA", peers.incremental, "sklearn", slow=True),
    "intelex": _row("intelex IncrementalPCA", peers.incremental, f"{_INTELEX}.preview"),
    "intelex-pca": _row("intelex PCA", peers.pca, _EIGH, _INTELEX),
    "faiss": _row("faiss PCAMatrix", peers.faiss_pca),
    "numpy": _row("numpy Gram matrix and eigh", peers.uncentred_gram),
    "scanpy": _row("scanpy pp.pca, arpack", peers.scanpy_pca, "arpack"),
    "scanpy-eigh": _row("scanpy pp.pca, covariance_eigh", peers.scanpy_pca, _EIGH),
    "dask-ml": _row("dask-ml randomized", peers.dask_ml, "randomized"),
    "dask-ml-exact": _row("dask-ml exact", peers.dask_ml, "full", slow=True),
    "dask-ml-cluster": _row("dask-ml randomized, two workers", peers.dask_ml, "randomized", 2),
    "dask-ml-exact-cluster": _row(
        "dask-ml exact, two workers", peers.dask_ml, "full", 2, slow=True
    ),
    "sklearn-loop": _row("scikit-learn transform loop", peer_loops.transform, "sklearn"),
    "faiss-loop": _row("faiss apply loop", peer_loops.transform, "faiss"),
    "sklearn-array": _row("scikit-learn transform", peer_loops.transform_array, "sklearn"),
    "faiss-array": _row("faiss apply", peer_loops.transform_array, "faiss"),
    "sklearn-row": _row("scikit-learn, a row a call", peer_loops.transform_array, "sklearn", True),
    "faiss-row": _row("faiss, a row a call", peer_loops.transform_array, "faiss", True),
    "sklearn-inverse": _row("scikit-learn inverse_transform loop", peer_loops.reconstruct),
}
LIMITS = {"limit": _row("limit", limit.limit), "read": _row("plain read", limit.plain_read)}
CONTENDERS = OURS | PEERS | LIMITS


def contender(name: str) -> Contender:
    base, _, loader = name.partition("+")
    found = CONTENDERS[base]
    return found._replace(label=f"{found.label}, loaded by {loader}") if loader else found

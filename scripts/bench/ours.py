"""streampca, through each of its interfaces."""

from __future__ import annotations

import json
import resource
import subprocess
import sys
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any

import numpy as np

from bench import weighing
from bench.cluster import cluster
from bench.formats import FORMATS
from bench.trial import Trial, column_variances, peak_bytes

MEMORY = "512MB"
CALLS = 2000


def _modules(trial: Trial, api: str) -> list[str]:
    """Those that the job would import as it ran. An absent one is then not needed."""
    wanted = (f"streampca.api.{api}", "scipy.linalg", *FORMATS[trial.case.data.format].modules)
    return [module for module in wanted if find_spec(module)]


def _clock(trial: Trial, api: str) -> AbstractContextManager[None]:
    return trial.clock(*_modules(trial, api), loads=False)


def _options(trial: Trial, **more: Any) -> dict[str, Any]:
    options, data = trial.case.options, trial.case.data
    drawn = weighing.arrays(options, data.rows, data.features)
    return {"memory": MEMORY, **options, **drawn, **more}


def fit(trial: Trial, stores: bool = False, **more: Any) -> Any:
    import streampca

    output, options = trial.output if stores else None, _options(trial, **more)
    with _clock(trial, "fit"):
        model = streampca.fit(trial.path, trial.case.asked, output, **options)
    trial.result.note = f"{model.method}, reads: {model.run['passes']}"
    return model.explained_variance


def fit_on_cluster(trial: Trial, workers: int) -> Any:
    with cluster(trial, workers, *_modules(trial, "fit")) as client:
        return fit(trial, scheduler=client)


def estimator(trial: Trial, in_batches: bool = False) -> Any:
    from streampca import StreamingPCA

    pca = StreamingPCA(n_components=trial.case.asked, **trial.case.options)
    with trial.clock("streampca.api.fit", "streampca.sources.array", "scipy.linalg"):
        if in_batches:
            for batch in trial.batches(trial.case.data.rows_in(2**25)):
                pca.partial_fit(batch)
        else:
            pca.fit(trial.open())
        return pca.explained_variance_


def update(trial: Trial) -> Any:
    import streampca

    with _clock(trial, "update"):
        model = streampca.update(trial.model, trial.path, trial.output, **_options(trial))
    trial.result.with_history = True
    trial.result.note = f"after {trial.case.history}"
    return model.explained_variance


def transform(trial: Trial) -> Any:
    import streampca

    with _clock(trial, "transform"):
        model = streampca.transform(trial.model, trial.path, trial.output, **_options(trial))
    return column_variances(model.scores)


def transform_array(trial: Trial, one_row: bool = False) -> Any:
    import streampca

    return apply(trial, streampca.load(trial.model).transform, one_row)


def apply(trial: Trial, project: Any, one_row: bool) -> Any:
    """Time any library's projection of rows in memory: all at once, or a call for each."""
    project(np.zeros((1, trial.case.data.features), np.float32))
    with trial.clock():
        rows = trial.open()
        if not one_row:
            scores = project(rows)
        for call in range(CALLS * one_row):
            project(rows[call % len(rows), None])
    trial.result.note = f"{CALLS:,} calls" if one_row else ""
    return None if one_row else column_variances(scores)


def reconstruct(trial: Trial) -> Any:
    import streampca

    with _clock(trial, "reconstruct"):
        model = streampca.reconstruct(trial.model, trial.output, **_options(trial))
    return column_variances(model.reconstruction, model.components)


def quantised(trial: Trial, dtype: str) -> Any:
    import streampca

    def squared_error(model: Any) -> float:
        return float(((model.inverse_transform(model.scores[:]) - rows) ** 2).sum(dtype=float))

    variances = fit(trial, stores=True, scores_dtype=dtype)
    rows = trial.load()
    error = squared_error(streampca.load(trial.output))
    excess = error / squared_error(streampca.fit(trial.path, trial.case.k)) - 1
    trial.result.note = f"squared reconstruction error {excess:+.3%} on that of float32 scores"
    return variances


def report(trial: Trial) -> None:
    import streampca

    write, page = streampca.report, trial.output.with_suffix(".html")
    with trial.clock(loads=False):
        write(trial.model, page)
    trial.result.note = f"{page.stat().st_size / 1e6:.2f} MB of HTML"


def command(trial: Trial, name: str, *flags: str) -> Any:
    """The real command line, timed from the start of its process."""
    inputs: dict[str, list[Any]] = {
        "fit": [trial.path, "-k", trial.case.asked],
        "transform": [trial.model, trial.path],
        "reconstruct": [trial.model],
    }
    words: list[Any] = [name, *flags]
    if name in inputs:
        words += [*inputs[name], "-o", trial.output, "--json"]
        for option, value in _options(trial).items():
            flag = ("--no-" if value is False else "--") + option.replace("_", "-")
            words += [flag] if isinstance(value, bool) else [flag, value]
    with trial.clock(loads=False):
        line = [sys.executable, "-m", "streampca", *map(str, words)]
        done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().splitlines()[-1])
    # A child's ru_maxrss starts from its parent's, so it tells nothing unless it is higher.
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    trial.result.peak_bytes = peak if peak > peak_bytes() else None
    return json.loads(done.stdout)["explained_variance"] if name == "fit" else None

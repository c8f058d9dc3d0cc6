"""reconstruct: rows rebuilt from a store's scores."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.api.call import Call, Output
from streampca.api.cutting import cut
from streampca.api.fitted import FittedModel, load
from streampca.api.job import Job
from streampca.api.outcome import Outcome
from streampca.api.planning import plan_frozen
from streampca.api.scores import id_array
from streampca.api.stack import Stack
from streampca.api.stored_rows import StoredScores
from streampca.model.scoring import Rebuilder, rebuilt_dtype
from streampca.plan import demands
from streampca.plan.layout import Layout, arrange, check_budget
from streampca.runners.base import Capacity
from streampca.store.labels import GridNames
from streampca.store.samples import SampleArray, SampleWriter
from streampca.store.write import coordinates_attribute
from streampca.tasks.finish import Rebuild
from streampca.tasks.shaping import Shaping


def reconstruct(
    store: str | os.PathLike[str] | FittedModel,
    output: Output = None,
    n_components: int | float | str | None = None,
    **options: Any,
) -> Any:
    """Rebuild the rows of a store from its scores, in the input's units and shape.

    Returns a FittedModel, whose `reconstruction` is lazy, or with `dry_run=True` the Plan.
    """
    call = Call.of("reconstruct", None, output, {"n_components": n_components, **options})
    call.require_output()
    fitted = load(store)
    model = cut(fitted, call.given, may_grow=False)
    source = StoredScores(fitted.scores.store, model.n_components)
    stack = Stack([source], [Shaping()], source.features)
    dtype, d = rebuilt_dtype(model, source.dtype), model.n_features

    def lay_out(capacity: Capacity) -> Layout:
        demand = demands.scores(stack.extent, d, model.n_components, 3 * dtype.itemsize)
        layout = arrange(demand, stack.extent, capacity)
        check_budget(layout.peak_bytes, capacity, f"Rebuilding rows of {d:,} features")
        return layout

    with Job(call, call.options(model.settings)) as job:
        job.take_up(stack)
        layout = job.within_budget(lay_out)
        disk = (source.n_rows * d * dtype.itemsize, 0)
        plan = replace(plan_frozen(job, stack, model, layout, disk, dtype.name), n_features=d)
        if job.options.dry_run:
            return plan
        outcome = Outcome.claim(job, None, [model.id, fitted.scores.store.root["job"]["token"]])
        if finished := outcome.finished(None):
            return FittedModel.from_store(finished)

        grid, ids = GridNames(model.features), id_array(stack)
        attrs = {"model_id": model.id, **coordinates_attribute([*ids, *grid.auxiliary])}
        if model.features.units and not (model.settings.log1p or model.settings.normalize_total):
            attrs["units"] = model.features.units
        rows = SampleArray(dtype, model.features.shape, grid.dims, attrs, np.nan)
        staging = outcome.destination.staging
        writer = SampleWriter(staging, source.n_rows, {"reconstruction": rows, **ids})
        reading = replace(stack.reading(layout, ids=True), fingerprints=False)
        work = Rebuild(writer, reading, Rebuilder.of(model, dtype), model.features.shape)
        job.read("Rebuilding", model.id, work, stack, layout, writer)
        run = {"passes": job.passes, "n_rebuilt": source.n_rows}
        return FittedModel(**model.parts(), run=run, store=outcome.publish(model, run))

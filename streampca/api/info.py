"""info: a store's summary, or what an input holds."""

from __future__ import annotations

import os
from typing import Any

from streampca.api.call import Call
from streampca.api.fitted import FittedModel
from streampca.api.opening import open_stack
from streampca.location import Location
from streampca.store.read import Store, root_attribute


def info(path: Any, **options: Any) -> dict[str, Any]:
    """The facts of a store or a model, or of an input and what `fit` would take from it."""
    call = Call.of("info", path, None, options)
    if isinstance(path, FittedModel) and path.store is None:
        return {"kind": "model", **path.facts()}
    if store := path.store if isinstance(path, FittedModel) else _store_at(path, call):
        store.check_whole()
        scores = store.samples("scores")
        return {
            "kind": "store",
            "format": store.root["format"],
            "command": store.root["job"]["command"],
            **FittedModel.from_store(store).facts(),
            "scores_dtype": None if scores is None else scores.stored_dtype.name,
            "settings": store.root["settings"],
        }
    stack = open_stack(path, call.options())
    extent, features, first = stack.extent, stack.features, stack.sources[0]
    return {
        "kind": "input",
        "name": first.name,
        "n_inputs": extent.n_inputs,
        "n_samples": extent.n_rows,
        "n_samples_is_estimate": not extent.counted,
        "n_features": extent.n_features,
        "row_shape": list(features.shape),
        "dtype": extent.dtype,
        "feature_names": None if features.names is None else features.names.tolist(),
        "ids": None if stack.id_dtype is None else first.id_name or "row names",
        "layout": first.describe(),
        "notes": list(stack.notes),
    }


def _store_at(path: Any, call: Call) -> Store | None:
    if "dataset" in call.given or not isinstance(path, str | os.PathLike):
        return None
    location = Location.of(path)
    return Store(location) if location.is_directory() and root_attribute(location) else None

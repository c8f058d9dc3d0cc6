"""Writes a model and its summary into a store that is not yet published."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.location import Location
from streampca.model.encoding import Encoding
from streampca.model.model import Model
from streampca.state import flatten
from streampca.store import arrays, documents, schema
from streampca.store.dataset import model_arrays
from streampca.store.labels import GridNames, write_features
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary


class StoreWriter:
    def __init__(self, draft: Location) -> None:
        """A draft is always local."""
        self._store = arrays.backend(draft)

    def summary(self, summary: PcaSummary, absent: Array, counted: Ledger) -> None:
        outline, state = flatten(summary)
        arrays.replace_node(self._store, "summary", documents.of_group(outline))
        for name, values in {**state, "absent": absent}.items():
            dims = ["row" if name == "factor" else "other_feature", "feature"]
            dims = ["unfilled_row", "unfilled_column"] if "_both_" in name else dims
            arrays.write(self._store, f"summary/{name}", values, dims[-values.ndim :])
        counted.write(self._store, "summary/inputs")

    def inputs(self, ledger: Ledger) -> None:
        ledger.write(self._store, "inputs")

    def encoding(self, encoding: Encoding) -> None:
        for name, values in (("scores_step", encoding.step), ("scores_offset", encoding.offset)):
            if values is not None:
                arrays.write(self._store, name, values, ["component"])

    def seal(self, model: Model, job: Mapping[str, Any], run: Mapping[str, Any]) -> None:
        """Write the model, and last the root attribute that makes this a store."""
        store, features = self._store, model.features
        on_grid = coordinates_attribute(GridNames(features).auxiliary)
        for name, dims, values in model_arrays(model):
            arrays.write(store, name, values, dims, on_grid if "_map" in name else None)
        root = {
            "format": schema.FORMAT,
            "model_id": model.id,
            **{name: _plain(getattr(model, name)) for name in schema.MODEL_NUMBERS},
            "noise_variance": model.noise_variance,
            "accuracy": accuracy_facts(model),
            "features": write_features(store, features),
            "settings": schema.settings_to_json(model.settings),
            "job": dict(job),
            "run": dict(run),
        }
        document = documents.of_root(store.root, {schema.ROOT_ATTRIBUTE: root})
        (store.root / documents.NAME).write_text(json.dumps(document))


def coordinates_attribute(names: list[str]) -> dict[str, str]:
    return {"coordinates": " ".join(names)} if names else {}


def accuracy_facts(model: Model) -> dict[str, Any]:
    return {"kind": model.accuracy, "variance_error": float(model.variance_error.max())}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value

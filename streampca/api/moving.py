"""Stores of scores as the input of transform, which moves them to another model."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from streampca.api.compatibility import check_same_steps
from streampca.api.fitted import FittedModel
from streampca.api.stack import Stack
from streampca.api.stored_rows import RebuiltRows
from streampca.errors import DataError
from streampca.model.model import Model
from streampca.sources.inputs import STANDARD_INPUT, locate
from streampca.store.read import Store, root_attribute
from streampca.tasks.shaping import Shaping


@dataclass(frozen=True)
class Moved:
    stack: Stack
    scores_dtype: str


def moved_stack(given: Any, model: Model) -> Moved | None:
    """None unless the inputs are streampca stores that hold scores."""
    stores = _stores(list(given) if isinstance(given, list | tuple) else [given])
    if not stores:
        return None
    sources, shapings = [], []
    for store in stores:
        old, name = store.model(), store.location.name
        check_same_steps(model, old, "the model", name)
        order = model.features.positions_in(old.features, "the model", name, allow_extra=True)
        if (model.present & ~(old.present if order is None else old.present[order])).any():
            raise DataError(
                f"The model has features that were missing in every row of {name}. "
                "Transform the original rows instead."
            )
        sources.append(RebuiltRows(store, old))
        shapings.append(Shaping(after=order))
    dtype = max((source.stored_dtype for source in sources), key=lambda dtype: dtype.itemsize)
    return Moved(Stack(sources, shapings, model.features), dtype.name)


def _stores(items: list[Any]) -> list[Store]:
    if items and all(isinstance(item, FittedModel) for item in items):
        return [item.scores.store for item in items]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    first = locate(items[:1])[0]
    if first is STANDARD_INPUT or not first.is_directory() or root_attribute(first) is None:
        return []
    return [Store(location) for location in locate(items)] if "scores" in Store(first) else []

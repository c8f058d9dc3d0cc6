"""A model's arrays under the names and dimensions that the store gives them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from streampca.model.model import Model
from streampca.store import schema
from streampca.store.labels import GridNames
from streampca.summaries.base import Array


def model_arrays(model: Model) -> Iterator[tuple[str, tuple[str, ...], Array]]:
    layout = schema.MODEL_ARRAYS | dict.fromkeys(schema.DERIVED_ARRAYS, ("component",))
    for name, dims in layout.items():
        if (values := getattr(model, name)) is not None:
            yield name, dims, values
    if model.features.dims:
        shape, dims = model.features.shape, GridNames(model.features).dims
        yield "component_maps", ("component", *dims), model.components.reshape(-1, *shape)
        yield "mean_map", dims, model.mean.reshape(shape)


def model_dataset(xarray: Any, model: Model) -> Any:
    grid = GridNames(model.features)
    coords: dict[str, Any] = {
        grid.stored(name): ([grid.stored(dim) for dim in one.dims], one.values, dict(one.attrs))
        for name, one in model.features.coords.items()
    }
    if model.feature_names is not None:
        coords["feature"] = model.feature_names.astype(object)
    variables = {name: (dims, values) for name, dims, values in model_arrays(model)}
    return xarray.Dataset(variables, coords, {"model_id": model.id})

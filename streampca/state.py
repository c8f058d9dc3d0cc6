"""Dataclasses as JSON and plain arrays, so that nothing stored is ever pickled."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def flatten(value: Any) -> tuple[Any, Arrays]:
    """A JSON outline of the value, and the arrays that it refers to by name."""
    arrays: Arrays = {}

    def outline(item: Any, name: str) -> Any:
        if isinstance(item, np.ndarray):
            arrays[name] = item
            return {"array": name}
        if isinstance(item, list | tuple):
            return [outline(entry, f"{name}_{i}") for i, entry in enumerate(item)]
        if isinstance(item, dict):
            return {"items": members(item, name)}
        if is_dataclass(item):
            public = (field.name for field in fields(item) if not field.name.startswith("_"))
            state = {key: getattr(item, key) for key in public}
            return {"type": type(item).__name__, "fields": members(state, name)}
        return item.item() if isinstance(item, np.generic) else item

    def members(items: dict[str, Any], name: str) -> dict[str, Any]:
        return {key: outline(item, f"{name}_{key}".lstrip("_")) for key, item in items.items()}

    return outline(value, ""), arrays


def array_bytes(value: Any) -> int:
    return sum(array.nbytes for array in flatten(value)[1].values())


def rebuild(outline: Any, load: Callable[[str], NDArray[Any]], types: Iterable[type]) -> Any:
    """The inverse of `flatten`. Only the given types can be made."""
    by_name = {kind.__name__: kind for kind in types}

    def build(item: Any) -> Any:
        if isinstance(item, list):
            return [build(entry) for entry in item]
        if not isinstance(item, dict):
            return item
        if "array" in item:
            return load(item["array"])
        entries = item["fields" if "type" in item else "items"]
        members = {key: build(entry) for key, entry in entries.items()}
        return by_name[item["type"]](**members) if "type" in item else members

    return build(outline)


def storable(array: NDArray[Any]) -> NDArray[Any]:
    """The array as .npy can hold it: text would be pickled or padded, so it is JSON, as S1."""
    if array.dtype.kind not in "OT":
        return array
    return np.frombuffer(json.dumps(array.tolist(), ensure_ascii=False).encode(), "S1")


def restored(array: NDArray[Any]) -> NDArray[Any]:
    """The inverse of `storable`."""
    if array.dtype != "S1":
        return array
    return np.array(json.loads(array.tobytes()), np.dtypes.StringDType())

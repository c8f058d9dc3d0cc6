"""Feature names and grid coordinates, as arrays that xarray takes for coordinates."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from streampca.features import Coordinate, Features
from streampca.store import arrays

# The store's own arrays, groups and dimensions.
_TAKEN = re.compile(
    r"components?|component_maps|explained_variance.*|singular_values|variance_error|whitening"
    r"|mean|mean_map|scale|feature.*|selection|scores.*|sample.*|reconstruction.*|hotelling_t2"
    r"|log_likelihood|summary|inputs|input_feature|c"
)


@dataclass(frozen=True)
class GridNames:
    """What the input's axes and coordinates are called within the store."""

    features: Features

    def stored(self, name: str) -> str:
        if re.fullmatch(r"[^\W_][\w -]*", name) and not _TAKEN.fullmatch(name):
            return name
        known = list(dict.fromkeys([*self.features.dims, *self.features.coords]))
        return f"feature_axis_{known.index(name)}"

    @property
    def dims(self) -> tuple[str, ...]:
        features = self.features
        if features.dims:
            return tuple(map(self.stored, features.dims))
        axes = range(1, len(features.shape) + 1)
        return ("feature",) if len(axes) == 1 else tuple(f"axis_{axis}" for axis in axes)

    @property
    def auxiliary(self) -> list[str]:
        """The coordinates that are not named after their one axis."""
        return [self.stored(n) for n, c in self.features.coords.items() if c.dims != (n,)]


def write_features(store: Any, features: Features) -> dict[str, Any]:
    """Returns the attribute from which `read_features` finds them again."""
    names = GridNames(features)
    if features.names is not None:
        arrays.write(store, "feature", features.names, ["feature"])
    coords = {}
    for name, coordinate in features.coords.items():
        if coordinate.dims:
            dims = [names.stored(dim) for dim in coordinate.dims]
            arrays.write(store, names.stored(name), coordinate.values, dims, coordinate.attrs)
            coords[name] = {"array": names.stored(name), "dims": list(coordinate.dims)}
    return {
        "shape": list(features.shape),
        "named": features.names is not None,
        "dims": list(features.dims),
        "coords": coords,
        "units": features.units,
    }


def read_features(group: Any, described: dict[str, Any]) -> Features:
    coords = {}
    for name, entry in described["coords"].items():
        array = group[entry["array"]]
        values, attrs = arrays.read(array), dict(array.attrs)
        if values.dtype.kind == "M":
            del attrs["units"], attrs["calendar"]
        coords[name] = Coordinate(tuple(entry["dims"]), values, attrs)
    names = arrays.read(group["feature"]) if described["named"] else None
    shape, dims = tuple(described["shape"]), tuple(described["dims"])
    return Features(shape, names, dims, coords, described["units"])

"""Which variables of a CF dataset are data, and which are coordinates of that data."""

from __future__ import annotations

import re
from collections.abc import Mapping

from streampca.errors import DataError
from streampca.features import listed
from streampca.sources import members
from streampca.sources.base import Request
from streampca.sources.grid_variables import Variable

Variables = Mapping[str, Variable]

# The attributes by which one variable names others that only describe it.
_REFERENCES = (
    "coordinates",
    "bounds",
    "climatology",
    "grid_mapping",
    "cell_measures",
    "ancillary_variables",
    "formula_terms",
)
# Curvilinear grids often leave their latitudes and longitudes out of `coordinates`.
_DEGREES = re.compile(r"degrees?_?(north|east|N|E)")


def leaf(path: str) -> str:
    return path.rpartition("/")[2]


def nearest(variables: Variables, name: str, beside: str) -> str | None:
    path = members.nearest(name, beside, variables.__contains__)
    return path if path in variables else None


def _named_by(variables: Variables, path: str, attribute: str) -> list[str]:
    names = variables[path].attrs.get(attribute, "")
    words = map(str, names) if isinstance(names, list) else str(names).split()
    found = (nearest(variables, word, path) for word in words if not word.endswith(":"))
    return [other for other in found if other is not None and other != path]


def _is_coordinate(path: str, variable: Variable) -> bool:
    return leaf(path) in variable.dims or bool(_DEGREES.fullmatch(str(variable.attrs.get("units"))))


def data_variables(variables: Variables) -> list[str]:
    describing = {
        other
        for path in variables
        for attribute in _REFERENCES
        for other in _named_by(variables, path, attribute)
    }
    return [
        path
        for path, variable in variables.items()
        if variable.shape
        and variable.dtype.kind in "biufc"
        and path not in describing
        and not _is_coordinate(path, variable)
        and not (path.endswith(("_bnds", "_bounds")) and variable.shape[-1] <= 4)
    ]


def choose(variables: Variables, request: Request, name: str) -> str:
    """The path of the variable to read."""
    wanted = (request.dataset or "").strip("/")
    if wanted in variables:
        return wanted
    held = data_variables(variables)
    within = [path for path in held if not wanted or path.startswith(f"{wanted}/")]
    within = [path for path in within if request.weights not in (path, leaf(path))]
    candidates = [path for path in within if len(variables[path].shape) > 1] or within
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        shown = listed(candidates, 20)
        raise DataError(f"{name} holds several variables: {shown}. Choose one with --dataset.")
    lack = f"no variable {wanted!r}" if wanted else "no data variable"
    if not variables:
        raise DataError(f"{name} has {lack}, nor any other. Give a file that holds data.")
    raise DataError(
        f"{name} has {lack}. Choose one of {listed(held or variables, 20)} with --dataset."
    )


def coordinates_of(variables: Variables, path: str) -> dict[str, Variable]:
    """The variables that label a variable's axes, by name."""
    data = variables[path]
    paths = [nearest(variables, dim, path) for dim in data.dims]
    paths += _named_by(variables, path, "coordinates")
    paths += [
        other
        for other, variable in variables.items()
        if _is_coordinate(other, variable)
        and leaf(other) not in variable.dims
        and other == nearest(variables, leaf(other), path)
    ]
    return {
        leaf(other): variables[other]
        for other in paths
        if other is not None
        and other != path
        and set(axes(variables[other], data)) <= set(data.dims)
    }


def axes(variable: Variable, data: Variable) -> tuple[str, ...]:
    """A variable's dims, less the last of a character array, which runs along each word."""
    spelled = variable.dtype == "S1" and variable.dims and variable.dims[-1] not in data.dims
    return variable.dims[:-1] if spelled else variable.dims

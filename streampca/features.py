"""What the columns of the data are, and how two inputs' columns correspond."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError

# Grids saved once as float32 and once as float64 are the same grid.
_COORDINATE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Labels along one or more axes of a grid. `attrs` holds JSON values, such as units."""

    dims: tuple[str, ...]
    values: NDArray[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Features:
    """The axes of one row, which are flattened to features in C order.

    Tables have `names`; grids have `dims` and usually `coords`; plain arrays have neither.
    """

    shape: tuple[int, ...]
    names: NDArray[Any] | None = None
    dims: tuple[str, ...] = ()
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    # Of the values, where the input says.
    units: str | None = None

    @classmethod
    def named(cls, names: Iterable[object]) -> Features:
        labels = np.array([str(name) for name in names], dtype=np.dtypes.StringDType())
        return cls((len(labels),), labels)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def label(self, column: int) -> str:
        """A feature as a message names it."""
        if self.names is not None:
            return f"column {str(self.names[column])!r}"
        if len(self.shape) > 1:
            index = tuple(int(i) for i in np.unravel_index(column, self.shape))
            return f"column {column} (index {index} of the row)"
        return f"column {column}"

    def select(self, keep: NDArray[np.bool_]) -> Features:
        """The features that a mask keeps, as one axis."""
        names = None if self.names is None else self.names[keep]
        return Features((int(keep.sum()),), names, units=self.units)

    def spread(self, coordinate: Coordinate) -> NDArray[Any]:
        """A coordinate's value at each feature."""
        axes = [self.dims.index(dim) for dim in coordinate.dims]
        shape = [size if axis in axes else 1 for axis, size in enumerate(self.shape)]
        values = coordinate.values.transpose(np.argsort(axes)).reshape(shape)
        return np.broadcast_to(values, self.shape).reshape(-1)

    def positions_in(
        self, offered: Features, owner: str, offerer: str, *, allow_extra: bool = False
    ) -> NDArray[np.intp] | None:
        """Where each of these features lies among those offered; None if they are in place.

        `owner` and `offerer` name the two sides in the error raised when they do not match.
        """
        if self.units and offered.units and _spelling(self.units) != _spelling(offered.units):
            raise DataError(
                f"{offerer} is in {offered.units!r}, and {owner} in {self.units!r}. Convert it, "
                "or correct its units attribute if they are the same."
            )
        try:
            if self.names is not None and offered.names is not None:
                order = _match_names(self.names, offered.names, allow_extra)
            elif self.coords and offered.coords:
                order = self._match_grid(offered)
            else:
                return self._match_shape(offered)
        except _Mismatch as reason:
            raise DataError(
                f"{offerer} does not have the features of {owner}: {reason}. "
                "Give inputs with the same features."
            ) from None
        return None if np.array_equal(order, np.arange(offered.count)) else order

    def _match_shape(self, offered: Features) -> NDArray[np.intp] | None:
        if offered.count != self.count:
            raise _Mismatch(f"it has {offered.count:,} features, not {self.count:,}")
        if min(len(self.shape), len(offered.shape)) > 1 and self.shape != offered.shape:
            raise _Mismatch(f"its rows have shape {offered.shape}, not {self.shape}")
        return None

    def _match_grid(self, offered: Features) -> NDArray[np.intp]:
        if sorted(self.dims) != sorted(offered.dims):
            raise _Mismatch(f"its axes are {offered.dims}, not {self.dims}")
        index = np.arange(offered.count).reshape(offered.shape)
        index = index.transpose([offered.dims.index(dim) for dim in self.dims])
        if index.shape != self.shape:
            raise _Mismatch(f"its grid has shape {index.shape}, not {self.shape}")
        for axis, dim in enumerate(self.dims):
            if dim in self.coords and dim in offered.coords:
                ranks = np.argsort(np.argsort(self.coords[dim].values, kind="stable"))
                by_value = np.argsort(offered.coords[dim].values, kind="stable")
                index = index.take(by_value[ranks], axis=axis)
        order = index.reshape(-1)
        for name in sorted(self.coords.keys() & offered.coords.keys()):
            theirs = offered.spread(offered.coords[name])[order]
            if not _same_labels(self.spread(self.coords[name]), theirs):
                hint = f" (to stack along it, save each file with expand_dims({name!r}))"
                hint = "" if self.coords[name].dims else hint
                raise _Mismatch(f"its coordinate {name!r} has other values{hint}")
        return order


class _Mismatch(Exception):
    pass


def _match_names(
    wanted: NDArray[Any], offered: NDArray[Any], allow_extra: bool
) -> NDArray[np.intp]:
    if np.array_equal(wanted, offered):
        return np.arange(len(wanted))
    wanted_names, offered_names = wanted.tolist(), offered.tolist()
    position = {name: i for i, name in enumerate(offered_names)}
    if lacking := [name for name in wanted_names if name not in position]:
        raise _Mismatch(f"it lacks {listed(lacking)}")
    known = set(wanted_names)
    if not allow_extra and (extra := [name for name in position if name not in known]):
        raise _Mismatch(f"it also has {listed(extra)}")
    for names in (wanted_names, offered_names):
        last = {name: i for i, name in enumerate(names)}
        if repeated := [name for i, name in enumerate(names) if last[name] != i and name in known]:
            raise _Mismatch(f"the columns differ, and names repeat ({listed(repeated)})")
    return np.array([position[name] for name in wanted_names], dtype=np.intp)


def _spelling(units: str) -> str:
    """One form for the usual spellings of a unit."""
    plain = re.sub(r"[\s_^*.°]|deg(rees?)?", "", units.lower())
    plain = re.sub(r"/([a-z]+)(\d?)", lambda per: f"{per[1]}-{per[2] or 1}", plain)
    return plain.replace("kelvin", "k").replace("celsius", "c")


def _same_labels(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    if {ours.dtype.kind, theirs.dtype.kind} <= set("fiu"):
        return np.allclose(ours, theirs, rtol=_COORDINATE_TOLERANCE, atol=0, equal_nan=True)
    return np.array_equal(ours, theirs)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short when there are many."""
    shown = [repr(str(name)) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (" and more" if len(shown) > most else "")

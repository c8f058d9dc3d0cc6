"""Choosing among the arrays of an HDF5 file or a zarr group."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streampca.errors import DataError
from streampca.sources.base import Request
from streampca.sources.dense import DenseSource

CF_ATTRIBUTES = frozenset({"_FillValue", "missing_value", "scale_factor", "add_offset"})
_MOST_LISTED = 12


class Member(NamedTuple):
    """`dtype` is None for an array that cannot hold the data, whatever its stored type."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None
    is_gridded: bool = False
    """Whether it has CF fill values, packing or coordinates, which a plain read would miss."""

    def __str__(self) -> str:
        return f"{self.path!r} ({'×'.join(map(str, self.shape)) or 'one value'})"

    @property
    def is_numeric(self) -> bool:
        # Complex arrays count, so that a real one beside them is not taken for the data.
        return self.dtype is not None and self.dtype.kind in "biufc" and bool(self.shape)


def choose(members: Sequence[Member], request: Request, name: str) -> str:
    """The path of the only array that can be the data."""
    weights = (request.weights or "").strip("/")
    members = [m for m in members if weights not in (m.path, m.path.rpartition("/")[2])]
    _refuse_sparse({member.path for member in members}, name)
    numeric = [member for member in members if member.is_numeric]
    candidates = [member for member in numeric if len(member.shape) > 1]
    if len(candidates) == 1:
        return candidates[0].path
    if len(members) == 1:
        return members[0].path
    if candidates:
        raise DataError(
            f"{name} holds several arrays: {_catalogue(candidates)}. Choose one with --dataset."
        )
    if numeric:
        raise DataError(
            f"{name} holds no matrix of numbers, only {_catalogue(members)}. "
            "Stack its vectors into one array, or name one with --dataset."
        )
    held = f", only {_catalogue(members)}" if members else ""
    raise DataError(f"{name} holds no array of numbers{held}. Give a file that holds one.")


def holds_grids(members: Iterable[Member]) -> bool:
    return any(member.is_gridded and member.is_numeric for member in members)


def absent(path: str, members: Sequence[Member], name: str) -> DataError:
    held = f"Its arrays are {_catalogue(members)}." if members else "It holds no arrays."
    return DataError(f"{name} has no readable array named {path!r}. {held}")


def summary(members: Sequence[Member]) -> dict[str, list[int]]:
    """The numeric arrays and their shapes, for `info`."""
    return {member.path: list(member.shape) for member in members if member.is_numeric}


def nearest(name: str, beside: str, exists: Callable[[str], bool]) -> str:
    """The path that a name means: in the group of `beside`, or else in the closest above it."""
    group = "" if name.startswith("/") else beside.rpartition("/")[0]
    while group and not exists(f"{group}/{name}"):
        group = group.rpartition("/")[0]
    return f"{group}/{name}".strip("/")


def attach(source: DenseSource, sibling: Callable[[str], DenseSource], request: Request) -> None:
    """Give a source access to the other arrays of its file."""
    source.sibling = sibling
    if request.weights is not None:
        source.weigh_by(sibling(request.weights))


def refuse_named_weights(request: Request) -> None:
    """For an array object, which has no others beside it."""
    if request.weights is not None:
        raise DataError(
            f"A lone array has no weights named {request.weights!r}. "
            "Give the weights as an array, or the data as a frame or a file that holds them."
        )


def _refuse_sparse(paths: Collection[str], name: str) -> None:
    for path in paths:
        group, slash, base = path.rpartition("/")
        if base == "indptr" and f"{group}{slash}indices" in paths:
            raise DataError(
                f"{name} holds a sparse matrix in {group or '/'!r}, in a layout that is neither "
                "AnnData nor 10x. Save it as one of those or with scipy.sparse.save_npz, "
                "or name a dense array with --dataset."
            )


def _catalogue(members: Sequence[Member]) -> str:
    more = len(members) - _MOST_LISTED
    return ", ".join(map(str, members[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")

"""What is sent to the workers: one parcel for a whole fold, and a small note for each task."""

from __future__ import annotations

import io
import pickle
import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from streampca.runners.access import Access
from streampca.runners.base import Work, shared_by, upstream_of

_UPSTREAM = -1


@dataclass(frozen=True, eq=False)
class Parcel:
    """A worker runs `slots` of the fold's tasks at once, each with `blas_threads`."""

    token: str
    work: Work[Any]
    access: Access
    slots: int
    blas_threads: int
    common: Sequence[Any]
    # The workers that are known to have the access.
    admitted: set[str]


class _Delivered(threading.local):
    """On a worker, stands for a graph: dask has computed the chunks of this thread's task."""

    chunks: dict[Hashable, Any]

    def take(self, key: Hashable) -> Any:
        return self.chunks[key]

    def __reduce__(self) -> str:
        return "delivered"


delivered = _Delivered()


class Packer:
    """Leaves out of each task the objects that several share, and any graph."""

    def __init__(self, tasks: Sequence[Any]) -> None:
        held = [{id(item): item for item in shared_by(task)} for task in tasks]
        users = Counter(key for items in held for key in items)
        common = {key: item for items in held for key, item in items.items() if users[key] > 1}
        self.common = list(common.values())
        graphs = {graph for task in tasks for graph, _ in upstream_of(task)}
        self._graphs = {id(item): _UPSTREAM for g in graphs for item in (g, g.given)}
        self._places = {key: place for place, key in enumerate(common)} | self._graphs

    def parcel(self, parcel: Parcel) -> bytes:
        return _dumps(parcel, self._graphs)

    def task(self, task: Any) -> bytes:
        return _dumps(task, self._places)


def _dumps(value: Any, places: dict[int, int]) -> bytes:
    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            return places.get(id(item))

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def unpack(packed: bytes, common: Sequence[Any] = ()) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return delivered if place == _UPSTREAM else common[place]

    return Unpickler(io.BytesIO(packed)).load()

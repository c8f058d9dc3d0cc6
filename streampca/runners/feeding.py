"""Hands dask the graph behind the tasks a little at a time, each of its nodes once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from distributed import Future

from streampca.runners.base import Upstream
from streampca.sources.dask_graph import nodes_behind


class Feed(NamedTuple):
    """A task's chunks, and the nodes that are still to be computed for them.

    Later tasks need the results in `kept`. `is_free` says that the task may run anywhere without
    moving chunks.
    """

    chunks: list[Any]
    nodes: dict[Hashable, Any]
    kept: list[Hashable]
    spent: list[Hashable]
    is_free: bool


class Feeder:
    """Holds a future for each result until everything that uses it has been submitted."""

    def __init__(self, needs: Iterable[tuple[Upstream, Sequence[Hashable]]]) -> None:
        self._nodes: dict[Hashable, Any] = {}
        self._uses: Counter[Hashable] = Counter()
        graphs: Counter[Upstream] = Counter()
        for graph, keys in needs:
            graphs[graph] += 1
            self._uses.update(keys)
        for graph in graphs:
            self._nodes |= graph.nodes
        self._held: dict[Hashable, Future] = {}
        needed = nodes_behind(self._nodes, self._uses)
        self._uses.update(key for node in needed.values() for key in node.dependencies)
        # What most parts read, such as an open store or a mean, goes to every worker anyway.
        most = min(graphs.values(), default=0) / 2
        self._everywhere = {key for key, uses in self._uses.items() if uses > max(1, most)}

    def next(self, chunks: list[Hashable]) -> Feed:
        nodes = nodes_behind(self._nodes, chunks, self._held)
        used = [*chunks, *(key for node in nodes.values() for key in node.dependencies)]
        self._uses.subtract(used)
        kept = [key for key in nodes if self._uses[key]]
        outside = set(used) - nodes.keys()
        spent = [key for key in outside if not self._uses[key] and key in self._held]
        return Feed(chunks, nodes, kept, spent, outside.union(kept) <= self._everywhere)

    def submitted(self, feed: Feed, kept: Sequence[Future]) -> None:
        self._held.update(zip(feed.kept, kept, strict=True))
        for key in feed.spent:
            self._held.pop(key).release()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

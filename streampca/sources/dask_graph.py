"""A dask collection's graph, and its chunks computed on the threads that read them.

Dask's own schedulers would compute a shared step again for each part, or else run the whole graph
at their own pace and hold its results.
"""

from __future__ import annotations

import sys
import threading
from collections import Counter
from collections.abc import Callable, Container, Generator, Hashable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import dask
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.core import flatten

from streampca.errors import DataError, StreamPCAError
from streampca.location import redact
from streampca.sources.base import Part
from streampca.sources.scratch_copy import ScratchFile

# Arrays that wait for later chunks go to a file once they take more than this.
WAITING_BYTES = 2**25
_INTERRUPTED = InterruptedError("it was interrupted")


@dataclass(eq=False)
class _Result:
    """Dropped after its last use, so that a whole pass leaves nothing behind."""

    uses: int
    value: Future[Any] = field(default_factory=Future)
    waiting_bytes: int = 0


@dataclass(frozen=True)
class _Parked:
    file: ScratchFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def load(self) -> Any:
        return self.file.mapped(self.offset, self.dtype, self.shape)


class ChunkGraph:
    """`bands` has the keys of the chunks that hold each stretch of rows; parts count bands.

    `given` is the collection as the user gave it, which an xarray variable may hold too.
    """

    def __init__(self, collection: Any, name: str, scratch: Path | None, given: Any = None) -> None:
        self._name, self._scratch = name, scratch
        self.given = collection if given is None else given
        try:
            # dask.optimize can point a data frame's keys at an earlier step of its graph.
            is_expression = hasattr(collection, "expr")
            optimized = collection.optimize() if is_expression else dask.optimize(collection)[0]
            graph = dict(optimized.__dask_graph__())
        except Exception as error:  # Optimising a data frame reads its files' metadata.
            raise self.explained(error) from error
        self.bands = [list(flatten([band])) for band in optimized.__dask_keys__()]
        self.nodes = convert_legacy_graph(graph)
        self._futures = _futures_in(collection)
        for key in self._futures:
            self.nodes.pop(key, None)
        self._lock = threading.Lock()
        self._results: dict[Hashable, _Result] = {}
        self._file: ScratchFile | None = None
        self._waiting_bytes = self._file_bytes = 0
        self._uses = Counter(key for band in self.bands for key in band)
        self.nodes = nodes_behind(self.nodes, self._uses)
        self._uses.update(key for node in self.nodes.values() for key in node.dependencies)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_lock": None, "_results": {}, "_file": None, "_waiting_bytes": 0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _lock=threading.Lock())

    @property
    def client(self) -> Any:
        """Where dask itself would compute the collection, if that is a cluster."""
        for future in self._futures.values():
            return future.client
        if "distributed" in sys.modules:
            return getattr(dask.base.get_scheduler(), "__self__", None)
        return None

    def keys(self, part: Part) -> list[Hashable]:
        return [key for band in self.bands[part.start : part.stop] for key in band]

    def explained(self, error: BaseException) -> Exception:
        if isinstance(error, StreamPCAError | MemoryError):
            return error
        reason = redact(" ".join(str(error).split())).rstrip(".")[:300]
        return DataError(
            f"Computing {self._name} failed with {type(error).__name__}: {reason}. "
            "Check that dask can compute it by itself."
        )

    def peek(self, key: Hashable, summary: Callable[[Any], Any]) -> Any:
        """Something small about a chunk. Without a cluster, the chunk is kept for its reader."""
        if self.client is not None:
            return self._on_cluster(key, summary)
        with self._lock:
            self._uses[key] += 1
            if key in self._results:
                self._results[key].uses += 1
        try:
            return summary(self.take(key))
        finally:
            self._uses[key] -= 1

    def take(self, key: Hashable) -> Any:
        """A chunk. Threads share what their chunks have in common, and nothing is made twice."""
        if self.client is not None:
            return self._on_cluster(key, lambda chunk: chunk)
        # Generators stand in for recursion, since a graph can be thousands of nodes deep.
        pending, value = [self._result(key)], None
        try:
            while pending:
                try:
                    pending.append(self._result(pending[-1].send(value)))
                    value = None
                except StopIteration as finished:
                    pending.pop()
                    value = finished.value
        except Exception as error:
            for waiting in reversed(pending):
                with suppress(Exception):
                    waiting.throw(error)
            raise self.explained(error) from error
        finally:
            for waiting in pending:
                waiting.close()
        return value

    def _result(self, key: Hashable) -> Generator[Hashable, Any, Any]:
        """Yields the keys whose values it must be sent."""
        with self._lock:
            is_new = key not in self._results
            result = self._results.setdefault(key, _Result(self._uses[key]))
            result.uses -= 1
            if not result.uses:
                del self._results[key]
                self._waiting_bytes -= result.waiting_bytes
                self._file = self._file if self._results else None
        if not is_new:
            value = result.value.result()
            return value.load() if isinstance(value, _Parked) else value
        try:
            node, inputs = self.nodes[key], {}
            for dependency in node.dependencies:
                inputs[dependency] = yield dependency
            value = node(inputs)
            result.value.set_result(self._kept(result, value))
        except BaseException as error:
            result.value.set_exception(error if isinstance(error, Exception) else _INTERRUPTED)
            with self._lock:
                self._results.pop(key, None)
            raise
        return value

    def _kept(self, result: _Result, value: Any) -> Any:
        is_plain = type(value) is np.ndarray and value.size and not value.dtype.hasobject
        with self._lock:
            if not result.uses or not is_plain:
                return value
            # A small one would cost more to map than it saves.
            if self._waiting_bytes + value.nbytes <= WAITING_BYTES or value.nbytes < 2**12:
                result.waiting_bytes = value.nbytes
                self._waiting_bytes += value.nbytes
                return value
            if self._file is None:
                self._file, self._file_bytes = ScratchFile(self._scratch, self._name), 0
            parked = _Parked(self._file, self._file_bytes, value.dtype, value.shape)
            self._file_bytes += -(-value.nbytes // 64) * 64
        parked.file.write(parked.offset, np.ascontiguousarray(value).reshape(-1))
        return parked

    def _on_cluster(self, key: Any, summary: Callable[[Any], Any]) -> Any:
        from dask.task_spec import Task, TaskRef

        wanted = f"streampca_chunk-{dask.base.tokenize(key, id(summary))}"
        graph = {**nodes_behind(self.nodes, [key]), wanted: Task(wanted, summary, TaskRef(key))}
        try:
            return self.client.get(graph, wanted)
        except Exception as error:
            raise self.explained(error) from error


def nodes_behind(
    nodes: Mapping[Hashable, Any], keys: Iterable[Hashable], held: Container[Hashable] = ()
) -> dict[Hashable, Any]:
    """What must run to give `keys`, where the results in `held` are at hand.

    A key without a node is a future that the graph was built on.
    """
    found, waiting = {}, list(keys)
    while waiting:
        if (key := waiting.pop()) in nodes and key not in found and key not in held:
            found[key] = nodes[key]
            waiting.extend(found[key].dependencies)
    return found


def _futures_in(collection: Any) -> dict[Hashable, Any]:
    if "distributed" not in sys.modules:
        return {}
    from distributed import futures_of

    return {future.key: future for future in futures_of(collection)}

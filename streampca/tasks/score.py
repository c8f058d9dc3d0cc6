"""The second read: rows into scores, or into the products that polish a truncated fit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.model.encoding import Encoding
from streampca.model.scoring import Scored, Scorer
from streampca.progress import Tick
from streampca.summaries.arrays import Workspace, on_host, sum_of_squares
from streampca.summaries.base import Array
from streampca.summaries.polish import Image
from streampca.summaries.projector import Projector
from streampca.tasks.fingerprint import no_receipts
from streampca.tasks.pieces import Task
from streampca.tasks.reading import Reading, Rows, TaskReader
from streampca.tasks.screening import Screen
from streampca.tasks.sinks import Batch, Sink


@dataclass(eq=False)
class Written:
    """What a stage has produced so far. The sums are over the rows that were kept."""

    held: list[Any] = field(default_factory=list)
    receipts: Array = field(default_factory=no_receipts)
    kept: int = 0
    squares: float = 0.0
    captured: float = 0.0
    error: float = 0.0
    encoding_error: float = 0.0
    lowest: Any = np.inf
    highest: Any = -np.inf
    image: Image | None = None


@dataclass(frozen=True, eq=False)
class Writing:
    """The part of a stage that merges what its tasks wrote."""

    sink: Sink | None

    def start(self) -> Written:
        return Written()

    def settle(self, written: Written) -> None:
        if written.image is not None:
            written.image.settle()

    def merge(self, earlier: Written, later: Written) -> Written:
        if self.sink is not None:
            self.sink.join(earlier.held, later.held)
        earlier.receipts = np.concatenate([earlier.receipts, later.receipts])
        for name in ("kept", "squares", "captured", "error", "encoding_error"):
            setattr(earlier, name, getattr(earlier, name) + getattr(later, name))
        earlier.lowest = np.fmin(earlier.lowest, later.lowest)
        earlier.highest = np.fmax(earlier.highest, later.highest)
        if earlier.image is not None and later.image is not None:
            earlier.image.merge(later.image)
        return earlier

    def _deliver(self, written: Written, first_row: int, batches: Iterator[Batch]) -> None:
        if self.sink is not None:
            self.sink.take(written.held, first_row, batches)
        for _ in batches:
            pass


@dataclass(frozen=True, eq=False)
class Finishing:
    """From coordinates to stored scores: rotate, whiten and encode."""

    rotation: Array | None = None
    whitening: Array | None = None
    # None while the range that it must span is still being measured.
    encoding: Encoding | None = None
    # Turns a score's error into the squared error of the row rebuilt from it.
    metric: Array | None = None

    def apply(self, batch: Batch, written: Written) -> Batch:
        scores = batch["scores"]
        if self.rotation is not None:
            scores = scores @ self.rotation.astype(scores.dtype)
            written.captured += sum_of_squares(np.nan_to_num(scores))
        if self.whitening is not None:
            scores = scores * self.whitening.astype(scores.dtype)
        if self.encoding is None:
            written.lowest = np.fmin(written.lowest, np.fmin.reduce(scores, axis=0))
            written.highest = np.fmax(written.highest, np.fmax.reduce(scores, axis=0))
            return batch
        stored = self.encoding.encode(scores)
        if self.metric is not None:
            errors = np.nan_to_num(self.encoding.decode(stored) - scores, copy=False)
            written.encoding_error += float(np.vdot(errors.T @ errors, self.metric))
        return {**batch, "scores": stored}


@dataclass(frozen=True, eq=False)
class _Projecting(Writing):
    reading: Reading
    screen: Screen

    def run(self, written: Written, task: Task, tick: Tick) -> Written:
        reader, workspace = TaskReader(task, self.reading, tick), Workspace()
        batches = (self._batch(rows, written, workspace) for rows in reader)
        self._deliver(written, task.first_row, batches)
        written.receipts = np.concatenate([written.receipts, reader.receipts])
        return written

    def _batch(self, rows: Rows, written: Written, workspace: Workspace) -> Batch:
        scored, kept = self.screen.apply(
            rows,
            lambda values, weights: self._score(values, weights, written, workspace),
            self.reading.device,
        )
        written.kept += len(scored.coordinates)
        written.squares += scored.squares
        written.captured += scored.captured
        written.error += scored.error
        batch = scored.arrays
        if kept is not None:
            batch = {name: _among_dropped(array, kept) for name, array in batch.items()}
        return batch if rows.ids is None else {**batch, "sample_id": rows.ids.copy()}

    def _score(
        self, values: Array, weights: Array | None, written: Written, workspace: Workspace
    ) -> Scored:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Score(_Projecting):
    """With `finishing`, the batches are final; without, a later stage makes them so."""

    scorer: Scorer
    finishing: Finishing | None = None

    def _batch(self, rows: Rows, written: Written, workspace: Workspace) -> Batch:
        batch = super()._batch(rows, written, workspace)
        return batch if self.finishing is None else self.finishing.apply(batch, written)

    def _score(
        self, values: Array, weights: Array | None, written: Written, workspace: Workspace
    ) -> Scored:
        return self.scorer.score(values, workspace)


@dataclass(frozen=True, eq=False)
class Multiply(_Projecting):
    """Multiplies the projector's directions by the scatter, keeping the coordinates if asked."""

    projector: Projector
    half_life: float | None

    def start(self) -> Written:
        product = np.zeros(self.projector.directions.shape, self.projector.directions.dtype)
        return Written(image=Image(product=product, half_life=self.half_life))

    def _score(
        self, values: Array, weights: Array | None, written: Written, workspace: Workspace
    ) -> Scored:
        assert written.image is not None
        _, coordinates, squares = written.image.project_and_add(self.projector, values, weights)
        return Scored(on_host(coordinates), squares, 0.0, 0.0, {})


def _among_dropped(array: Array, kept: Array) -> Array:
    whole = np.full((len(kept), *array.shape[1:]), np.nan, array.dtype)
    whole[kept] = array
    return whole

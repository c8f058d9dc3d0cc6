"""A store's scores as an input: as they are, or rebuilt into rows."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from streampca.errors import DataError
from streampca.features import Features
from streampca.model.model import Model
from streampca.model.scoring import Rebuilder
from streampca.sources.base import Block, Part, Source, row_parts
from streampca.store.arrays import CHUNK_BYTES
from streampca.store.read import Store


class StoredScores(Source):
    """The scores on the leading `count` components."""

    n_rows: int

    def __init__(self, store: Store, count: int) -> None:
        scores, ids = store.samples("scores"), store.samples("sample_id")
        if scores is None:
            raise DataError(f"{store.location.name} holds no scores. Make them with transform.")
        self._store, self._count, self._chunk_rows = store, count, scores.chunks[0]
        self.name, self.location = store.location.name, store.location
        self.features, self.dtype, self.n_rows = Features((count,)), scores.dtype, len(scores)
        self.stored_dtype = scores.stored_dtype
        if ids is not None:
            self.id_dtype, self.id_name = ids.dtype, ids.attrs.get("long_name")
            # The chunks were cut to leave the ids their room.
            room = CHUNK_BYTES // self._chunk_rows - scores.shape[1] * self.stored_dtype.itemsize
            self.id_bytes = max(self.id_bytes, room * (ids.dtype.kind in "OTU"))

    def parts(self) -> list[Part]:
        # A chunk of scores may stand for a great many bytes of rows, so each is a part.
        return row_parts(self.n_rows, 2**62, self._chunk_rows)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        scores, ids = (
            None if view is None else view[part.start : part.stop]
            for view in map(self._store.samples, ("scores", "sample_id"))
        )
        assert scores is not None
        for start in range(0, part.rows, rows):
            values = np.ascontiguousarray(scores[start : start + rows, : self._count])
            yield Block(values, None if ids is None else ids[start : start + rows])

    def reader_bytes(self, rows: int) -> int:
        # Narrow integers are decoded through float64.
        return CHUNK_BYTES * (
            6 if self.stored_dtype.itemsize > 2 else 24 // self.stored_dtype.itemsize
        )


class RebuiltRows(StoredScores):
    """The rows that a store's scores stand for."""

    def __init__(self, store: Store, model: Model) -> None:
        super().__init__(store, model.n_components)
        self._rebuilder = Rebuilder.of(model, np.float64)
        self.features, self.dtype = model.features, np.dtype(np.float64)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for block in super().blocks(part, rows):
            yield block._replace(values=self._rebuilder.rebuild(block.values))

    def reader_bytes(self, rows: int) -> int:
        return super().reader_bytes(rows) + 16 * rows * self.features.count

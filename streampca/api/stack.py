"""Several inputs as one sequence of rows with one set of features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from streampca.features import Features
from streampca.location import Location
from streampca.plan.layout import Extent, Layout
from streampca.sources.base import Source
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array
from streampca.tasks.pieces import Piece
from streampca.tasks.reading import SPARSE_BLOCK_ROWS, Reading
from streampca.tasks.shaping import Shaping

# Ids are packed, joined, hashed and kept with their scores.
_ID_COPIES = 4


@dataclass(frozen=True, eq=False)
class Stack:
    """`receipts` are those of the first read, against which later reads are checked."""

    sources: Sequence[Source]
    shapings: Sequence[Shaping]
    features: Features
    selection: Array | None = None
    feature_weights: Array | None = None
    notes: Sequence[str] = ()
    receipts: Array | None = None

    @cached_property
    def pieces(self) -> list[Piece]:
        pieces = [
            Piece(index, number, source, shaping, part, part.rows)
            for index, (source, shaping) in enumerate(zip(self.sources, self.shapings, strict=True))
            for number, part in enumerate(source.parts())
        ]
        if self.receipts is None:
            return pieces
        read = zip(self.receipts["rows"].tolist(), self.receipts["digest"].tolist(), strict=True)
        return [
            Piece(p.input, p.number, p.source, p.shaping, p.part, rows, tuple(digest))
            for p, (rows, digest) in zip(pieces, read, strict=True)
        ]

    @property
    def locations(self) -> list[Location]:
        return [source.location for source in self.sources if source.location is not None]

    @property
    def rereadable(self) -> bool:
        return all(source.rereadable for source in self.sources)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        pairs = zip(self.sources, self.shapings, strict=True)
        shaped = {shaping.dtype(source.dtype) for source, shaping in pairs if source.n_rows != 0}
        return np.result_type(*shaped or [np.float32])

    @cached_property
    def id_dtype(self) -> np.dtype[Any] | None:
        found = {source.id_dtype for source in self.sources if source.n_rows != 0}
        dtypes = [dtype for dtype in found if dtype is not None]
        if not dtypes or len(dtypes) < len(found):
            return None
        alike = len({dtype.kind for dtype in dtypes}) == 1
        return np.result_type(*dtypes) if alike else np.dtypes.StringDType()

    @cached_property
    def id_bytes(self) -> int:
        return max((source.id_bytes for source in self.sources), default=0)

    @cached_property
    def extent(self) -> Extent:
        d, size = self.features.count, self.dtype.itemsize
        longest: dict[int, int] = {}
        for piece in self.pieces:
            longest[piece.input] = max(piece.rows, longest.get(piece.input, 0))

        def reader_bytes(index: int, rows: int) -> int:
            source, shaping = self.sources[index], self.shapings[index]
            rows = rows if source.n_rows is None else min(rows, longest[index])
            held = source.reader_bytes(rows)
            # A sparse block is smaller than it would be dense, and no larger than its reader.
            block = min(held, rows * source.features.count * source.dtype.itemsize)
            return held + 2 * shaping.changes_rows * block * max(1, size // source.dtype.itemsize)

        # Among thousands of inputs, only the hungriest need be asked about each block size.
        kinds = {self._kind(index, rows): index for index, rows in longest.items()}.values()
        hungriest = {max(kinds, key=lambda i: reader_bytes(i, n)) for n in (1, 4096) if kinds}
        # A packed block; a copy without absent features or dropped rows, and its mask; the ids.
        per_row = d * size + d * (size + 2) * (self.dtype.kind == "f")
        id_bytes = self.id_bytes * (self.id_dtype is not None)
        per_row += _ID_COPIES * id_bytes
        densities = [source.density for source in self.sources]
        counted = self.receipts is not None or all(s.n_rows is not None for s in self.sources)
        most_rows = max(longest.values(), default=0) if counted else SPARSE_BLOCK_ROWS
        return Extent(
            density=1.0 if None in densities else max(filter(None, densities), default=0.0),
            sparse_bytes=2
            * max((reader_bytes(i, SPARSE_BLOCK_ROWS) for i in hungriest), default=0),
            sparse_rows=min(most_rows, SPARSE_BLOCK_ROWS),
            n_rows=sum(piece.rows for piece in self.pieces),
            counted=counted,
            n_features=d,
            id_bytes=id_bytes,
            n_inputs=len(self.sources),
            n_parts=len(self.pieces),
            dtype=self.dtype.name,
            fits_float32=bool(np.can_cast(self.dtype, np.float32)),
            reading_bytes=lambda n: (
                n * per_row + max((reader_bytes(i, n) for i in hungriest), default=0)
            ),
        )

    def reading(self, layout: Layout, *, ids: bool = False, sparse: bool = True) -> Reading:
        id_dtype = self.id_dtype if ids else None
        sparse = sparse and layout.sparse
        return Reading(layout.block_rows, self.dtype, id_dtype, sparse=sparse, device=layout.device)

    def after(self, receipts: Array) -> Stack:
        read = replace(self, receipts=receipts)
        if self.extent.counted:
            # Nothing is new to the plan, and with many inputs it is slow to work out again.
            vars(read).update(extent=self.extent, dtype=self.dtype)
        return read

    def only(self, keep: Array) -> Stack:
        """Without the other inputs, and not yet read."""
        sources, shapings = list(compress(self.sources, keep)), list(compress(self.shapings, keep))
        return replace(self, sources=sources, shapings=shapings, receipts=None)

    def ledger(self) -> Ledger:
        assert self.receipts is not None
        inputs = np.array([piece.input for piece in self.pieces], np.intp)
        return Ledger.of([source.name for source in self.sources], inputs, self.receipts)

    def _kind(self, index: int, rows: int) -> Any:
        """Files of one format, size and length are taken to need the same memory."""
        source = self.sources[index]
        size = source.location and source.location.size
        return (type(source), size, rows, id(self.shapings[index])) if size else index

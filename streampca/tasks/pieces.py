"""The parts of all inputs in one sequence, and their grouping into tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from streampca.sources.base import Part, Source
from streampca.tasks.shaping import Shaping

_COUNTING_ROWS = 1024


@dataclass(frozen=True, eq=False, slots=True)
class Piece:
    """Part `number` of input `input`. `rows` and `digest` are settled by the first read."""

    input: int
    number: int
    source: Source
    shaping: Shaping
    part: Part
    rows: int
    digest: tuple[int, int] | None = None

    def place(self, row: int, column: int | None = None) -> str:
        """Names a row of this part, and a column of the input."""
        if named := self.source.place_in_part(self.number, row, column):
            return named
        earlier = self.source.parts()[: self.number]
        if self.source.n_rows is not None:
            row += sum(part.rows for part in earlier)
        else:
            blocks = (b for part in earlier for b in self.source.blocks(part, _COUNTING_ROWS))
            row += sum(block.values.shape[0] for block in blocks)
        return self.source.place(row, column)


@dataclass(frozen=True, eq=False)
class Task:
    """Pieces `start` to `stop` of the sequence. `first_row` is exact if their rows are."""

    pieces: Sequence[Piece]
    start: int
    stop: int
    first_row: int
    rows: int

    @property
    def shared(self) -> list[Any]:
        return [item for p in self.pieces for item in (p.source, p.source.features, p.shaping)]

    @property
    def upstream(self) -> list[tuple[Any, list[Any]]]:
        graphs = ((piece.source.upstream, piece.part) for piece in self.pieces)
        return [(graph, graph.keys(part)) for graph, part in graphs if graph is not None]


def group_pieces(pieces: Sequence[Piece], count: int, done: int = 0) -> list[Task]:
    """About `count` tasks of equal rows, less the first `done` pieces."""
    offsets = np.cumsum([0, *(piece.rows for piece in pieces)])
    middles = (offsets[:-1] + offsets[1:]) / 2
    cuts = np.searchsorted(middles, np.linspace(0, offsets[-1], count + 1)[1:-1])
    edges = sorted({done, len(pieces), *(int(cut) for cut in cuts if cut > done)})
    return [
        Task(pieces[a:b], a, b, int(offsets[a]), int(offsets[b] - offsets[a]))
        for a, b in pairwise(edges)
    ]

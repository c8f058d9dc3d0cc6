"""The scores of a single row, for callers to whom each call into numpy counts."""

from __future__ import annotations

from typing import Any

import numpy as np

from streampca.summaries.base import Array
from streampca.summaries.projector import Projector


class OneRow:
    """A projector with its multipliers and the whitening folded into one matrix."""

    __slots__ = ("_cast", "_centre", "_matrix", "_most_squares", "_remainder")

    def __init__(self, projector: Projector, whitening: Array | None, dtype: Any) -> None:
        matrix, working = projector.directions, projector.directions.dtype
        with np.errstate(over="ignore"):
            if projector.multipliers is not None:
                matrix = matrix * projector.multipliers
            if whitening is not None:
                matrix = (matrix * whitening[:, None]).astype(working)
            stretch = float(np.vdot(matrix, matrix))
        self._matrix, self._centre = matrix.T, projector.centre[None]
        self._remainder = projector.remainder
        self._cast = None if working == dtype else dtype
        self._most_squares = float(np.finfo(dtype).max) / (1 + stretch)

    def scores(self, row: Array) -> Array | None:
        """None if the row is not finite, or so far off that its scores might not be."""
        centred = row - self._centre
        if self._remainder is not None:
            centred -= self._remainder
        if not float(np.vdot(centred, centred)) < self._most_squares:
            return None
        scores = centred.dot(self._matrix)
        return scores if self._cast is None else scores.astype(self._cast)

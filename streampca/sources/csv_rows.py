"""A run of whole records of delimited text as a block."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.sources import arrow_values as values
from streampca.sources.arrow_text import gaps_among, parse
from streampca.sources.arrow_values import pa, pc
from streampca.sources.base import Block
from streampca.sources.columns import Choice
from streampca.sources.csv_cells import Records
from streampca.sources.csv_header import wrong_width
from streampca.sources.csv_layout import Layout
from streampca.sources.csv_text import too_long
from streampca.sources.spelling import BadCell
from streampca.sources.table import TEXT

_TOTALS = re.compile(rb'[\s",;|]*((grand )?totals?|sum)[\s":]*[\s,;|]', re.IGNORECASE)
_PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


class Rows:
    """The rows of data in a chunk. A BadCell's index is its line within the chunk."""

    def __init__(self, data: bytes, layout: Layout, limit: int, *, ends_file: bool) -> None:
        self.layout = layout
        if len(data) > limit and not any(data.find(end, 0, limit) >= 0 for end in b"\r\n"):
            raise BadCell(0, too_long(limit))
        data = data if data.endswith(b"\n") else data + b"\n"
        records = self.records = Records(data, layout.delimiter)
        if records.length < len(data):
            reason = "a quote opens here and is not closed within 512 KiB. Close or remove it."
            raise BadCell(int(records.lines[-1]), reason)
        self.kept = np.arange(len(records.widths))
        bare = records.codes[records.starts] == ord(layout.delimiter)
        if layout.width == 1 or bare.any() or (records.widths != layout.width).any():
            self.kept = np.flatnonzero(self._filled(ends_file))
        self.lines = records.lines[self.kept]
        self.n_lines, widths = int(records.lines[-1]), records.widths[self.kept]
        if (wrong := np.flatnonzero(widths != layout.width)).size:
            reason = wrong_width(int(widths[wrong[0]]), layout.width)
            raise BadCell(int(self.lines[wrong[0]]), reason)
        if ends_file and len(self.kept):
            start = int(records.starts[self.kept[-1]])
            if (label := _TOTALS.match(data, start)) and label[1] not in data[:start]:
                reason = "it looks like a row of totals. Remove it or, if it is data, rename it."
                raise BadCell(int(self.lines[-1]), reason)

    def _filled(self, ends_file: bool) -> NDArray[np.bool_]:
        """Bare delimiters amid rows of numbers alone are a row of missing values, not a spacer."""
        filled = self.records.holding(beside_delimiters=True)
        if self.layout.has_text or self.layout.width == 1:
            return filled
        gaps = self.records.widths == self.layout.width
        if ends_file:
            gaps[np.flatnonzero(filled).max(initial=-1) + 1 :] = False
        return filled | gaps

    def _cells(self, positions: NDArray[np.intp] | list[int]) -> Any:
        """The cells of some columns, row by row."""
        return self.records.cells(self.kept, positions)

    def measure_ids(self, position: int) -> tuple[bool, NDArray[Any]]:
        """Whether they are all integers, and their lengths."""
        labels = self._labels(position)
        return _plain_integers(labels).all().item(), values.lengths(labels)

    def block(self, choice: Choice, id_dtype: np.dtype[Any] | None) -> Block:
        for position in self.layout.blank:
            if position not in (choice.id, choice.weights) and position not in choice.positions:
                self._check_blank(position)
        flags = np.isin(choice.positions, self.layout.flags) if self.layout.flags else None
        if flags is None:
            block = self._numbers(choice.positions)
        else:
            block = np.empty((len(self.kept), len(flags)))
            block[:, ~flags] = self._numbers(choice.positions[~flags])
            block[:, flags] = self._numbers(choice.positions[flags], flags=True)
        weights = None if choice.weights is None else self._numbers([choice.weights])[:, 0]
        ids = None if choice.id is None else self._ids(choice.id, id_dtype == TEXT)
        return Block(block, ids, weights)

    def _check_blank(self, position: int) -> None:
        held = ~gaps_among(self._labels(position), self.layout.spelling)
        if held.any():
            reason = "this column began empty and has no name. Name it, or remove the value."
            raise BadCell(int(self.lines[held.argmax()]), reason, position)

    def _numbers(self, positions: Any, *, flags: bool = False) -> NDArray[Any]:
        cells = self._cells(positions)
        try:
            numbers = parse(cells, self.layout.spelling, delimited=True, flags=flags)
        except BadCell as bad:
            row, column = divmod(bad.index, len(positions))
            raise BadCell(int(self.lines[row]), bad.reason, int(positions[column])) from None
        return numbers.reshape(len(self.kept), len(positions))

    def _labels(self, position: int) -> Any:
        return pc.ascii_trim_whitespace(self._cells([position]))

    def _ids(self, position: int, as_text: bool) -> NDArray[Any]:
        labels = self._labels(position)
        if as_text:
            try:
                return values.ids(labels, TEXT)
            except UnicodeError:
                row = values.first_failure(labels.view(pa.binary()), pa.string())
                reason = "the id is not UTF-8 text. Save the file as UTF-8."
        elif (plain := _plain_integers(labels)).all():
            return values.ids(labels.cast(pa.int64()), np.dtype(np.int64))
        else:
            row = int(plain.argmin())
            reason = (
                f"the id {values.decoded(labels[row : row + 1])[0]!r} is not a plain integer, as "
                "the first ids are. Correct it, move this row to the top, or use --exclude."
            )
        raise BadCell(int(self.lines[row]), reason, position)


class Parsed(NamedTuple):
    block: Block
    lines: NDArray[np.intp]
    n_lines: int


def _plain_integers(labels: Any) -> NDArray[np.bool_]:
    """Those that an integer would spell the same way, as it would not "007"."""
    return values.mask(pc.match_substring_regex(labels, _PLAIN_INTEGER))

"""Delimited text cut into records and cells.

Cells are found by their bounds, and only those asked for become an Arrow array, in row order.
Arrow's own CSV reader takes twice as long, and longer on wide rows. Neither it nor polars splits
at runs of blanks, finds a record's start from any offset, or tells which line a row came from.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streampca.sources.arrow_values import decoded, strings, take

BLANKS = " "
"""The delimiter that stands for any run of spaces and tabs."""

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'


def line_ends(data: bytes) -> NDArray[np.bool_]:
    """Marks each LF and each lone CR. A final CR is left unmarked, since an LF may follow."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _LF
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == _CR) & ~ends[1:]
    return ends


def _marks(delimiter: str) -> bytes:
    return b" \t\r" if delimiter == BLANKS else delimiter.encode()


class Quotes:
    """The runs of quotes in `data`, and whether a field is open after each."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        runs = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        self.at, self.counts = quotes[runs], np.diff(runs, append=len(quotes))
        before = self.at - 1
        if delimiter != BLANKS:
            before -= codes[before] == _SPACE
        separates = np.zeros(256, bool)
        separates[list(b"\r\n" + _marks(delimiter))] = True
        self.leading = (before < 0) | separates.take(codes.take(before, mode="clip"))
        # A pair is an escaped quote or an empty field, so only runs of odd length matter. At the
        # start of a field one opens or closes; elsewhere it closes or is an inch mark.
        odd = (self.counts & 1).astype(bool)
        self.closed = odd & ~self.leading
        toggles = np.cumsum(odd & self.leading)
        self.inside = ((toggles - np.maximum.accumulate(toggles * self.closed)) & 1).astype(bool)

    def outside(self, length: int) -> NDArray[np.bool_]:
        return np.repeat(np.append(True, ~self.inside), np.diff(self.at, prepend=0, append=length))

    def syntax(self) -> NDArray[np.intp]:
        """The offsets of those that open a field, close one or escape another."""
        was_inside = np.append(False, self.inside[:-1])
        counts = np.where(was_inside, (self.counts + 1) // 2, (self.counts // 2 + 1) * self.leading)
        return np.repeat(self.at - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def last_record_end(data: bytes, delimiter: str) -> int:
    """How many bytes of `data`, which starts at a record, are whole records."""
    if b'"' not in data:
        return (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
    ends = np.flatnonzero(line_ends(data) & Quotes(data, delimiter).outside(len(data)))
    return int(ends[-1]) + 1 if len(ends) else 0


def some_record_end(data: bytes, delimiter: str) -> int:
    """The offset of a record's start in `data`, which may start anywhere; 0 if there is none."""
    start = int(line_ends(data).argmax()) + 1 if data else 0
    if data[start - 1 : start] not in (b"\n", b"\r"):
        return 0
    rest = data[start:]
    quotes = Quotes(rest, delimiter)
    if not quotes.closed.any():
        return start
    ends = np.flatnonzero(line_ends(rest) & quotes.outside(len(rest)))
    # From there on, it does not matter whether `data` began within quotes.
    ends = ends[ends > quotes.at[quotes.closed.argmax()]]
    return start + int(ends[0]) + 1 if len(ends) else 0


class Records:
    """The whole records of `data`, which ends with a line feed."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        self.delimiter = delimiter
        codes = self.codes = np.frombuffer(data, np.uint8)
        cuts = line_ends(data)
        breaks = np.flatnonzero(cuts) + 1
        for mark in _marks(delimiter):
            cuts |= codes == mark
        quotes = Quotes(data, delimiter) if b'"' in data else None
        if quotes:
            cuts &= quotes.outside(len(codes))
        self.cuts = cuts
        # How many lines lie before each record, and before whatever follows the last.
        self.lines = np.append(0, np.flatnonzero(cuts[breaks - 1]) + 1)
        self.stops = breaks[self.lines[1:] - 1]
        self.starts = np.append(0, self.stops)[:-1]
        self.length = int(self.stops[-1]) if len(self.stops) else 0
        bounds, counts = self._between_blanks() if delimiter == BLANKS else self._between_marks()
        self.widths = np.diff(counts, prepend=0)
        self.first_cells = counts - self.widths
        if quotes:
            dropped = quotes.syntax()
            spans = np.diff(
                np.searchsorted(bounds, dropped, "right"), prepend=0, append=len(bounds)
            )
            bounds -= np.repeat(np.arange(len(spans), dtype=np.int32), spans)
            codes = np.delete(codes, dropped)
        # Cells alternate with what lies between them, so the text need not be copied.
        self._pieces = strings(bounds, codes)

    def _between_marks(self) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        """The start and stop of each cell in turn, and the count of cells up to each stop."""
        at = np.flatnonzero(self.cuts)
        bounds = np.zeros(2 * len(at) + 1, np.int32)
        bounds[1::2] = at
        np.add(bounds[1::2], 1, out=bounds[2::2])
        counts = np.searchsorted(at, self.stops)
        crlf = (self.codes[self.stops - 2] == _CR) & (self.codes[self.stops - 1] == _LF)
        bounds[2 * counts[crlf] - 1] -= 1
        return bounds, counts

    def _between_blanks(self) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
        edges = np.flatnonzero(np.diff(self.cuts, prepend=True))
        bounds = np.append(edges, len(self.cuts)).astype(np.int32)
        return bounds, np.searchsorted(edges, self.stops) // 2

    def holding(self, *, beside_delimiters: bool) -> NDArray[np.bool_]:
        """Which records have more than white space, or more than that and delimiters."""
        content = self.codes > _SPACE
        content = content & ~self.cuts if beside_delimiters else content
        held = np.logical_or.reduceat(content[: self.length], self.starts)
        return held if beside_delimiters else held | (self.widths > 1)

    def cells(self, records: NDArray[np.intp], positions: ArrayLike) -> Any:
        """Some columns of some records, row by row and unquoted, as an Arrow array of text."""
        return take(self._pieces, 2 * self.first_cells[records, None] + 2 * np.asarray(positions))

    def words(self, records: NDArray[np.intp]) -> list[list[str]]:
        """The trimmed cells of some records near the start."""
        starts, widths = self.first_cells[records].tolist(), self.widths[records].tolist()
        cells = decoded(take(self._pieces, np.arange(0, 2 * (starts[-1] + widths[-1]), 2)))
        return [cells[start : start + width] for start, width in zip(starts, widths, strict=True)]

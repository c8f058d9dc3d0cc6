"""Delimited text cut into records and cells.

Each cell goes to Arrow's parser as a line of one long column. That costs the same for ten columns
as for ten thousand, and leaves the values in row order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streampca.errors import require
from streampca.sources.arrow_values import pa

arrow_csv: Any = require("pyarrow.csv", "tables", "Reading delimited text")

BLANKS = " "
"""The delimiter that stands for any run of spaces and tabs."""

_TAB, _LF, _CR, _SPACE, _QUOTE = b'\t\n\r "'


def line_ends(data: bytes) -> NDArray[np.bool_]:
    """Marks each LF and each lone CR. A final CR is left unmarked, since an LF may follow."""
    codes = np.frombuffer(data, np.uint8)
    ends = codes == _LF
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == _CR) & ~ends[1:]
    return ends


class Quotes(NamedTuple):
    """The quotes that can open or close a field, and whether a field is open after each."""

    at: NDArray[np.intp]
    inside: NDArray[np.bool_]
    certain: NDArray[np.bool_]
    """Those after which no field is open, whatever came before."""

    @classmethod
    def of(cls, data: bytes, delimiter: str) -> Quotes | None:
        if b'"' not in data:
            return None
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == _QUOTE)
        # A pair is an escaped quote or an empty field, so only runs of odd length matter.
        runs = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        at = quotes[runs[np.diff(runs, append=len(quotes)) % 2 == 1]]
        separates = np.zeros(256, bool)
        separates[[_LF, _CR, *((_SPACE, _TAB) if delimiter == BLANKS else (ord(delimiter),))]] = (
            True
        )
        before = at - 1 - ((at > 0) & (codes[at - 1] == _SPACE) & (delimiter != BLANKS))
        # At the start of a field a quote opens or closes; elsewhere it closes or is an inch mark.
        toggles = (before < 0) | separates[codes[np.maximum(before, 0)]]
        count = np.cumsum(toggles)
        inside = (count - np.maximum.accumulate(count * ~toggles)) % 2 == 1
        return cls(at, inside, ~toggles) if len(at) else None

    def outside(self, length: int) -> NDArray[np.bool_]:
        return np.repeat(np.append(True, ~self.inside), np.diff(self.at, prepend=0, append=length))


def last_record_end(data: bytes, delimiter: str) -> int:
    """How many bytes of `data`, which starts at a record, are whole records."""
    quotes = Quotes.of(data, delimiter)
    if quotes is None:
        return (data.rfind(b"\n") + 1) or (data.rfind(b"\r", 0, -1) + 1)
    ends = np.flatnonzero(line_ends(data) & quotes.outside(len(data)))
    return int(ends[-1]) + 1 if len(ends) else 0


def some_record_end(data: bytes, delimiter: str) -> int:
    """The offset of a record's start in `data`, which may start anywhere; 0 if there is none."""
    start = int(line_ends(data).argmax()) + 1 if data else 0
    if data[start - 1 : start] not in (b"\n", b"\r"):
        return 0
    rest = data[start:]
    quotes = Quotes.of(rest, delimiter)
    if quotes is None or not quotes.certain.any():
        return start
    ends = np.flatnonzero(line_ends(rest) & quotes.outside(len(rest)))
    ends = ends[ends > quotes.at[quotes.certain.argmax()]]
    return start + int(ends[0]) + 1 if len(ends) else 0


class Records:
    """The whole records of `data`, which ends with a line feed."""

    def __init__(self, data: bytes, delimiter: str) -> None:
        self.data, self.delimiter = data, delimiter
        codes = self.codes = np.frombuffer(data, np.uint8)
        ends = line_ends(data)
        if delimiter == BLANKS:
            cuts = (codes == _SPACE) | (codes == _TAB) | (codes == _CR) | ends
        else:
            cuts = (codes == ord(delimiter)) | ends
        self.stops = self.breaks = np.flatnonzero(ends) + 1
        self.quotes = Quotes.of(data, delimiter)
        if self.quotes is not None:
            outside = self.quotes.outside(len(codes))
            cuts &= outside
            self.stops = self.breaks[outside[self.breaks - 1]]
        self.cuts = cuts
        self.starts = np.append(0, self.stops)[:-1]
        self.length = int(self.stops[-1]) if len(self.stops) else 0
        cell_ends = np.append(False, cuts[1:] & ~cuts[:-1]) if delimiter == BLANKS else cuts
        counts = _count_before(cell_ends, self.stops)
        self.widths = np.diff(counts, prepend=0)
        self.first_cells = counts - self.widths

    def lines(self, offsets: NDArray[np.intp] | int) -> Any:
        """How many lines lie before these offsets."""
        return np.searchsorted(self.breaks, offsets, "right")

    def holding(self, *, beside_delimiters: bool) -> NDArray[np.bool_]:
        """Which records have more than white space, or more than that and delimiters."""
        content = self.codes > _SPACE
        content = content & ~self.cuts if beside_delimiters else content
        held = np.diff(_count_before(content, self.stops), prepend=0) > 0
        return held if beside_delimiters else held | (self.widths > 1)

    def cells(self, missing: Sequence[str] = ()) -> Any:
        """Every cell, unquoted, as an Arrow array of text in which `missing` ones are null."""
        flat = self.codes ^ (self.cuts.view(np.uint8) * (self.codes ^ np.uint8(_LF)))
        if self.quotes is not None and self.delimiter != BLANKS:
            # The parser sees a quote only as a field's first byte, so a space moves inside it.
            opening = self.quotes.at[self.quotes.inside]
            padded = opening[flat[opening - 1] == _SPACE]
            flat[padded - 1], flat[padded] = _QUOTE, _SPACE
        if not self.widths.any():
            return pa.nulls(0, pa.string())
        table = arrow_csv.read_csv(
            pa.py_buffer(flat[: self.length]),
            arrow_csv.ReadOptions(
                column_names=["cell"], use_threads=False, block_size=len(flat) + 1
            ),
            arrow_csv.ParseOptions(
                # No cell is split at this byte: it is the delimiter, and each has been replaced.
                delimiter=self.delimiter,
                newlines_in_values=self.quotes is not None,
                ignore_empty_lines=self.delimiter == BLANKS,
            ),
            arrow_csv.ConvertOptions(
                column_types={"cell": pa.string()},
                check_utf8=False,
                null_values=list(missing),
                strings_can_be_null=bool(missing),
            ),
        )
        column = table.column(0)
        if len(column) != self.widths.sum():
            raise ValueError("its quotes cannot be paired")
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _count_before(marks: NDArray[np.bool_], offsets: NDArray[np.intp]) -> NDArray[np.int64]:
    """How many marks lie before each offset, counted 64 at a time."""
    words = np.zeros(len(marks) // 64 + 1, "<u8")
    packed = np.packbits(marks, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    totals = np.cumsum(np.bitwise_count(words), dtype=np.int64)
    index = offsets // 64
    return totals[index] - np.bitwise_count(words[index] >> (offsets % 64).astype(np.uint64))

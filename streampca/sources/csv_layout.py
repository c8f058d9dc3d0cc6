"""Telling the layout of delimited text from its first lines, or saying why it cannot be told.

The standard library's sniffer guesses where this must refuse, and knows neither titles nor
decimal commas.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np

from streampca.errors import DataError, UsageError
from streampca.sources.base import NoText, Request
from streampca.sources.columns import SAMPLE_ROWS, check_width
from streampca.sources.csv_cells import BLANKS, Records
from streampca.sources.csv_header import Row, find_header
from streampca.sources.csv_kinds import Columns, decimal_mark, judge_columns
from streampca.sources.spelling import MISSING, Spelling, looks_numeric

_DELIMITERS = ("\t", ";", "|", ",")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": BLANKS, "whitespace": BLANKS}
_LINE_END = re.compile(rb"\r\n?|\n")
_EXCEL_DELIMITER = re.compile(rb'"?sep=([\t !#-~])"?[,;\t]*[\r\n]', re.IGNORECASE)
_SAMPLE_CELLS = 50_000


@dataclass(frozen=True)
class Layout:
    delimiter: str
    spelling: Spelling
    offset: int
    """Of the first row of data, in bytes."""
    lines_above: int
    width: int
    longest_line: int
    mean_line: float
    has_header: bool
    has_text: bool = False
    has_quoted_newlines: bool = False
    flags: tuple[int, ...] = ()
    blank: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sample:
    layout: Layout
    columns: Columns
    notes: tuple[str, ...]


def sniff(head: bytes, name: str, request: Request, most_lines: int | None = None) -> Sample:
    """`head` ends with a line feed, and has no byte-order mark."""
    declared = _EXCEL_DELIMITER.match(head)
    skip = request.skip_rows or int(declared is not None)
    start = _after_lines(head, skip)
    text = head[start : _after_lines(head, skip + most_lines) if most_lines else None]
    if not text.strip():
        kind = DataError if skip else NoText
        raise kind(f"{name} is empty{' after --skip-rows' if skip else ''}. Give it rows.")
    missing = frozenset(MISSING + request.na_values)
    given = _given_delimiter(request) or (declared[1].decode() if declared else None)
    records = Records(text, given) if given else _best_split(text, name, request)
    rows = _rows(records, name, skip)
    if not rows:
        raise DataError(f"{name} has no rows. Look for a quote that is never closed, or no values.")
    width = _usual_width(rows)
    names, body, notes = find_header(rows, width, name, request, missing)
    if garbled := [column for column in names or () if "\ufffd" in column]:
        raise DataError(
            f"{name}: the column name {garbled[0]!r} is not UTF-8 text. Save the file as UTF-8 "
            "(in Excel, as CSV UTF-8), or rename that column."
        )

    whole = [row.cells for row in body if len(row.cells) == width]
    cells = list(zip(*whole, strict=True)) or [()] * width
    by_name = request.expected is not None and request.expected.names is not None
    columns = judge_columns(cells, names, missing, by_name=by_name)
    decimal = request.decimal or decimal_mark(columns, records.delimiter, name)
    first_line = body[0].line if body else skip + 1 + int(records.lines[-1])
    layout = Layout(
        delimiter=records.delimiter,
        spelling=Spelling(decimal, request.decimal is not None, request.na_values),
        offset=_after_lines(head, first_line - 1),
        lines_above=first_line - 1,
        width=width,
        longest_line=int((records.stops - records.starts).max()),
        mean_line=records.length / len(records.stops),
        has_header=names is not None,
        has_text=any(kind in ("text", "date", "row names") for kind in columns.kinds),
        has_quoted_newlines=bool(len(records.stops) < records.lines[-1]),
        flags=columns.flags,
        blank=columns.blank,
    )
    return Sample(layout, columns, notes)


def _after_lines(data: bytes, count: int) -> int:
    if not count:
        return 0
    end = next(islice(_LINE_END.finditer(data), count - 1, None), None)
    return end.end() if end else len(data)


def _given_delimiter(request: Request) -> str | None:
    if request.decimal not in (None, ".", ","):
        raise UsageError(f"--decimal is a point or a comma, not {request.decimal!r}.")
    if request.delimiter is None:
        return None
    delimiter = _DELIMITER_NAMES.get(request.delimiter, request.delimiter)
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
        raise UsageError(f"--delimiter is one character, 'tab' or 'space', not {delimiter!r}.")
    return delimiter


def _rows(records: Records, name: str, skip: int, most_cells: int | None = None) -> list[Row]:
    """The first records that are not blank."""
    check_width(name, int(records.widths.max(initial=0)))
    held = np.flatnonzero(records.holding(beside_delimiters=False))
    count = np.searchsorted(np.cumsum(records.widths[held]), most_cells or _SAMPLE_CELLS)
    held = held[: np.clip(count, 3 if most_cells else 24, SAMPLE_ROWS)]
    if not len(held):
        return []
    return list(map(Row, (records.lines[held] + skip + 1).tolist(), records.words(held)))


def _usual_width(rows: list[Row]) -> int:
    """The commonest width of the later rows with numbers, which are below any title."""
    everywhere = Counter(len(row.cells) for row in rows)
    if len(everywhere) == 1:
        return len(rows[0].cells)
    data = [row for row in rows if any(map(looks_numeric, row.cells))] or rows
    later = Counter(len(row.cells) for row in data[len(data) // 2 :])
    widths = {len(row.cells) for row in data}
    return max(widths, key=lambda w: (later[w] + everywhere[w], everywhere[w], w))


def _best_split(text: bytes, name: str, request: Request) -> Records:
    """The split that gives the most rows of one width with numbers in them."""
    present = [mark for mark in _DELIMITERS if mark.encode() in text and mark != request.decimal]
    if present == [","] and b" " not in text:
        return Records(text, ",")
    best, best_score = None, (False, 0, False)
    for delimiter in (*present, BLANKS):
        if delimiter == BLANKS and best_score[0] and best_score[2]:
            break
        records = Records(text, delimiter)
        rows = _rows(records, name, 0, _SAMPLE_CELLS // 5)
        if not rows or (width := _usual_width(rows)) == 1:
            continue
        fitting = [row.cells for row in rows if len(row.cells) == width]
        cells = [cell for row in fitting[-8:] for cell in row[:200]]
        numbers = any(map(looks_numeric, cells))
        score = (numbers, len(fitting), not any(map(_several_numbers, cells)))
        if score > best_score and (numbers or delimiter != BLANKS):
            best, best_score = records, score
    return best or Records(text, ";" if request.decimal == "," else ",")


def _several_numbers(cell: str) -> bool:
    """Whether a cell is what a split at the wrong delimiter leaves."""
    pieces = re.split(r"[\s;|]+", cell)
    return not looks_numeric(cell) and sum(bool(looks_numeric(p)) for p in pieces) > 1

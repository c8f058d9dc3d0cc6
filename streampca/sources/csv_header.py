"""Which of the first lines of delimited text are a title, the header and data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from streampca.errors import DataError
from streampca.sources.base import Request
from streampca.sources.spelling import looks_numeric, mostly_numbers, words_among

_SETTLE = "Pass --header if it names the columns, --no-header if it is data, or --skip-rows."


class Row(NamedTuple):
    line: int
    cells: list[str]


def wrong_width(found: int, width: int) -> str:
    return (
        f"it has {found} field{'s' * (found != 1)} where other rows have {width}. Correct the "
        "line, or check --delimiter and, for lines above the table, --skip-rows."
    )


def find_header(
    rows: list[Row], width: int, name: str, request: Request, missing: Collection[str]
) -> tuple[list[str] | None, list[Row], tuple[str, ...]]:
    """The column names if there are any, the rows of data, and a note on any lines skipped."""
    table = _Table(rows, width, name, missing)
    at = 0 if request.skip_rows is not None else table.below_title()
    names = None
    if request.header is not False:
        names, at = table.header_at(at, request)
    above = [row for row in rows[:at] if any(row.cells)]
    for row in above:
        table.check_title(row, has_header=names is not None, last=row is above[-1])
    notes = [f"Skipped the title of {name}, above line {rows[at].line}."] if above else []
    body = rows[at + (names is not None) :]
    if names is not None and body and request.header is None:
        table.check_first_row(body[0])
    return names, body, tuple(notes)


class _Table:
    def __init__(self, rows: list[Row], width: int, name: str, missing: Collection[str]) -> None:
        self.rows, self.width, self.name, self.missing = rows, width, name, missing
        self.whole = [row.cells for row in rows if len(row.cells) == width and any(row.cells)]
        self.later = self.whole[max(1, len(self.whole) // 2) :][-16:]
        self.numeric = [
            i
            for i, column in enumerate(zip(*self.later, strict=True))
            if any(map(looks_numeric, column)) and mostly_numbers(column, missing)
        ] or list(range(width))

    def _refuse(self, row: Row, reason: str) -> DataError:
        return DataError(f"{self.name}, line {row.line}: {reason}")

    def _judged(self, cells: list[str]) -> tuple[list[str], list[str]]:
        """The words and the numbers that a row has in the numeric columns."""
        judged = [cells[i] for i in self.numeric]
        return words_among(judged, self.missing), [c for c in judged if looks_numeric(c)]

    def below_title(self) -> int:
        """The first row of the table's width, past any title that a spreadsheet padded to it."""
        fitting = [i for i, row in enumerate(self.rows) if len(row.cells) == self.width]
        if self._all_words(self.rows[fitting[0]].cells) and len(self.whole) < 3:
            return fitting[0]
        for i in fitting:
            if not self._padded_title(i):
                above = [any(row.cells) for row in self.rows[:i]]
                set_apart = any(above) and not above[-1]
                return i if set_apart or self._all_words(self.rows[i].cells) else fitting[0]
        return fitting[0]

    def _padded_title(self, at: int) -> bool:
        cells = self.rows[at].cells
        filled = sum(map(bool, cells))
        if cells[0].startswith("#") and at + 1 < len(self.rows):
            below = self.rows[at + 1].cells
            return below[0].startswith("#") or (len(below) == self.width and self._all_words(below))
        worded = bool(words_among(cells[:1], ("",)))
        return not filled or (worded and filled <= min(2, self.width - 1))

    def _all_words(self, cells: list[str]) -> bool:
        words, numbers = self._judged(cells)
        return bool(words) and not numbers

    def header_at(self, at: int, request: Request) -> tuple[list[str] | None, int]:
        """The names in this row or in the one above, and which row has them."""
        row = self.rows[at]
        if len(row.cells) != self.width:
            if (names := self._fitted(row.cells)) is not None:
                return names, at
            raise self._refuse(row, wrong_width(len(row.cells), self.width))
        above = self._fitted(self.rows[at - 1].cells) if at else None
        if above is not None and not self._judged(row.cells)[0]:
            return above, at - 1
        expected = None if request.expected is None else request.expected.names
        known = expected is not None and set(row.cells).issuperset(expected.tolist())
        if request.header or known or self._is_header(row):
            # numpy writes its header as a comment.
            return [row.cells[0].removeprefix("# "), *row.cells[1:]], at
        return None, at

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """The names in a header that is one field too long or too short, where that is usual."""
        if any(map(looks_numeric, cells)):
            return None
        if len(cells) == self.width + 1:
            return cells[1:] if cells[0] == "#" else cells[:-1] if not cells[-1] else None
        if len(cells) != self.width - 1 or cells[0].startswith("#"):
            return None
        if not any(row[-1] for row in self.whole):
            return [*cells, ""]
        # R gives row names no field in the header. One name over "1,5" is a decimal comma.
        labels = [row[0] for row in self.whole]
        numbers = [label for label in labels if looks_numeric(label)]
        counted = labels == [str(i + 1) for i in range(len(labels))] and len(labels) > 2
        named = not numbers or counted or (self.width > 2 and all(map(str.isdigit, numbers)))
        return ["", *cells] if named and len(set(labels)) == len(labels) else None

    def _is_header(self, row: Row) -> bool:
        words, numbers = self._judged(row.cells)
        if words and len(self.numeric) > 2 and len(self.whole) > 1 and not any(row.cells[1:]):
            raise self._refuse(row, f"it may be a title, having only {words[0]!r}. {_SETTLE}")
        if len(set(words)) > len(numbers) or (words and not numbers):
            return True
        # Names may be numbers: pandas's 0, 1, 2..., years or wavelengths.
        counting = len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]
        below = [self._judged(cells)[1] for cells in self.later]
        fractions = any(not cell.lstrip("-").isdigit() for cells in below for cell in cells)
        corner = not row.cells[0] and all(cells[0] for cells in self.whole[1:])
        if counting and (words or corner or fractions):
            return True
        if words:
            raise self._refuse(row, f"it has both numbers and words ({words[0]!r}). {_SETTLE}")
        usual = Counter(pattern for cells in below for pattern in _patterns(cells))
        unusual = any(
            2 * usual[pattern] < len(below) for pattern in _patterns(numbers) - {"steps of 1"}
        )
        labels = len(set(numbers)) == len(numbers) > 1 and all(map(str.isdigit, numbers))
        unusual |= labels and not any(c.lstrip("-").isdigit() for cells in below for c in cells)
        if counting:
            unusual = row.cells in self.whole[1:2] or 2 * usual["steps of 1"] < len(below)
        if below and (unusual or (corner and 0 not in self.numeric)):
            raise self._refuse(row, f"its numbers may be names, such as years. {_SETTLE}")
        return False

    def check_title(self, row: Row, *, has_header: bool, last: bool) -> None:
        """Refuse to skip a line that may be data, or a header that does not fit."""
        if row.cells[0].startswith("#"):
            return
        filled = [cell for cell in row.cells if cell]
        numbers = len(filled) - len(words_among(filled, self.missing))
        if has_header:
            doubtful = 2 * numbers > len(filled)
        else:
            spaced = len(filled) > 1 and abs(len(filled) - self.width) <= 2
            doubtful = numbers > 0 or (last and (spaced or self.width == 2))
        if doubtful:
            hint = " If the comma is a decimal mark, pass --decimal ," * (self.width == 2)
            raise self._refuse(row, wrong_width(len(row.cells), self.width) + hint)

    def check_first_row(self, row: Row) -> None:
        if len(row.cells) != self.width or len(self.whole) < 3:
            return
        words, numbers = self._judged(row.cells)
        if len(words) > 1 and not numbers and self._judged(self.whole[-1])[1]:
            raise self._refuse(
                row,
                f"it has words ({words[0]!r}) where numbers belong, like a second header or a row "
                f"of units. Remove it or, if it has the names, pass --skip-rows {row.line - 1}.",
            )


def _patterns(numbers: list[str]) -> set[str]:
    """The ways in which numbers are ordered that measurements seldom are by chance."""
    try:
        values = [float(number.replace(",", ".")) for number in numbers]
    except ValueError:
        return set()
    steps = {round(after - before, 9) for before, after in pairwise(values)}
    if not steps or not min(steps) * max(steps) > 0:
        return set()
    patterns = {
        "steps of 1": steps == {1},
        "even steps": len(values) >= 4 and len(steps) == 1,
        "sorted": len(values) >= 10,
        "years": all(value.is_integer() and 1900 <= value <= 2100 for value in values),
    }
    return {pattern for pattern, found in patterns.items() if found}

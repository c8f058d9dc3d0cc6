"""How text spells numbers and gaps, and whether a column of text is meant as numbers."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

MISSING = (
    *("", '""', "?", ".", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "<NA>"),
    *("NaN", "nan", "NAN", "-nan", "NULL", "null", "Null", "None", "\\N"),
)

# Wider than what is read: a column of "$1,200" or "(3.5)" is refused, not left out as text.
looks_numeric = re.compile(
    r"[(<>]?[-+−–]?[$€£¥]?[-+−]?"
    r"(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[ed][-+]?\d+)?"
    r"|\d{1,3}([,.' \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?|inf|infinity)"
    r"(?:\s?[%$€£)-])?",
    re.IGNORECASE,
).fullmatch
_plain_numbers = re.compile(r"(?:-?[0-9]++[.,]?+[0-9]*+(?:e[-+]?[0-9]++)?\0)*+").fullmatch


@dataclass(frozen=True)
class Spelling:
    """`grouped` admits thousands separators, which are safe only under a declared decimal mark."""

    decimal: str = "."
    grouped: bool = False
    na_values: tuple[str, ...] = ()

    @property
    def missing(self) -> tuple[str, ...]:
        return MISSING + self.na_values


class BadCell(Exception):
    """A value that cannot be read, by its index. Whoever knows the place adds it."""

    def __init__(self, index: int, reason: str, column: int | None = None) -> None:
        self.index, self.reason, self.column = index, reason, column


def not_a_number(cell: str, *, delimited: bool) -> str:
    remedy = "Correct it, or leave the column out with --exclude."
    if delimited and re.fullmatch(r"[-+]?[0-9]*([,.' \xa0\u202f][0-9]+)+", cell):
        remedy = "Name the decimal mark with --decimal . or --decimal , or correct the value."
    elif looks_numeric(cell):
        remedy = "Write it with plain digits and a leading - if any, without brackets or units."
    elif delimited:
        remedy = "Correct it, list it in --na-values, or leave the column out with --exclude."
    return f"{cell[:60]!r} is not a number. {remedy}"


def words_among(cells: Iterable[str], missing: Collection[str]) -> list[str]:
    return [cell for cell in cells if cell not in missing and not looks_numeric(cell)]


def mostly_numbers(cells: Iterable[str], missing: Collection[str]) -> bool:
    """Whether any words among these cells are strays. One word may be frequent, as "<LOD" is."""
    present = [cell for cell in cells if cell not in missing]
    # One match settles most columns, at a fraction of the cost of a match for each cell.
    if _plain_numbers("\0".join([*present[: (len(present) + 1) // 2], ""])):
        return True
    words = words_among(present, ())
    return 2 * len(words) <= len(present) or 2 * len(set(words)) <= len(set(present))

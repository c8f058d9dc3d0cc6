"""What the columns of delimited text hold, judged from their first cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

from streampca.errors import DataError
from streampca.sources.columns import Kind
from streampca.sources.spelling import looks_numeric, mostly_numbers

_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}|\d\d?:\d\d")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_AMPLE_VOTES = 500


class Columns(NamedTuple):
    names: list[str] | None
    kinds: list[Kind]
    cells: list[tuple[str, ...]]
    flags: tuple[int, ...] = ()
    """Columns of true and false."""
    blank: tuple[int, ...] = ()
    """Nameless empty columns, as a delimiter at the end of each line makes."""


def judge_columns(
    cells: list[tuple[str, ...]],
    names: list[str] | None,
    missing: Collection[str],
    *,
    by_name: bool,
) -> Columns:
    """`by_name` says that the features are known, so that an empty column need not be one."""
    width = len(cells)
    kinds = [_kind(column, missing) for column in cells]
    flags = [i for i, kind in enumerate(kinds) if kind == "text" and _flags(cells[i], missing)]
    nameless = [width - 1] if names is None else [i for i, label in enumerate(names) if not label]
    blank = [i for i in nameless if width > 1 and cells[i] and not any(cells[i])]
    for i in flags:
        kinds[i] = "number"
    for i in blank:
        kinds[i] = "empty"
    if names is not None:
        for i in range(next((i for i, label in enumerate(names) if label), 0)):
            kinds[i] = "empty" if i in blank else "row names"
        for i in range(width if by_name else 0):
            if kinds[i] == "number" and not any(cells[i]):
                kinds[i] = "empty"
        names = [label or f"Unnamed: {i}" for i, label in enumerate(names)]
        if 0 in blank:
            names[0] = "Unnamed"
    return Columns(names, kinds, cells, tuple(flags), tuple(blank))


def _kind(column: tuple[str, ...], missing: Collection[str]) -> Kind:
    if mostly_numbers(column, missing):
        return "number"
    return "date" if all(_DATE.match(cell) for cell in column if cell not in missing) else "text"


def _flags(column: tuple[str, ...], missing: Collection[str]) -> bool:
    return all(cell.lower() in ("true", "false") or cell in missing for cell in column)


def decimal_mark(columns: Columns, delimiter: str, name: str) -> str:
    numeric = [c for c, kind in zip(columns.cells, columns.kinds, strict=True) if kind == "number"]
    # Only where semicolons part the fields is a point likely to part thousands.
    if delimiter != ";" and not any("," in "".join(column) for column in numeric):
        return "."
    votes: Counter[str] = Counter()
    doubtful = None
    for cell in filter(looks_numeric, chain.from_iterable(zip(*numeric, strict=True))):
        marks = re.findall(r"[.,]", cell)
        if _THOUSANDS.fullmatch(cell):
            doubtful = doubtful or cell
        elif marks and marks.count(marks[-1]) == 1:
            votes[marks[-1]] += 1
            if votes[marks[-1]] == _AMPLE_VOTES:
                break
    if votes or doubtful is None:
        return "," if votes[","] > votes["."] else "."
    raise DataError(
        f"{name} has numbers such as {doubtful!r}, in which the mark may be a decimal one or may "
        "separate thousands. Name the decimal mark with --decimal . or --decimal ,"
    )

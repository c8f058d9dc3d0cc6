"""Signs in its name or first values that a column labels the rows, or is numbers in disguise."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from streampca.errors import DataError
from streampca.sources.spelling import MISSING, looks_numeric, mostly_numbers

ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|[Rr]ow[._]?names?|__index_level_\d+__")
REREAD_NAMES = re.compile(r"Unnamed: 0(\.\d+)*")
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|(row|sample|user|record|obj|u)id|index|idx|#"
    r"|row([\W_]?(number|num|nr|no|index|idx))?)|.*[a-z\d]I[dD]"
)
_LEAST_COUNT = 8


def check_counter(
    table: str, label: str, values: list[Any], beside: Callable[[], list[Any]]
) -> list[str]:
    """A first column that counts is a row number if it starts as one, and else may be a year."""
    start = count_start(values)
    if start is None or len(values) < _LEAST_COUNT:
        return []
    found = f"{table}: column {label!r} counts up by one"
    remedy = f"--id-column {label} to label the scores with it, or --exclude to leave it out"
    if start in (0, 1) and not all(str(value).lstrip("-").isdigit() for value in beside()):
        raise DataError(f"{found}, as row numbers do. Pass {remedy}. To fit it, pass --columns.")
    return [f"{found}, and is fitted as a feature. If it is an id, pass {remedy}."]


def count_start(values: list[Any]) -> int | None:
    """The first of integers that go up by one."""
    if not values or not re.fullmatch(r"\d{1,18}", str(values[0])):
        return None
    start = int(values[0])
    return start if all(str(v) == str(n) for n, v in enumerate(values, start)) else None


def check_id(table: str, label: str, values: list[Any]) -> None:
    """Refuse a column that is named like an id, if its values are like ids too."""
    whole = all(re.fullmatch(r"-?\d+(\.0+)?", str(value)) for value in values)
    if whole and 0 < len(values) == len(set(values)):
        raise DataError(
            f"{table}: column {label!r} looks like an id, being named so and never "
            f"repeating. Pass --id-column {label} to label the scores with it, --exclude "
            "to leave it out, or --columns to name the features."
        )


def spells_numbers(values: list[Any]) -> bool:
    """Measurements that one stray word turned into text, as opposed to codes such as "007"."""
    cells = [cell for value in values if (cell := str(value).strip()) not in MISSING]
    if all(cell.isdigit() for cell in cells):
        return False
    return any(map(looks_numeric, cells)) and mostly_numbers(cells, ())

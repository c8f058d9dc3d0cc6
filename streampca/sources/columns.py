"""Which columns of a table are its features, ids and weights, whatever the format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features, listed
from streampca.sources.base import Request
from streampca.sources.spelling import MISSING, looks_numeric, mostly_numbers

MAX_COLUMNS = 1_000_000
SAMPLE_ROWS = 4096
_LEAST_COUNT = 8

# A "string" column is stored as text and has yet to be judged; a "text" column has been.
Kind = Literal["number", "list", "string", "text", "date", "row names", "empty", "other"]

_ROW_NAMES = re.compile(r"Unnamed: 0(\.\d+)*|[Rr]ow[._]?names?|__index_level_\d+__")
_REREAD_NAMES = re.compile(r"Unnamed: 0(\.\d+)*")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|(row|sample|user|record|obj|u)id|index|idx|#"
    r"|row([\W_]?(number|num|nr|no|index|idx))?)|.*[a-z\d]I[dD]"
)
_LEFT_OUT = {
    "text": "text",
    "date": "dates or times",
    "other": "not numbers",
    "list": "lists",
    "row names": "row names",
    "empty": "empty",
    "key": "partition keys",
    "beside": "beside the list column",
}
_UNASKED = "not asked for"


@dataclass(frozen=True, eq=False)
class Choice:
    """Positions of columns. With `is_list`, the one feature column holds each row as a list."""

    positions: NDArray[np.intp]
    features: Features
    is_list: bool
    id: int | None
    weights: int | None
    others: dict[int, tuple[str, str]]
    """The name and role of each column that is not a feature of its own."""
    notes: tuple[str, ...]

    def name(self, position: int) -> str:
        if position in self.others:
            return self.others[position][0]
        if self.features.names is None:
            return str(position)
        return str(self.features.names[np.flatnonzero(self.positions == position)[0]])

    def roles(self) -> dict[str, str]:
        names = self.positions if self.features.names is None else self.features.names
        roles = dict(
            zip(self.positions.tolist(), ((str(n), "feature") for n in names), strict=True)
        )
        return dict(pair for _, pair in sorted((roles | self.others).items()))


def choose_columns(
    table: str,
    names: Sequence[str] | None,
    kinds: Sequence[Kind],
    request: Request,
    sample: Callable[[int], list[Any]],
    path: str = "",
) -> Choice:
    """Apply a request to a table. `sample` gives a column's first values; `path` has its keys."""
    check_width(table, len(kinds))
    # A model brings the axis of the array that it was fitted to.
    if request.sample_axis not in (0, -2) and not request.frozen:
        raise DataError(
            f"{table} is a table, whose samples are its rows. Use --sample-axis 0, or save "
            "the numbers as an array, such as a .npy file."
        )
    expected = None if request.expected is None else request.expected.names
    if names is None and expected is not None:
        raise DataError(
            f"{table} has no column names, so its columns cannot be matched with the features "
            f"{listed(expected)}. Give it a header, or pass --header if its first line is one."
        )
    labels = [str(i) for i in range(len(kinds))] if names is None else names
    finder = ColumnFinder(table, labels, by_position=names is None)
    # Options that suited the first input may name columns that a later one does without.
    excluded = set(finder.all(request.exclude, "--exclude", needed=request.expected is None))
    id_column = finder.one(request.id_column, "--id-column", needed=not request.frozen)
    weights = finder.one(request.weights, "--weights", needed=True)
    asked = finder.all(request.columns or (), "--columns", needed=True)
    wanted = set() if expected is None else set(expected.tolist())
    keys = {unquote(key) for key in re.findall(r"([^/\\=]+)=[^/\\]*[/\\]", path)}
    settled = bool(asked) or (request.frozen and expected is not None)

    roles: dict[int, str] = dict.fromkeys(excluded, "excluded")
    roles |= {i: role for i, role in ((id_column, "id"), (weights, "weights")) if i is not None}
    taken = set(asked or (i for i, label in enumerate(labels) if label in wanted)) - roles.keys()
    for i, (label, kind) in enumerate(zip(labels, kinds, strict=True)):
        if i in roles or i in taken:
            continue
        if kind == "row names" or _ROW_NAMES.fullmatch(label):
            roles[i] = "row names"
        elif settled:
            roles[i] = _UNASKED
        elif label in keys and len(set(map(str, sample(i)))) <= 1:
            roles[i] = "key"
        elif kind == "string":
            if expected is not None or _ID_NAME.fullmatch(label) or not _spells_numbers(sample(i)):
                roles[i] = "text"
        elif kind not in ("number", "list"):
            roles[i] = kind
    chosen = [i for i in asked or range(len(labels)) if i not in roles]

    lists = [i for i in chosen if kinds[i] == "list"]
    if lists and expected is not None and not asked:
        roles |= dict.fromkeys(lists, "list")
    elif len(lists) > 1 or (lists and asked and len(chosen) > 1):
        raise DataError(
            f"{table} has lists in {listed(labels[i] for i in lists)}, and a list column must be "
            "the only one fitted. Name one column with --columns."
        )
    elif lists:
        roles |= dict.fromkeys(chosen, "beside") | {lists[0]: "features, as a list"}
    is_list = bool(lists) and roles[lists[0]] != "list"
    chosen = lists if is_list else [i for i in chosen if i not in roles]

    for i in chosen:
        if kinds[i] in ("date", "other"):
            raise DataError(f"{table}: column {labels[i]!r} is not numeric. Choose other columns.")
        if i not in taken and _ID_NAME.fullmatch(labels[i]) and _never_repeats(sample(i)):
            raise DataError(
                f"{table}: column {labels[i]!r} looks like an id, being named so and never "
                f"repeating. Pass --id-column {labels[i]} to label the scores with it, --exclude "
                "to leave it out, or --columns to name the features."
            )
    if not chosen:
        lacks = "numeric columns" if expected is None else f"columns named {listed(expected)}"
        raise DataError(
            f"{table} has no {lacks} to read. Its columns are {listed(labels)}. Check --columns "
            "and --exclude or, for a text file, --delimiter and --skip-rows."
        )
    row_names = [i for i, role in roles.items() if role == "row names"]
    if len(row_names) > 1 and all(_REREAD_NAMES.fullmatch(labels[i]) for i in row_names):
        # Each trip through pandas puts a new count from 0 before the real names.
        row_names = [next((i for i in row_names if _count_start(sample(i)) != 0), row_names[0])]
    if id_column is None and len(row_names) == 1:
        id_column = row_names[0]
        roles[id_column] = "id"

    notes = [
        f"Left out of {table} ({reason}): {listed(left, most=50)}."
        for role, reason in _LEFT_OUT.items()
        if (left := [labels[i] for i in sorted(roles) if roles[i] == role])
    ]
    if chosen[0] == 0 and len(chosen) > 1 and not asked and request.expected is None:
        notes += _check_counter(table, labels[0], sample(0), lambda: sample(chosen[1]))
    if request.id_column is not None and request.id_column not in labels:
        notes.append(f"{table} has no column {request.id_column!r} to take ids from.")
    unnamed = names is None or is_list
    features = Features((len(chosen),)) if unnamed else Features.named(labels[i] for i in chosen)
    if request.expected and expected is not None and np.array_equal(features.names, expected):  # type: ignore[arg-type]
        features = request.expected  # Thousands of files then share one array of names.
    others = {
        i: (labels[i], f"left out: {_LEFT_OUT[role]}" if role in _LEFT_OUT else role)
        for i, role in roles.items()
    }
    positions = np.array(chosen, dtype=np.intp)
    return Choice(positions, features, is_list, id_column, weights, others, tuple(notes))


def check_width(table: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise DataError(
            f"{table} has {width:,} columns, and a table may have {MAX_COLUMNS:,}. "
            "Store it as an array, or as one list column."
        )


class ColumnFinder:
    """Looks up the columns that an option names."""

    def __init__(self, table: str, labels: Sequence[str], *, by_position: bool) -> None:
        self.table, self.labels, self.by_position = table, labels, by_position
        self.positions: dict[str, list[int]] = {}

    def all(self, given: Iterable[object], option: str, *, needed: bool) -> list[int]:
        found: list[int] = []
        for name in map(str, given):
            matches = self._matches(name)
            if needed and not matches:
                held = (
                    f"It has no header, so give positions from 0 to {len(self.labels) - 1}"
                    if self.by_position
                    else f"Its columns are {listed(self.labels)}"
                )
                raise DataError(f"{self.table} has no column {name!r} for {option}. {held}.")
            found += matches
        return list(dict.fromkeys(found))

    def one(self, given: str | None, option: str, *, needed: bool) -> int | None:
        found = self.all(() if given is None else (given,), option, needed=needed)
        if len(found) > 1:
            raise DataError(f"{self.table} has several columns {given!r}; {option} takes one.")
        return found[0] if found else None

    def _matches(self, name: str) -> Sequence[int]:
        if self.by_position and (span := re.fullmatch(r"(\d{1,9})-(\d{1,9})", name)):
            first, last = map(int, span.groups())
            return range(first, last + 1) if last < len(self.labels) else ()
        if not self.positions:
            for i, label in enumerate(self.labels):
                self.positions.setdefault(label, []).append(i)
        return self.positions.get(name) or self.positions.get(name.strip(), ())


def _check_counter(
    table: str, label: str, values: list[Any], beside: Callable[[], list[Any]]
) -> list[str]:
    """A first column that counts is a row number if it starts as one, and else may be a year."""
    start = _count_start(values)
    if start is None or len(values) < _LEAST_COUNT:
        return []
    found = f"{table}: column {label!r} counts up by one"
    remedy = f"--id-column {label} to label the scores with it, or --exclude to leave it out"
    if start in (0, 1) and not all(str(value).lstrip("-").isdigit() for value in beside()):
        raise DataError(f"{found}, as row numbers do. Pass {remedy}. To fit it, pass --columns.")
    return [f"{found}, and is fitted as a feature. If it is an id, pass {remedy}."]


def _count_start(values: list[Any]) -> int | None:
    """The first of integers that go up by one."""
    if not values or not re.fullmatch(r"\d{1,18}", str(values[0])):
        return None
    start = int(values[0])
    return start if all(str(v) == str(n) for n, v in enumerate(values, start)) else None


def _never_repeats(values: list[Any]) -> bool:
    whole = all(re.fullmatch(r"-?\d+(\.0+)?", str(value)) for value in values)
    return whole and 0 < len(values) == len(set(values))


def _spells_numbers(values: list[Any]) -> bool:
    """Measurements that one stray word turned into text, as opposed to codes such as "007"."""
    cells = [cell for value in values if (cell := str(value).strip()) not in MISSING]
    if all(cell.isdigit() for cell in cells):
        return False
    return any(map(looks_numeric, cells)) and mostly_numbers(cells, ())

"""Which columns of a table are its features, ids and weights, whatever the format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features, listed
from streampca.sources import column_signs as signs
from streampca.sources.base import Request

MAX_COLUMNS = 1_000_000
SAMPLE_ROWS = 4096

# A "string" column is stored as text and has yet to be judged; a "text" column has been.
Kind = Literal["number", "list", "string", "text", "date", "row names", "empty", "other"]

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
    chooser = _Chooser(table, names, kinds, request, sample)
    chooser.leave_out(path)
    is_list = chooser.settle_lists()
    chooser.check_features()
    chooser.take_ids_from_row_names()
    return chooser.choice(is_list)


class _Chooser:
    """`chosen` has the features so far, and `roles` says what each other column is."""

    def __init__(
        self,
        table: str,
        names: Sequence[str] | None,
        kinds: Sequence[Kind],
        request: Request,
        sample: Callable[[int], list[Any]],
    ) -> None:
        self.table, self.kinds, self.request, self.sample = table, kinds, request, sample
        self.named = names is not None
        self.labels = [str(i) for i in range(len(kinds))] if names is None else names
        self.expected = None if request.expected is None else request.expected.names
        finder = ColumnFinder(table, self.labels, by_position=names is None)
        # Options that suited the first input may name columns that a later one does without.
        excluded = finder.all(request.exclude, "--exclude", needed=request.expected is None)
        self.id = finder.one(request.id_column, "--id-column", needed=not request.frozen)
        self.weights = finder.one(request.weights, "--weights", needed=True)
        self.asked = finder.all(request.columns or (), "--columns", needed=True)
        self.roles: dict[int, str] = dict.fromkeys(excluded, "excluded")
        extras = ((self.id, "id"), (self.weights, "weights"))
        self.roles |= {i: role for i, role in extras if i is not None}
        wanted = set() if self.expected is None else set(self.expected.tolist())
        self.taken = set(self.asked or (i for i, name in enumerate(self.labels) if name in wanted))
        self.chosen: list[int] = []

    def leave_out(self, path: str) -> None:
        keys = {unquote(key) for key in re.findall(r"([^/\\=]+)=[^/\\]*[/\\]", path)}
        for i in range(len(self.labels)):
            if i not in self.roles and i not in self.taken and (role := self._why_not(i, keys)):
                self.roles[i] = role
        self.chosen = [i for i in self.asked or range(len(self.labels)) if i not in self.roles]

    def _why_not(self, i: int, keys: set[str]) -> str | None:
        label, kind, known = self.labels[i], self.kinds[i], self.expected is not None
        if kind == "row names" or signs.ROW_NAMES.fullmatch(label):
            return "row names"
        if self.asked or (self.request.frozen and known):
            return _UNASKED
        if label in keys and len(set(map(str, self.sample(i)))) <= 1:
            return "key"
        if kind == "string":
            text = (
                known or signs.ID_NAME.fullmatch(label) or not signs.spells_numbers(self.sample(i))
            )
            return "text" if text else None
        return None if kind in ("number", "list") else kind

    def settle_lists(self) -> bool:
        """Whether a list column is the features."""
        lists = [i for i in self.chosen if self.kinds[i] == "list"]
        if not lists or (self.expected is not None and not self.asked):
            self.roles |= dict.fromkeys(lists, "list")
            self.chosen = [i for i in self.chosen if i not in self.roles]
            return False
        if len(lists) > 1 or (self.asked and len(self.chosen) > 1):
            raise DataError(
                f"{self.table} has lists in {listed(self.labels[i] for i in lists)}, and a list "
                "column must be the only one fitted. Name one column with --columns."
            )
        self.roles |= dict.fromkeys(self.chosen, "beside") | {lists[0]: "features, as a list"}
        self.chosen = lists
        return True

    def check_features(self) -> None:
        for i in self.chosen:
            if self.kinds[i] in ("date", "other"):
                raise DataError(
                    f"{self.table}: column {self.labels[i]!r} is not numeric. Choose other columns."
                )
            if i not in self.taken and signs.ID_NAME.fullmatch(self.labels[i]):
                signs.check_id(self.table, self.labels[i], self.sample(i))
        if not self.chosen:
            expected = self.expected
            lacks = "numeric columns" if expected is None else f"columns named {listed(expected)}"
            raise DataError(
                f"{self.table} has no {lacks} to read. Its columns are {listed(self.labels)}. "
                "Check --columns and --exclude or, for a text file, --delimiter and --skip-rows."
            )

    def take_ids_from_row_names(self) -> None:
        found = [i for i, role in self.roles.items() if role == "row names"]
        if len(found) > 1 and all(signs.REREAD_NAMES.fullmatch(self.labels[i]) for i in found):
            # Each trip through pandas puts a new count from 0 before the real names.
            found = [next((i for i in found if signs.count_start(self.sample(i)) != 0), found[0])]
        if self.id is None and len(found) == 1:
            self.id = found[0]
            self.roles[self.id] = "id"

    def choice(self, is_list: bool) -> Choice:
        features = Features((len(self.chosen),))
        if self.named and not is_list:
            features = Features.named(self.labels[i] for i in self.chosen)
        known = self.request.expected
        if known and known.names is not None and np.array_equal(features.names, known.names):  # type: ignore[arg-type]
            features = known  # Thousands of files then share one array of names.
        others = {
            i: (self.labels[i], f"left out: {_LEFT_OUT[role]}" if role in _LEFT_OUT else role)
            for i, role in self.roles.items()
        }
        positions = np.array(self.chosen, dtype=np.intp)
        return Choice(positions, features, is_list, self.id, self.weights, others, self._notes())

    def _notes(self) -> tuple[str, ...]:
        table, labels, chosen, request = self.table, self.labels, self.chosen, self.request
        notes = [
            f"Left out of {table} ({reason}): {listed(left, most=50)}."
            for role, reason in _LEFT_OUT.items()
            if (left := [labels[i] for i in sorted(self.roles) if self.roles[i] == role])
        ]
        if chosen[0] == 0 and len(chosen) > 1 and not self.asked and request.expected is None:
            beside = partial(self.sample, chosen[1])
            notes += signs.check_counter(table, labels[0], self.sample(0), beside)
        if request.id_column is not None and request.id_column not in labels:
            notes.append(f"{table} has no column {request.id_column!r} to take ids from.")
        return tuple(notes)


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

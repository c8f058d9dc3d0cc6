"""Arrow arrays of text as the numbers that they spell."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.sources import arrow_values as values
from streampca.sources.arrow_values import pa, pc
from streampca.sources.spelling import BadCell, Spelling, not_a_number

_GROUP_MARKS = ",' \xa0\u202f"
_GROUPED = rf"^[-+]?\d{{1,3}}([{_GROUP_MARKS}]\d{{3}})+(\.\d*)?$"


def parse(text: Any, spelling: Spelling, *, delimited: bool, flags: bool = False) -> NDArray[Any]:
    """Text as float64; with `flags`, true and false as 1 and 0. Raises BadCell."""
    text = text.cast(pa.string())
    if _parts(text)[1].min(initial=255) <= ord(" "):
        text = pc.ascii_trim_whitespace(text)
    gaps = gaps_among(text, spelling)
    cells, target = _respelled(text, spelling, gaps), pa.bool_() if flags else pa.float64()
    try:
        numbers = values.floats(cells.cast(target))
    except pa.ArrowInvalid:
        index = values.first_failure(cells, target)
        cell = values.decoded(text[index : index + 1])[0]
        raise BadCell(index, not_a_number(cell, delimited=delimited)) from None
    for code in spelling.na_values:
        with suppress(ValueError):  # A code such as -999 also stands for -999.0.
            gap = numbers == float(code.replace(spelling.decimal, "."))
            numbers = np.where(gap, np.nan, numbers)
    return numbers


def _parts(text: Any) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets of the cells, from 0, and their bytes."""
    _, offsets, characters = text.buffers()
    offsets = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    codes = np.frombuffer(characters or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, codes


def gaps_among(text: Any, spelling: Spelling) -> NDArray[np.bool_]:
    offsets, codes = _parts(text)
    gaps = offsets[1:] == offsets[:-1]
    doubtful = ~gaps
    if len(codes) and not spelling.na_values:
        # None of the usual words for a gap ends in a digit, which spares looking up the numbers.
        doubtful &= codes.take(offsets[1:] - 1) - ord("0") > 9
    if len(suspects := np.flatnonzero(doubtful)):
        found = pc.is_in(values.take(text, suspects), value_set=_words(spelling.missing))
        gaps[suspects] = values.mask(found)
    return gaps | values.mask(text.is_null()) if text.null_count else gaps


def _respelled(text: Any, spelling: Spelling, gaps: NDArray[np.bool_]) -> Any:
    """With a decimal point, no separators of thousands, and nulls for the gaps."""
    offsets, codes = _parts(text)
    if spelling.decimal == ",":
        marks = ((codes == ord(",")) | (codes == ord("."))).view(np.uint8)
        codes = codes ^ (marks * np.uint8(ord(",") ^ ord(".")))
    cells = values.strings(offsets, codes, ~gaps if gaps.any() else None)
    if spelling.grouped and any(mark.encode() in codes.tobytes() for mark in _GROUP_MARKS):
        joined = pc.replace_substring_regex(cells, f"[{_GROUP_MARKS}]", "")
        return pc.if_else(pc.match_substring_regex(cells, _GROUPED), joined, cells)
    return cells


@cache
def _words(words: tuple[str, ...]) -> Any:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return values.strings(offsets, np.frombuffer(b"".join(encoded), np.uint8))

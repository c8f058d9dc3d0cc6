"""Arrow arrays as numpy arrays.

pyarrow's own `array`, `scalar` and `to_numpy` import pandas where it is installed, which takes
longer than reading most files, so arrays cross by their buffers.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.errors import require
from streampca.sources.spelling import BadCell, Spelling, not_a_number
from streampca.sources.table import TEXT

pa: Any = require("pyarrow", "tables", "Reading a table")
pc: Any = require("pyarrow.compute", "tables", "Reading a table")

_GROUP_MARKS = "[,' \xa0\u202f]"


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def plain_type(kind: Any) -> Any:
    """The type of the values under any dictionary or extension."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def plain(array: Any) -> Any:
    if isinstance(array.type, pa.BaseExtensionType):
        return plain(array.storage)
    if pa.types.is_dictionary(array.type):
        if array.type.value_type == pa.string_view():
            return plain(array.dictionary).take(array.indices)
        return array.dictionary_decode()
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def view(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    """The values as stored, with anything at all under the nulls."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def mask(flags: Any) -> NDArray[np.bool_]:
    return view(flags.cast(pa.uint8()), np.bool_)


def take(array: Any, indices: NDArray[np.intp]) -> Any:
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return array.take(pa.Array.from_buffers(pa.int64(), indices.size, [None, buffer]))


def floats(array: Any, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Numbers of any type, or text that spells them, with NaN for nulls."""
    array = plain(array)
    if is_text(array.type):
        return parse(array, Spelling(), delimited=False).astype(dtype, copy=False)
    values = view(array.cast(pa.from_numpy_dtype(dtype), safe=False), dtype)
    return np.where(mask(array.is_null()), np.nan, values) if array.null_count else values


def parse(text: Any, spelling: Spelling, *, delimited: bool, flags: bool = False) -> NDArray[Any]:
    """Text as float64; with `flags`, true and false as 1 and 0. Raises BadCell."""
    target = pa.bool_() if flags else pa.float64()
    cells = _swap_marks(text) if spelling.decimal == "," else text
    try:
        # A failed cast is slow for each cell, so a padded file is found out by its first few.
        cells[:64].cast(target)
        values = floats(cells.cast(target))
    except pa.ArrowInvalid:
        gaps = pc.is_in(pc.ascii_trim_whitespace(text), value_set=_strings(spelling.missing))
        kept = np.flatnonzero(~(mask(gaps) | mask(text.is_null())))
        cells = pc.ascii_trim_whitespace(take(cells, kept))
        if spelling.grouped:
            grouped = rf"^[-+]?\d{{1,3}}({_GROUP_MARKS}\d{{3}})+(\.\d*)?$"
            joined = pc.replace_substring_regex(cells, _GROUP_MARKS, "")
            cells = pc.if_else(pc.match_substring_regex(cells, grouped), joined, cells)
        values = np.full(len(text), np.nan)
        try:
            values[kept] = floats(cells.cast(target))
        except pa.ArrowInvalid:
            index = int(kept[first_failure(cells, target)])
            cell = decoded(text[index : index + 1])[0]
            raise BadCell(index, not_a_number(cell, delimited=delimited)) from None
    for code in spelling.na_values:
        with suppress(ValueError):  # A code such as -999 also stands for -999.0.
            values = np.where(values == float(code.replace(spelling.decimal, ".")), np.nan, values)
    return values


def first_failure(cells: Any, target: Any) -> int:
    """The index of the first cell that cannot be cast, given that there is one."""
    start, stop = 0, len(cells)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            cells[start:middle].cast(target)
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    return start


def decoded(text: Any) -> list[str]:
    """Trimmed cells, in which bytes that are not UTF-8 show as escapes."""
    cells = text.cast(pa.large_binary()).to_pylist()
    return [cell.decode(errors="backslashreplace").strip() if cell else "" for cell in cells]


def id_dtype(kind: Any) -> np.dtype[Any]:
    kind = plain_type(kind)
    if pa.types.is_integer(kind):
        return np.dtype(str(kind))
    if pa.types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"datetime64[{kind.unit}]")
    return np.dtype("datetime64[s]") if pa.types.is_date(kind) else TEXT


def lengths(array: Any) -> NDArray[Any]:
    """Of ids that are read as text."""
    array = plain(array)
    if is_text(array.type):
        return np.nan_to_num(floats(pc.binary_length(array)))
    return np.array([len(_label(label)) for label in array.to_pylist()], np.int64)


def ids(array: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if getattr(array.type, "extension_name", None) != "arrow.uuid":
        array = plain(array)
    if dtype.kind == "f":
        return floats(array, dtype)
    if dtype.kind == "M":
        if pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("s"))
        return np.where(mask(array.is_null()), np.array("NaT", dtype), view(array, dtype))
    if dtype == TEXT:
        labels = array.to_pylist()
        if array.null_count or not is_text(array.type):
            labels = [_label(label) for label in labels]
        return np.array(labels, dtype)
    if array.null_count:
        reason = "the id is missing. Fill it in, or name another column with --id-column."
        raise BadCell(int(mask(array.is_null()).argmax()), reason)
    return view(array, dtype).copy()


def _label(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else "" if value is None else str(value)


def _swap_marks(text: Any) -> Any:
    """Commas for points and points for commas."""
    validity, offsets, characters = text.buffers()
    codes = np.frombuffer(characters or b"", np.uint8)
    marks = ((codes == ord(",")) | (codes == ord("."))).view(np.uint8)
    buffers = [validity, offsets, pa.py_buffer(codes ^ (marks * np.uint8(ord(",") ^ ord("."))))]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)


def _strings(words: tuple[str, ...]) -> Any:
    encoded = [word.encode() for word in words]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(words), buffers)

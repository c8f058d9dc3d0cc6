"""Arrow arrays as numpy arrays.

pyarrow's own `array`, `scalar` and `to_numpy` import pandas where it is installed, which takes
longer than reading most files, so arrays cross by their buffers.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from streampca.errors import require
from streampca.sources.spelling import BadCell
from streampca.sources.table import MISSING_ID, TEXT, ragged

pa: Any = require("pyarrow", "tables", "Reading a table")
pc: Any = require("pyarrow.compute", "tables", "Reading a table")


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


def strings(
    offsets: NDArray[np.int32], codes: NDArray[np.uint8], valid: NDArray[np.bool_] | None = None
) -> Any:
    bits = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bits, pa.py_buffer(offsets), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def take(array: Any, indices: NDArray[np.intp]) -> Any:
    buffer = pa.py_buffer(np.ascontiguousarray(indices, np.int64))
    return array.take(pa.Array.from_buffers(pa.int64(), indices.size, [None, buffer]))


def floats(array: Any, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Numbers of any type, with NaN for nulls."""
    array = plain(array)
    values = view(array.cast(pa.from_numpy_dtype(dtype), safe=False), dtype)
    return np.where(mask(array.is_null()), np.nan, values) if array.null_count else values


def unlisted(lists: Any, width: int, dtype: DTypeLike) -> NDArray[Any]:
    """Lists of numbers as rows, with NaN for a null list. Raises BadCell."""
    lists = plain(lists)
    lengths = floats(pc.list_value_length(lists))
    present = ~np.isnan(lengths)
    if (wrong := np.flatnonzero(present & (lengths != width))).size:
        raise BadCell(int(wrong[0]), ragged(int(lengths[wrong[0]]), width))
    items = floats(lists.flatten(), dtype).reshape(-1, width)
    if len(items) == len(lists):
        return items
    block = np.full((len(lists), width), np.nan, dtype)
    block[present] = items
    return block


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
    """Trimmed cells, in which bytes that are not UTF-8 show as U+FFFD."""
    cells = text.cast(pa.large_binary()).to_pylist()
    return [cell.decode(errors="replace").strip() if cell else "" for cell in cells]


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
        raise BadCell(int(mask(array.is_null()).argmax()), MISSING_ID)
    return view(array, dtype).copy()


def _label(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else "" if value is None else str(value)

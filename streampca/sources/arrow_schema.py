"""What the types and the pandas metadata of an Arrow schema say about its columns."""

from __future__ import annotations

from typing import Any

from streampca.errors import DataError
from streampca.sources.arrow_values import is_text, pa, pc, plain, plain_type
from streampca.sources.base import MAX_FEATURES, Request
from streampca.sources.columns import Kind

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)


def kinds_of(schema: Any) -> list[Kind]:
    index = [name for name in _index_columns(schema) if isinstance(name, str)]
    pairs = zip(schema.names, schema.types, strict=True)
    return ["row names" if name in index else _kind(kind) for name, kind in pairs]


def range_index(schema: Any, n_rows: int, *, needed: bool) -> tuple[str, range] | None:
    """An index of evenly spaced ids, which pandas stores as metadata and not as a column."""
    for index in _index_columns(schema):
        if isinstance(index, dict) and index.get("name") not in schema.names:
            ids = range(index["start"], index["stop"], index["step"])
            name = index.get("name")
            if len(ids) == n_rows > 0 and (needed or name is not None or ids != range(n_rows)):
                return "__index_level_0__" if name is None else str(name), ids
    return None


def item_type(kind: Any) -> Any:
    return plain_type(kind).value_type


def narrow(kind: Any) -> bool:
    """Whether float32 holds every value of the type."""
    kind = plain_type(kind)
    small = pa.types.is_primitive(kind) and kind != pa.null() and kind.bit_width <= 16
    return small or kind in (pa.float32(), pa.null())


def tensor_ready(kind: Any) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())


def list_width(name: str, kind: Any, head: Any, request: Request) -> int:
    """The length of a column's lists, from its type or else from its first values."""
    width = getattr(plain_type(kind), "list_size", None)
    if width is None and head is not None:
        width = next(iter(pc.list_value_length(plain(head)).drop_null()[:1].to_pylist()), None)
    if width is None and request.expected is not None:
        width = request.expected.count
    if not width:
        raise DataError(f"{name} begins with no list of numbers. Remove its empty rows.")
    if width > MAX_FEATURES:
        raise DataError(f"{name} has lists of {width:,} numbers; the limit is {MAX_FEATURES:,}.")
    return width


def _index_columns(schema: Any) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _kind(kind: Any) -> Kind:
    if isinstance(kind, pa.BaseExtensionType):
        inner = _kind(kind.storage_type)
        # Periods and the like are stored as integers.
        return "other" if inner == "number" and kind.extension_name != "arrow.bool8" else inner
    if pa.types.is_dictionary(kind) and is_text(kind.value_type):
        return "text"
    return _plain_kind(plain_type(kind))


def _plain_kind(kind: Any) -> Kind:
    types = pa.types
    if types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind):
        return "number"
    if types.is_boolean(kind):
        return "number"
    if isinstance(kind, _LISTS):
        return "list" if _kind(kind.value_type) == "number" else "other"
    if types.is_temporal(kind):
        return "date"
    return "string" if is_text(kind) else "empty" if types.is_null(kind) else "other"

"""AnnData's tables of cells and genes (obs and var), a column and a stretch of rows at a time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import listed
from streampca.sources.container import Container, StoredLabels, is_array, text_attribute
from streampca.sources.labels import ArrayLabels
from streampca.sources.vectors import Vector

_SCAN = 2**18


class Frame(ABC):
    name: str
    columns: list[str]
    index: Vector

    def column(self, wanted: str, table: str) -> Vector:
        """The column that the user calls "wanted" or "table/wanted"."""
        for key in (wanted, wanted.removeprefix(f"{table}/")):
            if key in self.columns:
                return self._column(key)
        held = f"Its columns are {listed(self.columns, 20)}." if self.columns else "It has none."
        raise DataError(f"{self.name} has no column {wanted!r}. {held}")

    @abstractmethod
    def _column(self, key: str) -> Vector: ...


class PandasFrame(Frame):
    def __init__(self, name: str, frame: Any) -> None:
        self.name, self._frame = name, frame
        self.columns = [key for key in frame.columns if isinstance(key, str)]
        self.index = ArrayLabels(np.asarray(frame.index))

    def _column(self, key: str) -> Vector:
        series = self._frame[key]
        gaps = np.asarray(series.isnull())
        if not gaps.any():
            return ArrayLabels(np.asarray(series))
        if np.asarray(series[~gaps]).dtype.kind in "biuf":
            return ArrayLabels(np.asarray(series.astype("float64")))
        return _Masked(ArrayLabels(np.asarray(series, object)), ArrayLabels(gaps))


class StoredFrame(Frame):
    """A group of columns; or before anndata 0.7, an array of records whose first is the index."""

    def __init__(self, container: Container, root: Any, path: str) -> None:
        self.name = f"{container.location.name}:{path}"
        self._container, self._path = container, path
        node = root[path]
        if is_array(node):
            index, *self.columns = node.dtype.names or ("index",)
        else:
            index = text_attribute(node, "_index") or "_index"
            order = np.ravel(node.attrs.get("column-order", [])).tolist()
            self.columns = [key.decode() if isinstance(key, bytes) else key for key in order]
        self.index = self._find(root, index)

    def _column(self, key: str) -> Vector:
        with self._container.root() as root:
            return self._find(root, key)

    def _find(self, root: Any, key: str) -> Vector:
        if is_array(table := root[self._path]):
            values: Vector = StoredLabels(self._container, self._path, table, key)
            categories = f"uns/{key}_categories"
        else:
            values = self._vector(root, f"{self._path}/{key}")
            categories = f"{self._path}/__categories/{key}"
        if values.dtype.kind == "i" and categories in root:
            return _Categorical(self.name, values, self._vector(root, categories))
        return values

    def _vector(self, root: Any, path: str) -> Vector:
        node = root.get(path)
        if node is None:
            raise DataError(f"{self._container.location.name} lacks {path}. Write it again.")
        encoding = text_attribute(node, "encoding-type") or ""
        if encoding == "categorical":
            codes, categories = (self._vector(root, f"{path}/{k}") for k in ("codes", "categories"))
            return _Categorical(self.name, codes, categories)
        if encoding.startswith("nullable-"):
            values, mask = (self._vector(root, f"{path}/{key}") for key in ("values", "mask"))
            has_gaps = any(piece.any() for piece in mask.pieces(_SCAN))
            return _Masked(values, mask) if has_gaps else values
        return StoredLabels(self._container, path, node)


def _with_gaps(values: NDArray[Any], gaps: NDArray[Any]) -> NDArray[Any]:
    filled = values.copy() if values.dtype.kind == "T" else values.astype(np.float64)
    filled[gaps] = "" if values.dtype.kind == "T" else np.nan
    return filled


class _Masked(Vector):
    def __init__(self, values: Vector, mask: Vector) -> None:
        self._values, self._mask = values, mask
        self.length, self.chunk_length = min(values.length, mask.length), values.chunk_length
        self.dtype = values.dtype if values.dtype.kind == "T" else np.dtype(np.float64)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        return _with_gaps(self._values.read(start, stop), self._mask.read(start, stop) != 0)

    @property
    def value_bytes(self) -> int:
        return self._values.value_bytes + 8

    def working_bytes(self, count: int) -> int:
        return self._values.working_bytes(count) + self._mask.working_bytes(count)


class _Categorical(Vector):
    def __init__(self, name: str, codes: Vector, categories: Vector) -> None:
        damaged = DataError(f"{name} has a column with damaged categories. Write it again.")
        if codes.dtype.kind not in "iu" or not isinstance(categories, StoredLabels):
            raise damaged
        self._codes, self._categories = codes, categories
        self.length, self.chunk_length = codes.length, codes.chunk_length
        self._has_gaps = False
        for piece in codes.pieces(_SCAN):
            if int(piece.max()) >= categories.length:
                raise damaged
            self._has_gaps |= bool(piece.min() < 0)
        widens = self._has_gaps and categories.dtype.kind != "T"
        self.dtype = np.dtype(np.float64) if widens else categories.dtype

    def read(self, start: int, stop: int) -> NDArray[Any]:
        codes = self._codes.read(start, stop)
        values, known = np.zeros(len(codes), self._categories.dtype), codes >= 0
        # Only those in use, since barcodes make nearly as many categories as there are cells.
        used, places = np.unique(codes[known], return_inverse=True)
        if len(used):
            values[known] = self._categories.take(used.astype(np.intp))[places]
        return _with_gaps(values, ~known) if self._has_gaps else values

    @property
    def value_bytes(self) -> int:
        return self._categories.value_bytes + 8

    def working_bytes(self, count: int) -> int:
        looking_up = 3 * count * self.value_bytes + self._codes.working_bytes(count)
        return looking_up + self._categories.working_bytes(self._categories.length)

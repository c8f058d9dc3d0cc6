"""Opens a finished store. Nothing that grows with the data is read until it is asked for."""

from __future__ import annotations

import json
from functools import cached_property
from typing import Any

import numpy as np
import zarr

from streampca.errors import DataError
from streampca.location import Location
from streampca.model.encoding import SCALED_DTYPES, Encoding
from streampca.model.model import Model
from streampca.state import rebuild
from streampca.store import arrays, documents, schema
from streampca.store.chunk_files import is_plain
from streampca.store.labels import read_features
from streampca.store.ledger import Ledger
from streampca.summaries.base import Array
from streampca.summaries.combine import PcaSummary


def root_attribute(location: Location) -> dict[str, Any] | None:
    """None unless a streampca store is there."""
    document = location / documents.NAME
    if location.is_remote:
        text = document.ask(_whole_file)
    elif document.exists():
        with document.open() as file:
            text = file.read()
    else:
        return None
    try:
        root = json.loads(text)["attributes"][schema.ROOT_ATTRIBUTE]
    except (ValueError, KeyError, TypeError):
        return None
    return root if isinstance(root, dict) and "format" in root else None


def _whole_file(filesystem: Any, inner: str) -> bytes:
    """In one piece, since it may be replaced at any time; and no failure is taken for absence."""
    try:
        return filesystem.cat_file(inner)
    except FileNotFoundError:
        return b""


class Store:
    """Picklable, and safe to share between threads."""

    def __init__(self, location: Location) -> None:
        self.location = location
        root = root_attribute(location)
        if root is None:
            exists = location.exists()
            if exists and not location.is_directory():
                raise DataError(
                    f"{location.name} is a file, where a streampca store should be. "
                    "Name the store that fit wrote first, and then any input."
                )
            what = "is not a finished streampca store" if exists else "does not exist"
            raise DataError(
                f"{location.name} {what}. Give the output of streampca fit; if the job that "
                "writes it was killed, run that again."
            )
        if root["format"] != schema.FORMAT:
            raise DataError(
                f"{location.name} has store format {root['format']}, and this streampca reads "
                f"format {schema.FORMAT}. Upgrade streampca."
            )
        self.root: dict[str, Any] = root

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location, "root": self.root}

    def __contains__(self, name: str) -> bool:
        with arrays.reading(self.location):
            return name in self._group

    @cached_property
    def _group(self) -> Any:
        self.check_unchanged()
        return zarr.open_group(
            arrays.backend(self.location, read_only=True), mode="r", zarr_format=3
        )

    def check_unchanged(self) -> None:
        """Lazy reads must not take a new store's scores for this one's."""
        now = root_attribute(self.location)
        if now is None or now.get("job") != self.root["job"]:
            raise DataError(
                f"{self.location.name} was replaced or removed after it was opened. Load it again."
            )

    def check_whole(self, *, checksums: bool = False) -> None:
        """Every chunk is there. Testing their checksums too reads the whole store."""
        with arrays.reading(self.location):
            for name, member in self._group.members(max_depth=None):
                if not isinstance(member, zarr.Array):
                    continue
                if not arrays.is_whole(member):
                    raise LookupError(f"chunks of {name} are missing")
                length, step = member.shape[0], member.chunks[0]
                for start in range(0, length * checksums, step):
                    try:
                        arrays.read_rows(member, start, min(start + step, length))
                    except ValueError:
                        raise LookupError(f"{name} fails its checksum from row {start}") from None

    def model(self) -> Model:
        root = self.root
        with arrays.reading(self.location):
            group = self._group
            held: dict[str, Any] = {
                name: arrays.read(group[name]) for name in schema.MODEL_ARRAYS if name in group
            }
            model = Model(
                **held,
                **{name: root[name] for name in schema.MODEL_NUMBERS},
                accuracy=root["accuracy"]["kind"],
                features=read_features(group, root["features"]),
                settings=schema.settings_from_json(root["settings"]),
            )
        self.check_unchanged()
        return model

    def summary(self) -> tuple[PcaSummary, Array]:
        """A fresh copy of the summary, and the features that were absent."""
        with arrays.reading(self.location):
            group = self._summary_group()

            def load(name: str) -> Array:
                return arrays.read(group[name])

            found = rebuild(dict(group.attrs), load, schema.SUMMARY_TYPES), load("absent")
        self.check_unchanged()
        return found

    def counted_inputs(self) -> Ledger:
        with arrays.reading(self.location):
            return Ledger.read(self._summary_group()["inputs"])

    def inputs(self) -> Ledger:
        with arrays.reading(self.location):
            return Ledger.read(self._group["inputs"])

    def samples(self, name: str) -> SampleView | None:
        with arrays.reading(self.location):
            if name not in self._group:
                return None
            array = self._group[name]
            encoding = None
            if name == "scores" and array.dtype.name in SCALED_DTYPES:
                step, offset = (arrays.read(self._group[f"scores_{n}"]) for n in ("step", "offset"))
                encoding = Encoding(array.dtype.name, step, offset)
            return SampleView(self, array, encoding)

    def _summary_group(self) -> Any:
        if "summary" not in self._group:
            raise DataError(
                f"{self.location.name} was written by {self.root['job']['command']}, and holds no "
                "summary of the fitted rows. Give the store that fit, update or merge wrote."
            )
        return self._group["summary"]


class SampleView:
    """An array with a value or a row for each sample. Slicing reads and decodes just those."""

    def __init__(self, store: Store, array: Any, encoding: Encoding | None) -> None:
        self.store, self._array, self._encoding = store, array, encoding
        self.shape: tuple[int, ...] = array.shape
        self.chunks: tuple[int, ...] = array.chunks
        self.attrs: dict[str, Any] = dict(array.attrs)
        self.stored_dtype: np.dtype[Any] = array.dtype
        self.dtype = encoding.decoded_dtype if encoding else arrays.decoded_dtype(array)
        self.model_id: str = store.root["model_id"]

    def __repr__(self) -> str:
        return f"<{self._array.basename} of {self.store.location.name}: {self.shape} {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __iter__(self) -> Any:
        for start in range(0, len(self), self.chunks[0]):
            yield from self[start : start + self.chunks[0]]

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        if not key or key[0] is Ellipsis or key[0] is None:
            return self[:][key]
        rows, others = key[0], key[1:]
        if isinstance(rows, slice):
            span = range(len(self))[rows]
            ordered = span if span.step > 0 else span[::-1]
            values = self._read(
                slice(ordered.start, ordered.stop, ordered.step) if span else slice(0)
            )
            return values[(slice(None, None, 1 if span.step > 0 else -1), *others)]
        wanted = np.asarray(rows)
        if wanted.dtype == bool and wanted.shape == self.shape[:1]:
            wanted = np.flatnonzero(wanted)
        if wanted.size and not (
            wanted.dtype.kind in "iu" and -len(self) <= wanted.min() <= wanted.max() < len(self)
        ):
            raise IndexError(f"rows must be whole numbers below {len(self)}, or a mask of them")
        distinct, places = np.unique(
            wanted.astype(np.int64) % max(1, len(self)), return_inverse=True
        )
        return self._read(distinct)[(places.reshape(wanted.shape), *others)]

    def _read(self, rows: Any) -> Array:
        with arrays.reading(self.store.location):
            try:
                # Zarr is left the others, as it asks for their chunks side by side.
                if isinstance(rows, slice) and rows.step == 1 and is_plain(self._array):
                    values = arrays.read_rows(self._array, rows.start, rows.stop)
                else:
                    values = self._array.oindex[rows]
            finally:
                self.store.check_unchanged()
        if self._encoding is not None:
            return self._encoding.decode(values)
        return values.view(self.dtype) if self.dtype.kind == "M" else values

"""Opening zarr stores, and reading their arrays through tensorstore or zarr-python."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.core.buffer.cpu import NDBuffer
from zarr.errors import ZarrUserWarning
from zarr.storage import FsspecStore, LocalStore

from streampca.errors import DataError, as_data_error
from streampca.location import Location
from streampca.remote_zarr import zarr_store
from streampca.sources.base import PART_BYTES
from streampca.sources.boxes import Fill, box_slices, chunk_grid
from streampca.sources.dense import Storage
from streampca.sources.formats import ZARR_MARKERS
from streampca.sources.ranges import transfer_bytes

_LIBRARY_BYTES = 2**24
_BYTES_PER_CHUNK_TASK = 2**13
_BYTES_PER_INDEX_ENTRY = 64
_TENSORSTORE_DETAILS = re.compile(r" \[(source locations|tensorstore_spec|os_error).*", re.S)

# Reading a codec that the specification lacks is nothing that the reader of a store can change.
warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr", ZarrUserWarning)


def translated(location: Location) -> AbstractContextManager[None]:
    def message(error: Exception) -> str:
        reason = _TENSORSTORE_DETAILS.sub("", location.explain(error))
        remedy = "It is damaged, incomplete or not a zarr store; copy or write it again."
        if location.is_remote and not isinstance(error, ValueError | RuntimeError):
            remedy = "Check the address, the credentials and the connection."
        return f"Cannot read {location.name}: {reason}. {remedy}"

    return as_data_error(message)


@contextmanager
def open_root(location: Location) -> Iterator[Any]:
    """The group or array at the root of a store. Errors within the block become DataError."""
    with translated(location):
        yield open_node(location, "")


def open_node(location: Location, path: str) -> Any:
    if is_zip(location):
        store = _zip_store(location, location.stamp())
    elif location.is_remote:
        store = zarr_store(location, read_only=True)
    else:
        store = LocalStore(location.address, read_only=True)
    # Consolidated metadata may be stale, but a web server cannot list a group without it.
    consolidated = None if location.is_web else False
    try:
        return zarr.open(store, path=path, mode="r", use_consolidated=consolidated)
    except FileNotFoundError:
        raise DataError(
            f"{location / path if path else location} has no zarr metadata (zarr.json, .zarray "
            "or .zgroup). It is incomplete or not a zarr store; copy or write it again."
        ) from None


def is_zip(location: Location) -> bool:
    return not location.name.rstrip("/").endswith(".zarr") and (
        location.size is not None or location.name.lower().endswith(".zip")
    )


# An archive's directory grows with its chunks, so it is not read again for each part.
@lru_cache(maxsize=8)
def _zip_store(location: Location, stamp: str) -> Any:
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from fsspec.implementations.zip import ZipFileSystem

    archive = ZipFileSystem(location.open())
    names = (name.rpartition("/") for name in archive.zip.namelist())
    folders = [folder for folder, _, base in names if base in ZARR_MARKERS]
    # Zipping a store's directory, rather than its contents, puts the root one level down.
    root = min(folders, key=len, default="")
    wrapped = AsyncFileSystemWrapper(archive, asynchronous=True)
    return FsspecStore(
        wrapped, read_only=True, path=root, allowed_exceptions=(FileNotFoundError, KeyError)
    )


@dataclass
class ZarrStorage(Storage):
    """`holder` is the store's location, or an open array that has none."""

    holder: Any
    path: str
    name: str
    shard_chunks: int
    tensorstore_driver: str | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...] = ()

    @contextmanager
    def open(self) -> Iterator[Fill]:
        location = self.holder if isinstance(self.holder, Location) else None
        with translated(Location(location.address if location else "", self.name)):
            if self.tensorstore_driver and (array := self._open_tensorstore()) is not None:
                yield partial(_fill_by_tensorstore, array)
                return
            array = open_node(location, self.path) if location else self.holder
            yield partial(self._fill, array)

    def working_bytes(self, box: tuple[int, ...]) -> int:
        count = math.prod(chunk_grid(box, self.chunks))
        chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        # All of a box's chunks may be in flight together: stored, decompressed and transposed,
        # on threads whose allocators keep what they free.
        total = count * (6 * chunk_bytes + _BYTES_PER_CHUNK_TASK)
        if isinstance(self.holder, Location):
            total += transfer_bytes(self.holder, min(count, 10) * chunk_bytes)
        return total + min(count, 10) * self.shard_chunks * _BYTES_PER_INDEX_ENTRY + _LIBRARY_BYTES

    def efficient_bytes(self, axis: int) -> int:
        if isinstance(self.holder, Location) and self.holder.is_remote:
            return PART_BYTES
        # Each read of a shard begins with its index.
        return max(2**21, self.shard_chunks * 256)

    def _open_tensorstore(self) -> Any:
        """None where it lacks one of the array's codecs."""
        import tensorstore

        directory = (self.holder / self.path).address.rstrip("/")
        spec = {
            "driver": self.tensorstore_driver,
            "kvstore": {"driver": "file", "path": f"{directory}/"},
        }
        try:
            return tensorstore.open(spec, read=True, context=_tensorstore_context()).result()
        except ValueError:
            return None

    def _fill(self, array: Any, corner: tuple[int, ...], out: Any) -> None:
        array.get_basic_selection(box_slices(corner, out.shape), out=NDBuffer(out))


@cache
def _tensorstore_context() -> Any:
    """One for all reads: a context's new threads nearly double the time of a part."""
    import tensorstore

    return tensorstore.Context()


def _fill_by_tensorstore(array: Any, corner: tuple[int, ...], out: NDArray[Any]) -> None:
    import tensorstore

    box = array[box_slices(corner, out.shape)].translate_to[0]
    tensorstore.array(out, copy=False, write=True).write(box).result()

"""An array in a .npz archive, read a stretch at a time whether or not it is compressed."""

from __future__ import annotations

import math
import struct
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from streampca.errors import DataError, StreamPCAError
from streampca.location import Location
from streampca.sources.boxes import bytes_of
from streampca.sources.ranges import open_ranges, transfer_bytes
from streampca.sources.scratch_copy import ScratchCopy
from streampca.sources.vectors import Vector

_INFLATED_AT_ONCE = 2**20
# An array this small is inflated again at each read, which spares a scratch file.
SMALL_BYTES = 2**22
_LOCAL_HEADER = struct.Struct("<26xHH")


@contextmanager
def open_archive(location: Location) -> Iterator[zipfile.ZipFile]:
    try:
        with location.open() as file, zipfile.ZipFile(file) as archive:
            yield archive
    except StreamPCAError:
        raise
    except Exception as error:  # zipfile, each codec and numpy's header parser have their own.
        raise DataError(
            f"Cannot read {location.name}: {location.explain(error)}. "
            "It is damaged, cut short or not a .npz file; copy or save it again."
        ) from None


def _member_bytes(location: Location, member: str, skip: int, step: int) -> Generator[bytes]:
    """zipfile tests the member's checksum as it reads the last piece."""
    with open_archive(location) as archive, archive.open(member) as stream:
        stream.read(skip)
        while data := stream.read(step):
            yield data


class ZippedArray(Vector):
    """Its values in stored order. A compressed one is inflated once, into a scratch file."""

    def __init__(
        self, location: Location, archive: zipfile.ZipFile, member: str, scratch: Path | None
    ) -> None:
        self._location, self._member = location, member
        info = archive.getinfo(member)
        with archive.open(info) as stream:
            major, _ = npy_format.read_magic(stream)
            v1, v2 = npy_format.read_array_header_1_0, npy_format.read_array_header_2_0
            self.shape, self.fortran, self.dtype = (v1 if major == 1 else v2)(stream)
            self._header_bytes = stream.tell()
        self.length = math.prod(self.shape)
        self._size = self.length * self.dtype.itemsize
        if not self.dtype.hasobject and self._header_bytes + self._size != info.file_size:
            raise ValueError(f"{member} is not of the size that its header gives")
        self.offset: int | None = None
        """Where its values lie in the file, if they are not compressed."""
        if info.compress_type == zipfile.ZIP_STORED and (file := archive.fp):
            file.seek(info.header_offset)
            extra = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
            self.offset = info.header_offset + _LOCAL_HEADER.size + extra + self._header_bytes
        if self.offset is None and self._size > SMALL_BYTES:
            self.scratch_bytes = self._size
        self._copy = ScratchCopy(scratch, location.name)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        first, count = start * self.dtype.itemsize, stop - start
        if self._size <= SMALL_BYTES:
            return np.frombuffer(b"".join(self._bytes(SMALL_BYTES)), self.dtype)[start:stop]
        if self.offset is None:
            return self._inflated(first, count)
        values = np.empty(count, self.dtype)
        with open_ranges(self._location) as read:
            read([self.offset + first], [values.nbytes], bytes_of(values))
        return values

    def pieces(self, size: int) -> Iterator[NDArray[Any]]:
        return (np.frombuffer(data, self.dtype) for data in self._bytes(size * self.dtype.itemsize))

    def working_bytes(self, count: int) -> int:
        if self._size <= SMALL_BYTES:
            return 4 * self._size + 2**17
        return 4 * _INFLATED_AT_ONCE + transfer_bytes(self._location, count * self.dtype.itemsize)

    def _bytes(self, step: int) -> Generator[bytes]:
        # Not a generator method: kept in the scratch file's state, it would keep both alive.
        return _member_bytes(self._location, self._member, self._header_bytes, step)

    def _inflated(self, first: int, count: int) -> NDArray[Any]:
        """Inflates no further than it must, so that other threads work on the rows before."""
        file = self._copy.file()
        with file.lock:
            pieces, done = file.state or (self._bytes(_INFLATED_AT_ONCE), 0)
            # After a failure the next caller starts again, and meets the same error.
            file.state = None
            while done < first + count * self.dtype.itemsize:
                if (piece := next(pieces, None)) is None:
                    raise DataError(f"{self._location.name} is cut short. Copy or save it again.")
                file.write(done, np.frombuffer(piece, np.uint8))
                done += len(piece)
            if done == self._size:
                pieces.close()
            file.state = pieces, done
        return file.read(first, count, self.dtype)

"""A local path or an fsspec URL, which can be shown without its credentials."""

from __future__ import annotations

import io
import os
import re
import stat
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import IO, Any, TypeVar

import xxhash

from streampca.errors import DataError, StreamPCAError, require
from streampca.retrying import retried

T = TypeVar("T")

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
_USER_INFO = re.compile(r"(?<=://)[^\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")
_SECRETS = re.compile(r"(?<=://)([^\s]*)@|\?([^\s]*=[^\s]*)")
# What file systems call the facts that change when a file is written again.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "last_modified", "Last-Modified", "created")
# One request brings a remote file's signature and header, and all of a small file.
_HEAD_BYTES = 2**18
_last_head = threading.local()


def redact(text: str) -> str:
    """Text without the user names, passwords and signed queries of the URLs in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


@dataclass(frozen=True, repr=False, slots=True)
class Location:
    """`address` opens the file from any process; `name` is what messages and stores may show.

    A file that came from a listing has `size` and `version`, which spare a request each.
    """

    address: str
    name: str
    size: int | None = field(default=None, compare=False)
    version: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, given: str | os.PathLike[str]) -> Location:
        text = os.fspath(given).removeprefix("file://")
        if _URL.match(text):
            return cls(text, redact(text))
        return cls(str(Path(text).expanduser().absolute()), text)

    def __repr__(self) -> str:
        return self.name

    def __truediv__(self, child: str) -> Location:
        return Location(f"{self.address.rstrip('/')}/{child}", f"{self.name.rstrip('/')}/{child}")

    @property
    def is_remote(self) -> bool:
        return _URL.match(self.address) is not None

    @property
    def is_web(self) -> bool:
        return self.address.startswith(("http://", "https://"))

    @property
    def path(self) -> Path | None:
        """The local path; None for a URL."""
        return None if self.is_remote else Path(self.address)

    def listed(self, details: Mapping[str, Any]) -> Location:
        """This file, with what an fsspec listing says of it."""
        return replace(self, size=details.get("size"), version=_version(details))

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        from fsspec.core import url_to_fs

        if self.address.startswith(("s3://", "s3a://")):
            require("s3fs", "s3", f"Reaching {self.name}")
        try:
            found = url_to_fs(self.address)
            # A cached listing would hide what other processes have written since.
            if found[0].async_impl:
                found = url_to_fs(self.address, use_listings_cache=False)
            return found
        except Exception as error:
            raise DataError(f"Cannot reach {self.name}: {self.explain(error)}") from None

    def explain(self, error: BaseException) -> str:
        """A library's error as a message may show it."""
        if isinstance(error, FileNotFoundError):
            return "it does not exist"
        text = redact(getattr(error, "strerror", None) or str(error) or type(error).__name__)
        for match in _SECRETS.finditer(self.address if self.is_remote else ""):
            # Libraries also quote an address without its scheme.
            text = text.replace(match[0], "").replace(match[1] or match[2], "")
        return text.rstrip(".")

    def ask(self, call: Callable[[Any, str], T]) -> T:
        """`call(filesystem, path)`, tried again after errors that may pass."""
        filesystem, inner = self.filesystem()
        try:
            return retried(lambda: call(filesystem, inner))
        except StreamPCAError:
            raise
        except Exception as error:  # Each file system has errors of its own.
            raise DataError(
                f"Cannot read {self.name}: {self.explain(error)}. "
                "Check the address, the credentials and the connection."
            ) from None

    def fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """Byte ranges of a remote file, requested side by side."""

        def request(filesystem: Any, inner: str) -> list[bytes]:
            pieces = filesystem.cat_ranges([inner] * len(starts), list(starts), list(stops))
            for i, (start, stop) in enumerate(zip(starts, stops, strict=True)):
                if isinstance(pieces[i], Exception):
                    raise pieces[i]
                if len(pieces[i]) == self.size:  # A plain web server sends the whole file.
                    pieces[i] = pieces[i][start:stop]
                if len(pieces[i]) != stop - start:
                    raise OSError("it sent another number of bytes than was asked for")
            return pieces

        return self.ask(request)

    def byte_count(self) -> int:
        if not self.is_remote:
            return os.stat(self.address).st_size  # noqa: PTH116 (pathlib triples the cost)
        size = self.size
        if size is None:
            size = self.ask(lambda filesystem, inner: filesystem.size(inner))
        if size is None:
            raise DataError(f"The server of {self.name} does not give its size. Download it first.")
        return size

    def open(self) -> IO[bytes]:
        """A seekable binary file. Remote reads are retried, and fail with DataError."""
        if self.is_remote:
            return io.BufferedReader(_RemoteFile(self), _HEAD_BYTES)
        try:
            return open(self.address, "rb")  # noqa: PTH123
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {self.explain(error)}.") from None

    def head(self, count: int) -> bytes:
        """The first bytes. For thousands of small files, `open` would cost twice as much."""
        if self.is_remote:
            return _RemoteFile(self).read(count) or b""
        try:
            descriptor = os.open(self.address, os.O_RDONLY)
            try:
                return os.read(descriptor, count)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise DataError(f"Cannot read {self.name}: {self.explain(error)}.") from None

    def exists(self) -> bool:
        if path := self.path:
            return path.exists()
        return self.size is not None or bool(self.ask(lambda fs, inner: fs.exists(inner)))

    def is_directory(self) -> bool:
        if self.size is not None:
            return False
        if not self.is_remote:
            return os.path.isdir(self.address)  # noqa: PTH112
        return bool(self.ask(lambda filesystem, inner: filesystem.isdir(inner)))

    def stamp(self) -> str:
        """A digest of metadata that changes whenever the file, or one in the directory, does.

        A remote file that came from a listing is stamped as it was when listed.
        """
        digest = xxhash.xxh3_128(os.fsencode(self.name if self.is_remote else self.address))
        if path := self.path:
            statuses = [path.stat()]
            if stat.S_ISDIR(statuses[0].st_mode):
                statuses = list(_statuses_under(self.address))
            versions = [f"{s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for s in statuses]
        elif self.version is not None:
            versions = [self.version]
        else:
            self.filesystem()[0].invalidate_cache()
            found = self.ask(lambda filesystem, inner: filesystem.find(inner, detail=True))
            versions = [_version(found[name]) for name in sorted(found)]
        digest.update(";".join(versions).encode())
        return digest.hexdigest()


def _statuses_under(folder: str) -> Iterator[os.stat_result]:
    """pathlib would take five times as long over a zarr store's chunks."""
    with os.scandir(folder) as entries:
        ordered = sorted(entries, key=attrgetter("name"))
    for entry in ordered:
        yield entry.stat()
        if entry.is_dir(follow_symlinks=False):
            yield from _statuses_under(entry.path)


def _version(details: Mapping[str, Any]) -> str:
    return " ".join(str(details[key]) for key in ("size", *_VERSION_KEYS) if key in details)


class _RemoteFile(io.RawIOBase):
    def __init__(self, location: Location) -> None:
        self.location = location
        self.size = location.byte_count()
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readall(self) -> bytes:
        return self._take(self.size)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self._take(len(target))
        target[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        start, stop = self.position, min(self.position + count, self.size)
        if stop <= start:
            return b""
        self.position = stop
        if stop > _HEAD_BYTES:
            return self.location.fetch([start], [stop])[0]
        # Telling a file's format and reading its header open it in turn, on one thread.
        if getattr(_last_head, "of", None) is not self.location:
            _last_head.data = self.location.fetch([0], [min(self.size, _HEAD_BYTES)])[0]
            _last_head.of = self.location
        return _last_head.data[start:stop]

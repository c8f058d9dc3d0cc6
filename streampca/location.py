"""A local path or an fsspec URL, which can be shown without its credentials."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import xxhash

from streampca.errors import DataError, require

_URL = re.compile(r"[A-Za-z][\w+.-]+(://|::)")
_USER_INFO = re.compile(r"(?<=://)[^\s]*@")
_QUERY = re.compile(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*")


def redact(text: str) -> str:
    """Text without the user names, passwords and signed queries of the URLs in it."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


@dataclass(frozen=True, repr=False)
class Location:
    """`address` opens the file from any process; `name` is what messages and stores may show."""

    address: str
    name: str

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
    def path(self) -> Path | None:
        """The local path; None for a URL."""
        return None if _URL.match(self.address) else Path(self.address)

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec file system, and the path within it."""
        from fsspec.core import url_to_fs

        if self.address.startswith(("s3://", "s3a://")):
            require("s3fs", "s3", f"Reaching {self.name}")
        try:
            return url_to_fs(self.address)
        except (ImportError, ValueError) as error:
            raise DataError(f"Cannot reach {self.name}: {redact(str(error))}") from None

    def open(self) -> IO[bytes]:
        if path := self.path:
            return path.open("rb")
        filesystem, inner = self.filesystem()
        return filesystem.open(inner, "rb")

    def exists(self) -> bool:
        if path := self.path:
            return path.exists()
        filesystem, inner = self.filesystem()
        return bool(filesystem.exists(inner))

    def is_directory(self) -> bool:
        if path := self.path:
            return path.is_dir()
        filesystem, inner = self.filesystem()
        return bool(filesystem.isdir(inner))

    def stamp(self) -> str:
        """A digest of metadata that changes whenever the file, or one in the directory, does."""
        digest = xxhash.xxh3_128(os.fsencode(self.address if self.path else self.name))
        if path := self.path:
            for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
                status = file.stat()
                digest.update(b"%d %d %d;" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        else:
            filesystem, inner = self.filesystem()
            filesystem.invalidate_cache()
            for _, details in sorted(filesystem.find(inner, detail=True).items()):
                digest.update(str(sorted(details.items())).encode())
        return digest.hexdigest()

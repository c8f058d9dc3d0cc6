"""The keys under a prefix of an object store. Passing errors are tried again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from streampca.errors import OutputError
from streampca.location import Location
from streampca.retrying import retried

T = TypeVar("T")
_REQUESTS_AT_ONCE = 16
# Each holds a chunk in memory.
_UPLOADS_AT_ONCE = 4


class Objects:
    """Keys are relative to `root`, and folders end in a slash."""

    def __init__(self, root: Location) -> None:
        self.root = root
        self._filesystem, inner = root.filesystem()
        self._prefix = inner.rstrip("/") + "/"

    def sizes(self, folder: str) -> dict[str, int]:
        """Of all keys under the folder, named relative to it."""
        prefix = self._prefix + folder
        found = self._ask(self._filesystem.find, prefix, detail=True, absent={})
        return {
            name.removeprefix(prefix): details["size"]
            for name, details in found.items()
            if details["type"] == "file" and name.startswith(prefix) and not name.endswith("/")
        }

    def children(self) -> set[str]:
        """The names at the top. An object at the root itself is called "."."""
        entries = self._ask(self._filesystem.ls, self._prefix[:-1], detail=True, absent=[])
        names = (
            "." if entry["name"] == self._prefix[:-1] else entry["name"].removeprefix(self._prefix)
            for entry in entries
            if entry["type"] == "file" or entry["name"] != self._prefix[:-1]
        )
        return {name.rstrip("/") for name in names} - {""}

    def read(self, key: str) -> bytes | None:
        return self._ask(self._filesystem.cat_file, self._prefix + key, absent=b"") or None

    def write(self, key: str, data: bytes) -> None:
        self._ask(self._filesystem.pipe_file, self._prefix + key, data)

    def upload(self, source: Path, folder: str) -> list[str]:
        """Returns the keys, relative to the folder."""
        keys = [str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()]
        _for_each(
            lambda key: self.write(folder + key, (source / key).read_bytes()),
            keys,
            _UPLOADS_AT_ONCE,
        )
        return keys

    def copy(self, sources: Mapping[str, str], guard: Callable[[], None]) -> None:
        """Each key from its source, within the server. `guard` is called before each request."""

        def copy_one(key: str) -> None:
            guard()
            self._ask(self._filesystem.cp_file, self._prefix + sources[key], self._prefix + key)

        _for_each(copy_one, sources)

    def remove(self, keys: Iterable[str], guard: Callable[[], None] = lambda: None) -> None:
        # One by one, since a bulk removal does not report the keys at which it failed.
        def remove_one(key: str) -> None:
            guard()
            self._ask(self._filesystem.rm_file, self._prefix + key, absent=False)

        _for_each(remove_one, keys)

    def _ask(self, request: Callable[..., T], *args: Any, absent: Any = None, **options: Any) -> T:
        """`absent`, if given, is the answer where nothing is there."""
        try:
            return retried(lambda: request(*args, **options))
        except Exception as error:  # Each file system has errors of its own.
            if isinstance(error, FileNotFoundError) and absent is not None:
                return absent
            raise OutputError(
                f"Cannot write {self.root.name}: {self.root.explain(error)}. "
                "Check the bucket, the credentials and the connection."
            ) from None


def _for_each(
    action: Callable[[str], None], keys: Iterable[str], most: int = _REQUESTS_AT_ONCE
) -> None:
    """On failure, no request is still under way when this returns."""
    pool = ThreadPoolExecutor(most)
    try:
        list(pool.map(action, keys))
    finally:
        pool.shutdown(cancel_futures=True)

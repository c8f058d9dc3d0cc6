"""An output that is one file, which appears whole or not at all."""

from __future__ import annotations

import io
import posixpath
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from streampca.errors import OutputError, StreamPCAError
from streampca.location import Location
from streampca.store.disk import sync
from streampca.store.read import root_attribute
from streampca.store.workspace import HeldDirectory, workspace_path

Writer = Callable[[IO[bytes]], object]


def check_file_output(output: Location, store: Location | None) -> None:
    """Refuse an output that would change a store. Changes nothing."""
    try:
        if output.is_web:
            raise OutputError(f"{output.name} cannot be written. Give a path or a bucket's URL.")
        if path := output.path:
            inside = any(root_attribute(Location.of(p)) for p in path.resolve().parents)
            is_other = path.exists() and not path.is_file()
        else:
            inside = store is not None and _key(output).startswith(_key(store) + "/")
            is_other = output.is_directory()
    except OSError as error:
        raise _unwritable(output, error) from None
    if inside:
        raise OutputError(
            f"The output {output.name} lies inside a store. "
            "A store is never written to; choose another output."
        )
    if is_other:
        raise OutputError(f"{output.name} exists and is not a file. Choose another output.")


def write_file(output: Location, write: Writer, *, overwrite: bool) -> bool:
    """False if the output already held those very bytes, so that a job can be repeated."""
    try:
        if not overwrite and output.exists():
            _check_same(output, write)
            return False
        if path := output.path:
            _write_local(path.resolve(), output.name, write)
        else:
            _write_remote(output, write)
    except (StreamPCAError, MemoryError):
        raise
    except Exception as error:
        # Each remote file system has errors of its own.
        if not (output.is_remote or isinstance(error, OSError)):
            raise
        raise _unwritable(output, error) from None
    return True


def _write_local(target: Path, name: str, write: Writer) -> None:
    with ExitStack() as cleanup:
        held = HeldDirectory(workspace_path(target.parent, target.name), name)
        cleanup.callback(held.release)
        cleanup.callback(held.clear)
        staged = held.begin("file") / "unfinished"
        with staged.open("wb") as file:
            write(file)
        sync(staged)
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
        sync(target.parent)


def _write_remote(output: Location, write: Writer) -> None:
    filesystem, inner = output.filesystem()
    file = filesystem.open(inner, "wb", autocommit=False)
    try:
        write(file)
        file.close()
        file.commit()
    except BaseException:
        # Closed first, or its finaliser would begin the upload again.
        for step in (file.close, file.discard):
            with suppress(Exception):
                step()
        raise


def _check_same(output: Location, write: Writer) -> None:
    refusal = OutputError(
        f"{output.name} exists, with other contents. "
        "Choose another output, or pass --overwrite to replace it."
    )
    with output.open() as existing:
        comparer: Any = _Comparer(existing, refusal)
        write(comparer)
        if comparer.differs or existing.read(1):
            raise refusal


class _Comparer(io.RawIOBase):
    """Takes a file's bytes, and stops its writer at the first that differ from those there."""

    def __init__(self, existing: IO[bytes], refusal: OutputError) -> None:
        self._existing, self._refusal, self.differs = existing, refusal, False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        # Raised once, so that the writer can still close.
        if not self.differs and self._existing.read(len(data)) != data:
            self.differs = True
            raise self._refusal
        return len(data)


def _key(location: Location) -> str:
    filesystem, inner = location.filesystem()
    return filesystem.unstrip_protocol(posixpath.normpath(inner))


def _unwritable(output: Location, error: Exception) -> OutputError:
    return OutputError(
        f"Cannot write {output.name}: {output.explain(error)}. "
        "Check the place, its permissions and its free space."
    )

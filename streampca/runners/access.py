"""Whether a worker sees the inputs and the folders that the client sees."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import xxhash

from streampca.errors import ClusterError, DataError
from streampca.location import Location

# A sample tells whether a file system is shared; all inputs on all workers would swamp it.
_INPUTS_CHECKED = 16
_FILES_CHECKED = 16
_HEAD_BYTES = 4096
_TOKEN = "workers.token"


@dataclass(frozen=True)
class Access:
    """Inputs with their marks as the client took them, and folders that hold `token`."""

    inputs: Sequence[tuple[Location, str | None]] = ()
    folders: Sequence[Location] = ()
    token: bytes = b""

    def check(self, worker: str) -> None:
        for location, mark in self.inputs:
            if (found := _mark(location)) is None:
                raise ClusterError(
                    f"The worker {worker} cannot read the input {_shown(location)}. Put it where "
                    "every worker has it at that path, or give the workers the credentials."
                )
            if found != mark:
                raise ClusterError(
                    f"The worker {worker} finds other data at {_shown(location)} than this machine "
                    "did. Put the input on storage that all share, with nothing writing to it."
                )
        for folder in self.folders:
            if not self._shares(folder):
                raise ClusterError(
                    f"The worker {worker} cannot write to this machine's {_shown(folder)}. "
                    "Put the output, and --scratch, on storage that every worker shares."
                )

    def _shares(self, folder: Location) -> bool:
        try:
            with (folder / _TOKEN).open() as file:
                token = file.read()
        except (OSError, DataError):
            return False
        return token == self.token and (folder.is_remote or os.access(folder.address, os.W_OK))


@contextmanager
def marked(inputs: Sequence[Location], folders: Sequence[Location]) -> Iterator[Access]:
    """The token stays in the folders throughout, for workers that join later."""
    sample = [*inputs[: -1 : len(inputs) // _INPUTS_CHECKED + 1], *inputs[-1:]]
    token = uuid.uuid4().hex.encode()
    with ExitStack() as written:
        for folder in folders:
            filesystem, path = (folder / _TOKEN).filesystem()
            filesystem.pipe_file(path, token)
            written.callback(_remove, folder / _TOKEN)
        yield Access([(location, _mark(location)) for location in sample], folders, token)


def _remove(location: Location) -> None:
    with suppress(FileNotFoundError):
        filesystem, path = location.filesystem()
        filesystem.rm_file(path)


def _shown(location: Location) -> str:
    return location.name if location.is_remote else location.address


def _mark(location: Location) -> str | None:
    """Alike on every machine that has the same file; None where it cannot be read."""
    try:
        if location.is_remote:
            # Without what a listing said of it, so that the store is really asked.
            return "" if Location(location.address, location.name).exists() else None
        digest = xxhash.xxh3_64()
        for path in islice(_files(Path(location.address)), _FILES_CHECKED):
            with path.open("rb") as file:
                status = os.fstat(file.fileno())
                digest.update(b"%d %d " % (status.st_size, status.st_mtime))
                digest.update(file.read(_HEAD_BYTES))
        return digest.hexdigest()
    except (OSError, DataError):
        return None


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for name in sorted(os.listdir(path), reverse=True):  # noqa: PTH208 (there may be millions)
            yield from _files(path / name)
    else:
        yield path

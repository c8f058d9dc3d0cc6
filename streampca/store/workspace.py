"""A local directory that one live job holds, for its checkpoints and unfinished files."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import time
import uuid
from contextlib import suppress
from pathlib import Path

from streampca.errors import OutputError

_SUFFIX = ".streampca"
_SECONDS_UNTIL_ABANDONED = 14 * 86400


def workspace_path(parent: Path, name: str) -> Path:
    return parent / f".{name}{_SUFFIX}"


def another_job(output_name: str) -> OutputError:
    return OutputError(
        f"Another job is writing {output_name}. Wait for it to end, or choose another output."
    )


class HeldDirectory:
    """The lock is the kernel's, so it ends with its process and a dead job blocks nothing."""

    def __init__(self, path: Path, output_name: str, *, private: bool = False) -> None:
        self.path = path
        lock = path / "lock"
        while True:
            path.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
            # A job that is just ending may remove the directory, or the file that was opened.
            with suppress(FileNotFoundError):
                if path.parent.stat().st_mode & stat.S_ISVTX and not _is_ours(path):
                    raise OutputError(
                        f"{path} is not this user's own folder. "
                        "Remove it, or choose another output or --scratch."
                    )
                self._lock = lock.open("a+")
                try:
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self._lock.close()
                    raise another_job(output_name) from None
                if os.path.samestat(os.fstat(self._lock.fileno()), lock.stat()):
                    return
                self._lock.close()

    def token(self) -> str:
        """The same for all jobs that hold this directory in turn, and for no others."""
        self._lock.seek(0)
        if not (token := self._lock.read()).isalnum():
            self._lock.truncate(0)
            self._lock.write(token := uuid.uuid4().hex[:16])
            self._lock.flush()
        return token

    def begin(self, key: str) -> Path:
        """The folder of the job with this key. What any other job left is removed."""
        folder = self.path / f"job-{key}"
        self.clear(but=folder)
        folder.mkdir(exist_ok=True)
        os.utime(self.path)
        _sweep(self.path.parent)
        return folder

    def clear(self, but: Path | None = None) -> None:
        for folder in list(self.path.glob("job-*")):
            if folder != but:
                self.discard(folder)

    def discard(self, folder: Path) -> None:
        """Renamed first, so that no later run takes up what is half removed."""
        # A full disk may have no room even for a name.
        with suppress(OSError):
            folder = folder.rename(self.path / f"job-{uuid.uuid4().hex}")
        shutil.rmtree(folder, ignore_errors=True)

    def release(self) -> None:
        """The directory goes too, if nothing is left in it."""
        with suppress(OSError):
            if [entry.name for entry in self.path.iterdir()] == ["lock"]:
                (self.path / "lock").unlink()
                self.path.rmdir()
        self._lock.close()


def _is_ours(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()


def _sweep(parent: Path) -> None:
    """Remove the work of dead jobs with other outputs, which nobody came back to resume."""
    for path in parent.glob(f".*{_SUFFIX}"):
        with suppress(OSError, OutputError):
            if not _is_ours(path) or not (path / "lock").exists():
                continue
            # Each checkpoint renews the time of its job's folder.
            touched = max(entry.stat().st_mtime for entry in (path, *path.iterdir()))
            if time.time() - touched > _SECONDS_UNTIL_ABANDONED:
                held = HeldDirectory(path, path.name)
                held.clear()
                held.release()

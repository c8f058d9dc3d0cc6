"""A local directory that one live job holds, for its checkpoints and unfinished files."""

from __future__ import annotations

import fcntl
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from streampca.errors import BudgetError, OutputError
from streampca.parsing import format_size

_SYNCS_AT_ONCE = 16


class HeldDirectory:
    """The lock is the kernel's, so it ends with its process and a dead job blocks nothing."""

    def __init__(self, path: Path, output_name: str) -> None:
        self.path = path
        lock = path / "lock"
        while True:
            path.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                self._lock = lock.open("a")
                try:
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    self._lock.close()
                    raise OutputError(
                        f"Another job is writing {output_name}. "
                        "Wait for it to end, or choose another output."
                    ) from None
                # A job that was just ending may have removed the file that was opened.
                if os.path.samestat(os.fstat(self._lock.fileno()), lock.stat()):
                    return
                self._lock.close()

    def begin(self, key: str) -> Path:
        """The folder of the job with this key. What any other job left is removed."""
        for stale in self.path.glob("job-*"):
            if stale.name != f"job-{key}":
                shutil.rmtree(stale)
        folder = self.path / f"job-{key}"
        folder.mkdir(exist_ok=True)
        return folder

    def release(self) -> None:
        """The directory goes too, if nothing is left in it."""
        with suppress(OSError):
            if [entry.name for entry in self.path.iterdir()] == ["lock"]:
                (self.path / "lock").unlink()
                self.path.rmdir()
        self._lock.close()


class Syncer:
    """Forces files to disk, each version of a file once."""

    def __init__(self) -> None:
        self._synced_before = 0

    def __call__(self, *roots: Path) -> None:
        marker = roots[0] / ".synced"
        marker.touch()
        # By the file system's own clock, which may be coarse or another machine's.
        now = marker.stat().st_mtime_ns
        marker.unlink()
        folders = [(Path(folder), files) for root in roots for folder, _, files in os.walk(root)]
        paths = [folder / name for folder, files in folders for name in (*files, ".")]
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(self._sync_if_new, paths))
        self._synced_before = now

    def _sync_if_new(self, path: Path) -> None:
        # A task that is still running may rename its temporary file meanwhile.
        with suppress(FileNotFoundError):
            if path.stat().st_ctime_ns >= self._synced_before:
                sync(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def tree_bytes(root: Path) -> int:
    return sum(Path(folder, n).stat().st_size for folder, _, names in os.walk(root) for n in names)


def check_room(needs: list[tuple[Path, int, str]]) -> None:
    """Each entry is a folder that need not exist yet, its bytes, and a remedy."""
    by_device: dict[int, int] = {}
    for folder, size, remedy in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        device = existing.stat().st_dev
        by_device[device] = by_device.get(device, 0) + size
        if by_device[device] > (free := shutil.disk_usage(existing).free):
            raise BudgetError(
                f"The job needs {format_size(by_device[device])} of disk in {existing}, which has "
                f"{format_size(free)} free. Free some space, or {remedy}."
            )

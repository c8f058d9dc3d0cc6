"""Room on a local disk, and forcing files onto it."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from streampca.errors import BudgetError
from streampca.parsing import format_size

_SYNCS_AT_ONCE = 8


class Syncer:
    """Forces the files under a folder to disk, each version of a file once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._synced_before = 0

    def __call__(self) -> None:
        os.utime(self._root)
        # By the file system's own clock, which may be coarse or another machine's.
        now = self._root.stat().st_mtime_ns
        new = [
            path
            for folder, _, files in os.walk(self._root)
            for path in (folder, *(f"{folder}/{name}" for name in files))
            if (status := _status(path)) and status.st_ctime_ns >= self._synced_before
        ]
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
            list(pool.map(sync, new))
        self._synced_before = now


def sync(path: str | Path) -> None:
    """Passes over a temporary file that is gone, and a folder that cannot be synced."""
    with suppress(FileNotFoundError, PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EROFS):
                raise
        finally:
            os.close(descriptor)


def file_bytes(paths: Iterable[Path]) -> int:
    """Of the files at or under these paths."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(status.st_size for status in map(_status, files) if status)


def check_room(needs: list[tuple[Path, int, str]]) -> None:
    """Each entry is a folder that need not exist yet, its bytes, and a remedy."""
    by_device: dict[int, int] = {}
    for folder, size, remedy in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        device = existing.stat().st_dev
        by_device[device] = by_device.get(device, 0) + max(0, size)
        if by_device[device] > (free := shutil.disk_usage(existing).free):
            raise BudgetError(
                f"The job needs {format_size(by_device[device])} of disk in {existing}, which has "
                f"{format_size(free)} free. Free some space, or {remedy}."
            )


def _status(path: str | Path) -> os.stat_result | None:
    """None for a temporary file that a running task has renamed meanwhile."""
    try:
        return os.stat(path)  # noqa: PTH116 (pathlib triples the cost)
    except FileNotFoundError:
        return None

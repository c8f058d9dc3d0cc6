"""An input's copy in a better layout, which each process makes once and its threads share."""

from __future__ import annotations

import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import BudgetError

# Enough for every thread to be in a different input, and well below the limit on open files.
_MOST_KEPT = min(2 * (os.cpu_count() or 1) + 4, 256)

# Kept by token, because each task on a cluster may unpickle a source of its own.
_files: dict[str, ScratchFile] = {}
_files_lock = threading.Lock()


class ScratchFile:
    """An unlinked file. Its owner keeps what it knows of the contents in `state`, under `lock`."""

    def __init__(self, directory: Path | None, name: str) -> None:
        self.lock = threading.Lock()
        self.state: Any = None
        self._directory, self._name = directory or Path(tempfile.gettempdir()), name
        with self._disk():
            self._directory.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self._directory, buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def write(self, offset: int, values: NDArray[Any]) -> None:
        left = values.view(np.uint8)
        with self._disk():
            while len(left):
                done = os.pwrite(self._file.fileno(), left.data, offset)
                left, offset = left[done:], offset + done

    def read(self, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        with self._disk():
            data = os.pread(self._file.fileno(), count * dtype.itemsize, offset)
        return np.frombuffer(data, dtype, count)

    def mapped(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """An array whose pages are read as they are touched. Changes to it stay private."""
        with self.lock, self._disk():
            return np.asarray(np.memmap(self._file, dtype, "c", offset, shape))

    @contextmanager
    def _disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BudgetError(
                f"Cannot keep a working copy of {self._name} in {self._directory}: "
                f"{error.strerror}. Give --scratch a directory with more room."
            ) from error


class ScratchCopy:
    """A picklable claim to a ScratchFile. An evicted file comes back empty, to be filled again."""

    def __init__(self, directory: Path | None, name: str) -> None:
        self._directory, self._name, self._token = directory, name, uuid.uuid4().hex
        weakref.finalize(self, _files.pop, self._token, None)

    def file(self) -> ScratchFile:
        with _files_lock:
            file = _files.pop(self._token, None) or ScratchFile(self._directory, self._name)
            _files[self._token] = file
            for token in list(_files)[:-_MOST_KEPT]:
                _files.pop(token, None)
            return file

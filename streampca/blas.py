"""How many threads BLAS may use."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy  # noqa: F401 (it loads the BLAS that does the work)
from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """BLAS has one thread count for the process, so the last job to leave restores it."""

    def __init__(self) -> None:
        # Found now, since the search takes longer with each library that a reader loads.
        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock = threading.Lock()
        self._limiters: list[Any] = []
        self._users = 0

    @property
    def allowed(self) -> int:
        """Also how many cores a task may use for products that BLAS does not do."""
        return min((library.num_threads for library in self._libraries.lib_controllers), default=1)

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with self._lock:
            self._limiters.append(self._libraries.limit(limits=min(threads, self.allowed)))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limiters[0].restore_original_limits()
                    self._limiters.clear()


blas_threads = _BlasLimit()

"""How many threads BLAS may use."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _BlasLimit:
    """BLAS has one thread count for the process, so the last job to leave restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._limiters: list[Any] = []
        self._users = 0

    @property
    def is_ready(self) -> bool:
        """The first use takes milliseconds to find the libraries, more than a small job lasts."""
        return _blas_libraries.cache_info().currsize > 0

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with self._lock:
            libraries = _blas_libraries()
            threads = min(
                [threads, *(library.num_threads for library in libraries.lib_controllers)]
            )
            self._limiters.append(libraries.limit(limits=threads))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limiters[0].restore_original_limits()
                    self._limiters.clear()


@cache
def _blas_libraries() -> ThreadpoolController:
    # numpy's BLAS, which does the work, is loaded by now.
    return ThreadpoolController().select(user_api="blas")


blas_threads = _BlasLimit()

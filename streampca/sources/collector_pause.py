"""Keeps h5py and fsspec from waiting for each other.

h5py holds its global lock while it waits for fsspec's event loop to fetch bytes. If the garbage
collector then runs on the loop's thread and frees any h5py object, that thread waits for the
lock, and neither wakes. So while remote HDF5 is open, only the threads that read it collect.
"""

from __future__ import annotations

import asyncio
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()
_holders = 0
_was_enabled = False


@contextmanager
def collector_paused() -> Iterator[None]:
    from fsspec.asyn import get_loop, sync

    global _holders, _was_enabled
    with _lock:
        if not _holders:
            _was_enabled = gc.isenabled()
            gc.disable()
        _holders += 1
    try:
        # Outlast a collection that had already begun there.
        sync(get_loop(), asyncio.sleep, 0)
        yield
    finally:
        with _lock:
            _holders -= 1
            if _was_enabled and not _holders:
                gc.enable()
        if _was_enabled and _holders:
            gc.collect(1)

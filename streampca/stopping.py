"""Ctrl-C and SIGTERM, for a process that is the command line's own.

A job may be killed at any moment without harm, so unwinding is a courtesy that gets little time.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_UNWIND = 3.0


class Stopped(KeyboardInterrupt):
    """The argument is the signal's number."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raises Stopped, whatever a library has made of the interruption on its way out."""
    # A shell tells a background job to ignore Ctrl-C.
    before = {n: h for n in _SIGNALS if (h := signal.getsignal(n)) is not signal.SIG_IGN}
    received: list[int] = []
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    watchdog = threading.Thread(target=_watch, args=(reader, received), daemon=True)
    watchdog.start()
    wakeup = signal.set_wakeup_fd(writer)
    try:
        for number in before:
            signal.signal(number, _stop)
        yield
    except BaseException:
        if received:
            raise Stopped(received[0]) from None
        raise
    finally:
        signal.set_wakeup_fd(wakeup)
        os.close(writer)
        for number, handler in before.items():
            if signal.getsignal(number) is _stop:
                signal.signal(number, handler)


@contextmanager
def killable() -> Iterator[None]:
    """For a long call that holds the GIL, during which only the kernel can act on a signal."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [n for n in _SIGNALS if is_main and signal.getsignal(n) is _stop]
    for number in ours:
        signal.signal(number, signal.SIG_DFL)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, _stop)


def _stop(number: int, frame: Any) -> None:
    # A second signal ends the process at once.
    for other in _SIGNALS:
        if signal.getsignal(other) is _stop:
            signal.signal(other, signal.SIG_DFL)
    raise Stopped(number)


def _watch(reader: int, received: list[int]) -> None:
    """Hears of a signal even while the main thread is within a library."""
    with open(reader, "rb", buffering=0) as numbers:
        while number := numbers.read(1):
            if number[0] in _SIGNALS:
                received.append(number[0])
                time.sleep(_SECONDS_TO_UNWIND)
                os._exit(128 + number[0])

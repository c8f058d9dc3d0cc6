"""Which failed requests to a remote file system are tried again, and when."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

from streampca.errors import StreamPCAError

T = TypeVar("T")
_RETRY_PAUSES = (0.1, 0.5, 2.0)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, ValueError, NotImplementedError)


def retry_pause(error: Exception, attempt: int) -> float | None:
    """How long to wait after a failed request, counting from 0; None to give up."""
    is_hopeless = isinstance(error, _LASTING) or attempt >= len(_RETRY_PAUSES)
    return None if is_hopeless else _RETRY_PAUSES[attempt]


def retried(request: Callable[[], T]) -> T:
    """The request's answer, after as many tries as `retry_pause` allows, or its last error."""
    attempt = 0
    while True:
        try:
            return request()
        except StreamPCAError:
            raise
        except Exception as error:
            if (pause := retry_pause(error, attempt)) is None:
                raise
        time.sleep(pause)
        attempt += 1

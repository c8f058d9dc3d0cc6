"""A zarr store at a URL, whose requests are tried again after errors that may pass."""

from __future__ import annotations

import asyncio
import itertools
from typing import Any

from zarr.storage import FsspecStore

from streampca.location import Location
from streampca.retrying import retry_pause

_ZARR_REQUESTS = ("_cat_file", "_pipe_file", "_rm", "_exists", "_info", "_ls", "_find")


def zarr_store(location: Location, *, read_only: bool) -> FsspecStore:
    options = {"use_listings_cache": False} if location.filesystem()[0].async_impl else {}
    store = FsspecStore.from_url(location.address, options, read_only=read_only)
    store.fs = _Retrying(store.fs)
    return store


class _Retrying:
    """An asynchronous file system whose requests are tried again."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __reduce__(self) -> tuple[Any, ...]:
        return _Retrying, (self._filesystem,)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._filesystem, name)

        async def retried(*args: Any, **options: Any) -> Any:
            for attempt in itertools.count():
                try:
                    return await attribute(*args, **options)
                except Exception as error:  # Each file system has errors of its own.
                    if (pause := retry_pause(error, attempt)) is None:
                        raise
                await asyncio.sleep(pause)
            return None

        return retried if name in _ZARR_REQUESTS else attribute

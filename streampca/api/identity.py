"""Digests by which a job, a stage or a set of inputs is known again."""

from __future__ import annotations

import json
from typing import Any

import xxhash

from streampca.api.stack import Stack
from streampca.errors import DataError


def digest_of(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def stamp_of(stack: Stack) -> str | None:
    """Changes whenever an input may have. None for data in memory or from a stream."""
    if not all(source.location and source.self_contained for source in stack.sources):
        return None
    try:
        return digest_of([location.stamp() for location in stack.locations])
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None

"""From what the user named to a list of sources, in the order in which they are stacked."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from streampca.errors import UsageError
from streampca.location import Location
from streampca.sources import formats
from streampca.sources.base import NoText, Nothing, Request, Source
from streampca.sources.listing import expand, is_stream

STANDARD_INPUT = Location("-", "standard input")
_REMOTE_OPENS_AT_ONCE = 16


def locate(given: Iterable[str | os.PathLike[str]]) -> list[Location]:
    """The files and zarr stores that paths, globs, directories and URLs name."""
    found: list[Location] = []
    for path in given:
        if not os.fspath(path):
            raise UsageError("An input's name is empty. Give a file, a directory or a glob.")
        found += [STANDARD_INPUT] if os.fspath(path) == "-" else expand(Location.of(path))
    return found


def open_inputs(given: Any, request: Request) -> list[Source]:
    """A source for each input. Matching their features is left to the caller."""
    items = list(_items(given))
    if sum(item is STANDARD_INPUT for item in items) > 1:
        raise UsageError("Standard input can be read only once. Give '-' once.")
    pending = iter(items)
    sources: list[Source] = []
    for item in pending:
        sources.append(_open(item, request))
        if sources[-1].features.count:
            if request.expected is None:
                request = replace(request, expected=sources[-1].features)
            break
    if not sources:
        raise UsageError("No input was given. Give a file, a directory, a glob or an array.")
    rest = list(pending)
    if not all(isinstance(item, Location) and item.is_remote for item in rest):
        return sources + [_open(item, request) for item in rest]
    with ThreadPoolExecutor(_REMOTE_OPENS_AT_ONCE) as pool:
        return sources + list(pool.map(partial(_open, request=request), rest))


def _items(given: Any) -> Iterator[Any]:
    if isinstance(given, str | os.PathLike):
        yield from locate([given])
    elif isinstance(given, list | tuple) and not _is_one_array(given):
        for item in given:
            yield from _items(item)
    else:
        yield given


def _is_one_array(items: list[Any] | tuple[Any, ...]) -> bool:
    """Whether a list holds numbers or rows, rather than inputs."""
    first: Any = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.ndarray):
        return first.ndim < 2
    return isinstance(first, Number | np.bool_) or first is None


def _open(item: Any, request: Request) -> Source:
    if not isinstance(item, Location):
        return formats.open_object(item, request)
    if item == STANDARD_INPUT:
        return formats.open_stream(sys.stdin.buffer, item.name, request)
    if item.size is None and is_stream(item):
        return formats.open_stream(item.open(), item.name, request)
    try:
        source = formats.open_file(item, request)
    except NoText:
        source = Nothing(item.name)
    source.location = item
    return source

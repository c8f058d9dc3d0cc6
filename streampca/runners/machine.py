"""The cores and memory that this process may use, under affinity masks and cgroups."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from streampca.runners.base import Capacity

_DEFAULT_SHARE = 0.5


def this_process(memory: int | None = None, workers: int | None = None) -> Capacity:
    if memory is not None:
        return_freed_memory()
    held = psutil.Process().memory_info().rss
    if memory is None:
        available = min(psutil.virtual_memory().available, _cgroup_memory() - held)
        memory = held + int(_DEFAULT_SHARE * available)
    return Capacity(workers or usable_cores(), memory, held)


def return_freed_memory() -> None:
    """glibc keeps what each thread freed for that thread, where it still counts as resident."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def usable_cores() -> int:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(affinity or 1, _cgroup_cores()))


@cache
def _cgroup_memory() -> float:
    limits = _cgroup_numbers("memory", ("memory.max",), ("memory.limit_in_bytes",))
    return min((limit for [limit] in limits), default=math.inf)


@cache
def _cgroup_cores() -> float:
    quotas = _cgroup_numbers("cpu", ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min(
        (math.ceil(quota / period) for quota, period in quotas if quota > 0), default=math.inf
    )


def _cgroup_numbers(
    controller: str, version_2: tuple[str, ...], version_1: tuple[str, ...]
) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that sets them."""
    memberships = Path("/proc/self/cgroup")
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for level in (Path(group), *Path(group).parents):
            directory = Path("/sys/fs/cgroup", controllers, *level.parts[1:])
            files = version_1 if controllers else version_2
            # An unlimited group says "max", or has no such file.
            with suppress(OSError, ValueError):
                yield [
                    int(word) for name in files for word in (directory / name).read_text().split()
                ]

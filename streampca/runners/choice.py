"""The runner that the options ask for."""

from __future__ import annotations

from collections.abc import Callable

from streampca.errors import require
from streampca.options import Options
from streampca.runners.base import Runner
from streampca.runners.machine import this_process
from streampca.runners.threads import ThreadRunner


def open_runner(options: Options, note: Callable[[str], None]) -> Runner:
    if options.scheduler is None:
        return ThreadRunner(this_process(options.memory, options.workers))
    require("distributed", "cluster", "Running on a cluster")
    from streampca.runners.cluster import ClusterRunner

    return ClusterRunner(options.scheduler, options.memory, options.workers, note)

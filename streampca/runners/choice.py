"""The runner that the options ask for."""

from __future__ import annotations

from streampca.options import Options
from streampca.runners.base import Runner
from streampca.runners.machine import this_process
from streampca.runners.threads import ThreadRunner


def open_runner(options: Options) -> Runner:
    return ThreadRunner(this_process(options.memory, options.workers))

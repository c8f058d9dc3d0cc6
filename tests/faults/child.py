"""What runs in a job's process: the command line, scaled down so that small data has many parts."""

import os
import pkgutil
import resource
import signal
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count

_SMALL = {"PART_BYTES": 2**16, "CHUNK_BYTES": 2**15, "_SECONDS_BETWEEN_BEATS": 0.2}


@dataclass(frozen=True)
class InStage:
    """The process signals itself when a stage is three quarters done."""

    label: str
    number: int = signal.SIGKILL

    def arm(self):
        from streampca.progress import Monitor

        stage, armed = Monitor.stage, [True]

        @contextmanager
        def watched(monitor, label, total, done=0):
            def tick(rows):
                nonlocal done
                done += rows
                if label == self.label and done >= 0.75 * total and armed and armed.pop():
                    self.spring()

            with stage(monitor, label, total, done):
                yield tick

        Monitor.stage = watched

    def spring(self):
        os.kill(os.getpid(), self.number)


class FullDisk(InStage):
    """From then on no file can grow past a size that is just enough for the log."""

    def spring(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


@dataclass(frozen=True)
class AtCall:
    """The process signals itself at the nth call of a function that has `text` in an argument."""

    owner: str
    name: str
    text: str = ""
    nth: int = 1
    number: int = signal.SIGKILL

    def arm(self):
        owner, calls = pkgutil.resolve_name(self.owner), count(1)
        function = getattr(owner, self.name)

        def watched(*args, **options):
            if self.text in f"{args} {options}" and next(calls) == self.nth:
                os.kill(os.getpid(), self.number)
            return function(*args, **options)

        setattr(owner, self.name, watched)


def scale_down(checkpoint_seconds=None):
    """For the modules that are loaded; those loaded later take the values from them."""
    import streampca.api.fit  # noqa: F401
    from streampca.plan.layout import arrange
    from streampca.store import checkpoints

    def in_small_tasks(demand, *args):
        rows = min(demand.best_rows, 128)
        layout = arrange(replace(demand, best_rows=rows, least_task_rows=rows), *args)
        return replace(layout, tasks=max(layout.tasks, 8))

    small = {**_SMALL, "arrange": in_small_tasks}
    for name, module in list(sys.modules.items()):
        if name.startswith("streampca."):
            vars(module).update({key: small[key] for key in small.keys() & vars(module)})
    if checkpoint_seconds is not None:
        checkpoints._LEAST_SECONDS_BETWEEN, checkpoints._PATIENCE = checkpoint_seconds, 0


def run_command(arguments, environment, log, checkpoint_seconds, traps):
    from streampca.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    scale_down(checkpoint_seconds)
    for trap in traps:
        trap.arm()
    main(arguments)

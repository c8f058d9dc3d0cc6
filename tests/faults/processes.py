"""Commands in processes of their own, forked from a server that has done the imports."""

import multiprocessing
import os
import re
import tempfile

from tests.faults.child import run_command

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(f"streampca.api.{name}" for name in ("fit", "transform", "reconstruct", "update")),
        *("streampca.cli.main", "streampca.sources.csv", "tqdm", "s3fs", "pandas", "pytest"),
    ]
)


class Run:
    """By default it saves a checkpoint after every task; with None, as often as the product."""

    def __init__(self, arguments, *traps, checkpoint_seconds=0):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115 (lives as long as the run)
        words = [str(word) for word in arguments]
        settings = (words, dict(os.environ), self._log.name, checkpoint_seconds, traps)
        self._process = _CONTEXT.Process(target=run_command, args=settings)
        self._process.start()
        self.pid = self._process.pid

    def has_ended(self, within):
        self._process.join(within)
        return self._process.exitcode is not None

    def kill(self):
        self._process.kill()
        return self.wait()

    def wait(self):
        """Sets `status`, which is negative after a signal, and `errors`."""
        if not self.has_ended(120):
            self._process.kill()
            raise TimeoutError(self._log.read())
        self.status = self._process.exitcode
        if not self._log.closed:
            self.errors = self._log.read()
            self._log.close()
        return self

    @property
    def resumed(self):
        """The stages that went on from a checkpoint, in order."""
        return re.findall(r"^(.+): resuming after", self.errors, re.MULTILINE)


def run(arguments, *traps, status=0, **settings):
    ended = Run(arguments, *traps, **settings).wait()
    assert ended.status == status, (ended.status, ended.errors)
    assert "Traceback" not in ended.errors, ended.errors
    return ended

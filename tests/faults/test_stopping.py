import signal
import subprocess
import sys

import pytest

from tests.faults.child import InStage
from tests.faults.jobs import content
from tests.faults.processes import run

# Each call would take far longer than the test waits.
_BUSY = """
import os, signal, threading, time
from streampca import stopping
stopping._SECONDS_TO_UNWIND = 0.1
threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
with stopping.stopping_on_signals():
    import hashlib
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
_HOLDING_THE_GIL = """
import os, signal
from streampca import stopping
with stopping.stopping_on_signals(), stopping.killable():
    print(flush=True)
    sum(range(10**15))
"""


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_stops_the_job_and_keeps_its_work(jobs, expected, out, number, workers):
    command = [*jobs["fit"], "--workers", workers]
    stopped = run([*command, "-o", out], InStage("Scores", number), status=128 + number)
    assert stopped.errors.endswith("Run the same command again to resume.\nStopped.\n")
    assert run([*command, "-o", out]).resumed[0] == "Components"
    assert content(out) == expected(command)


def test_a_job_stopped_before_any_checkpoint_leaves_nothing(jobs, out):
    stop = InStage("Scores", signal.SIGTERM)
    run([*jobs["fit"], "-o", out], stop, status=143, checkpoint_seconds=1e9)
    assert not list(out.parent.iterdir())


def test_a_long_library_call_does_not_delay_the_stop():
    ended = subprocess.run([sys.executable, "-c", _BUSY], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (143, b"")


def test_nor_does_one_that_holds_the_gil():
    with subprocess.Popen([sys.executable, "-c", _HOLDING_THE_GIL], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            job.terminate()
            assert job.wait(60) == -signal.SIGTERM
        finally:
            job.kill()

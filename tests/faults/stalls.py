"""Holds a job still, so that something can happen at a known point of it."""

import os
import signal
from contextlib import contextmanager

import psutil


@contextmanager
def stalled(job):
    """For a job that stops itself with SIGSTOP. It goes on when the block ends."""
    while psutil.Process(job.pid).status() != psutil.STATUS_STOPPED:
        assert not job.has_ended(0.01), job.wait().errors
    try:
        yield job
    finally:
        os.kill(job.pid, signal.SIGCONT)

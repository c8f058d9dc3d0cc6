"""Runs the real command in a process of its own."""

import subprocess
import sys


def streampca(*arguments, cwd=None, stdin=None):
    command = [sys.executable, "-m", "streampca", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, check=False)
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    return done

import signal

import h5py
import pytest
from click.testing import CliRunner

from streampca.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command line within this process, which saves starting Python each time."""
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda line: CliRunner().invoke(main, line, catch_exceptions=False)
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def rows(rng, tmp_path):
    """Also saved as rows.h5."""
    rows = rng.standard_normal((200, 6)) * [6, 5, 4, 3, 2, 1]
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"] = rows
    return rows

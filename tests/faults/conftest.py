import functools

import pytest

from tests.faults.jobs import make_jobs, undisturbed


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    pytest.importorskip("pyarrow")
    return make_jobs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="session")
def expected(tmp_path_factory):
    """The content that a command gives when nothing disturbs it."""

    @functools.cache
    def cached(*command):
        return undisturbed(command, tmp_path_factory.mktemp("expected") / "out.zarr")

    return lambda command: cached(*command)


@pytest.fixture
def out(tmp_path):
    """An output that is alone in its folder."""
    return tmp_path / "results" / "out.zarr"

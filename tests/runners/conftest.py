import pytest

from tests.runners.loopback import Loopback


@pytest.fixture(scope="session")
def loopback(tmp_path_factory):
    pytest.importorskip("distributed")
    with Loopback(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def client(loopback):
    """Of one cluster for all tests, with two workers of two threads each."""
    loopback.restore()
    return loopback.client

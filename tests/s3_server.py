"""A real S3 server on loopback. Test modules import both fixtures, `s3` and `bucket`."""

import functools
import logging
import os
import uuid
from typing import Any, NamedTuple

import pytest

SECRET = "dummy-secret-key"


class Server(NamedTuple):
    endpoint: str
    requests: list[tuple[str, str]]
    """The method and path of each request so far."""
    faults: list[str]
    """Statuses, such as "400 Bad Request", that the next GET requests get instead of data."""


class Bucket(NamedTuple):
    url: str
    filesystem: Any
    server: Server

    def upload(self, path, key=None):
        """Copy a file or a directory, and return its URL."""
        url = f"{self.url}/{key or path.name}"
        self.filesystem.put(str(path), url, recursive=path.is_dir())
        return url


@functools.cache
def _server():
    """One server for the whole run, on a daemon thread."""
    from threading import Thread

    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    application, requests, faults = create_backend_app("s3"), [], []

    def observed(environ, start_response):
        requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if faults and environ["REQUEST_METHOD"] == "GET":
            start_response(faults.pop(), [("Content-Length", "0")])
            return []
        return application(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, observed, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    return Server(f"http://127.0.0.1:{server.server_port}", requests, faults)


@pytest.fixture
def s3(monkeypatch):
    """The server. The environment, which subprocesses inherit, points every S3 client at it."""
    pytest.importorskip("moto.server")
    pytest.importorskip("s3fs")
    server = _server()
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_S3")):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-access-key",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    server.faults.clear()
    return server


@pytest.fixture
def bucket(s3):
    """A new, empty bucket."""
    import s3fs

    filesystem = s3fs.S3FileSystem(endpoint_url=s3.endpoint, use_listings_cache=False)
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    filesystem.mkdir(name)
    return Bucket(f"s3://{name}", filesystem, s3)

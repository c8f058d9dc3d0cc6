"""Each step of publishing without a rename, on a file system in memory that can be watched."""

import json
import threading
from typing import ClassVar

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import streampca
from streampca.errors import OutputError
from streampca.store import lease
from tests.faults.jobs import content, files_of

OUT = "watched://bucket/out.zarr"


class Watched(MemoryFileSystem):
    """Calls `before` ahead of each change, and makes the changes one at a time."""

    protocol = "watched"
    store: ClassVar = {}
    pseudo_dirs: ClassVar = [""]
    turn = threading.RLock()
    before = None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("watched://"))

    def pipe_file(self, path, value, **options):
        self._change("write", path, super().pipe_file, path, value, **options)

    def cp_file(self, source, path, **options):
        self._change("copy", path, super().cp_file, source, path, **options)

    def rm_file(self, path):
        self._change("remove", path, super().rm_file, path)

    def find(self, *args, **options):
        with self.turn:
            return super().find(*args, **options)

    def _change(self, kind, path, change, *args, **options):
        with self.turn:
            Watched.before(kind, path.removeprefix("/bucket/out.zarr/"))
            change(*args, **options)


@pytest.fixture(autouse=True)
def _watched(monkeypatch):
    fsspec.register_implementation("watched", Watched, clobber=True)
    Watched.store.clear()
    Watched.before = lambda kind, key: None
    monkeypatch.setattr(lease, "_SECONDS_BETWEEN_BEATS", 0.01)
    monkeypatch.setattr("streampca.retrying._RETRY_PAUSES", (0, 0, 0))


@pytest.fixture
def rows(rng):
    return rng.standard_normal((50, 4))


@pytest.mark.parametrize("replaces", [False, True])
def test_whatever_a_kill_could_leave_is_whole_or_does_not_open(rows, replaces):
    if replaces:
        streampca.fit(rows, 3, OUT, diagnostics=True)
    old, moments = content(OUT), []
    Watched.before = lambda kind, key: moments.append(dict(Watched.store))
    streampca.fit(rows, 2, OUT, overwrite=True)
    Watched.before = lambda kind, key: None
    new, torn = content(OUT), []
    assert files_of(OUT).keys() == new.keys()

    for moment in moments:
        Watched.store.clear()
        Watched.store.update(moment)
        assert content(OUT) in (None, old, new)
        shown = {key: data for key, data in files_of(OUT).items() if not key.startswith(".")}
        for key in shown:
            if key.endswith("/zarr.json") and json.loads(shown[key])["node_type"] == "array":
                assert any(other.startswith(key.replace("zarr.json", "c.")) for other in shown)
        if shown and "zarr.json" not in shown:
            torn.append(moment)
    assert len(torn) > 30

    def failing():
        yield from [rows] * 100
        yield rows * float("inf")

    for moment in torn[:: len(torn) // 4]:
        Watched.store.clear()
        Watched.store.update(moment)
        with pytest.raises(streampca.StreamPCAError, match="inf"):
            streampca.fit(failing(), 2, OUT, overwrite=True, scores=False)
        assert content(OUT) == old
        assert files_of(OUT).keys() == (old or {}).keys()


@pytest.mark.parametrize(
    "step",
    [("copy", ".streampca/previous/mean/c.0"), ("remove", "mean/c.0"), ("copy", "zarr.json")],
)
def test_an_error_while_overwriting_restores_the_old_store_at_once(rows, step):
    streampca.fit(rows, 3, OUT)
    old, refusals = files_of(OUT), [PermissionError("Access denied")]

    def refuse_once(*change):
        if change == step and refusals:
            raise refusals.pop()

    Watched.before = refuse_once
    with pytest.raises(
        OutputError, match=r"Cannot write watched://bucket/out\.zarr: Access denied"
    ):
        streampca.fit(rows, 2, OUT, overwrite=True)
    assert files_of(OUT) == old


def test_after_an_outage_the_next_job_restores_it(rows):
    streampca.fit(rows, 3, OUT)
    old, outage = files_of(OUT), []

    def fail_from_then_on(*change):
        if outage or change == ("copy", "mean/c.0"):
            outage.append(change)
            raise ConnectionError("no route")

    Watched.before = fail_from_then_on
    with pytest.raises(OutputError, match="next job with this output puts the old store back"):
        streampca.fit(rows, 2, OUT, overwrite=True)
    Watched.before = lambda kind, key: None
    assert streampca.fit(rows, 3, OUT).n_components == 3
    assert files_of(OUT) == old


def test_every_change_is_tried_again(rows):
    streampca.fit(rows, 2, OUT)
    old, failed = content(OUT), set()

    def fail_first_attempts(*change):
        if change not in failed:
            failed.add(change)
            raise TimeoutError

    Watched.before = fail_first_attempts
    streampca.fit(rows, 2, OUT, overwrite=True)
    assert {kind for kind, _ in failed} == {"write", "copy", "remove"}
    assert content(OUT) == old
    assert files_of(OUT).keys() == old.keys()


@pytest.mark.parametrize("key", ["", "/notes.txt", "/zarr.json", "/scores/c/0"])
def test_overwrite_replaces_only_a_streampca_store(rows, key):
    Watched().pipe_file(OUT + key, b"{}")
    before = dict(Watched.store)
    with pytest.raises(OutputError, match="not a streampca store"):
        streampca.fit(rows, 2, OUT, overwrite=True)
    assert Watched.store == before


def test_jobs_that_start_together_take_turns_or_are_refused(rows, tmp_path):
    outcomes = {}

    def job(count):
        try:
            model = streampca.fit(rows, count, OUT, scratch=tmp_path / str(count))
            outcomes[count] = model.n_components
        except OutputError as error:
            outcomes[count] = error

    lease._SECONDS_BETWEEN_BEATS = 0.2
    threads = [threading.Thread(target=job, args=(count,)) for count in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    [winner] = [count for count in (1, 2, 3) if outcomes[count] == count]
    assert streampca.load(OUT).scores[:].shape == (50, winner)
    assert files_of(OUT).keys() == content(OUT).keys()


def test_an_input_is_no_output_however_it_is_spelled(rows):
    streampca.fit(rows, 2, OUT)
    with pytest.raises(OutputError, match="An input is never written to"):
        streampca.reconstruct(OUT, "watched:///bucket/out.zarr/", overwrite=True)

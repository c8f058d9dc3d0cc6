"""The cluster runner's own promises, on real processes."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from streampca.errors import ClusterError, DataError, UsageError
from streampca.location import Location
from tests.runners.loopback import HOST, MEMORY_LIMIT, Loopback, wait_until
from tests.runners.works import Recording, Step, events, fold

distributed = pytest.importorskip("distributed")

from streampca.runners import connection, folding  # noqa: E402
from streampca.runners.cluster import ClusterRunner  # noqa: E402


def known_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def test_an_address_a_file_and_a_client_reach_the_same_workers(loopback, client):
    for scheduler in (client.scheduler.address, str(loopback.file), client):
        with closing(ClusterRunner(scheduler)) as runner:
            record = fold(runner, [Step(n, seconds=0.02) for n in range(8)])
        assert record.processes == set(client.run(os.getpid).values())
        assert (runner.client.status == "running") == (scheduler is client)
    with pytest.raises(ValueError, match="No clients found"):
        distributed.default_client()


def test_the_budget_fits_within_the_workers_limit(client):
    default, small, large = (ClusterRunner(client, cap).capacity for cap in (None, 10**8, 10**12))
    assert (default.processes, default.cores, small.budget) == (2, 2, 10**8)
    assert default.budget < MEMORY_LIMIT / 2 < large.budget < 0.7 * MEMORY_LIMIT
    assert ClusterRunner(client, workers=1).capacity.cores == 1


def test_the_work_reaches_each_worker_once(client, tmp_path):
    fold(ClusterRunner(client), [Step(n) for n in range(30)], Recording(tmp_path))
    arrivals = sorted(pid for _, pid in events(tmp_path, "arrived"))
    assert arrivals == sorted(client.run(os.getpid).values())


def test_the_graph_stays_small_and_nothing_is_left(client, monkeypatch):
    monkeypatch.setattr(folding, "_WAVES_REMEMBERED", 2)
    sizes = []
    steps = [Step(n) for n in range(120)]
    record = fold(
        ClusterRunner(client), steps, milestone=lambda *_: sizes.append(known_tasks(client))
    )
    assert record.numbers == list(range(120)) and max(sizes) < 60
    wait_until(lambda: not known_tasks(client))


def test_errors_make_no_noise_on_the_workers(loopback, client):
    with pytest.raises(DataError, match="quietly"):
        fold(ClusterRunner(client), [Step(0, error=DataError("quietly"))])
    assert "quietly" not in loopback.log()


def test_killed_workers_lose_nothing_and_count_nothing_twice(loopback, client, tmp_path):
    """All of them die, with the work and the prefix, and a new one finishes."""
    runner, go, ticks = ClusterRunner(client), tmp_path / "go", []
    steps = [Step(n, barrier=go if n >= 20 else None) for n in range(30)]

    def checkpoint(step, settled):
        if step.number == 7:
            settled()

    with ThreadPoolExecutor(1) as pool:
        work = Recording(tmp_path)
        result = pool.submit(fold, runner, steps, work, tick=ticks.append, milestone=checkpoint)
        try:
            # Task 20 is submitted only once the first 12 are merged.
            wait_until(lambda: events(tmp_path, "started-20"))
            for pid in client.run(os.getpid).values():
                loopback.kill(pid)
        finally:
            go.touch()
        loopback.restore()
    record = result.result()
    assert record.numbers == list(range(30)) and sum(ticks) == 300
    assert record.tree == fold(runner, steps).tree
    assert len(events(tmp_path, "started-3.")) == 1 < len(events(tmp_path, "started-9."))


@pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc")  # noqa: PTH112
def test_a_late_worker_with_a_disk_of_its_own_is_refused(loopback, client, tmp_path, monkeypatch):
    monkeypatch.chdir(loopback.folder)
    runner, steps = ClusterRunner(client), [Step(0, barrier=tmp_path / "never")]
    with runner.sharing([], [Location.of("/proc/self/cwd")]), ThreadPoolExecutor(1) as pool:
        result = pool.submit(fold, runner, steps, Recording(tmp_path))
        wait_until(lambda: events(tmp_path, "started"))
        late = loopback.add_worker(cwd=tmp_path)
        try:
            message = str(result.exception(60))
            assert f"{loopback.addresses()[late]} cannot write to" in message
        finally:
            (tmp_path / "never").touch()
            loopback.remove(late)


def test_a_worker_without_streampca_is_refused(loopback, client, tmp_path):
    (tmp_path / "streampca.py").write_text("raise ModuleNotFoundError('No streampca here')")
    bare = loopback.add_worker(cwd=tmp_path)
    try:
        loopback.restore()
        address = loopback.addresses()[bare]
        with pytest.raises(ClusterError, match=f"{address} cannot run streampca"):
            ClusterRunner(client)
    finally:
        loopback.remove(bare)


def test_an_unreachable_scheduler_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"tcp://{HOST}:{closed.getsockname()[1]}"
        with pytest.raises(ClusterError, match=f"Cannot reach the dask scheduler at {address}"):
            ClusterRunner(address)
    (tmp_path / "other.json").write_text("[]")
    for name in ("absent.json", "other.json"):
        with pytest.raises(ClusterError, match=f"Cannot read the scheduler file .*{name}"):
            ClusterRunner(str(tmp_path / name))


def test_a_scheduler_without_workers_that_then_dies(tmp_path, monkeypatch):
    with Loopback(tmp_path, workers=0) as empty:
        notes = []
        with monkeypatch.context() as patch, pytest.raises(ClusterError, match="no workers"):
            patch.setattr(connection, "WAIT_SECONDS", 0.2)
            ClusterRunner(empty.client, note=notes.append)
        assert notes == ["Waiting for the cluster's workers."]

        empty.add_worker()
        with closing(ClusterRunner(str(empty.file))) as runner, ThreadPoolExecutor(1) as pool:
            steps = [Step(0, barrier=tmp_path / "never")]
            result = pool.submit(fold, runner, steps, Recording(tmp_path))
            wait_until(lambda: events(tmp_path, "started"))
            empty.client.close()
            empty.scheduler.kill()
            with pytest.raises(ClusterError, match="scheduler went away"):
                result.result(60)
        with pytest.raises(UsageError, match="closed"):
            ClusterRunner(empty.client)

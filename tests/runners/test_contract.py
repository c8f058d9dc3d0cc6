"""What every runner must do."""

import copy
import errno
from contextlib import closing

import pytest

from streampca.errors import DataError
from streampca.runners.machine import this_process
from streampca.runners.threads import ThreadRunner
from tests.runners.works import Record, Recording, Step, events, fold, running_now


@pytest.fixture(params=["threads", "cluster"])
def runner(request):
    if request.param == "threads":
        made = ThreadRunner(this_process(workers=2))
    else:
        client = request.getfixturevalue("client")
        from streampca.runners.cluster import ClusterRunner

        made = ClusterRunner(client)
    with closing(made):
        yield made


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("count", [0, 1, 2, 5, 23])
def test_each_task_counts_once_and_in_order(runner, count, workers):
    ticks = []
    record = fold(runner, [Step(n) for n in range(count)], workers=workers, tick=ticks.append)
    assert record.numbers == list(range(count)) and record.settled
    assert sum(ticks) == 10 * count


@pytest.mark.parametrize("count", [0, 1, 6])
def test_a_fold_goes_on_from_an_earlier_state(runner, count):
    earlier = Record([-2, -1], -1)
    record = fold(runner, [Step(n) for n in range(count)], state=earlier, workers=2)
    assert record.numbers == list(range(-2, count)) and record.settled


def test_merges_are_grouped_alike_whatever_the_timing(runner, rng):
    def tree():
        return fold(runner, [Step(n, seconds=rng.random() / 30) for n in range(13)], workers=2).tree

    assert tree() == tree() == tree()


def test_a_milestone_has_exactly_the_tasks_so_far(runner):
    steps, seen = [Step(n) for n in range(21)], []

    def milestone(step, settled):
        seen.append((step, copy.deepcopy(settled())))

    assert fold(runner, steps, workers=2, milestone=milestone).numbers == list(range(21))
    assert len(seen) > 2 and seen[-1][0] is steps[-1]
    assert all(s.settled and s.numbers == list(range(step.number + 1)) for step, s in seen)


@pytest.mark.parametrize("workers", [1, 2])
def test_tasks_and_blas_keep_to_the_share(runner, workers):
    record = fold(runner, [Step(n, seconds=0.03) for n in range(10)], workers=workers)
    assert record.most_at_once <= workers
    assert record.blas_threads * workers <= runner.capacity.cores == 2


def test_the_earliest_error_is_raised(runner, tmp_path):
    steps = [Step(n) for n in range(200)]
    steps[1] = Step(1, seconds=0.2, error=OSError(errno.ENOSPC, "slow and first"))
    steps[2] = Step(2, error=DataError("quick and second"))
    steps[3] = Step(3, barrier=tmp_path / "never")
    with pytest.raises(OSError, match="slow and first") as raised:
        fold(runner, steps, Recording(tmp_path), workers=2)
    assert raised.value.errno == errno.ENOSPC
    assert len(events(tmp_path, "started")) < 20


def test_a_merge_may_fail(runner):
    with pytest.raises(DataError, match="clash"):
        fold(runner, [Step(n) for n in range(9)], Recording(clash=5), workers=2)


def test_an_interruption_stops_the_tasks_that_are_running(runner, tmp_path):
    def interrupt(rows):
        if rows:
            raise KeyboardInterrupt

    steps = [Step(0, seconds=0.1), *(Step(n, barrier=tmp_path / "never") for n in range(1, 99))]
    with pytest.raises(KeyboardInterrupt):
        fold(runner, steps, workers=2, tick=interrupt)
    client = getattr(runner, "client", None)
    assert not any(client.run(running_now).values() if client else [running_now()])

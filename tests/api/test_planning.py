"""Plans for machines and inputs far larger than the one at hand."""

import numpy as np
import pytest

import streampca

SHAPES = [(10**9, 8), (10**8, 768), (10**7, 4096), (10**6, 200_000)]


def plan(shape, **options):
    return streampca.fit(np.broadcast_to(np.float32(1), shape), 4, dry_run=True, **options)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_64_cores_are_used_as_far_as_the_budget_allows(shape):
    plans = [plan(shape, workers=64, memory=f"{size}GB") for size in (8, 32, 256)]
    assert all(p.peak_memory_bytes <= p.memory_budget_bytes for p in plans)
    assert plans[0].workers <= plans[1].workers <= plans[2].workers
    assert plans[2].workers >= 60


def test_a_large_matrix_is_not_multiplied_by_the_cores():
    tight = plan((10**7, 4096), workers=64, memory="2GB", method="covariance")
    assert tight.peak_memory_bytes <= 2e9
    assert 1 < tight.workers < 2e9 / (8 * 4096**2)

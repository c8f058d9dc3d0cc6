from pathlib import Path

import numpy as np
import pytest

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture
def public_data():
    """Files written by other tools, kept beside the checkout."""
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public sample files are absent")
    return PUBLIC_DATA


@pytest.fixture
def rng():
    return np.random.default_rng(0)

import numpy as np
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.location import Location
from streampca.store.samples import SampleArray, SampleWriter

ROWS, WIDTH = 50, 2**14


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, ROWS), max_size=9).map(sorted), st.randoms())
def test_tasks_cut_anywhere_and_joined_in_any_tree_lose_no_row(tmp_path_factory, edges, random):
    folder = tmp_path_factory.mktemp("store")
    # Declared wide, so that a chunk holds few rows; only `ids` is inspected closely.
    layout = {"ids": SampleArray(np.int64), "wide": SampleArray(np.float64, (2 * WIDTH,), ("x",))}
    writer = SampleWriter(Location.of(folder), ROWS, layout)
    assert 1 < writer.chunk_rows < ROWS / 3
    writer.create()
    states = []
    for ids in np.split(np.arange(ROWS), edges):
        batches = [
            {"ids": b, "wide": np.zeros((len(b), 2 * WIDTH))} for b in np.array_split(ids, 2)
        ]
        states.append([])
        writer.take(states[-1], int(ids[0]) if len(ids) else 0, batches)
    while len(states) > 1:
        left = random.randrange(len(states) - 1)
        writer.join(states[left], states.pop(left + 1))
    assert states == [[]]
    assert writer.is_complete()
    assert zarr.open_array(folder / "ids")[:].tolist() == list(range(ROWS))

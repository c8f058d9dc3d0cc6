"""What the tests of dense formats share."""

import numpy as np

from streampca.sources.base import Request
from streampca.sources.inputs import open_inputs


def open_one(given, **options):
    (source,) = open_inputs(given, Request(**options))
    return source


def counting(*shape, dtype="f4"):
    """An array in which neighbouring cells differ, so that any misplaced value shows."""
    return (np.arange(np.prod(shape, dtype=int)) % 2039).reshape(shape).astype(dtype)


def as_rows(values, axis=0):
    moved = np.moveaxis(values, axis, 0)
    return moved.reshape(len(moved), -1)

""".npz archives: a sparse matrix from scipy.sparse.save_npz, or dense arrays from numpy.savez."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.location import Location
from streampca.sources import members
from streampca.sources.base import PART_BYTES, Request, Source
from streampca.sources.boxes import Fill
from streampca.sources.contiguous import Contiguous
from streampca.sources.dense import DenseSource, Storage
from streampca.sources.labels import plain_labels
from streampca.sources.zipped_npy import SMALL_BYTES, ZippedArray, open_archive

# The most values that one read takes in order to save reading several short runs.
_SPAN = 2**19
_MEMBERS = {
    "csr": ("data", "indices", "indptr"),
    "csc": ("data", "indices", "indptr"),
    "coo": ("data", "row", "col"),
    "bsr": ("data", "indices", "indptr"),
    "dia": ("data", "offsets"),
}


def open_file(location: Location, request: Request) -> Source:
    with open_archive(location) as archive:
        arrays = {
            member.removesuffix(".npy"): ZippedArray(location, archive, member, request.scratch)
            for member in archive.namelist()
            if member.endswith(".npy")
        }
    if {"format", "shape", "data"} <= arrays.keys() and arrays["format"].dtype.kind in "SU":
        return _sparse(location.name, arrays, request)
    listing = _listing(arrays)
    key = request.dataset or members.choose(listing, request, location.name)
    source = _dense(location, arrays, key, request)
    source.facts["arrays"] = members.summary(listing)
    members.attach(source, partial(_dense, location, arrays, request=Request()), request)
    return source


def _listing(arrays: dict[str, ZippedArray]) -> list[members.Member]:
    return [members.Member(key, array.shape, array.dtype) for key, array in arrays.items()]


def _sparse(name: str, arrays: dict[str, ZippedArray], request: Request) -> Source:
    import scipy.sparse

    from streampca.sources import sparse

    sparse.refuse_other_arrays(name, request)
    layout = "".join(plain_labels(arrays["format"].read(0, 1)))
    keys = _MEMBERS.get(layout, ())
    if not keys or not arrays.keys() >= set(keys) or arrays["shape"].dtype.kind not in "iu":
        raise DataError(
            f"{name} is not a whole sparse matrix with two axes. Save it again, as CSR, "
            "with scipy.sparse.save_npz."
        )
    shape = arrays["shape"].read(0, arrays["shape"].length).tolist()
    vectors = [arrays[key] for key in keys]
    if layout in ("csr", "csc", "coo"):
        return sparse.from_vectors(name, layout, shape, vectors, request)
    if sum(vector.length * vector.dtype.itemsize for vector in vectors) > PART_BYTES:
        raise DataError(
            f"{name} is a {layout.upper()} matrix of over {PART_BYTES // 2**20} MiB, which cannot "
            "be streamed. Save it with scipy.sparse.save_npz(path, matrix.tocsr())."
        )
    try:
        held = tuple(_whole(vector) for vector in vectors)
        matrix = getattr(scipy.sparse, f"{layout}_array")(held, shape=shape)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise DataError(f"{name} is a damaged sparse matrix: {error}. Save it again.") from None
    return sparse.from_scipy(name, matrix, request)


def _whole(array: ZippedArray) -> NDArray[Any]:
    values = array.read(0, array.length).astype(array.dtype.newbyteorder("="))
    return values.reshape(array.shape, order="F" if array.fortran else "C")


def _dense(
    location: Location, arrays: dict[str, ZippedArray], key: str, request: Request
) -> DenseSource:
    if (array := arrays.get(key)) is None:
        raise members.absent(key, _listing(arrays), location.name)
    shape = array.shape[::-1] if array.fortran else array.shape
    storage: Storage = _Compressed(array, shape)
    if array.offset is not None:
        storage = Contiguous(location, array.offset, shape, array.dtype)
    facts = {"format": "npz", "dataset": key}
    source = DenseSource(f"{location.name}:{key}", storage, request, facts, reverse=array.fortran)
    source.scratch_bytes = array.scratch_bytes
    return source


class _Compressed(Storage):
    """Its boxes are cut along one axis only."""

    def __init__(self, array: ZippedArray, shape: tuple[int, ...]) -> None:
        self._array, self.shape, self.dtype = array, shape, array.dtype

    @contextmanager
    def open(self) -> Iterator[Fill]:
        yield self._fill

    def working_bytes(self, box: tuple[int, ...]) -> int:
        count = math.prod(box) + _SPAN
        return count * self.dtype.itemsize + self._array.working_bytes(count)

    def efficient_bytes(self, axis: int) -> int:
        return PART_BYTES if axis else SMALL_BYTES

    def _fill(self, corner: tuple[int, ...], out: NDArray[Any]) -> None:
        axis = next((a for a, size in enumerate(self.shape) if out.shape[a] != size), 0)
        step = math.prod(self.shape[axis + 1 :])
        start, run, stride = corner[axis] * step, out.shape[axis] * step, self.shape[axis] * step
        runs = out.reshape(-1, run)
        together = max(1, _SPAN // stride)
        for first in range(0, len(runs), together):
            count, at = min(together, len(runs) - first), start + first * stride
            values = self._array.read(at, at + (count - 1) * stride + run)
            runs[first : first + count] = sliding_window_view(values, run)[::stride]

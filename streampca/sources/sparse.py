"""scipy.sparse arrays and matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from scipy.sparse import issparse

from streampca.errors import DataError, UsageError
from streampca.sources.base import Request, Source
from streampca.sources.sparse_entries import SparseColumns, SparseCoordinates
from streampca.sources.sparse_rows import SparseRows
from streampca.sources.vectors import ArrayVector, Vector


def open_object(data: Any, request: Request) -> Source:
    if not issparse(data):
        raise DataError(f"Cannot read rows from a {type(data).__name__}. Give a sparse array.")
    refuse_other_arrays("the sparse array", request)
    return from_scipy("the sparse array", data, request)


def refuse_other_arrays(name: str, request: Request) -> None:
    for wanted, option in ((request.dataset, "--dataset"), (request.weights, "--weights")):
        if wanted is not None:
            raise DataError(
                f"{name} is one matrix, with no array named {wanted!r}. Leave out {option}."
            )


def from_scipy(name: str, matrix: Any, request: Request) -> Source:
    """CSR, CSC and COO are read where they lie; the other formats are converted once."""
    if matrix.ndim == 2 and matrix.format not in ("csr", "csc", "coo"):
        try:
            if matrix.format == "bsr":
                matrix.check_format(full_check=True)
            matrix = matrix.tocsr()
        except ValueError as error:
            raise DataError(f"{name} is a damaged sparse matrix: {error}. Make it again.") from None
    if matrix.ndim != 2:
        arrays = []
    elif matrix.format == "coo":
        arrays = [matrix.data, *matrix.coords]
    else:
        arrays = [matrix.data[: matrix.nnz], matrix.indices[: matrix.nnz], matrix.indptr]
    return from_vectors(name, matrix.format, matrix.shape, list(map(ArrayVector, arrays)), request)


def from_vectors(
    name: str, layout: str, shape: Sequence[int], vectors: Sequence[Vector], request: Request
) -> Source:
    """`vectors` are data, indices and indptr; or for "coo", data, rows and columns."""
    if len(shape) != 2:
        raise DataError(f"{name} has shape {tuple(shape)}. Give a sparse matrix with two axes.")
    if request.sample_axis not in range(-2, 2):
        raise UsageError(f"--sample-axis is {request.sample_axis}, but {name} has 2 axes.")
    data, first, second = vectors
    size = int(shape[0]), int(shape[1])
    if request.sample_axis % 2:
        size = size[::-1]
        layout = {"csr": "csc", "csc": "csr"}.get(layout, layout)
        if layout == "coo":
            first, second = second, first
    if layout == "csr":
        return SparseRows(name, size, data, first, second)
    kind = SparseColumns if layout == "csc" else SparseCoordinates
    return kind(name, size, data, first, second, request.scratch)

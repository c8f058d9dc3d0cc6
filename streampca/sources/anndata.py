"""AnnData: h5ad files, zarr stores and objects. Cells are the rows.

Files are read without the anndata library, which loads obs whole, even in backed mode.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features, listed
from streampca.location import Location
from streampca.sources import formats
from streampca.sources.anndata_frames import Frame, PandasFrame, StoredFrame
from streampca.sources.base import Request, Source
from streampca.sources.container import Container, DenseVector, is_array, text_attribute
from streampca.sources.dense import DenseSource
from streampca.sources.labelled import Labelled, require_cells_as_rows
from streampca.sources.vectors import Vector

_OBJECT = "the AnnData object"


class AnnDataSource(Labelled):
    def __init__(
        self, matrix: Source, obs: Frame, var: Frame | None, request: Request, facts: dict[str, Any]
    ) -> None:
        features = matrix.features if var is None else _genes(var, request.expected)
        ids = obs.index if request.id_column is None else obs.column(request.id_column, "obs")
        weights = None if request.weights is None else obs.column(request.weights, "obs")
        super().__init__(matrix, features, ids, weights)
        self.id_name = request.id_column or "obs_names"
        self._var = var
        self._facts = {**facts, "obs": obs.columns, "var": var.columns if var else []}

    def feature_array(self, name: str) -> NDArray[Any]:
        if self._var is None:
            raise DataError(
                f"The columns of {self.name} are not genes, so {name!r} does not apply to them. "
                "Choose X or a layer with --dataset."
            )
        column = self._var.column(name, "var")
        self.check_count(column.length, self.features.count, "columns")
        return _whole(column)

    def describe(self) -> dict[str, Any]:
        return {**self._matrix.describe(), "format": "AnnData", **self._facts}


def open_file(location: Location, request: Request) -> Source:
    container = Container.at(location)
    with container.root() as root, warnings.catch_warnings():
        # Zarr warns of each stray file in a group that it lists.
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        paths = [path for path in ("X", "raw/X", "raw.X") if path in root]
        for slot in ("layers", "obsm"):
            if slot in root and not is_array(root[slot]):
                paths += [f"{slot}/{key}" for key in sorted(root[slot])]
        path = _choose(paths, request, location.name)
        matrix = _stored_matrix(container, path, root[path], request)
        var_path = {"raw/X": "raw/var", "raw.X": "raw.var"}.get(path, "var")
        var = None if path.startswith("obsm/") else StoredFrame(container, root, var_path)
        obs = StoredFrame(container, root, "obs")
    return AnnDataSource(matrix, obs, var, request, {"dataset": path, "datasets": paths})


def open_object(data: Any, request: Request) -> Source:
    if not hasattr(data, "layers"):
        return _matrix_object("the AnnData matrix", data, request)
    if getattr(data, "isbacked", False) and data.is_view:
        raise DataError(
            f"{_OBJECT} is a view of a file, which anndata can only load whole. Give the whole "
            "object with feature_mask or weights, or save the view with copy(filename=...)."
        )
    getters: dict[str, Callable[[], Any]] = {}
    if data.X is not None:
        getters["X"] = lambda: data.X
    if data.raw is not None:
        getters["raw/X"] = lambda: data.raw.X
    for slot in ("layers", "obsm"):
        for key in filter(None, getattr(data, slot)):
            getters[f"{slot}/{key}"] = partial(getattr(data, slot).__getitem__, key)
    path = _choose(list(getters), request, _OBJECT)
    plain = Request(scratch=request.scratch)
    matrix = _matrix_object(f"{_OBJECT}'s {path}", getters[path](), plain)
    genes = data.raw.var if path == "raw/X" else data.var
    var = None if path.startswith("obsm/") else PandasFrame(f"{_OBJECT}'s var", genes)
    obs = PandasFrame(f"{_OBJECT}'s obs", data.obs)
    return AnnDataSource(matrix, obs, var, request, {"dataset": path, "datasets": list(getters)})


def _choose(paths: Sequence[str], request: Request, name: str) -> str:
    require_cells_as_rows(request, name)
    wanted = (request.dataset or "X").strip("/")
    meanings = [wanted, f"layers/{wanted}", f"obsm/{wanted}"]
    if wanted in ("raw", "raw/X", "raw.X"):
        meanings += ["raw/X", "raw.X"]
    found = [path for path in paths if path in meanings]
    if wanted in found or len(found) == 1:
        return wanted if wanted in found else found[0]
    if found:
        raise DataError(f"In {name}, {wanted!r} could be {listed(found)}. Give --dataset in full.")
    if not paths:
        raise DataError(f"{name} has no X, layers or obsm. Give AnnData that holds a matrix.")
    raise DataError(
        f"{name} has no matrix {wanted!r}. Choose one of {listed(paths, 20)} with --dataset."
    )


def _stored_matrix(container: Container, path: str, node: Any, request: Request) -> Source:
    if is_array(node):
        return container.array(path, request)
    name = f"{container.location.name}:{path}"
    encoding = text_attribute(node, "encoding-type") or text_attribute(node, "h5sparse_format")
    layout = (encoding or "").removesuffix("_matrix")
    if layout not in ("csr", "csc"):
        raise DataError(
            f"{name} is stored as {encoding or 'a group'}, not as a dense, CSR or CSC matrix. "
            "Save it as one, or choose another with --dataset."
        )
    shape = np.ravel(node.attrs.get("shape", node.attrs.get("h5sparse_shape", []))).tolist()
    return _sparse().from_vectors(name, layout, shape, container.sparse_vectors(path), request)


def _matrix_object(name: str, matrix: Any, request: Request) -> Source:
    """anndata has its own classes for views of arrays, and for sparse matrices in files."""
    if hasattr(matrix, "group"):
        arrays = [matrix.group[key] for key in ("data", "indices", "indptr")]
        vectors = [DenseVector(_dense(array)) for array in arrays]
        return _sparse().from_vectors(name, matrix.format, matrix.shape, vectors, request)
    if hasattr(matrix, "tocsr"):
        return _sparse().from_scipy(name, matrix, request)
    if hasattr(matrix, "columns") or isinstance(matrix, np.ndarray):
        matrix = np.asarray(matrix)
    elif hasattr(matrix, "dask"):
        matrix = matrix.copy()  # Of the graph only, as a plain dask array.
    elif type(matrix).__module__.startswith("anndata"):
        raise DataError(
            f"Cannot read rows from a {type(matrix).__name__}. "
            "Give the AnnData that holds it, and name its matrix with dataset."
        )
    source = formats.open_object(matrix, request)
    source.name = name
    return source


def _dense(array: Any) -> DenseSource:
    source = formats.open_object(array, Request())
    assert isinstance(source, DenseSource)
    return source


def _sparse() -> Any:
    """Imported late, since dense data has no use for scipy.sparse."""
    from streampca.sources import sparse

    return sparse


def _genes(var: Frame, expected: Features | None) -> Features:
    """var_names; but 10x's gene ids where the names repeat, or the other input has ids."""
    names = _whole(var.index).tolist()
    known = set(names)
    wanted = set() if expected is None or expected.names is None else set(expected.names.tolist())
    if "gene_ids" in var.columns and not (wanted <= known if wanted else len(known) == len(names)):
        ids = _whole(var.column("gene_ids", "var")).tolist()
        if len(set(ids)) == len(names) and wanted <= set(ids):
            return Features.named(ids)
    return Features.named(names)


def _whole(vector: Vector) -> NDArray[Any]:
    return vector.read(0, vector.length)

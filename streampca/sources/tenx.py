"""10x Genomics' HDF5 count matrices. Their genes × cells in CSC is cells × genes in CSR."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.features import Features, listed
from streampca.location import Location
from streampca.sources.base import Part, Request, Source
from streampca.sources.container import Container, StoredLabels
from streampca.sources.labelled import Labelled, require_cells_as_rows
from streampca.sources.labels import plain_labels
from streampca.sources.sparse import from_vectors

_GENES = "Gene Expression"
_EVERY_TYPE = "all"


class TenxSource(Labelled):
    """`table` describes every stored feature, and `keep` says which of them are read."""

    def __init__(
        self,
        matrix: Source,
        barcodes: StoredLabels,
        table: dict[str, NDArray[Any]],
        keep: NDArray[np.bool_],
        expected: Features | None,
    ) -> None:
        super().__init__(matrix, Features.named(table["id"]), barcodes, None)
        self.id_name = "barcode"
        self._columns = None if keep.all() else np.flatnonzero(keep)
        names = table["id"][keep]
        # Symbols can repeat, so they serve only to meet an input or a model that has no ids.
        if expected is not None and expected.names is not None and "name" in table:
            wanted = set(expected.names.tolist())
            if wanted.isdisjoint(names.tolist()) and not wanted.isdisjoint(table["name"].tolist()):
                names = table["name"][keep]
        self.features = Features.named(names)
        types, counts = np.unique(table.get("feature_type", []), return_counts=True)
        self._types = dict(zip(types.tolist(), counts.tolist(), strict=True))

    def _values(self, part: Part, rows: int) -> Iterator[Any]:
        for values in super()._values(part, rows):
            yield values if self._columns is None else values[:, self._columns]

    def reader_bytes(self, rows: int) -> int:
        selecting = 0 if self._columns is None else self._matrix.reader_bytes(rows)
        return super().reader_bytes(rows) + selecting

    def feature_array(self, name: str) -> NDArray[Any]:
        raise DataError(
            f"{self.name} is a 10x matrix, which has no array {name!r} of values for its genes. "
            "Choose genes by id with --columns or --exclude."
        )

    def describe(self) -> dict[str, Any]:
        return {**self._matrix.describe(), "format": "10x HDF5", "feature_types": self._types}


def open_file(location: Location, request: Request) -> Source:
    name = location.name
    require_cells_as_rows(request, name)
    if request.weights is not None or request.id_column not in (None, "barcode"):
        raise DataError(
            f"{name} has nothing on its cells but barcodes. Leave out --weights and --id-column."
        )
    container = Container.at(location)
    with container.root() as root:
        group = "matrix" if "matrix" in root else _genome(root, request, name)
        # Cell Ranger 3 replaced two lists for each genome with one table of features.
        paths = {"id": "genes", "name": "gene_names"}
        if group == "matrix":
            paths = {key: f"features/{key}" for key in ("id", "name", "feature_type")}
        for needed in (paths["id"], "shape", "barcodes"):
            if needed not in root[group]:
                raise DataError(f"{name} lacks {group}/{needed}. Copy or write it again.")
        node = root[group]
        table = {key: plain_labels(node[path][:]) for key, path in paths.items() if path in node}
        if len({column.shape for column in table.values()}) > 1:
            raise DataError(f"The lists of features in {name} differ in length. Write it again.")
        barcodes = StoredLabels(container, f"{group}/barcodes", node["barcodes"])
        shape = node["shape"][:].tolist()[::-1]
    matrix = from_vectors(name, "csr", shape, container.sparse_vectors(group), Request())
    keep, notes = _of_one_type(table, request.dataset if group == "matrix" else None, name)
    source = TenxSource(matrix, barcodes, table, keep, request.expected)
    source.notes = notes
    return source


def _genome(root: Any, request: Request, name: str) -> str:
    genomes = [key for key in root if f"{key}/barcodes" in root]
    if request.dataset in genomes or (request.dataset is None and len(genomes) == 1):
        return request.dataset or genomes[0]
    raise DataError(f"{name} holds the genomes {listed(genomes)}. Choose one with --dataset.")


def _of_one_type(
    table: dict[str, NDArray[Any]], wanted: str | None, name: str
) -> tuple[NDArray[np.bool_], tuple[str, ...]]:
    """Antibody or peak counts would swamp the genes, so they are read only when asked for."""
    types = table.get("feature_type", np.full(len(table["id"]), _GENES))
    held = list(dict.fromkeys(types.tolist()))
    if wanted in (_EVERY_TYPE, "matrix") or (wanted is None and len(held) <= 1):
        return np.ones(len(types), bool), ()
    chosen = wanted or _GENES
    if chosen not in held:
        raise DataError(
            f"{name} holds features of the types {listed(held)}. "
            f"Choose one with --dataset, or all with --dataset {_EVERY_TYPE}."
        )
    others = listed(kind for kind in held if kind != chosen)
    note = f"Left out the features of type {others} in {name}; --dataset chooses the type."
    return types == chosen, () if wanted else (note,)

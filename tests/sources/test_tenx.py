import h5py
import numpy as np
import pytest
import scipy.sparse as sp

from streampca.errors import DataError
from streampca.features import Features
from tests.sources.contract import check_source
from tests.sources.sparse_cases import check_variances, counts, opened, shrink

VALUES = counts(100, 12, np.int32)
BARCODES = [f"AC{i}-1" for i in range(100)]
IDS = [f"ENSG{i}" for i in range(12)]
SYMBOLS = [f"S{i}" for i in range(12)]


def write(path, group, lists):
    matrix = sp.csc_array(VALUES.T)
    with h5py.File(path, "a") as file:
        for key in ("data", "indices", "indptr", "shape"):
            file.create_dataset(f"{group}/{key}", data=getattr(matrix, key), compression="gzip")
        for key, labels in {"barcodes": BARCODES, **lists}.items():
            file[f"{group}/{key}"] = np.array(labels, "S")
    return path


def test_genes_are_read_unless_another_type_is_asked_for(tmp_path, monkeypatch):
    shrink(monkeypatch)
    types = ["Gene Expression"] * 9 + ["Antibody Capture"] * 3
    lists = {"features/id": IDS, "features/name": SYMBOLS, "features/feature_type": types}
    path = write(tmp_path / "m.h5", "matrix", lists)
    check_source(opened(path), VALUES[:, :9], names=IDS[:9], ids=BARCODES)
    assert "Antibody Capture" in opened(path).notes[0]
    check_source(opened(path, dataset="Antibody Capture"), VALUES[:, 9:], names=IDS[9:])
    check_source(opened(path, dataset="all"), VALUES, names=IDS)
    check_source(opened(path, expected=Features.named(["S2"])), VALUES[:, :9], names=SYMBOLS[:9])
    with pytest.raises(DataError, match="'Gene Expression', 'Antibody Capture'"):
        opened(path, dataset="Peaks")


def test_cell_ranger_2_has_a_matrix_for_each_genome(tmp_path):
    lists = {"genes": IDS, "gene_names": SYMBOLS}
    path = write(tmp_path / "m.h5", "hg19", lists)
    check_source(opened(path), VALUES, names=IDS, ids=BARCODES)
    write(path, "mm10", lists)
    with pytest.raises(DataError, match="'hg19', 'mm10'"):
        opened(path)
    check_source(opened(path, dataset="mm10"), VALUES)


def test_public_file(public_data):
    source = opened(public_data / "10x_v3_filtered_feature_bc_matrix.h5")
    check_variances(source, (1107, 507), [38.58403, 8.327351, 3.195893])

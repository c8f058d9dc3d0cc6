import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from streampca.errors import DataError
from streampca.features import Features
from streampca.sources import formats
from streampca.sources.base import Request
from tests.sources.contract import check_source, read_all
from tests.sources.sparse_cases import check_memory, check_variances, counts, opened, shrink

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

VALUES = counts(100, 30)
CELLS = [f"célula-{i}" for i in range(100)]
GENES = [f"gene{i}" for i in range(30)]
DONORS = ["a", "b", "c", ""] * 25
VARIABLE = np.arange(30) % 3 == 0
LAYOUTS = {"dense": np.asarray, "csr": sp.csr_matrix, "csc": sp.csc_matrix}


def cells(layout="csr"):
    obs = pd.DataFrame(
        {
            "donor": pd.Categorical([donor or None for donor in DONORS]),
            "weight": np.arange(100) / 2,
            "reads": pd.array([None, *range(99)], "Int64"),
        },
        index=CELLS,
    )
    var = pd.DataFrame({"highly_variable": VARIABLE, "gene_ids": [f"E{g}" for g in GENES]}, GENES)
    data = anndata.AnnData(LAYOUTS[layout](VALUES), obs=obs, var=var)
    data.layers["double"] = LAYOUTS[layout](VALUES * 2)
    data.obsm["X_latent"] = VALUES[:, :4].copy()
    data.raw = anndata.AnnData(sp.csr_matrix(VALUES[:, :9]), var=var.iloc[:9])
    return data


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["h5ad", "gzip", "zarr", "object", "backed"])
def test_matrices_with_their_labels(tmp_path, monkeypatch, layout, kind):
    shrink(monkeypatch)
    data, path = cells(layout), tmp_path / ("c.zarr" if kind == "zarr" else "c.h5ad")
    if kind == "zarr":
        data.write_zarr(path)
    else:
        data.write_h5ad(path, compression="gzip" if kind == "gzip" else None)
    if kind == "backed":
        data = anndata.read_h5ad(path, backed="r")

    def source(**options):
        if kind in ("object", "backed"):
            return formats.open_object(data, Request(**options))
        return opened(path, **options)

    main = source(weights="weight")
    check_source(main, VALUES, names=GENES, ids=CELLS, weights=np.arange(100) / 2)
    for name in ("highly_variable", "var/highly_variable"):
        np.testing.assert_array_equal(main.feature_array(name), VARIABLE, strict=True)
    assert set(main.describe()["datasets"]) == {"X", "raw/X", "layers/double", "obsm/X_latent"}
    layer = source(dataset="double", id_column="donor", weights="obs/reads")
    check_source(layer, VALUES * 2, ids=DONORS, weights=[np.nan, *range(99)])
    check_source(source(dataset="raw/X"), VALUES[:, :9], names=GENES[:9])
    check_source(source(dataset="obsm/X_latent"), VALUES[:, :4], ids=CELLS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_give_their_own_cells(tmp_path, layout):
    view = cells(layout)[10:50:2, 5:]
    source = formats.open_object(view, Request())
    check_source(source, VALUES[10:50:2, 5:], names=GENES[5:], ids=CELLS[10:50:2])
    check_source(formats.open_object(view.X, Request()), VALUES[10:50:2, 5:])
    cells(layout).write_h5ad(tmp_path / "c.h5ad")
    with pytest.raises(DataError, match="view of a file"):
        formats.open_object(anndata.read_h5ad(tmp_path / "c.h5ad", backed="r")[:5], Request())


def test_the_encoding_before_anndata_0_7(tmp_path):
    matrix = sp.csr_matrix(VALUES)
    with h5py.File(tmp_path / "old.h5ad", "w") as file:
        for key in ("data", "indices", "indptr"):
            file[f"X/{key}"] = getattr(matrix, key)
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=matrix.shape)
        obs = [(cell.encode(), i % 2) for i, cell in enumerate(CELLS)]
        file["obs"] = np.array(obs, [("index", "S12"), ("batch", "i1")])
        file["var"] = np.array([*zip(GENES, VARIABLE, strict=True)], [("index", "S6"), ("hv", "?")])
        file["uns/batch_categories"] = [b"x", b"y"]
    source = opened(tmp_path / "old.h5ad")
    check_source(source, VALUES, names=GENES, ids=CELLS)
    assert source.feature_array("hv").tolist() == VARIABLE.tolist()
    check_source(opened(tmp_path / "old.h5ad", id_column="batch"), VALUES, ids=["x", "y"] * 50)


def test_gene_ids_serve_where_names_repeat_or_the_model_has_ids():
    data, ids = cells(), [f"E{gene}" for gene in GENES]
    source = formats.open_object(data, Request(expected=Features.named(ids[3:])))
    assert source.features.names.tolist() == ids
    data.var_names = [GENES[1], *GENES[1:]]
    assert formats.open_object(data, Request()).features.names.tolist() == ids


def test_wrong_names_get_the_right_ones(tmp_path):
    cells().write_h5ad(path := tmp_path / "c.h5ad")
    with pytest.raises(DataError, match="'layers/double'"):
        opened(path, dataset="counts")
    with pytest.raises(DataError, match="'donor', 'weight'"):
        opened(path, id_column="barcode")
    with pytest.raises(DataError, match="not numbers"):
        opened(path, weights="donor")
    with pytest.raises(DataError, match="'highly_variable'"):
        opened(path).feature_array("hvg")
    with pytest.raises(DataError, match="not genes"):
        opened(path, dataset="X_latent").feature_array("highly_variable")


@pytest.mark.parametrize(
    ("member", "damage"),
    [
        ("X/indices", lambda values: values + 1),
        ("X/indices", lambda values: values[:-1]),
        ("X/indptr", np.zeros_like),
        ("X/data", None),
        ("obs/_index", None),
        ("obs/_index", lambda _: np.arange(99)),
        ("var/_index", lambda _: np.arange(31)),
    ],
)
def test_damage_is_an_error(tmp_path, member, damage):
    cells().write_h5ad(path := tmp_path / "c.h5ad")
    with h5py.File(path, "r+") as file:
        values = file[member][:] if member.startswith("X") else None
        del file[member]
        if damage:
            file[member] = damage(values)
    with pytest.raises(DataError, match=r"c\.h5ad"):
        read_all(opened(path))


def test_cell_names_are_streamed(tmp_path):
    sizes = []
    for n in (70_000, 140_000):
        data = anndata.AnnData(sp.csr_matrix(np.ones((n, 2), np.float32)))
        data.write_h5ad(tmp_path / f"{n}.h5ad")
        sizes.append(opened(tmp_path / f"{n}.h5ad").reader_bytes(2048))
    assert sizes[1] <= 1.01 * check_memory(opened(tmp_path / "70000.h5ad"), 2048)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_ids_from_nearly_as_many_categories_as_cells(tmp_path, rng, suffix):
    barcodes = [f"{number:0200}" for number in rng.integers(0, 40_000, 20_000)]
    obs = pd.DataFrame({"barcode": pd.Categorical(barcodes)}, map(str, range(20_000)))
    data = anndata.AnnData(np.ones((20_000, 1), np.float32), obs)
    getattr(data, f"write_{suffix}")(path := tmp_path / f"c.{suffix}")
    source = opened(path, id_column="barcode")
    assert read_all(source)[1].tolist() == barcodes
    assert source.id_bytes >= 200
    check_memory(source, 2048)


def test_public_files(public_data):
    source = opened(public_data / "anndataR_example.h5ad")
    keep = source.feature_array("highly_variable")
    check_variances(source, (50, 39), [0.93129, 0.8226369, 0.7864338], keep)
    layers = ("counts", "csc_counts", "dense_counts")
    csr, *others = (opened(public_data / "anndataR_example.h5ad", dataset=key) for key in layers)
    for other in others:
        check_source(other, read_all(csr)[0])
    old = opened(public_data / "anndata_v0.7.8.h5ad", id_column="obs_cat")
    check_variances(old, (30, 20), [1.716107, 1.147781, 1.080303])
    assert old.id_dtype.kind == "T"
    with pytest.raises(DataError, match="has no X"):
        opened(public_data / "anndata_v0.11.4.h5ad")


def test_public_zipped_zarr(public_data):
    source = opened(public_data / "pbmc68k_reduced.zarr.zip")
    check_variances(source, (700, 765), [40.3512, 26.19698, 18.60411])

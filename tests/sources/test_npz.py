import numpy as np
import pytest
import scipy.sparse as sp

from streampca.errors import DataError
from tests.sources.contract import check_source, read_all
from tests.sources.sparse_cases import check_memory, counts, opened, shrink


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_matrices_stream(tmp_path, monkeypatch, layout, compressed):
    values = counts(100, 70)
    sp.save_npz(tmp_path / "m.npz", sp.csr_array(values).asformat(layout), compressed)
    check_source(opened(tmp_path / "m.npz"), values)
    shrink(monkeypatch)
    check_source(opened(tmp_path / "m.npz", scratch=tmp_path), values)
    check_source(opened(tmp_path / "m.npz", sample_axis=1), values.T)


@pytest.mark.parametrize("layout", ["bsr", "dia"])
def test_other_formats_are_read_while_small(tmp_path, monkeypatch, layout):
    values = counts(20, 12)
    sp.save_npz(tmp_path / "m.npz", sp.csr_matrix(values).asformat(layout))
    check_source(opened(tmp_path / "m.npz"), values)
    monkeypatch.setattr("streampca.sources.npz.PART_BYTES", 10)
    with pytest.raises(DataError, match="tocsr"):
        opened(tmp_path / "m.npz")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_dense_arrays(tmp_path, monkeypatch, rng, save, order):
    shrink(monkeypatch)
    values = np.asarray(rng.normal(size=(90, 5, 4)), ">f8", order=order)
    weights, mask = rng.random(90), rng.random((5, 4)) < 0.5
    save(tmp_path / "d.npz", x=values, w=weights)
    check_source(opened(tmp_path / "d.npz", weights="w"), values.reshape(90, 20), weights=weights)
    check_source(opened(tmp_path / "d.npz", sample_axis=1), values.swapaxes(0, 1).reshape(5, -1))
    save(tmp_path / "d.npz", x=values, mask=mask)
    with pytest.raises(DataError, match=r"'x'.*'mask'.*--dataset"):
        opened(tmp_path / "d.npz")
    assert opened(tmp_path / "d.npz", dataset="x").feature_array("mask").tolist() == [*mask.flat]


def test_a_compressed_dense_array_declares_its_scratch(tmp_path, monkeypatch):
    shrink(monkeypatch)
    for save, scratch_bytes in ((np.savez, 0), (np.savez_compressed, 8000)):
        save(tmp_path / "d.npz", x=np.ones((100, 10)))
        assert opened(tmp_path / "d.npz").scratch_bytes == scratch_bytes


def test_pickled_members_are_refused(tmp_path):
    np.savez(tmp_path / "d.npz", x=np.array([[{}, None]]))
    with pytest.raises(DataError, match="not numbers"):
        opened(tmp_path / "d.npz")


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_damage_is_an_error(tmp_path, monkeypatch, layout, damage):
    shrink(monkeypatch)
    path = tmp_path / "m.npz"
    sp.save_npz(path, sp.random_array((100, 100), density=0.5, format=layout))
    data = bytearray(path.read_bytes())
    data[-9000] ^= 1
    path.write_bytes(data[:-100] if damage == "cut" else data)
    with pytest.raises(DataError, match=r"m\.npz"):
        read_all(opened(path))


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_memory_is_within_the_estimate(tmp_path, layout, compressed):
    matrix = sp.csr_array(np.ones((3000, 500), np.float32)).asformat(layout)
    sp.save_npz(tmp_path / "m.npz", matrix, compressed)
    check_memory(opened(tmp_path / "m.npz"), 512)

from decimal import Decimal

import fsspec
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streampca.errors import BudgetError, DataError
from streampca.location import Location
from streampca.sources import arrow, arrow_table, formats
from streampca.sources.base import Request
from tests.sources.contract import check_source, read_all


def ipc(new, compression):
    def write(table, path):
        options = pa.ipc.IpcWriteOptions(compression=compression)
        with new(path, table.schema, options=options) as writer:
            writer.write_table(table, max_chunksize=100)

    return write


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=100),
    "file": ipc(pa.ipc.new_file, None),
    "file-zstd": ipc(pa.ipc.new_file, "zstd"),
    "stream-lz4": ipc(pa.ipc.new_stream, "lz4"),
    "polars-ipc": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "polars-parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
}


@pytest.fixture(params=WRITERS)
def written(request, tmp_path):
    def write(table):
        WRITERS[request.param](table, str(tmp_path / "table"))
        return tmp_path / "table"

    return write


def opened(path, **options):
    return formats.open_file(Location.of(path), Request(**options))


@pytest.fixture
def values(rng):
    values = rng.standard_normal((450, 40))
    values[rng.random(values.shape) < 0.02] = np.nan
    return values


def labelled(values):
    columns = {f"c.{i}": pa.array(column, from_pandas=True) for i, column in enumerate(values.T)}
    kinds = pa.array(["a", "b"] * 225).dictionary_encode()
    return pa.table({"n": [f"r{i}" for i in range(450)], **columns, "w": range(450), "k": kinds})


@pytest.mark.parametrize("decoder_bytes", [2**30, 20_000], ids=["side by side", "through scratch"])
def test_parts(written, values, monkeypatch, decoder_bytes):
    monkeypatch.setattr(arrow_table, "PART_BYTES", 50_000)
    monkeypatch.setattr(arrow_table, "_BATCH_BYTES", 10_000)
    monkeypatch.setattr(arrow_table, "MAX_DECODER_BYTES", decoder_bytes)
    table = labelled(values)
    source = opened(written(table), id_column="n", weights="w")
    check_source(source, values, ids=table["n"].to_pylist(), weights=range(450))
    check_source(opened(written(table), id_column="k", exclude=("w",)), values, ids="ab" * 225)


def test_row_groups_are_parts(tmp_path, values, monkeypatch):
    monkeypatch.setattr(arrow_table, "PART_BYTES", 50_000)
    WRITERS["parquet"](labelled(values), tmp_path / "t")
    assert [part.rows for part in opened(tmp_path / "t").parts()] == [200, 200, 50]


def test_scratch_that_is_not_there(tmp_path, values, monkeypatch):
    monkeypatch.setattr(arrow_table, "MAX_DECODER_BYTES", 20_000)
    pq.write_table(labelled(values), tmp_path / "t")
    with pytest.raises(BudgetError, match="--scratch"):
        read_all(opened(tmp_path / "t", scratch=tmp_path / "absent"))


def test_url(written, values):
    fsspec.filesystem("memory").pipe("/tables/t", written(labelled(values)).read_bytes())
    check_source(opened("memory://tables/t", exclude=("w",)), values)


def test_decimals_halves_and_flags(written):
    table = pa.table(
        {
            "d": [Decimal("1.25"), None],
            "h": pa.array(np.float16([0.5, 3]), mask=np.array([True, False])),
            "b": [None, True],
        }
    )
    check_source(opened(written(table)), [[1.25, np.nan, np.nan], [np.nan, 3, 1]])


@pytest.mark.parametrize("kind", [pa.list_(pa.float32(), 40), pa.large_list(pa.float16())])
def test_embeddings(written, values, kind):
    values = values.astype(np.float16)
    lists = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel(), from_pandas=True), 40)
    source = opened(written(pa.table({"id": range(450), "v": lists.cast(kind)})))
    assert source.dtype == np.float32
    check_source(source, values)


def test_a_truncated_file(written, values):
    path = written(labelled(values))
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(DataError, match="Cannot read"):
        read_all(opened(path))


def test_a_missing_integer_id(written):
    with pytest.raises(DataError, match=r"row 1, column 'id'.*missing"):
        read_all(opened(written(pa.table({"id": [1, None], "x": [1, 2]})), id_column="id"))


def test_a_batch_past_the_limit(tmp_path, values, monkeypatch):
    monkeypatch.setattr(arrow, "MAX_CHUNK_BYTES", 10_000)
    WRITERS["file-zstd"](labelled(values), str(tmp_path / "t"))
    with pytest.raises(DataError, match="smaller batches"):
        opened(tmp_path / "t")

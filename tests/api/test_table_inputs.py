"""Tables as users bring them, from the file to the stored ids."""

import gzip
import io
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streampca
from streampca.errors import DataError
from streampca.sources import formats
from streampca.sources.base import Request
from streampca.sources.inputs import open_inputs
from streampca.state import restored, storable
from tests.sources.contract import check_source

NUMBERS = "1.5,2.5,7.5\n-2.5,3.5,0.5\n4.5,0.25,1.5\n"
VALUES = np.loadtxt(io.StringIO(NUMBERS), delimiter=",")


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **options):
        (tmp_path / "t.csv").write_text(text)
        return open_inputs(tmp_path / "t.csv", Request(**options))[0]

    return open_text


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.standard_normal((20, 3)), columns=list("xyz"))


def test_stored_text_is_exact_and_not_padded():
    text = np.array(["", "a\0", 'é"\n', "x" * 1000] + ["y"] * 1000, np.dtypes.StringDType())
    assert storable(text).nbytes < 10_000
    assert restored(storable(text)).tolist() == text.tolist()


def test_late_long_ids_make_chunks_short(tmp_path, rng):
    ids = [str(i).ljust(2600 if i > 5000 else 8, "x") for i in range(6000)]
    pd.DataFrame({"id": ids, "x": rng.random(6000)}).to_parquet(tmp_path / "t.parquet")
    fitted = streampca.fit(tmp_path / "t.parquet", 1, output=tmp_path / "o", id_column="id")
    assert fitted.ids[:].tolist() == ids
    assert fitted.ids.chunks[0] * 2600 < 2**22


def test_a_stream_may_have_a_long_id_but_not_many_unforeseen():
    def read(late):
        text = "id,x\n" + "r,1.5\n" * 50_000 + f"{'r' * 3000},2.5\n" * late
        source = formats.open_stream(io.BytesIO(text.encode()), "input", Request(id_column="id"))
        return sum(len(block.ids) for block in source.blocks(source.parts()[0], 5000))

    assert read(1) == 50_001
    with pytest.raises(DataError, match=r"line 500\d\d, column 'id'.*3,000 characters.*256"):
        read(64)


@pytest.mark.parametrize("above", ["sep=,\n", '"sep=,"\r\n', "Title,,\n,,\n"])
def test_lines_above_numbers_are_no_header(opened, above):
    source = opened(above + NUMBERS)
    assert source.features.names is None
    check_source(source, VALUES)


@pytest.mark.parametrize("above", ["0,1,3\n", "7,2,5\n", "Title,,\n"])
def test_a_doubtful_first_row_is_asked_about(opened, above):
    with pytest.raises(DataError, match=r"--header.*--no-header"):
        opened(above + NUMBERS)


def test_a_table_has_no_other_sample_axis(opened):
    with pytest.raises(DataError, match="--sample-axis"):
        opened(NUMBERS, sample_axis=1)


def test_a_first_column_that_counts(opened, frame):
    text = frame.rename_axis("patient").to_csv()
    with pytest.raises(DataError, match="--id-column patient"):
        opened(text)
    assert opened(text, columns=("patient", "x")).features.count == 2
    years = opened(frame.set_axis(pd.RangeIndex(2000, 2020, name="year")).to_csv())
    assert years.features.count == 4
    assert "--id-column year" in years.notes[0]


def test_row_names_survive_two_trips_through_pandas(opened, frame):
    frame.index = [f"r{i}" for i in frame.index]
    again = pd.read_csv(io.StringIO(frame.to_csv()))
    check_source(opened(again.to_csv()), again[list("xyz")].to_numpy(), ids=frame.index)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_a_sliced_range_index_gives_ids(frame, convert):
    source = formats.open_object(convert(frame.iloc[::2]), Request())
    check_source(source, frame.to_numpy()[::2], ids=range(0, 20, 2))
    batches = formats.open_object(map(convert, [frame[10:], frame[:10]]), Request())
    check_source(batches, np.roll(frame, 10, 0), ids=np.roll(range(20), 10))


def test_uuids_keep_their_dashes():
    ids = [uuid.UUID(int=i) for i in range(2)]
    table = pa.table({"id": pa.array([i.bytes for i in ids], pa.uuid()), "x": [1.0, 2.0]})
    source = formats.open_object(table, Request(id_column="id"))
    check_source(source, [[1], [2]], ids=[str(i) for i in ids])


def test_parquet_in_a_stream_is_named(frame):
    with pytest.raises(DataError, match=r"Parquet.*text only"):
        formats.open_stream(io.BytesIO(frame.to_parquet()), "standard input", Request())


def test_a_cell_ranger_folder_is_named(tmp_path, opened):
    (tmp_path / "barcodes.tsv.gz").write_bytes(gzip.compress(b"AAAC-1\n"))
    (tmp_path / "matrix.mtx.gz").write_bytes(gzip.compress(b"%%MatrixMarket matrix\n"))
    with pytest.raises(DataError, match=r"matrix\.mtx\.gz is a Matrix Market.*\.h5"):
        open_inputs(tmp_path, Request())
    with pytest.raises(DataError, match="Matrix Market"):
        opened("%%MatrixMarket matrix\n1 1 1\n")


def test_prose_beside_the_data_is_skipped(tmp_path):
    for name in ("README", "readme.txt", "LICENSE", "notes.md", "license_counts.csv"):
        (tmp_path / name).write_text(NUMBERS)
    assert len(open_inputs(tmp_path, Request())) == 1

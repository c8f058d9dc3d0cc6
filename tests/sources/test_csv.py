import bz2
import gzip
import io
import lzma
import zipfile
from csv import writer

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.errors import DataError, UsageError
from streampca.features import Features
from streampca.location import Location
from streampca.sources import csv, csv_text
from streampca.sources.base import Request
from streampca.sources.spelling import MISSING
from tests.sources.contract import check_source, read_all

CLEAN = "name,x,y\nAnn,1.5,20\nBob,-2.25,3\nCy,4,0.5\n"
VALUES = [[1.5, 20], [-2.25, 3], [4, 0.5]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def opened(tmp_path):
    def open_text(text, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return csv.open_file(Location.of(path), Request(**options))

    return open_text


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(csv, "PART_BYTES", 5000)
    monkeypatch.setattr(csv_text, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(csv_text, "_HEAD_BYTES", 1000)


def numbered(count):
    return [f"r{i},{i}.5,{i % 7}" for i in range(count)], [[i + 0.5, i % 7] for i in range(count)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        GERMAN,
        GERMAN.replace(";", "\t"),
        GERMAN.replace(";", " "),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " ", " \t  ", ", ", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", ",\n", "\r\r\n")),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN + ",,\n,,\n",
        "Results for 2024\n\n" + CLEAN,
        "Results,,\n,,\nRows:,3,\n" + CLEAN,
        "# made by a, b, c\n# on Monday\n" + CLEAN,
        "sep=;\n" + GERMAN,
        CLEAN.replace("Ann", '"Ann, ""A""\nSmith"'),
        CLEAN.replace("Ann", 'Ann 5"'),
        CLEAN.replace("Ann", "Zoë").encode("latin-1"),
        'x, name, y\n1.5, "A, B", 20\n-2.25, "C", 3\n4, "D", .5\n',
        '"name","x","y"\n"Ann","1,5","20"\n"Bob","-2,25","3"\n"Cy","4","0,5"\n',
        "# x y\n1.5e0 +20\n-2.25 3.\n4 .5\n",
        "x,y\n1.5,20,\n-2.25,3,\n4,.5,\n",
    ],
)
def test_messy_files_give_the_clean_result(opened, text):
    check_source(opened(text), VALUES, names=["x", "y"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1.5,20\n-2.25,3\n4,.5\n", VALUES),
        ("1,5;20\n-2,25;3\n4;0,5\n", VALUES),
        ("1,5 2,5\n3,5 4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("  1.5   20\n -2.25  3 \n  4  .5\n", VALUES),
        ("Ann,1.5,20\nBob,-2.25,3\nCy,4,.5\n", VALUES),
        ("Ann,,\nBob,-2.25,3\nCy,4,.5\n", [[np.nan, np.nan], *VALUES[1:]]),
        ("NA,20\n-2.25,3\n4,.5\n", [[np.nan, 20], *VALUES[1:]]),
        ("0,1,2\n3,4,5\n6,7,8\n", np.arange(9).reshape(3, 3)),
        ("1\n2\n\n3\n", [[1], [2], [3]]),
        ("1,2", [[1, 2]]),
    ],
)
def test_no_header(opened, text, values):
    source = opened(text)
    assert source.features.names is None
    check_source(source, values)


@pytest.mark.parametrize(
    ("text", "message", "options", "values"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "--decimal", {"decimal": ","}, [[1.234, 5], [2.5, 6]]),
        ("a;b\n1.234;5\n2.500;6\n", "--decimal", {"decimal": ","}, [[1234, 5], [2500, 6]]),
        (
            'a,b\n"1,234.5",5\n2.5,6\n',
            "line 2.*--decimal",
            {"decimal": "."},
            [[1234.5, 5], [2.5, 6]],
        ),
        ("x\n1,5\n2,25\n1,75\n", "--decimal", {"decimal": ","}, [[1.5], [2.25], [1.75]]),
        ("2019,2020\n1.5,7\n3,2\n", "--header", {"header": True}, [[1.5, 7], [3, 2]]),
        ("2019,2020\n1.5,7\n", "--no-header", {"header": False}, [[2019, 2020], [1.5, 7]]),
        ("a,b\nc,d\n1,2\n3,4\n", "line 2.*--skip-rows 1", {"skip_rows": 1}, [[1, 2], [3, 4]]),
        ("7\n1,2\n3,4\n5,6\n", "line 1.*--skip-rows", {"skip_rows": 1}, [[1, 2], [3, 4], [5, 6]]),
        ("a:b\n1:2\n3:4\n", "--delimiter", {"delimiter": ":"}, [[1, 2], [3, 4]]),
        (
            "a\n1\n-\n-9.0\n",
            "line 3.*--na-values",
            {"na_values": ("-", "-9")},
            [[1], [np.nan], [np.nan]],
        ),
    ],
)
def test_an_option_settles_what_is_ambiguous(opened, text, message, options, values):
    with pytest.raises(DataError, match=message):
        read_all(opened(text))
    check_source(opened(text, **options), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "oops"), "line 2, column 'x': 'oops' is not a number"),
        (CLEAN.replace("0.5", "oops"), "line 4, column 'y': 'oops' is not a number"),
        ("oops,2,3\n4,5,6\n7,8,9\n", "line 1.*'oops'"),
        ("1,2,3\n4,5,6\n7,oops,9\n", "line 3, column 1"),
        ("a,b\n$1,2\n$3,4\n", "line 2, column 'a'"),
        ("a,b\n<LOD,1\n<LOD,2\n<LOD,3\n4,5\n", "line 2, column 'a'"),
        (CLEAN.replace(",20", ""), "line 2: it has 2 fields"),
        (CLEAN.replace(",3", ",3,4"), "line 3: it has 4 fields"),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 1: it has 2 fields"),
        ("a,b,c,d\n3,4,5\n6,7,8\n", "line 1: it has 4 fields"),
        ('x,t\n1,a\n2,b\n3,"c\n4,d\n', "line 4: a quote opens"),
        (CLEAN + "Total,3.25,23.5\n", "line 5.*totals"),
        ("a,b,\n" + "1,2,\n" * 30_000 + "1,2,3\n", "line 30002.*no name"),
        ("", "is empty"),
        ("a,b\nc,d\ne,f\n", "no numeric columns"),
        (bytes(range(256)) * 4, "not a format that streampca reads"),
        ("[[1,2,3],\n[4,5,6]]", "not a format that streampca reads"),
        (CLEAN.encode("utf-16"), "saved as UTF-8"),
        (gzip.compress(CLEAN.encode() * 50)[:-12], "Cannot read"),
        (",x\nZoë,1\nAl,2\n".encode("latin-1"), "line 2.*not UTF-8"),
        ("Größe,x\n1,2\n3,4\n".encode("cp1252"), "column name 'Gr..e' is not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_faults_are_refused_with_their_place(opened, text, message):
    with pytest.raises(DataError, match=message):
        read_all(opened(text))


def test_bad_options(opened):
    with pytest.raises(UsageError, match="--delimiter"):
        opened(CLEAN, delimiter="::")


def test_gaps_and_flags(opened):
    source = opened("a,b,c\nNA,1,True\n ? ,,false\n,,\n2,n/a,NA\n", weights="b")
    nan = np.nan
    check_source(source, [[nan, 1], [nan, 0], [nan, nan], [2, nan]], weights=[1, nan, nan, nan])


def test_header_alone(opened):
    check_source(opened("a,b\n"), np.empty((0, 2)), names="ab")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (",x,y\n0,1.5,20\n1,-2.25,3\n2,4,.5\n", [0, 1, 2]),
        ('"","x","y"\n"a",1.5,20\n"NA",-2.25,3\n"c",4,.5\n', ["a", "NA", "c"]),
        ('"x" "y"\n"a b" 1.5 20\n"c" -2.25 3\n"d" 4 .5\n', ["a b", "c", "d"]),
        ("rownames,x,y\n007,1.5,20\n8,-2.25,3\n9,4,.5\n", ["007", "8", "9"]),
    ],
)
def test_row_names_are_ids(opened, text, ids):
    check_source(opened(text), VALUES, names=["x", "y"], ids=ids)


@pytest.mark.parametrize("index", [True, False])
def test_the_numbered_header_of_pandas(opened, index):
    check_source(opened(pd.DataFrame(VALUES).to_csv(index=index)), VALUES, names="01")


def test_positions(opened):
    text = "7,1,2,3\n8,4,5,NA\n"
    source = opened(text, columns=("1-3",), exclude=("2",), id_column="0")
    check_source(source, [[1, 3], [4, np.nan]], ids=[7, 8])
    assert source.place(1, 1).endswith("line 2, column 3 (counting columns from 0)")
    with pytest.raises(DataError, match="positions from 0 to 3"):
        opened(text, columns=("1-4",))
    with pytest.raises(DataError, match="no column names"):
        opened(text, expected=Features.named("abcd"))


@pytest.mark.parametrize(
    "text", ["x,y\r\n1.5,20\r\n-2.25,3\r\n4,.5", CLEAN, GERMAN, "Title\n" * 9 + CLEAN]
)
def test_later_files_have_their_own_layout(opened, text):
    check_source(opened(text, expected=Features.named("xy")), VALUES, names="xy")


def test_expected_columns_are_numbers_whatever_they_hold(opened):
    with pytest.raises(DataError, match="line 2, column 'name'"):
        read_all(opened(CLEAN, expected=Features.named(["name", "x", "y"])))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_parts_and_late_lines(opened, small_parts, end):
    lines, values = numbered(3000)
    source = opened(end.join(["Title", "n,x,y", *lines[:9], "", *lines[9:]]), id_column="n")
    assert len(source.parts()) > 5
    check_source(source, values, ids=[f"r{i}" for i in range(3000)])
    assert source.place(2999, 1).endswith("line 3003, column 'y'")
    with pytest.raises(DataError, match="line 3002, column 'x'"):
        read_all(opened(end.join(["n,x,y", *lines, "z,oops,1"])))


def test_late_quoted_newlines_cross_parts(opened, small_parts):
    lines, values = numbered(1500)
    lines[200:] = [
        f'"a,1,2\nb,3,4\n""c"",5,6\n{line}'.replace(f"r{i}", 'd"')
        for i, line in enumerate(lines[200:], 200)
    ]
    source = opened("\n".join(["n,x,y", *lines]))
    assert len(source.parts()) > 5
    check_source(source, values)


def test_late_text_ids_stay_text(opened, small_parts):
    ids = [*map(str, range(2000)), "x"]
    source = opened("id,x\n" + "".join(f"{i},1\n" for i in ids), id_column="id")
    check_source(source, np.ones((2001, 1)), ids=ids)


@settings(max_examples=100, deadline=None)
@given(st.lists(st.text('ab", \n\r;', max_size=6), min_size=1, max_size=6))
def test_any_quoted_text(labels):
    text = io.StringIO()
    writer(text).writerows([("x", "n", "y"), *((i, label, 1) for i, label in enumerate(labels))])
    request = Request(id_column="n", delimiter=",")
    source = csv.open_stream(io.BytesIO(text.getvalue().encode()), "text", request)
    check_source(source, [[i, 1] for i in range(len(labels))], ids=[s.strip() for s in labels])


def test_quotes_as_people_type_them(opened):
    ids = {'"a" b': "a b", 'a""b': 'a""b', '""""': '"', ' "a,""b"""': 'a,"b"', '""': "", '5"': '5"'}
    text = "x,n,y\r\n" + "".join(f'"1.5" ,{typed},"NA"\r\n' for typed in ids)
    source = opened(text, id_column="n")
    check_source(source, [[1.5, np.nan]] * len(ids), ids=ids.values())


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_byte_order_mark_before_many_rows_without_a_header(opened, small_parts, compress):
    values = [[i + 0.5, i % 7] for i in range(2000)]
    source = opened(compress("".join(f"{x},{y}\n" for x, y in values).encode("utf-8-sig")))
    check_source(source, values)
    assert source.place(1999).endswith("line 2000")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_floats_are_read_exactly(values):
    text = "x,y\n" + "".join(f"{value!r},{value:.25e}\n" for value in values)
    source = csv.open_stream(io.BytesIO(text.encode()), "text", Request())
    check_source(source, np.transpose([values, values]))


def test_no_usual_gap_ends_in_a_digit():
    """The reader looks up only the cells that do not."""
    assert not any(word[-1:].isdigit() for word in MISSING)


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", data)
    return buffer.getvalue()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


class Pipe(io.RawIOBase):
    """Gives a few bytes at a time."""

    def __init__(self, data):
        self.data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(buffer[:5])


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd, zipped]
)
def test_compressed_files_and_streams(opened, small_parts, compress):
    lines, values = numbered(1000)
    data = compress("\n".join(["n,x,y", *lines]).encode())
    check_source(opened(data), values)
    if compress is not zipped:
        stream = csv.open_stream(io.BufferedReader(Pipe(data)), "standard input", Request())
        assert not stream.rereadable and len(stream.parts()) == 1
        check_source(stream, values)
        assert stream.place(999, 0) == "standard input, line 1001, column 'x'"
        with pytest.raises(DataError, match="only once"):
            read_all(stream)


def test_url(small_parts):
    lines, values = numbered(1000)
    fsspec.filesystem("memory").pipe("/tables/t.csv", "\n".join(lines).encode())
    check_source(csv.open_file(Location.of("memory://tables/t.csv"), Request()), values)


def test_wide(opened, rng):
    values = rng.integers(0, 99, (6, 20_000))
    check_source(opened("\n".join(",".join(map(str, row)) for row in values)), values)


def test_limits(opened):
    with pytest.raises(DataError, match="longer than the limit"):
        opened(b"1" * (csv_text.MAX_LINE_BYTES + 2**24))
    with pytest.raises(DataError, match=r"line 100001.*longer than the limit"):
        read_all(opened(b"1,2\n" * 100_000 + b"1" * 2**22))
    with pytest.raises(DataError, match="1,000,001 columns"):
        opened(b"1," * 1_000_000 + b"1\n")

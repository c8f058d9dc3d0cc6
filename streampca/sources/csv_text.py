"""The bytes of a text file: decompressed, recognised as text, and cut between records."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from streampca.errors import DataError, require
from streampca.sources.arrow_values import pa
from streampca.sources.csv_cells import last_record_end, line_ends
from streampca.sources.listing import matrix_market

CHUNK_BYTES = 2**19
MAX_LINE_BYTES = 32 * 2**20

_HEAD_BYTES = 2**18
_HEAD_LINES = 24
_WIDE_HEAD_BYTES = 2**21
_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9]1AY": "bz2",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb"\x04\x22\x4d\x18": "lz4",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_CONTROL = bytes(sorted(set(range(32)) - set(b"\t\n\r\f\x1b")))
# Text that a table could be mistaken for: JSON, markup and PDF.
_OTHER_TEXT = re.compile(rb'\s*(\{\s*"|\[\s*([\[{"]|-?[\d.]+\s*,)|<[?!]|<html|%PDF)')
_BINARY = {
    rb"PAR1[\x15\x19]": "Parquet",
    rb"ARROW1\0|\xff{4}": "Arrow",
    rb"\x93NUMPY": "NumPy",
    rb"\x89HDF": "HDF5",
    rb"CDF[\x01\x02\x05]": "NetCDF",
}


class _Resumed(io.RawIOBase):
    def __init__(self, head: bytes, rest: Any) -> None:
        self.head, self.rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        return self.head.readinto(buffer) or self.rest.readinto(buffer)


def resumed(head: bytes, rest: Any) -> io.BufferedReader:
    """A stream with the bytes already read put back, as `peek` cannot promise them of a pipe."""
    return io.BufferedReader(_Resumed(head, rest))


def decompressed(file: Any, name: str, *, seekable: bool) -> tuple[Any, str | None]:
    """The file's content as a stream, and its codec if it has one.

    fsspec and Arrow tell a codec only by a file's name, which a pipe does not have.
    """
    magic = file.read(8)
    codec = next((codec for mark, codec in _CODECS.items() if re.match(mark, magic)), None)
    if codec == "zip":
        if not seekable:
            raise DataError(f"{name} is a zip archive, which cannot be streamed. Give its path.")
        archive = zipfile.ZipFile(file)
        members = [m for m in archive.namelist() if not re.search(r"/$|^__MACOSX/", m)]
        if len(members) != 1:
            raise _unknown(name, "it is a workbook, or an archive of several files")
        return archive.open(members[0]), codec
    stream = resumed(magic, file)
    if codec == "gzip":
        # Inflating is the one step that cannot be shared out, and ISA-L is the quickest at it.
        return require("isal.igzip", "tables", f"Reading {name}").IGzipFile(fileobj=stream), codec
    if codec == "xz":
        return lzma.LZMAFile(stream), codec
    return (pa.CompressedInputStream(stream, codec) if codec else stream), codec


class Head(NamedTuple):
    """Enough lines to tell the layout from."""

    text: bytes
    start: int
    """Past any byte-order mark."""
    is_all: bool


def read_head(stream: Any, name: str, skip_rows: int) -> Head:
    head, size = b"", _HEAD_BYTES
    piece = stream.read(size)
    start = len(codecs.BOM_UTF8) * piece.startswith(codecs.BOM_UTF8)
    _check_text(piece[start:4096], name)
    while True:
        head += piece
        if len(piece) < size:
            return Head(head[start:], start, True)
        lines = (head.count(b"\n") or head.count(b"\r")) - skip_rows
        if lines >= (_HEAD_LINES if len(head) < _WIDE_HEAD_BYTES else 3):
            return Head(head[start:], start, False)
        if len(head) - max(head.rfind(b"\n"), head.rfind(b"\r")) > MAX_LINE_BYTES:
            raise DataError(f"{name}: {too_long(MAX_LINE_BYTES)}")
        if len(head) > 4 * MAX_LINE_BYTES:
            raise DataError(f"{name}: --skip-rows passes over too much. Cut the lines off instead.")
        size = min(len(head), MAX_LINE_BYTES // 4)
        piece = stream.read(size)


def too_long(limit: int) -> str:
    return (
        f"a row is longer than the limit of {limit // 2**20} MiB. "
        "Look for a quote that is never closed, or store the data as Parquet."
    )


def chunks(
    stream: Any, length: int | None, delimiter: str, limit: int, step: int
) -> Iterator[tuple[bytes, bool]]:
    """Runs of whole records from the next `length` bytes, each with whether it is the last.

    The last may be unfinished: it holds all that remains, or a record longer than `limit`.
    """
    rest = b""
    while True:
        size = max(min(step, CHUNK_BYTES), min(len(rest), limit + 1 - len(rest)))
        piece = stream.read(size if length is None else min(size, length))
        length = None if length is None else length - len(piece)
        data = rest + piece
        if len(piece) < size:
            yield data, True
            return
        end = last_record_end(data, delimiter)
        if end:
            yield data[:end], False
        rest = data[end:]
        if len(rest) > limit:
            yield rest, True
            return


def count_lines(file: Any, start: int, stop: int) -> int:
    lines = 0
    for at in range(start, stop, CHUNK_BYTES):
        file.seek(at)
        size = min(CHUNK_BYTES, stop - at)
        lines += int(line_ends(file.read(size + 1))[:size].sum())
    return lines


def _check_text(start: bytes, name: str) -> None:
    if held := next((kind for mark, kind in _BINARY.items() if re.match(mark, start)), None):
        raise DataError(
            f"{name} holds {held} data, but standard input, pipes and compressed files take "
            "delimited text only. Give the path of an uncompressed file."
        )
    if start.startswith(b"%%MatrixMarket"):
        raise matrix_market(name)
    if 20 * (len(start) - len(start.translate(None, _CONTROL))) > len(start):
        raise _unknown(name, "it is neither UTF-8 text nor a known binary format")
    if _OTHER_TEXT.match(start):
        raise _unknown(name, "it is text, but not a delimited table")


def _unknown(name: str, reason: str) -> DataError:
    return DataError(
        f"{name} is not a format that streampca reads: {reason}. "
        "Give CSV saved as UTF-8, Parquet, Arrow, NumPy, HDF5, NetCDF, AnnData or zarr."
    )

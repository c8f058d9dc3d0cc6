"""The bytes of a text file: decompressed, recognised as text, and cut between records."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from streampca.errors import DataError, require
from streampca.sources.arrow_values import pa
from streampca.sources.csv_cells import last_record_end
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


class Resumed(io.RawIOBase):
    """A stream with the bytes that were already read from it put back."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self.head, self.rest = memoryview(head), rest

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        if not self.head:
            return self.rest.read(size)
        taken, self.head = self.head[:size], self.head[size:]
        return bytes(taken)

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def read_fully(stream: Any, size: int) -> bytes:
    """Fewer than `size` bytes only at the end, even from a pipe."""
    pieces = []
    while size and (piece := stream.read(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def decompressed(file: Any, name: str, *, seekable: bool) -> tuple[Any, str | None]:
    """The file's content as a stream, and its codec if it has one."""
    magic = read_fully(file, 8)
    codec = next((codec for mark, codec in _CODECS.items() if re.match(mark, magic)), None)
    if codec == "zip":
        if not seekable:
            raise DataError(f"{name} is a zip archive, which cannot be streamed. Give its path.")
        archive = zipfile.ZipFile(file)
        members = [m for m in archive.namelist() if not re.search(r"/$|^__MACOSX/", m)]
        if len(members) != 1:
            raise _unknown(name, "it is a workbook, or an archive of several files")
        return archive.open(members[0]), codec
    stream = Resumed(magic, file)
    if codec == "gzip":
        # Inflating is the one step that cannot be shared out, and ISA-L is the quickest at it.
        return require("isal.igzip", "tables", f"Reading {name}").IGzipFile(fileobj=stream), codec
    if codec == "xz":
        return lzma.LZMAFile(stream), codec  # type: ignore[arg-type]
    return (pa.CompressedInputStream(stream, codec) if codec else stream), codec


def read_head(stream: Any, name: str, skip_rows: int) -> tuple[bytes, bool]:
    """Enough lines to tell the layout from, and whether they are all that there is."""
    head, size = b"", _HEAD_BYTES
    while True:
        piece = read_fully(stream, size)
        if not head:
            _check_text(piece[:4096].removeprefix(codecs.BOM_UTF8), name)
        head += piece
        if len(piece) < size:
            return head, True
        lines = (head.count(b"\n") or head.count(b"\r")) - skip_rows
        if lines >= (_HEAD_LINES if len(head) < _WIDE_HEAD_BYTES else 3):
            return head, False
        if len(head) - max(head.rfind(b"\n"), head.rfind(b"\r")) > MAX_LINE_BYTES:
            raise DataError(f"{name}: {too_long(MAX_LINE_BYTES)}")
        if len(head) > 4 * MAX_LINE_BYTES:
            raise DataError(f"{name}: --skip-rows passes over too much. Cut the lines off instead.")
        size = min(len(head), MAX_LINE_BYTES // 4)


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
        piece = read_fully(stream, size if length is None else min(size, length))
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


def _check_text(start: bytes, name: str) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{name} is UTF-16 text. Save it as UTF-8.")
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
        "Give CSV, Parquet, Arrow, NumPy, HDF5, NetCDF, AnnData or zarr."
    )

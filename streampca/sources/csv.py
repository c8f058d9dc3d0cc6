"""CSV, TSV and space-separated text, compressed or not, from a file or a stream."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from streampca.blas import blas_threads
from streampca.errors import DataError
from streampca.location import Location
from streampca.sources.base import PART_BYTES, Block, Part, Request, Source
from streampca.sources.csv_cells import BLANKS, last_record_end, some_record_end
from streampca.sources.csv_judging import judge
from streampca.sources.csv_rows import Parsed, Rows
from streampca.sources.csv_text import (
    CHUNK_BYTES,
    MAX_LINE_BYTES,
    chunks,
    count_lines,
    decompressed,
    read_head,
    resumed,
    too_long,
)
from streampca.sources.spelling import BadCell
from streampca.sources.table import TEXT, TableSource, reading, regroup, with_allocator

_FORMAT = "delimited text"
_LEAST_LINE_LIMIT = 2 * 2**20
_PARSING_THREADS = 2
_MOST_CHUNKS_AHEAD = 8
_LEAST_CHUNK_BYTES = 2**16
# What the decoders of xz and zstd hold at their highest usual settings.
_CODEC_BYTES = {"xz": 72 * 2**20, "zstd": 136 * 2**20}


def open_file(location: Location, request: Request) -> Source:
    with reading(location.name, _FORMAT), location.open() as file:
        return CsvSource(location.name, file, request, location)


def open_stream(binary_file: IO[bytes], name: str, request: Request) -> Source:
    with reading(name, _FORMAT):
        return CsvSource(name, binary_file, request, None)


class CsvSource(TableSource):
    """Parts are counted in bytes. Each runs between the record starts found after its bounds."""

    format = _FORMAT
    dtype = np.dtype(np.float64)
    n_rows = None

    def __init__(self, name: str, file: Any, request: Request, location: Location | None) -> None:
        stream, self.codec = decompressed(file, name, seekable=location is not None)
        head, mark, self.small = read_head(stream, name, request.skip_rows or 0)
        text = head + b"\n" if self.small else head[: max(map(head.rfind, b"\r\n"))] + b"\n"
        sample, choice = judge(text, name, request, location.address if location else "")
        super().__init__(name, choice)
        self.notes = sample.notes + self.notes
        self.location, self.rereadable = location, location is not None
        body = sample.layout.offset
        self.layout = replace(sample.layout, offset=mark + body)
        self.line_limit = min(MAX_LINE_BYTES, max(_LEAST_LINE_LIMIT, 4 * self.layout.longest_line))
        self.size = mark + len(head) if self.small or not location else file.seek(0, 2)
        self.divisible = self.rereadable and not (self.codec or self.layout.has_quoted_newlines)
        self.stream: Any = None if location else resumed(head[body:], stream)
        self.recent_lines: deque[tuple[int, NDArray[np.intp]]] = deque()
        if choice.id is not None:
            self._judge_ids(file, text[body:], choice.id)
            self.id_name = self.id_name if self.layout.has_header else None

    def _judge_ids(self, file: Any, first: bytes, position: int) -> None:
        """Their type and room, from the first ids, and the last where those are within reach."""
        delimiter, samples = self.layout.delimiter, [first]
        if self.divisible and not self.small:
            file.seek(max(self.layout.offset, self.size - CHUNK_BYTES // 8))
            tail = file.read()
            samples.append(tail[some_record_end(tail, delimiter) or len(tail) :])
        self.id_dtype, lengths = np.dtype(np.int64), []
        for text in samples:
            with suppress(BadCell):  # Reading will meet it again, and know its line.
                whole = text[: last_record_end(text, delimiter)]
                integers, sizes = self._rows(whole, ends_file=False).measure_ids(position)
                self.id_dtype = self.id_dtype if integers else TEXT
                lengths.append(sizes)
        if self.id_dtype == TEXT:
            self.allow_ids(lengths)

    def parts(self) -> list[Part]:
        start, stop = min(self.layout.offset, self.size), self.size
        step = max(PART_BYTES, 8 * self.layout.longest_line) if self.divisible else stop + 1
        bounds = [start, *range(start + step, stop, step), stop]
        # Text compresses to about a third.
        density = (3 if self.codec and not self.small else 1) / self.layout.mean_line
        spans = pairwise(bounds)
        return [Part(low, high, math.ceil((high - low) * density)) for low, high in spans]

    def reader_bytes(self, rows: int) -> int:
        chunk = self._chunk_bytes(rows)
        ids = 128 * chunk // self.layout.width if self.id_dtype == TEXT else 0
        # At worst each byte ends a cell, which is held in several forms.
        parsing = with_allocator(28 * chunk + min(ids, 40 * chunk) // 2)
        parsing *= _PARSING_THREADS if self._threaded else 1
        longest = min(self.line_limit, self.size) if self.divisible else self.line_limit
        long_line = 0 if self.small else 8 * longest
        codec = _CODEC_BYTES.get(self.codec or "", 0)
        rows = min(rows, self.size // self.layout.width + 1) if self.small else rows
        return (1 + self._threaded) * rows * self.row_bytes + parsing + long_line + codec

    def _step(self, rows: int) -> int:
        """The bytes parsed at once, which are fewer where a small budget makes blocks small."""
        return int(np.clip(rows * self.layout.mean_line, _LEAST_CHUNK_BYTES, CHUNK_BYTES))

    def _chunk_bytes(self, rows: int) -> int:
        return self.size if self.small else self._step(rows) + 2 * self.layout.longest_line

    @property
    def _threaded(self) -> bool:
        """A file that cannot be divided is parsed on other threads while this one reads it."""
        return not self.divisible and not self.small

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        return regroup(self._pieces(part, rows), min(rows, self.size + 1) if self.small else rows)

    def _pieces(self, part: Part, rows: int) -> Iterator[Block]:
        row = line = 0
        # glibc keeps freed pages only up to the largest buffer that it has seen freed. Without
        # this one, which is never touched, each chunk would fault its pages in anew.
        np.empty(16 * self._step(rows), np.uint8)
        with reading(self.name, _FORMAT), self._chunks(part, self._step(rows)) as (start, pieces):
            try:
                for parsed in self._parse_all(pieces, rows):
                    if not self.rereadable:
                        self._remember(row, line + parsed.lines, rows)
                    yield parsed.block
                    row, line = row + len(parsed.lines), line + parsed.n_lines
            except BadCell as bad:
                line += self._lines_before(start) + bad.index
                raise DataError(f"{self._line(line, bad.column)}: {bad.reason}") from None

    @contextmanager
    def _chunks(self, part: Part, step: int) -> Iterator[tuple[int, Iterable[tuple[bytes, bool]]]]:
        """Where a part starts, and its chunks, each with whether it ends the file."""
        start, delimiter = self.layout.offset, self.layout.delimiter
        if self.location is None:
            stream, self.stream = self.stream, None
            if stream is None:
                raise DataError(f"{self.name} can be read only once. Save it to a file.")
            yield start, chunks(stream, None, delimiter, self.line_limit, step)
            return
        with self.location.open() as file:
            stream, length = file, None
            if self.codec:
                stream = decompressed(file, self.name, seekable=True)[0]
                stream.read(start)
            else:
                start = self._boundary(file, part.start)
                length = self._boundary(file, part.stop) - start
                file.seek(start)
            final = length is None or start + length >= self.size
            pieces = chunks(stream, length, delimiter, self.line_limit, step)
            yield start, ((data, last and final) for data, last in pieces)

    def _boundary(self, file: IO[bytes], offset: int) -> int:
        """A record's start at or after an offset. The part before checks that no quote is open."""
        if not self.layout.offset < offset < self.size:
            return offset
        for window in (CHUNK_BYTES, 2 * self.line_limit):
            file.seek(offset)
            if found := some_record_end(file.read(window), self.layout.delimiter):
                return offset + found
            if offset + window >= self.size:
                return self.size
        where = self._line(self._lines_before(offset), None)
        raise DataError(f"{where}: {too_long(self.line_limit)}")

    def _rows(self, data: bytes, *, ends_file: bool) -> Rows:
        return Rows(data, self.layout, self.line_limit, ends_file=ends_file)

    def _parse(self, data: bytes, ends_file: bool) -> Parsed:
        rows = self._rows(data, ends_file=ends_file)
        block = rows.block(self.choice, self.id_dtype)
        try:
            self.check_ids(block.ids)
        except BadCell as bad:
            raise BadCell(int(rows.lines[bad.index]), bad.reason, self.choice.id) from None
        return Parsed(block, rows.lines, rows.n_lines)

    def _parse_all(self, pieces: Iterable[tuple[bytes, bool]], rows: int) -> Iterator[Parsed]:
        if not self._threaded:
            yield from (self._parse(*piece) for piece in pieces)
            return
        # Up to a block is parsed ahead, while the caller works on the one before.
        in_block = rows * self.layout.mean_line // self._chunk_bytes(rows)
        ahead = np.clip(in_block, _PARSING_THREADS, _MOST_CHUNKS_AHEAD)
        # BLAS's idle threads spin, and would take the parsers' cores.
        spare = max(1, (os.cpu_count() or 1) - _PARSING_THREADS)
        with blas_threads(spare), ThreadPoolExecutor(_PARSING_THREADS) as pool:
            pending: deque[Future[Parsed]] = deque()
            for piece in pieces:
                pending.append(pool.submit(self._parse, *piece))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    def _remember(self, row: int, lines: NDArray[np.intp], rows: int) -> None:
        """A stream cannot be read again for `place`, so the lines of its last blocks are kept."""
        self.recent_lines.append((row, lines))
        while len(self.recent_lines) > 1 and self.recent_lines[1][0] < row - 2 * rows:
            self.recent_lines.popleft()

    def _lines_before(self, offset: int) -> int:
        """Lines of data before an offset. They are counted only for a message."""
        if self.location is None or offset <= self.layout.offset:
            return 0
        with self.location.open() as file:
            return count_lines(file, self.layout.offset, offset)

    def _line(self, line: int, position: int | None) -> str:
        where = f"{self.name}, line {self.layout.lines_above + line + 1}"
        if position is None:
            return where
        if self.layout.has_header:
            return f"{where}, column {self.choice.name(position)!r}"
        return f"{where}, column {position} (counting columns from 0)"

    def _all_lines(self) -> Iterator[tuple[int, NDArray[np.intp]]]:
        row = line = 0
        with self._chunks(Part(self.layout.offset, self.size, 0), CHUNK_BYTES) as (_, pieces):
            for data, last in pieces:
                rows = self._rows(data, ends_file=last)
                yield row, line + rows.lines
                row, line = row + len(rows.lines), line + rows.n_lines

    def place(self, row: int, column: int | None = None) -> str:
        position = None if column is None else int(self.choice.positions[column])
        with suppress(BadCell, DataError), reading(self.name, _FORMAT):
            for first, lines in self._all_lines() if self.rereadable else self.recent_lines:
                if 0 <= row - first < len(lines):
                    return self._line(int(lines[row - first]), position)
        return super().place(row, column)

    def describe(self) -> dict[str, Any]:
        layout = self.layout
        return super().describe() | {
            "delimiter": "space" if layout.delimiter == BLANKS else layout.delimiter,
            "decimal": layout.spelling.decimal,
            "header": layout.has_header,
            "first_data_line": layout.lines_above + 1,
            "compression": self.codec,
        }

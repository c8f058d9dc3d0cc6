"""export: a store's ids and scores as a Parquet or CSV table."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import IO, Any

import numpy as np

from streampca.api.call import Call, Output
from streampca.api.fitted import FittedModel, load
from streampca.errors import UsageError, require
from streampca.location import Location
from streampca.progress import Monitor
from streampca.store.read_ahead import read_ahead
from streampca.store.single_file import check_file_output, write_file

# A Parquet writer keeps notes on every row group until it ends, so groups must not be small.
_GROUP_BYTES = 2**24
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
# Digits compress little better at the slower levels. No time or name enters the bytes.
_COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    "": nullcontext,
    ".gz": lambda file: gzip.GzipFile("", "wb", 1, file, mtime=0),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb", preset=0),
    ".zst": lambda file: _arrow().CompressedOutputStream(file, "zstd"),
}


def export(
    store: str | os.PathLike[str] | FittedModel, output: Output = None, **options: Any
) -> dict[str, Any]:
    """Write each row's id, scores, diagnostics and model id to Parquet or CSV, by suffix."""
    call = Call.of("export", None, output, options)
    call.require_output()
    assert call.output is not None
    write = _writer_for(call.output)
    fitted = load(store)
    table = _Table(fitted, call.monitor)
    check_file_output(call.output, table.scores.store.location)
    if not write_file(call.output, partial(write, table), overwrite=call.options().overwrite):
        call.monitor.note(f"{call.output.name} already holds this job's result.")
    return {"n_exported": len(table.scores), "output": call.output.name, "model_id": fitted.id}


def _arrow(part: str = "") -> Any:
    return require(f"pyarrow{part}", "tables", "export")


class _Table:
    """A store's rows as Arrow record batches, one for each chunk."""

    def __init__(self, fitted: FittedModel, monitor: Monitor) -> None:
        self.scores, self._ids, self._monitor = fitted.scores, fitted.ids, monitor
        self._diagnostics = fitted.diagnostics
        id_name = "row" if self._ids is None else self._ids.attrs.get("long_name", "sample_id")
        ours = [f"PC{i + 1}" for i in range(fitted.n_components)] + [*self._diagnostics, "model_id"]
        self._names = [id_name, *(f"streampca_{n}" if n == id_name else n for n in ours)]
        self.schema = self._batch(slice(0, 0)).schema

    def chunks(self, encode: Callable[[Any], Any] = lambda batch: batch) -> Iterator[Any]:
        count, step = len(self.scores), self.scores.chunks[0]
        spans = (slice(start, min(start + step, count)) for start in range(0, count, step))
        with self._monitor.stage("Export", count) as advance:
            for span, chunk in read_ahead(lambda span: (span, encode(self._batch(span))), spans):
                yield chunk
                advance(span.stop - span.start)

    def _batch(self, rows: slice) -> Any:
        arrow = _arrow()
        ids = np.arange(rows.start, rows.stop) if self._ids is None else self._ids[rows]
        # Arrow's own allocator would keep freed pages for each reading thread.
        array = partial(arrow.array, from_pandas=True, memory_pool=arrow.system_memory_pool())
        first = array(ids.astype(object), arrow.string()) if ids.dtype.kind in "OTU" else array(ids)
        numbers = [*self.scores[rows].T, *(view[rows] for view in self._diagnostics.values())]
        # from_pandas turns a dropped row's NaN into null.
        columns = [first, *map(array, numbers)]
        return arrow.record_batch(
            [*columns, arrow.repeat(self.scores.model_id, len(ids))], names=self._names
        )


def _writer_for(output: Location) -> Callable[[_Table, IO[bytes]], None]:
    name = output.name.lower()
    if name.endswith((".parquet", ".pq")):
        return _write_parquet
    for suffix, delimiter in _DELIMITERS.items():
        for ending, compressor in _COMPRESSORS.items():
            if name.endswith(suffix + ending):
                return partial(_write_csv, delimiter, compressor)
    raise UsageError(
        f"{output.name} does not name a table format. End it in .parquet, .csv or .tsv; "
        "the last two may add .gz, .bz2, .xz or .zst."
    )


def _write_parquet(table: _Table, file: IO[bytes]) -> None:
    names, count = table.schema.names, table.scores.shape[1]
    # Decoded int8 scores take at most 255 values a column, so they stay one byte each.
    few_valued = names[1 : 1 + count] if table.scores.stored_dtype == np.int8 else []
    with _arrow(".parquet").ParquetWriter(
        file,
        table.schema,
        use_dictionary=[*few_valued, names[-1]],
        write_statistics=[names[0], names[-1]],
        memory_pool=_arrow().system_memory_pool(),
    ) as writer:
        for group in _row_groups(table.chunks()):
            writer.write_table(_arrow().Table.from_batches(group))


def _row_groups(batches: Iterator[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES:
            yield group
            group.clear()  # The caller still holds it while the next one gathers.
            size = 0
    if group:
        yield group


def _write_csv(
    delimiter: str, compressor: Callable[[Any], Any], table: _Table, file: IO[bytes]
) -> None:
    csv = _arrow(".csv")

    def text(rows: Any, header: bool = False) -> Any:
        sink = _arrow().BufferOutputStream()
        csv.write_csv(rows, sink, csv.WriteOptions(include_header=header, delimiter=delimiter))
        return memoryview(sink.getvalue())

    with compressor(file) as stream:
        stream.write(text(table.schema.empty_table(), header=True))
        for chunk in table.chunks(text):
            stream.write(chunk)

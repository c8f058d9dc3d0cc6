"""The least work that gets at a file's values: each core reads and decodes, and keeps nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0))


def on_each_core(work: Callable[[Sequence[Any]], Any], items: Sequence[Any]) -> None:
    step = -(-len(items) // CORES)
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(work, [items[i : i + step] for i in range(0, len(items), step)]))


def files_of(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return [Path(folder, name) for folder, _, names in os.walk(path) for name in names]


def read(path: Path) -> None:
    span = 2**26

    def read_spans(spans: Sequence[tuple[Path, int]]) -> None:
        buffer = bytearray(2**20)
        for file, start in spans:
            with file.open("rb", buffering=0) as stream:
                stream.seek(start)
                for _ in range(span // len(buffer)):
                    if stream.readinto(buffer) < len(buffer):
                        break

    spans = [(f, start) for f in files_of(path) for start in range(0, f.stat().st_size, span)]
    on_each_core(read_spans, spans)


def deflated_chunks(path: Path) -> None:
    import h5py
    from imagecodecs import deflate_decode

    def inflate(chunks: Sequence[Any]) -> None:
        buffer = bytearray(array.chunks[0] * array.chunks[1] * array.dtype.itemsize)
        for chunk in chunks:
            deflate_decode(os.pread(raw.fileno(), chunk.size, chunk.byte_offset), out=buffer)

    with h5py.File(path) as file, path.open("rb") as raw:
        array, chunks = file["X"], list[Any]()
        array.id.chunk_iter(chunks.append)
        on_each_core(inflate, chunks)


def zarr(path: Path) -> None:
    import tensorstore

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    array: Any = tensorstore.open(spec).result()
    n, chunk_rows = array.shape[0], array.chunk_layout.read_chunk.shape[0]
    step = chunk_rows * max(1, 2**20 // (chunk_rows * array.shape[1]))

    def decode(starts: Sequence[int]) -> None:
        for start in starts:
            array[start : min(n, start + step)].read().result()

    on_each_core(decode, range(0, n, step))


def parquet(path: Path) -> None:
    from pyarrow.parquet import ParquetFile

    def decode(groups: Sequence[int]) -> None:
        file = ParquetFile(path)
        for group in groups:
            file.read_row_group(group, use_threads=False)

    on_each_core(decode, range(ParquetFile(path).num_row_groups))


def csv(path: Path) -> None:
    from pyarrow.csv import ReadOptions, read_csv

    read_csv(path, ReadOptions(block_size=2**22))

"""Rows into files, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bench.case import Data
from bench.rows import blocks, regrouped

MB = 2**20


def _fill(array: Any, data: Data, chunk_rows: int = 1) -> None:
    step = chunk_rows * max(1, data.rows_in(32 * MB) // chunk_rows)
    start = 0
    for block in blocks(data) if chunk_rows == 1 else regrouped(data, step):
        array[start : start + len(block)] = block
        start += len(block)


def _chunks(data: Data, nbytes: int, column_cuts: int = 1) -> tuple[int, int]:
    return data.rows_in(nbytes * column_cuts), -(-data.features // column_cuts)


def npy(path: Path, data: Data, fortran_order: bool = False) -> None:
    shape = (data.rows, data.features)
    _fill(np.lib.format.open_memmap(path, "w+", data.dtype, shape, fortran_order), data)


def small_files(path: Path, data: Data, count: int) -> None:
    path.mkdir()
    for number, block in enumerate(regrouped(data, max(10, -(-data.rows // count)))):
        np.save(path / f"{number:06}.npy", block)


def hdf5(path: Path, data: Data, chunk: int = 0, column_cuts: int = 1, **filters: Any) -> None:
    import h5py

    chunks = _chunks(data, chunk, column_cuts) if chunk else None
    with h5py.File(path, "w") as file:
        shape = (data.rows, data.features)
        array = file.create_dataset("X", shape, data.dtype, chunks=chunks, **filters)
        _fill(array, data, chunks[0] if chunks else 1)


def zarr(path: Path, data: Data, chunk: int, column_cuts: int = 1, per_shard: int = 0) -> None:
    """With zarr's default codec, zstd."""
    from zarr import create_array

    chunks = _chunks(data, chunk, column_cuts)
    shards = (chunks[0] * per_shard, chunks[1]) if per_shard else None
    shape = (data.rows, data.features)
    array = create_array(path, shape=shape, dtype=data.dtype, chunks=chunks, shards=shards)
    _fill(array, data, (shards or chunks)[0])


def netcdf(path: Path, data: Data) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", data.rows)
        file.createDimension("cell", data.features)
        chunks = _chunks(data, MB)
        dims = ("time", "cell")
        array = file.createVariable("X", data.dtype, dims, "zlib", complevel=1, chunksizes=chunks)
        _fill(array, data, chunks[0])


def _tables(data: Data, one_list: bool = False) -> tuple[Any, Iterator[Any]]:
    import pyarrow as pa

    def table(block: np.ndarray) -> Any:
        if one_list:
            return pa.table({"X": pa.FixedSizeListArray.from_arrays(block.ravel(), data.features)})
        return pa.table({f"x{j}": column for j, column in enumerate(block.T.copy())})

    tables = map(table, regrouped(data, data.rows_in(32 * MB)))
    first = next(tables)
    return first.schema, chain([first], tables)


def parquet(path: Path, data: Data, one_list: bool = False) -> None:
    from pyarrow.parquet import ParquetWriter

    schema, tables = _tables(data, one_list)
    with ParquetWriter(path, schema) as writer:
        for table in tables:
            writer.write_table(table)


def csv(path: Path, data: Data) -> None:
    import gzip

    from pyarrow.csv import CSVWriter

    schema, tables = _tables(data)
    with (
        gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file,
        CSVWriter(file, schema) as writer,
    ):
        for table in tables:
            writer.write_table(table)


def h5ad(path: Path, data: Data) -> None:
    import anndata
    import h5py

    anndata.AnnData(shape=(data.rows, data.features)).write_h5ad(path)
    rest = blocks(data)
    with h5py.File(path, "a") as file:
        anndata.io.write_elem(file, "X", next(rest))
        for block in rest:
            anndata.io.sparse_dataset(file["X"]).append(block)

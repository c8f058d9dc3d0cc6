"""The formats and chunk layouts, one to a row."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench import decoders, writers
from bench.case import Data
from bench.writers import MB

SMALL = 2**14


class Format(NamedTuple):
    suffix: str
    write: Callable[[Path, Data], None]
    # The usual loader, then any other that may be faster.
    loaders: tuple[str, ...]
    # What streampca imports to read it.
    modules: tuple[str, ...]
    # None where the values are stored as they are.
    decode: Callable[[Path], None] | None = None


def _hdf5(decode: Callable[[Path], None] | None = None, **layout: Any) -> Format:
    write = partial(writers.hdf5, **layout)
    return Format(".h5", write, ("h5py",), ("streampca.sources.hdf5",), decode)


def _zarr(**layout: Any) -> Format:
    write, modules = partial(writers.zarr, **layout), ("streampca.sources.zarr", "tensorstore")
    return Format(".zarr", write, ("zarr", "tensorstore"), modules, decoders.zarr)


_NPY = ("streampca.sources.npy",)
# pyarrow imports pandas when it first converts values, if pandas is installed.
_PARQUET = ("streampca.sources.parquet", "pandas")
_CSV = ("streampca.sources.csv", "pandas")
_NETCDF = ("streampca.sources.hdf5", "streampca.sources.netcdf", "xarray", "cftime", "dask.array")
_H5AD = ("streampca.sources.hdf5", "streampca.sources.anndata", "streampca.sources.sparse")
_list_parquet = partial(writers.parquet, one_list=True)

# fmt: off
FORMATS = {
    "hdf5": _hdf5(),
    "hdf5-gzip": _hdf5(decoders.deflated_chunks, chunk=MB, compression="gzip"),
    "hdf5-small-chunks": _hdf5(chunk=SMALL),
    "hdf5-column-chunks": _hdf5(chunk=MB, column_cuts=4),
    "zarr": _zarr(chunk=4 * MB),
    "zarr-small-chunks": _zarr(chunk=SMALL),
    "zarr-column-chunks": _zarr(chunk=MB, column_cuts=4),
    "zarr-sharded": _zarr(chunk=MB // 4, per_shard=128),
    "npy": Format(".npy", writers.npy, ("mmap",), _NPY),
    "npy-fortran": Format(".npy", partial(writers.npy, fortran_order=True), ("mmap",), _NPY),
    "small-files": Format("", partial(writers.small_files, count=10_000), ("numpy",), _NPY),
    "parquet": Format(
        ".parquet", writers.parquet, ("pandas", "polars"), _PARQUET, decoders.parquet),
    "parquet-list": Format(
        ".parquet", _list_parquet, ("pyarrow", "polars"), _PARQUET, decoders.parquet),
    "csv": Format(".csv", writers.csv, ("pandas", "polars"), _CSV, decoders.csv),
    "csv-gzip": Format(".csv.gz", writers.csv, ("pandas", "polars"), _CSV, decoders.csv),
    "netcdf4": Format(".nc", writers.netcdf, ("xarray",), _NETCDF, decoders.deflated_chunks),
    "h5ad": Format(".h5ad", writers.h5ad, ("anndata",), _H5AD),
}
# fmt: on

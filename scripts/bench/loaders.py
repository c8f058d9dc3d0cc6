"""How a user gets a file's rows today. Each gives an array, lazy where its library is."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Loader(NamedTuple):
    open: Callable[[Path], Any]
    # Imported before the clock starts.
    modules: tuple[str, ...] = ()


def _h5py(path: Path) -> Any:
    import h5py

    # The cache holds a band of chunks, so that a batch that ends inside one decodes it once.
    return h5py.File(path, rdcc_nbytes=2**26)["X"]


def _zarr(path: Path) -> Any:
    import zarr

    return zarr.open_array(path, mode="r")


def _tensorstore(path: Path) -> Any:
    import tensorstore

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}}
    return tensorstore.open(spec).result().read().result()


def _xarray(path: Path) -> Any:
    import xarray

    return xarray.open_dataset(path, engine="netcdf4")["X"].to_numpy()


def _small_files(path: Path) -> Any:
    return np.concatenate([np.load(file) for file in sorted(path.iterdir())])


def _pandas(path: Path) -> Any:
    import pandas as pd

    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_numpy()
    return pd.read_csv(path, engine="pyarrow").to_numpy()


def _polars(path: Path) -> Any:
    import polars as pl

    frame = pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)
    return frame["X"].to_numpy() if frame.columns == ["X"] else frame.to_numpy()


def _pyarrow(path: Path) -> Any:
    from pyarrow.parquet import ParquetFile

    column = ParquetFile(path).read()["X"]
    values = np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks])
    return values.reshape(len(column), -1)


def _anndata(path: Path) -> Any:
    import anndata

    return anndata.read_h5ad(path).X


LOADERS = {
    "h5py": Loader(_h5py, ("h5py",)),
    "zarr": Loader(_zarr, ("zarr",)),
    "tensorstore": Loader(_tensorstore, ("tensorstore",)),
    "xarray": Loader(_xarray, ("xarray", "netCDF4", "dask.array")),
    "mmap": Loader(lambda path: np.load(path, mmap_mode="c")),
    "numpy": Loader(_small_files),
    "pandas": Loader(_pandas, ("pandas", "pyarrow.csv", "pyarrow.dataset", "pyarrow.parquet")),
    "polars": Loader(_polars, ("polars",)),
    "pyarrow": Loader(_pyarrow, ("pyarrow.parquet", "pyarrow.compute", "pandas")),
    "anndata": Loader(_anndata, ("anndata",)),
}

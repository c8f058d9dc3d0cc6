"""Arrays and data frames are taken by scikit-learn's rules, and other sources by streampca's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from streampca.errors import DataError
from streampca.features import Features
from streampca.sources.array import ArraySource

# These libraries' arrays may be larger than memory, or carry labels of their own.
_LAZY_LIBRARIES = {"anndata", "dask", "h5py", "xarray", "zarr"}


class Columns(BaseEstimator):
    """The count and names of a table's columns, kept apart until a fit has succeeded."""

    n_features_in_: int
    feature_names_in_: Any


def is_table(data: Any) -> bool:
    """Whether this is one array, sparse matrix, data frame or list of rows in memory."""
    if isinstance(data, np.ndarray) or issparse(data):
        return True
    if isinstance(data, list | tuple):
        first = data[0] if data else None
        return not isinstance(first, str | os.PathLike) and len(getattr(first, "shape", ())) < 2
    if any(kind.__module__.partition(".")[0] in _LAZY_LIBRARIES for kind in type(data).__mro__):
        return False
    return hasattr(data, "__array__") and (hasattr(data, "shape") or not isinstance(data, Iterable))


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")


def table_values(owner: BaseEstimator, data: Any, *, first: bool, least_rows: int = 0) -> Any:
    """A table's values, neither scanned nor needlessly copied. `owner` has or gets its columns."""
    # scikit-learn's checks would pass such an array, and can take longer than fitting it.
    is_plain = (
        type(data) in (np.ndarray, np.memmap) and data.ndim == 2 and data.dtype.kind in "biuf"
    )
    if is_plain and not hasattr(owner, "feature_names_in_"):
        if first and data.shape[0] >= least_rows and data.shape[1]:
            owner.n_features_in_ = data.shape[1]
        if data.shape[1] == getattr(owner, "n_features_in_", None):
            return data
    try:
        if hasattr(data, "columns"):
            validate_data(owner, data, reset=first, skip_check_array=True)
        values = check_array(
            data, accept_sparse=True, ensure_all_finite=False, ensure_min_samples=least_rows
        )
        if not hasattr(data, "columns"):
            validate_data(owner, values, reset=first, skip_check_array=True)
    except ValueError as error:
        raise DataError(str(error)) from None
    # check_array drops a mask, which marks missing values.
    return data if isinstance(data, np.ma.MaskedArray) else values


def named(values: Any, owner: BaseEstimator) -> Any:
    """A data frame's values with its names, for the model and for messages."""
    if not hasattr(owner, "feature_names_in_") or not isinstance(values, np.ndarray):
        return values
    source = ArraySource(values, name="the data frame")
    source.features = Features.named(owner.feature_names_in_)
    return source


def row_weights(sample_weight: Any) -> Any:
    """An array, or the name of a column."""
    if sample_weight is None or isinstance(sample_weight, str):
        return sample_weight
    return np.atleast_1d(np.asarray(sample_weight))

"""A model applied to a dask array, chunk by chunk, once the result is computed."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from streampca.errors import DataError
from streampca.summaries.base import Array


def is_dask_array(data: Any) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(data, dask_array.Array)


def map_rows(function: Callable[[Any], Array], data: Any, sample_axis: int = 0) -> Any:
    """`function` makes a row of its result from each sample of an array in memory."""
    import dask

    from streampca.sources.dask import in_bands

    bands = in_bands(data, sample_axis)
    # This refuses the wrong shape or dtype now, and not when the result is computed.
    nothing = function(np.moveaxis(np.zeros((0, *bands.shape[1:]), bands.dtype), 0, sample_axis))
    # As one node of the graph, the model is sent once to each worker.
    shared = dask.delayed([function], name=f"streampca_model-{uuid.uuid4().hex}", traverse=False)
    return bands.map_blocks(
        _apply,
        shared,
        sample_axis,
        nothing.dtype,
        drop_axis=list(range(1, bands.ndim)),
        new_axis=list(range(1, nothing.ndim)),
        chunks=(bands.chunks[0], *nothing.shape[1:]),
        meta=np.empty((0,) * nothing.ndim, nothing.dtype),
    )


def _apply(
    band: Any, shared: list[Any], sample_axis: int, dtype: Any, block_id: tuple[int, ...]
) -> Array:
    if sample_axis % band.ndim:
        band = np.moveaxis(band, 0, sample_axis) if band.ndim > 2 else band.T
    try:
        return shared[0](band).astype(dtype, copy=False)
    except DataError as error:
        raise DataError(f"In chunk {block_id[0]} of the dask array: {error}") from None

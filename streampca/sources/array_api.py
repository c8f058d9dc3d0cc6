"""Arrays on a device, such as CuPy's. Blocks are copied to the host, where they are hashed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from streampca.sources.base import Block, Part, Request, Source, real_dtype, row_parts
from streampca.sources.dense import row_axes
from streampca.sources.members import refuse_named_weights
from streampca.summaries.arrays import namespace, on_host


def open_object(data: Any, request: Request) -> Source:
    refuse_named_weights(request)
    return DeviceSource(data, request.sample_axis)


class DeviceSource(Source):
    n_rows: int

    def __init__(self, data: Any, sample_axis: int) -> None:
        self.name = "the device array"
        axes, self.features = row_axes(tuple(data.shape), sample_axis, self.name)
        self._values = namespace(data).permute_dims(data, tuple(axes))
        self.n_rows = self._values.shape[0]
        self.dtype = real_dtype(on_host(self._values[:0, ...]).dtype, self.name)
        # Other threads read on other streams, so work still queued on this one must be done.
        if self.n_rows:
            on_host(self._values[:1, ...])

    def parts(self) -> list[Part]:
        return row_parts(self.n_rows, self.features.count * self.dtype.itemsize)

    def blocks(self, part: Part, rows: int) -> Iterator[Block]:
        for start in range(part.start, part.stop, rows):
            block = on_host(self._values[start : min(start + rows, part.stop), ...])
            yield Block(np.ascontiguousarray(block).reshape(len(block), -1))

    def reader_bytes(self, rows: int) -> int:
        return 3 * super().reader_bytes(rows)

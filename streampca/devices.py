"""Where blocks of rows are multiplied, when that is not in numpy."""

from __future__ import annotations

import threading
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import StreamPCAError, require


@dataclass(frozen=True)
class ArrayApiDevice:
    """A device of any array API library, named so that it can be sent to workers."""

    library: str
    index: int = 0

    def put(self, values: NDArray[Any]) -> Any:
        """A copy of the block on the device, valid until this thread puts another."""
        xp = import_module(self.library)
        if not hasattr(xp, values.dtype.name):
            values = values.astype(np.result_type(values.dtype, np.float32))
        device = xp.__array_namespace_info__().devices()[self.index]
        return xp.asarray(values, device=device, copy=True)

    def check(self) -> None:
        """Refuse a device whose float32 products keep fewer bits than float32, as TF32 does."""
        fine = np.eye(256, dtype=np.float32) * np.float32(1 + 2.0**-20)
        matrix = self.put(fine)
        for product in (matrix @ matrix, (matrix[None, ...] @ matrix[None, ...])[0, ...]):
            if float(product[0, 0]) != float(fine[0, 0] * fine[0, 0]):
                raise StreamPCAError(
                    "The device rounds float32 products to fewer bits, which would break the "
                    "promised accuracy. Unset CUPY_TF32, or set NVIDIA_TF32_OVERRIDE=0."
                )


class _Lane(threading.local):
    """Each thread has a stream and a pinned buffer, so one transfers while others compute."""

    stream: Any = None
    pinned: Any = None


_lane = _Lane()


@dataclass(frozen=True)
class CudaDevice(ArrayApiDevice):
    library: str = "cupy"

    def put(self, values: NDArray[Any]) -> Any:
        cupy = import_module(self.library)
        if _lane.stream is None:
            _lane.stream = cupy.cuda.Stream(non_blocking=True)
        _lane.stream.use()
        # The last transfer must have left the buffer.
        _lane.stream.synchronize()
        if _lane.pinned is None or _lane.pinned.nbytes < values.nbytes:
            _lane.pinned = import_module("cupyx").empty_pinned(values.nbytes, np.uint8)
        staged = _lane.pinned[: values.nbytes].view(values.dtype).reshape(values.shape)
        np.copyto(staged, values)
        block = cupy.empty(values.shape, values.dtype)
        block.set(staged, stream=_lane.stream)
        return block

    def check(self) -> None:
        cupy = require(self.library, "cuda", "--device cuda")
        try:
            found = cupy.cuda.runtime.getDeviceCount()
        except Exception as error:  # The runtime, the driver and their loader each have their own.
            found, reason = 0, f" ({str(error).strip().splitlines()[0]})"
        else:
            reason = ""
        if not found:
            raise StreamPCAError(f"--device cuda found no usable GPU{reason}. Pass --device cpu.")
        with cupy.cuda.get_current_stream():
            super().check()


def device_for(option: Any) -> ArrayApiDevice | None:
    """None for the CPU."""
    if isinstance(option, ArrayApiDevice):
        return option
    return CudaDevice() if option == "cuda" else None

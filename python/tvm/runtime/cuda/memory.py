"""Blocks of a GPU's memory. Taking and freeing them is ordered with the work on its stream."""

from __future__ import annotations

import contextlib

from tvm.error import DeviceError
from tvm.runtime.cuda.driver import CUDA_ERROR_OUT_OF_MEMORY, Gpu, address

VECTOR_BYTES = 16  # Kernels take the address of a tensor to be a multiple of this.
MAX_BYTES = 1 << 48  # A far larger size would wrap around on its way to the driver.


class Block:
    """It owns the memory at `start` or, with none, new memory."""

    start = 0

    def __init__(self, gpu: Gpu, size: int, start: int = 0) -> None:
        self.gpu, self.size, self.has_other_streams = gpu, size, False
        self.start = start or self._allocate()

    def _allocate(self) -> int:
        with self.gpu as calls:
            try:
                if (size := max(self.size, VECTOR_BYTES)) > MAX_BYTES:
                    raise calls.error(CUDA_ERROR_OUT_OF_MEMORY, "no GPU has that much")
                return calls.make(
                    "cuMemAllocFromPoolAsync", size, self.gpu.pool, None, kind=address
                )
            except DeviceError as error:
                raise DeviceError(f"{self.size} bytes cannot be allocated: {error}") from None

    def __del__(self) -> None:
        if self.start:
            with contextlib.suppress(Exception), self.gpu as calls:  # The driver may have ended.
                if self.has_other_streams:
                    calls.cuCtxSynchronize()
                calls.cuMemFreeAsync(self.start, None)

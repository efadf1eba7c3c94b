"""An input or an output of a model that runs on a GPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm.runtime.abi import Slot
from tvm.runtime.cuda.memory import VECTOR_BYTES, Block
from tvm.runtime.devices import Device
from tvm.runtime.executable import TensorInfo
from tvm.runtime.ndarray import DeviceArray, NDArray
from tvm.runtime.port import MAX_COPIED_BYTES, Port


class DevicePort(Port):
    array: Any

    def __init__(self, info: TensorInfo, words: np.ndarray, device: Device) -> None:
        super().__init__(info, words, device)
        self._block: Block | None = None

    def wrapped(self, array: Any) -> NDArray:
        return array  # type: ignore[no-any-return]

    def _fits(self, value: Any) -> bool:
        is_here = isinstance(value, DeviceArray) and value.device == self.device
        return is_here and value.dtype == self.info.dtype and self.info.accepts(value.shape)

    def borrow(self, value: Any) -> bool:
        if not self._fits(value) or value.address % VECTOR_BYTES:
            return False
        self.array, self.is_borrowed = value, True
        self.words[:] = (value.address, value.nbytes, *value.shape)
        return True

    def write(self, value: Any) -> None:
        source = value if self._fits(value) else self._converted(self._as_array(value))
        if self.is_borrowed or self.array is None or self.array.shape != source.shape:
            self._resize(source.shape)
        self.array.copyfrom(source)

    def _zero(self) -> None:
        with self.device.gpu as calls:
            calls.cuMemsetD8Async(self.array.address, 0, self.array.nbytes, None)

    def _view(self, shape: Sequence[int]) -> Any:
        assert self._block
        return DeviceArray(self._block.start, shape, self.info.dtype, self.device, self._block)

    def _resize(self, shape: tuple[int, ...]) -> Any:
        size, held = math.prod(shape) * self._dtype.itemsize, self._block
        if held is None or size > held.size:
            self._block = Block(self.device.gpu, max(size, held.size * 3 // 2 if held else 0))
        self.array, self.is_borrowed = self._view(shape), False
        self.words[:] = (self.array.address, size, *shape)
        return self.array

    def _adopt(self, address: int, capacity: int) -> None:
        self._block = Block(self.device.gpu, capacity, address)
        self._address, self.array = address, None

    def take(self) -> Any:
        """A copy leaves the next run the same addresses, and so the same graph to replay.

        Otherwise that run gets its memory now, so that it has nothing to do but launch.
        """
        assert self._block
        if self.array.nbytes <= max(MAX_COPIED_BYTES, self._block.size // 2):
            return self.array.copyto(self.device)
        array, self._block = self.array, Block(self.device.gpu, self._block.size)
        self.words[Slot.DATA] = self._address = self._block.start
        self.array = None
        return array

    def let_go(self) -> None:
        super().let_go()
        self._block = None

"""An input or an output: its slot in the frame, and the array that the slot points to.

Ctrl-C can strike at any call, so no call lies between a change of the one and that of the other.
"""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvm.error import InputError, ShapeError
from tvm.runtime import system
from tvm.runtime.abi import Slot
from tvm.runtime.devices import Device
from tvm.runtime.dtype import convert, dtype_name
from tvm.runtime.executable import OBJECT, TensorInfo
from tvm.runtime.ndarray import DeviceArray, NDArray, as_numpy

MAX_COPIED_BYTES = 1 << 18  # Up to here, a copy costs less than new memory for the next run.


class Port:
    wrapped: Callable[[Any], NDArray] = NDArray  # Makes a tensor of its `array`.

    def __init__(self, info: TensorInfo, words: np.ndarray, device: Device) -> None:
        self.info, self.words, self.device = info, words, device
        self.array: np.ndarray | None = None
        self._dtype = np.dtype(object if info.dtype == OBJECT else dtype_name(info.dtype))
        self._memory, self._address = np.empty(0, np.uint8), 0
        self.is_borrowed = False

    def borrow(self, value: Any) -> bool:
        """Point at the caller's array, if kernels can read it as it is. They never write to it."""
        if isinstance(value, DeviceArray):
            return False
        source = value if type(value) is np.ndarray else self._as_array(value)
        fits = source.dtype == self._dtype and self.info.accepts(source.shape)
        if not (fits and source.flags.c_contiguous and source.flags.aligned):
            return False
        self.words[:] = (source.ctypes.data, source.nbytes, *source.shape)
        self.array, self.is_borrowed = source, True
        return True

    def give_back(self) -> None:
        if self.is_borrowed:
            self.array, self.is_borrowed = None, False

    def _as_array(self, value: Any) -> np.ndarray:
        try:
            return as_numpy(value)
        except ValueError as error:
            raise InputError(f'input "{self.info.name}" is not an array: {error}') from None

    def _converted(self, source: np.ndarray) -> np.ndarray:
        where = f'input "{self.info.name}"'
        if not self.info.accepts(source.shape):
            got = TensorInfo("", source.dtype.name, source.shape)
            raise ShapeError(str(self.info), str(got), where)
        return convert(source, self.info.dtype, where)

    def write(self, value: Any) -> None:
        source = value if type(value) is np.ndarray else self._as_array(value)
        array = None if self.is_borrowed else self.array
        if array is None or source.shape != array.shape or source.dtype != self._dtype:
            source = self._converted(source)
            if array is None or source.shape != array.shape:
                array = self._resize(source.shape)
        array[...] = source

    def write_zeros(self) -> np.ndarray:
        shape = self.info.fixed_shape
        if shape is None:
            raise InputError(f'input "{self.info.name}" has no shape until it is set')
        array = self._resize(shape)
        self._zero()
        return array

    def _zero(self) -> None:
        self._memory[:] = 0

    def _view(self, shape: Sequence[int]) -> np.ndarray:
        return np.ndarray(shape, self._dtype, self._memory.data)

    def _resize(self, shape: tuple[int, ...]) -> np.ndarray:
        """With room to spare once it has had to grow, as a decoder's inputs do at every step."""
        if (size := math.prod(shape) * self._dtype.itemsize) > len(self._memory):
            self._memory = system.allocate(max(size, len(self._memory) * 3 // 2))
        array = self._view(shape)
        self.words[:] = (array.ctypes.data, array.nbytes, *array.shape)
        self.array, self.is_borrowed = array, False
        return array

    def _adopt(self, address: int, capacity: int) -> None:
        block = (ctypes.c_uint8 * capacity).from_address(address)
        self._memory = np.frombuffer(memoryview(block), np.uint8)
        self._address, self.array = address, None
        weakref.finalize(block, system.free, address).atexit = False

    def collect(self) -> None:
        """Own the block that native code allocated, so that it lives as long as arrays on it."""
        address, capacity, *shape = self.words.tolist()
        if address and address != self._address:
            self._adopt(address, capacity)
        if address and (self.array is None or list(self.array.shape) != shape):
            self.array = self._view(shape)

    def take(self) -> np.ndarray:
        """The output as an array that no later run will write to."""
        assert self.array is not None
        if self.array.nbytes <= MAX_COPIED_BYTES:
            return self.array.copy()
        array = self.array
        self.let_go()
        return array

    def let_go(self) -> None:
        """Leave the output's memory to the arrays that are on it. The next run gets its own."""
        self.array, self._memory = None, np.empty(0, np.uint8)
        self.words[:] = self._address = 0

    def holds(self, address: int) -> bool:
        """Whether a run may write this output there."""
        return 0 <= address - self._address < int(self.words[Slot.CAPACITY])

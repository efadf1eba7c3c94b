"""Calling an entry of an executable: where its inputs and outputs lie, and how a run ends."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvm.error import InputError, ShapeError
from tvm.runtime import system
from tvm.runtime.abi import PAUSED, Context
from tvm.runtime.dtype import convert, dtype_name
from tvm.runtime.executable import OBJECT, Executable, TensorInfo, fingerprint
from tvm.runtime.native import RunContext
from tvm.runtime.ndarray import as_numpy
from tvm.runtime.timing import Profile

MAX_COPIED_BYTES = 1 << 18  # Up to here, a copy costs less than new memory for the next run.


class Port:
    """An input or an output: its slot in the frame, and the array that the slot points to."""

    def __init__(self, info: TensorInfo, words: np.ndarray) -> None:
        self.info, self.words = info, words
        self.array: np.ndarray | None = None
        self._dtype = np.dtype(object if info.dtype == OBJECT else dtype_name(info.dtype))
        self._memory, self._address = np.empty(0, np.uint8), 0
        self._is_borrowed = False

    def borrow(self, source: np.ndarray) -> bool:
        """Point at the caller's array, if kernels can read it as it is. They never write to it."""
        fits = source.dtype == self._dtype and self.info.accepts(source.shape)
        if not (fits and source.flags.c_contiguous and source.flags.aligned):
            return False
        self.array, self._is_borrowed = source, True
        self.words[:] = (source.ctypes.data, source.nbytes, *source.shape)
        return True

    def give_back(self) -> None:
        if self._is_borrowed:
            self.array, self._is_borrowed = None, False

    def write(self, value: Any) -> None:
        try:
            source = value if type(value) is np.ndarray else as_numpy(value)
        except ValueError as error:
            raise InputError(f'input "{self.info.name}" is not an array: {error}') from None
        array = None if self._is_borrowed else self.array
        if array is None or source.shape != array.shape or source.dtype is not self._dtype:
            where = f'input "{self.info.name}"'
            if not self.info.accepts(source.shape):
                got = TensorInfo("", source.dtype.name, source.shape)
                raise ShapeError(str(self.info), str(got), where)
            source = convert(source, self.info.dtype, where)
            if array is None or source.shape != array.shape:
                array = self._resize(source.shape)
        array[...] = source

    def write_zeros(self) -> np.ndarray:
        shape = self.info.fixed_shape
        if shape is None:
            raise InputError(f'input "{self.info.name}" has no shape until it is set')
        array = self._resize(shape)
        self._memory[: array.nbytes] = 0
        return array

    def _view(self, shape: Sequence[int]) -> np.ndarray:
        return np.ndarray(shape, self._dtype, self._memory.data)

    def _resize(self, shape: tuple[int, ...]) -> np.ndarray:
        """With room to spare once it has had to grow, as a decoder's inputs do at every step."""
        if (size := math.prod(shape) * self._dtype.itemsize) > len(self._memory):
            self._memory = system.allocate(max(size, len(self._memory) * 3 // 2))
        array = self.array = self._view(shape)
        self._is_borrowed = False
        self.words[:] = (array.ctypes.data, array.nbytes, *array.shape)
        return array

    def collect(self) -> None:
        """Own the block that native code allocated, so that it lives as long as arrays on it."""
        address, capacity, *shape = self.words.tolist()
        if address and address != self._address:
            block = (ctypes.c_uint8 * capacity).from_address(address)
            weakref.finalize(block, system.free, address).atexit = False
            self._memory, self._address, self.array = np.frombuffer(block, np.uint8), address, None
        if address and (self.array is None or list(self.array.shape) != shape):
            self.array = self._view(shape)

    def take(self) -> np.ndarray:
        """The output as an array that no later run will write to."""
        assert self.array is not None
        if self.array.nbytes <= MAX_COPIED_BYTES:
            return self.array.copy()
        array, self.array, self._memory = self.array, None, np.empty(0, np.uint8)
        self.words[:] = self._address = 0
        return array


class Frame:
    """The caller sees to it that only one thread at a time uses the frame, or its context."""

    def __init__(self, executable: Executable, name: str, context: RunContext) -> None:
        entry = self.entry = executable.entries[name]
        self.executable, self.context = executable, context
        context.words[Context.CONSTANTS] = executable.constants.ctypes.data
        self._words = np.zeros(entry.slots[-1], np.int64)
        slots = np.split(self._words, entry.slots[1:])
        ports = list(map(Port, (*entry.inputs, *entry.outputs), slots))
        self.inputs, self.outputs = ports[: len(entry.inputs)], ports[len(entry.inputs) :]
        self.tensor_outputs = [port for port in self.outputs if port.info.dtype != OBJECT]
        self._code, self._address = (
            executable.library.entries[entry.symbol],
            self._words.ctypes.data,
        )

    def is_folded(self, name: Any, value: Any) -> bool:
        """Whether `name` is a weight that was folded into the model. It may be passed unchanged."""
        if isinstance(name, str) and name in self.executable.folded:
            is_same = fingerprint(as_numpy(value)) == self.executable.folded[name]
        elif name in self.executable.get_params():
            is_same = np.array_equal(as_numpy(value), self.executable.constants)
        else:
            return False
        if not is_same:
            raise InputError(f'"{name}" was folded into the model; build again to change its value')
        return True

    def run(self, changing: list[Port]) -> None:
        """`changing` are the outputs whose memory or shape may not be what it was."""
        try:
            status = self._code(self.context.address, self._address)
            while status == PAUSED:  # In between, Python handles signals such as Ctrl-C.
                status = self._code(self.context.address, 0)
        finally:
            for port in changing:
                port.collect()
        if status:
            raise self.context.error([step.where for step in self.executable.steps])

    def profile(self, run: Callable[[], object], repeat: int) -> Profile:
        """Time each kernel inside whole runs, so that caches are as they really are."""
        if repeat < 1:
            raise ValueError(f"repeat must be at least 1, not {repeat}")
        run()
        steps = self.executable.steps
        clock = np.zeros((repeat, len(steps) + 1), np.int64)
        try:
            for row in clock:
                self.context.words[Context.PROFILE] = row.ctypes.data
                run()
        finally:
            self.context.words[Context.PROFILE] = 0
        # Code of ABI version 1 writes the time at the start, and then the time after each step.
        spent = np.diff(np.maximum.accumulate(clock, axis=1)) if clock[0, 0] else clock[:, 1:]
        seconds = (np.median(spent, axis=0) / 1e9).tolist()
        return Profile(tuple(call for call in zip(steps, seconds, strict=True) if call[0].kernel))

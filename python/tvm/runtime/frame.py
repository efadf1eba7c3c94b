"""Calling an entry of an executable: where its inputs and outputs lie, and how a run ends."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tvm.error import InputError
from tvm.runtime.abi import Context, Slot
from tvm.runtime.cuda.memory import Block
from tvm.runtime.cuda.port import DevicePort
from tvm.runtime.executable import OBJECT, Executable, fingerprint
from tvm.runtime.native import RunContext
from tvm.runtime.ndarray import DeviceArray, as_numpy
from tvm.runtime.port import Port
from tvm.runtime.profiling import Profile


class Frame:
    """The caller sees to it that only one thread at a time uses the frame, or its context."""

    def __init__(self, executable: Executable, name: str, context: RunContext) -> None:
        entry = self.entry = executable.entries[name]
        self.executable, self.context = executable, context
        self._words = np.zeros(entry.slots[-1], np.int64)
        slots = np.split(self._words, entry.slots[1:])
        infos, kind = (*entry.inputs, *entry.outputs), DevicePort if executable.gpu_code else Port
        ports = [kind(*each, context.device) for each in zip(infos, slots, strict=False)]
        self.inputs, self.outputs = ports[: len(entry.inputs)], ports[len(entry.inputs) :]
        self.tensor_outputs = [port for port in self.outputs if port.info.dtype != OBJECT]
        self._code = executable.library.entries[entry.symbol]
        # Objects are made and read on the host, which a replay would leave out.
        may_replay = all(info.dtype != OBJECT for info in infos)
        self._start = context.starter(self._code, self._words, may_replay)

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
            if status := self._start():
                status = self.context.resume(self._code, status)
        finally:
            for port in changing:
                port.collect()
        if status:
            raise self.context.error([step.where for step in self.executable.steps])

    def run_at(self, words: list[int]) -> dict[int, DeviceArray]:
        """Run on GPU memory that the caller has checked: `words` has every `Slot` of the frame.

        The result has, by position, the outputs whose shape is not the one that was given.
        """
        self._words[:] = words
        try:
            self.run([])
        finally:
            others = {} if self._words.tolist() == words else self._other_outputs(words)
        return others

    def _other_outputs(self, given: list[int]) -> dict[int, DeviceArray]:
        found, device = {}, self.context.device
        starts = self.entry.slots[len(self.inputs) :]
        for position, (port, start) in enumerate(zip(self.outputs, starts, strict=False)):
            address, capacity, *shape = slot = port.words.tolist()
            if slot != given[start : start + len(slot)]:
                owner = None if address == given[start] else Block(device.gpu, capacity, address)
                found[position] = DeviceArray(address, shape, port.info.dtype, device, owner)
        return found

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
        shapes = [port.words[Slot.SHAPE :].tolist() for port in self.inputs]
        return Profile.of(zip(steps, seconds, strict=True), shapes, not self.executable.gpu_code)

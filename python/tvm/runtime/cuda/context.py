"""The state that a model runs with on a GPU, and the replay of its launches as CUDA graphs.

A run only queues work. If a kernel checks values, such as indices, the run waits until the last
such kernel has ended, so that it raises the error itself. The kernels after it go on meanwhile.
"""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import attrs
import numpy as np

from tvm.error import DeviceError
from tvm.runtime.abi import DRIVER_CALLS, ERROR_SIZES, Context, Cuda, Slot
from tvm.runtime.cuda import driver
from tvm.runtime.cuda.memory import Block
from tvm.runtime.cuda.module import Resident
from tvm.runtime.devices import Device
from tvm.runtime.native import Library, Native, RunContext
from tvm.runtime.ndarray import array

MAX_RECORDINGS = 32
FAILURE_WORDS = 2 + ERROR_SIZES  # As in the context, from `Context.ERROR` on.
FAILED = 1


@attrs.define
class _Recording:
    """A run that did nothing but queue work: the frame that it left, and its kernels that check."""

    gpu: driver.Gpu
    frame: np.ndarray
    checks: int
    graph: int = 0

    def __del__(self) -> None:
        if self.graph:
            with contextlib.suppress(Exception), self.gpu as calls:  # The driver may have ended.
                calls.cuGraphExecDestroy(self.graph)


class DeviceContext(RunContext):
    def __init__(self, library: Library, resident: Resident, device: Device) -> None:
        super().__init__(library, resident.constants.address, device)
        self._resident, self._recordings = resident, dict[bytes, _Recording]()
        words, gpu = self.words, device.gpu
        self._gpu = gpu
        words[Cuda.CALLS :] = list(map(gpu.driver.address_of, DRIVER_CALLS))
        words[Cuda.KERNELS], words[Cuda.KERNEL_SLOTS] = (
            resident.table.ctypes.data,
            len(resident.table),
        )
        with gpu as calls:
            self._event = calls.make("cuEventCreate", driver.CU_EVENT_DISABLE_TIMING)
            report = calls.make(
                "cuMemHostAlloc", 8 * FAILURE_WORDS, driver.CU_MEMHOSTALLOC_DEVICEMAP
            )
        weakref.finalize(self, self._end, gpu, self._event, report).atexit = False
        self._failure = np.asarray((ctypes.c_int64 * FAILURE_WORDS).from_address(report))
        self._failure[:] = 0
        self._latch = array(np.array([0, report]), device)
        words[Cuda.POOL], words[Cuda.EVENT] = gpu.pool, self._event
        words[Cuda.FAILURE], words[Cuda.LATCH] = report, self._latch.address

    @staticmethod
    def _end(gpu: driver.Gpu, event: int, report: int) -> None:
        with contextlib.suppress(DeviceError), gpu as calls:
            calls.cuEventSynchronize(event)
            calls.cuEventDestroy_v2(event)
            calls.cuMemFreeHost(report)

    @staticmethod
    def free_data(device: Device) -> Callable[[int], object]:
        gpu = device.gpu
        return lambda start: start and Block(gpu, 0, start)

    def starter(self, entry: Native, frame: np.ndarray, may_replay: bool) -> Callable[[], int]:
        return partial(self._replay if may_replay else self._run, entry, frame)

    def _queue(self, entry: Native, frame: np.ndarray) -> int:
        return self.resume(entry, entry(self.address, frame.ctypes.data))

    def _run(self, entry: Native, frame: np.ndarray) -> int:
        with self._gpu as calls:
            self.words[Cuda.CHECKS] = self.words[Cuda.STATUS] = 0
            status = self._queue(entry, frame)
            return status or self._checked(calls, int(self.words[Cuda.CHECKS]))

    def _replay(self, entry: Native, frame: np.ndarray) -> int:
        """From the second run with the same addresses and sizes on, it is one graph."""
        words = self.words
        if words[Context.PROFILE]:
            return self._run(entry, frame)
        memory = words[Context.ARENA : Context.SCRATCH + Slot.SHAPE]
        key = b"%d%b%b" % (id(entry), frame.tobytes(), memory.tobytes())
        if (recording := self._recordings.pop(key, None)) is None:
            before = words[Cuda.EFFECTS], words[Context.RANDOM]
            status = self._run(entry, frame)
            if not status and before == (words[Cuda.EFFECTS], words[Context.RANDOM]):
                self._recordings[key] = _Recording(self._gpu, frame.copy(), int(words[Cuda.CHECKS]))
            if len(self._recordings) > MAX_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
            return status
        with self._gpu as calls:
            if not recording.graph:
                # Another thread spoils a capture if it waits for the whole GPU meanwhile.
                with contextlib.suppress(DeviceError):
                    self._capture(calls, recording, partial(self._queue, entry, frame))
                if not recording.graph:
                    return self._run(entry, frame)
            frame[:], self._recordings[key] = recording.frame, recording
            calls.cuGraphLaunch(recording.graph, None)
            return self._checked(calls, recording.checks)

    def _capture(self, calls: driver.Driver, recording: _Recording, run: Callable[[], int]) -> None:
        """The default stream cannot be captured, but the graph can be launched on it."""
        with contextlib.ExitStack() as cleanup:
            stream = calls.make("cuStreamCreate", driver.CU_STREAM_NON_BLOCKING)
            cleanup.callback(calls.cuStreamDestroy_v2, stream)
            calls.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
            places = [Cuda.STREAM, Cuda.LAST_CHECK, Cuda.CHECKS, Cuda.STATUS]
            self.words[places] = stream, recording.checks, 0, 0
            try:
                status = run()
            finally:
                self.words[places[:2]] = 0
                calls.cuStreamEndCapture(stream, ctypes.byref(graph := ctypes.c_void_p()))
            cleanup.callback(calls.cuGraphDestroy, graph)
            if not status:
                recording.graph = calls.make("cuGraphInstantiateWithFlags", graph, 0)

    def _checked(self, calls: driver.Driver, checks: int) -> int:
        if checks:
            calls.cuEventSynchronize(self._event)
        return FAILED if checks and self._failure[0] else 0

    def error(self, steps: Sequence[str]) -> BaseException:
        """A kernel's own error came before anything that the host went on to find."""
        self._gpu.synchronize()
        if self._failure[0]:
            self.words[Context.ERROR :][:FAILURE_WORDS] = self._failure
            self._failure[:] = 0
            self._latch.copyfrom([0, self._failure.ctypes.data])
        elif status := int(self.words[Cuda.STATUS]):
            doing = f"{self.message().strip()} for {steps[self.words[Context.ERROR_STEP]]}"
            return self._gpu.driver.error(status, doing)
        return super().error(steps)

"""A GPU for tests: a stand-in for NVIDIA's driver that runs our CUDA C on the CPU.

    with emulator.installed(version=80, order="reverse") as machine:
        ...  # Compile and run as on a GPU.
        assert machine.calls["cuGraphLaunch"] == 1

A kernel's fault, such as an access out of bounds or a deadlock, is the error of its launch. A
missing barrier or wait shows as a wrong result, since memory is poisoned and threads run ahead.

It differs from a GPU in these ways:
- Work is done when it is enqueued, so a missing wait between streams or by the host is not seen.
- Of device memory, a kernel reaches only the allocations that its pointer arguments are in.
- Threads switch only at barriers and warp instructions, so spinning on memory never ends.
- A missing `publish_to_wgmma`, `hold` or `__threadfence` is not seen.
- Arithmetic is the host's. A cast to an integer does not saturate, and x86 faults on x / 0.
  Products and sums are never fused, and functions such as `exp` round as the C library's do.
- A thread's registers are not counted, and the alignment of its own arrays is not checked.
- A fault ends one launch. On a GPU it spoils the context for the rest of the process.
"""

import ctypes
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache
from unittest import mock

from emulator import build
from tvm.runtime.cuda import driver
from tvm.target.nvidia import nvrtc

ORDERS = ("forward", "reverse", "shuffled")
_CONTROLS = {
    "emulator_make": (c_void_p, [c_int, c_int, c_int, c_size_t]),
    "emulator_install": (c_void_p, [c_void_p]),
    "emulator_set_order": (None, [c_void_p, c_int, c_uint64]),
    "emulator_count_calls": (c_uint64, [c_void_p, c_char_p]),
    "emulator_live_bytes": (c_size_t, [c_void_p]),
    "emulator_add_image": (None, [c_char_p, c_size_t, c_int, c_bool, c_bool, c_char_p]),
}
_compile_for_gpu = nvrtc.compile_source


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(build.driver_library()))
    for name, (result, parameters) in _CONTROLS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def _compile_for_both(source: str, architecture: str) -> bytes:
    image = _compile_for_gpu(source, architecture)
    kind, version, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", architecture).groups()
    facts = int(version), kind == "compute", suffix == "a"
    _library().emulator_add_image(image, len(image), *facts, bytes(build.kernel_library(source)))
    return image


class Machine:
    """The GPUs of one `installed`."""

    def __init__(self, handle: int, order: str, seed: int) -> None:
        self._handle, self._seed, self._forgotten = handle, seed, Counter()
        self.order = order

    @property
    def order(self) -> str:
        """In which threads and blocks run: one of `ORDERS`."""
        return self._order

    @order.setter
    def order(self, order: str) -> None:
        if order not in ORDERS:
            raise ValueError(f"the order is {order!r}: expected one of {ORDERS}")
        _library().emulator_set_order(self._handle, ORDERS.index(order), self._seed)
        self._order = order

    @property
    def calls(self) -> Counter[str]:
        """How often each function of the driver has been called since `reset_calls`."""
        count = _library().emulator_count_calls
        totals = Counter({name: count(self._handle, name.encode()) for name in driver.SIGNATURES})
        return totals - self._forgotten

    def reset_calls(self) -> None:
        self._forgotten += self.calls

    @property
    def live_bytes(self) -> int:
        """Of device memory, on all the GPUs."""
        return _library().emulator_live_bytes(self._handle)


def _forget_driver() -> None:
    driver.driver.cache_clear()
    driver.gpu.cache_clear()


@contextmanager
def installed(
    version: int = 90,
    multiprocessors: int = 4,
    gpus: int = 1,
    memory: int = 4 << 30,
    order: str = "forward",
    seed: int = 0,
) -> Iterator[Machine]:
    """Stand in for the driver, with `gpus` of compute capability `version` and `memory` bytes."""
    library = _library()
    handle = library.emulator_make(version, multiprocessors, gpus, memory)
    machine = Machine(handle, order, seed)
    with ExitStack() as stack:
        stack.callback(_forget_driver)
        stack.callback(library.emulator_install, library.emulator_install(handle))
        stack.enter_context(mock.patch.object(driver, "LIBRARY", str(build.driver_library())))
        stack.enter_context(mock.patch.object(nvrtc, "compile_source", _compile_for_both))
        _forget_driver()
        yield machine

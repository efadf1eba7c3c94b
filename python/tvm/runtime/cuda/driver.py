"""The calls that we make of NVIDIA's driver, and the GPUs that it has.

Names, parameters and numbers are those of cuda.h. All work goes to the default stream of a GPU's
primary context, which PyTorch and CuPy share, so it is ordered with theirs.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_ulonglong
from ctypes import c_void_p as pointer
from functools import cache
from typing import Any

from tvm.error import DeviceError

LIBRARY = "libcuda.so.1"
address = c_ulonglong  # Of device memory.
SIGNATURES: dict[str, Sequence[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorName": [c_int, pointer],
    "cuGetErrorString": [c_int, pointer],
    "cuDeviceGetCount": [pointer],
    "cuDeviceGet": [pointer, c_int],
    "cuDeviceGetAttribute": [pointer, c_int, c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [pointer, c_int],
    "cuCtxPushCurrent_v2": [pointer],
    "cuCtxPopCurrent_v2": [pointer],
    "cuCtxSynchronize": [],
    "cuMemPoolCreate": [pointer, pointer],
    "cuMemPoolSetAttribute": [pointer, c_int, pointer],
    "cuMemAllocFromPoolAsync": [pointer, c_size_t, pointer, pointer],
    "cuMemFreeAsync": [address, pointer],
    "cuMemHostAlloc": [pointer, c_size_t, c_uint],
    "cuMemFreeHost": [pointer],
    "cuMemcpyHtoD_v2": [address, pointer, c_size_t],
    "cuMemcpyDtoH_v2": [pointer, address, c_size_t],
    "cuMemcpyDtoDAsync_v2": [address, address, c_size_t, pointer],
    "cuMemsetD8Async": [address, c_ubyte, c_size_t, pointer],
    "cuModuleLoadData": [pointer, pointer],
    "cuModuleUnload": [pointer],
    "cuModuleGetFunction": [pointer, pointer, c_char_p],
    "cuFuncSetAttribute": [pointer, c_int, c_int],
    "cuLaunchKernelEx": [pointer, pointer, pointer, pointer],
    "cuStreamCreate": [pointer, c_uint],
    "cuStreamDestroy_v2": [pointer],
    "cuStreamSynchronize": [pointer],
    "cuStreamWaitEvent": [pointer, pointer, c_uint],
    "cuStreamBeginCapture_v2": [pointer, c_int],
    "cuStreamEndCapture": [pointer, pointer],
    "cuGraphInstantiateWithFlags": [pointer, pointer, c_ulonglong],
    "cuGraphLaunch": [pointer, pointer],
    "cuGraphDestroy": [pointer],
    "cuGraphExecDestroy": [pointer],
    "cuEventCreate": [pointer, c_uint],
    "cuEventRecordWithFlags": [pointer, pointer, c_uint],
    "cuEventSynchronize": [pointer],
    "cuEventDestroy_v2": [pointer],
}

CUDA_ERROR_OUT_OF_MEMORY = 2
CUDA_ERROR_NO_DEVICE = 100
CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
CU_EVENT_DISABLE_TIMING = 2
CU_EVENT_RECORD_EXTERNAL = 1
CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
CU_MEM_ALLOCATION_TYPE_PINNED = 1
CU_MEM_LOCATION_TYPE_DEVICE = 1
CU_MEMHOSTALLOC_DEVICEMAP = 2
CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4
CU_STREAM_CAPTURE_MODE_RELAXED = 2
CU_STREAM_NON_BLOCKING = 1


class CUmemPoolProps(ctypes.Structure):
    _fields_ = [
        *((name, c_int) for name in ("allocType", "handleTypes", "locationType", "locationId")),
        ("rest", c_uint64 * 9),
    ]


class Driver:
    """Each function of `SIGNATURES` is a method that raises where the function fails."""

    def __init__(self, path: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise DeviceError(f"no NVIDIA driver is installed ({error})") from None
        for name, parameters in SIGNATURES.items():
            if (function := getattr(self._library, name, None)) is None:
                raise DeviceError(f"the NVIDIA driver is too old: it has no {name}")
            function.argtypes, function.errcheck = parameters, self._check
            setattr(self, name, function)
        self.cuInit(0)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} is not among the driver's SIGNATURES")

    def _check(self, status: int, function: Any, _: object) -> int:
        if status and not function.__name__.startswith("cuGetError"):
            raise self.error(status, function.__name__)
        return status

    def error(self, status: int, doing: str) -> DeviceError:
        if status == CUDA_ERROR_NO_DEVICE:
            return DeviceError("the NVIDIA driver finds no GPU")
        if status == CUDA_ERROR_OUT_OF_MEMORY:
            return DeviceError(f"the GPU is out of memory ({doing})")
        if status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
            advice = 'update it, or build for this GPU with a target such as "cuda -arch=sm_80"'
            return DeviceError(f"the NVIDIA driver is too old for the model's PTX: {advice}")
        name, meaning = c_char_p(b"an unknown error"), c_char_p(b"")
        self.cuGetErrorName(status, byref(name))
        self.cuGetErrorString(status, byref(meaning))
        text = b": ".join(filter(None, (name.value, meaning.value))).decode()
        return DeviceError(f"the NVIDIA driver reports error {status}, {text} ({doing})")

    def make(self, name: str, *args: Any, kind: Any = pointer) -> int:
        """Call a function whose first parameter is where it leaves its result."""
        getattr(self, name)(byref(result := kind()), *args)
        return int(result.value or 0)

    def address_of(self, name: str) -> int:
        return int(ctypes.cast(getattr(self, name), pointer).value or 0)


@cache
def driver() -> Driver:
    return Driver(LIBRARY)


class Gpu:
    """What a GPU is like. Inside `with gpu:`, the driver's calls go to it."""

    def __init__(self, number: int) -> None:
        self.number, self.driver = number, driver()
        if not 0 <= number < (count := self.driver.make("cuDeviceGetCount", kind=c_int)):
            raise DeviceError(f"there is no cuda({number}): the NVIDIA driver finds {count} GPUs")
        self._device = self.driver.make("cuDeviceGet", number, kind=c_int)
        self.version = 10 * self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        self.version += self._attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        self.multiprocessors = self._attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.shared_bytes = self._attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        self.driver.cuDeviceGetName(name := ctypes.create_string_buffer(256), 256, self._device)
        self.name = name.value.decode()
        self._context = self.pool = 0  # A context takes time and memory, so it waits for work.
        self._lock = threading.Lock()

    def _attribute(self, key: int) -> int:
        return self.driver.make("cuDeviceGetAttribute", key, self._device, kind=c_int)

    def _start(self) -> None:
        """Freed memory stays in the pool, where the driver takes it back when it runs short."""
        context = self.driver.make("cuDevicePrimaryCtxRetain", self._device)
        where = CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, self.number
        self.driver.cuCtxPushCurrent_v2(context)
        try:
            self.pool = self.driver.make("cuMemPoolCreate", byref(CUmemPoolProps(*where)))
            never = byref(c_uint64(2**64 - 1))
            self.driver.cuMemPoolSetAttribute(self.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, never)
        finally:
            self.driver.cuCtxPopCurrent_v2(None)
        self._context = context

    def __enter__(self) -> Driver:
        if not self._context:
            with self._lock:
                if not self._context:
                    self._start()
        self.driver.cuCtxPushCurrent_v2(self._context)
        return self.driver

    def __exit__(self, *_: object) -> None:
        self.driver.cuCtxPopCurrent_v2(None)

    def synchronize(self) -> None:
        with self as calls:
            calls.cuStreamSynchronize(None)

    def order(self, first: int | None, second: int | None) -> None:
        """Have later work on the stream `second` wait for what is in `first` now."""
        with self as calls:
            event = calls.make("cuEventCreate", CU_EVENT_DISABLE_TIMING)
            try:
                calls.cuEventRecordWithFlags(event, first, 0)
                calls.cuStreamWaitEvent(second, event, 0)
            finally:
                calls.cuEventDestroy_v2(event)


gpu = cache(Gpu)

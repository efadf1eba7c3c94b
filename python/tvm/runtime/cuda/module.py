"""A model's GPU code, and that code and the model's constants once they are on a GPU."""

from __future__ import annotations

import contextlib
import hashlib
import re
import weakref
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from tvm.error import DeviceError
from tvm.runtime.cuda.driver import CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, Gpu
from tvm.runtime.devices import Device
from tvm.runtime.ndarray import array


def kernel_key(name: str) -> int:
    """What native code finds a kernel by. It is above 0."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7]) + 1


@attrs.frozen(repr=False)
class Image:
    """A cubin, or PTX. `kernels` has the bytes of shared memory that each needs."""

    source: str
    binary: bytes
    kernels: Mapping[str, int]


@attrs.frozen(repr=False)
class DeviceCode:
    """What `imported_modules` holds."""

    architecture: str
    images: Sequence[Image]
    type_key = "cuda"

    def get_source(self, fmt: str = "cu") -> str:
        return "\n".join(image.source for image in self.images)

    def check(self, gpu: Gpu) -> None:
        """Machine code runs on later GPUs of its own generation, and PTX on any later one."""
        kind, number = re.split("_", self.architecture)
        fits = gpu.version >= int(number) and (
            kind != "sm" or gpu.version // 10 == int(number) // 10
        )
        shared = max((n for image in self.images for n in image.kernels.values()), default=0)
        if not fits or shared > gpu.shared_bytes:
            lacking = ", with less shared memory" * fits
            raise DeviceError(
                f"the model was built for {self.architecture}, and cuda({gpu.number}), {gpu.name}, "
                f'is sm_{gpu.version}{lacking}; build it for "cuda -arch=sm_{gpu.version}"'
            )


class Resident:
    """`table` is a hash table of pairs: a kernel's key and its handle."""

    def __init__(self, code: DeviceCode, constants: np.ndarray, device: Device) -> None:
        code.check(gpu := device.gpu)
        self.constants, modules = array(constants, device), list[int]()
        weakref.finalize(self, self._unload, gpu, modules).atexit = False
        count = sum(len(image.kernels) for image in code.images)
        self.table = np.zeros((2 << count.bit_length(), 2), np.int64)
        with gpu as calls:
            for image in code.images:
                modules.append(calls.make("cuModuleLoadData", image.binary))
                for name, shared in image.kernels.items():
                    kernel = calls.make("cuModuleGetFunction", modules[-1], name.encode())
                    calls.cuFuncSetAttribute(
                        kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
                    )
                    self._enter(kernel_key(name), kernel)

    def _enter(self, key: int, kernel: int) -> None:
        place = key
        while self.table[place % len(self.table), 0]:
            place += 1
        self.table[place % len(self.table)] = key, kernel

    @staticmethod
    def _unload(gpu: Gpu, modules: Sequence[int]) -> None:
        with contextlib.suppress(DeviceError), gpu as calls:
            calls.cuStreamSynchronize(None)
            for module in modules:
                calls.cuModuleUnload(module)

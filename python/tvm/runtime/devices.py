"""Devices, numbered as in DLPack."""

from __future__ import annotations

import re
from collections.abc import Mapping

import attrs

from tvm.error import DeviceError, UnsupportedError
from tvm.runtime.cuda import driver

CPU, CUDA = 1, 2
_KINDS = {"cpu": CPU, "llvm": CPU, "cuda": CUDA, "gpu": CUDA}


@attrs.frozen(repr=False)
class Device:
    device_type: int
    device_id: int = 0

    @property
    def exist(self) -> bool:
        """Whether models can run here."""
        try:
            self.require()
        except DeviceError:
            return False
        return True

    @property
    def gpu(self) -> driver.Gpu:
        if self.device_type != CUDA:
            raise DeviceError(f"{self} is not a GPU")
        return driver.gpu(self.device_id)

    @property
    def compute_version(self) -> str:
        return "{}.{}".format(*divmod(self.gpu.version, 10))

    @property
    def device_name(self) -> str:
        return self.gpu.name

    @property
    def multi_processor_count(self) -> int:
        return self.gpu.multiprocessors

    def sync(self) -> None:
        """Wait for the device's work. A CPU run has finished by the time it returns."""
        if self.device_type != CPU:
            self.gpu.synchronize()

    def require(self) -> None:
        """Raise, with the reason, if the device is not there."""
        if self.device_type != CPU:
            driver.gpu(self.device_id)

    def __repr__(self) -> str:
        return f"{'cpu' if self.device_type == CPU else 'cuda'}({self.device_id})"


def as_device(given: object) -> Device:
    """For an argument that has to be a device already."""
    if not isinstance(given, Device):
        got = repr(given) if isinstance(given, str) else type(given).__name__
        raise TypeError(f"expected a device such as tvm.cpu(), got {got}")
    return given


def device(dev_type: object, dev_id: int = 0) -> Device:
    """The device with this number, with a name such as "cuda:1", or that runs this target."""
    if isinstance(dev_type, Device):
        return dev_type
    named = dev_type.get("kind") if isinstance(dev_type, Mapping) else dev_type
    name = str(named).strip().lower().partition(" ")[0]
    if numbered := re.fullmatch(r"(\w+):([0-9]+)", name):
        name, dev_id = numbered[1], int(numbered[2])
    kind = CUDA if name.startswith("nvidia/") else _KINDS.get(name, dev_type)
    if kind not in (CPU, CUDA):
        raise UnsupportedError(f"unknown device {dev_type!r}: expected one of {', '.join(_KINDS)}")
    return Device(CPU if kind == CPU else CUDA, dev_id)


def enabled(target: object) -> bool:
    """Whether models for this target can run here."""
    try:
        return device(target).exist
    except UnsupportedError:
        return False


def cpu(dev_id: int = 0) -> Device:
    return Device(CPU, dev_id)


def cuda(dev_id: int = 0) -> Device:
    return Device(CUDA, dev_id)


gpu = cuda

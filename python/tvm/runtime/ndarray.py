"""Tensors in memory, also known as `tvm.nd`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm.error import ShapeError
from tvm.runtime.devices import Device, cpu
from tvm.runtime.dtype import convert, dtype_name
from tvm.runtime.system import allocate

_CPU = cpu()


class NDArray:
    """A row-major tensor. `view` is its memory as a NumPy array; `numpy()` makes a copy."""

    __slots__ = ("view",)
    device = _CPU

    def __init__(self, view: np.ndarray) -> None:
        self.view = view

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def dtype(self) -> str:
        return self.view.dtype.name

    def numpy(self) -> np.ndarray:
        return self.view.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        source = as_numpy(source_array)
        if source.shape != self.shape:
            raise ShapeError(f"shape {self.shape}", f"shape {source.shape}", "NDArray.copyfrom")
        np.copyto(self.view, convert(source, self.dtype, "NDArray.copyfrom"))
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def same_as(self, other: object) -> bool:
        return isinstance(other, NDArray) and self.view is other.view

    def __dlpack__(self, **options: Any) -> Any:
        return self.view.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __str__(self) -> str:
        return str(self.view)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.view!r}"


def as_numpy(value: Any) -> np.ndarray:
    """An NDArray, an array or a list as a NumPy array, without a copy where that is possible."""
    return value.view if isinstance(value, NDArray) else np.asarray(value)


def empty(
    shape: Sequence[int] | int,
    dtype: Any = "float32",
    device: Device = _CPU,
    mem_scope: None = None,
) -> NDArray:
    device.require()
    sizes = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
    if min(sizes, default=0) < 0:
        raise ShapeError("sizes of 0 or more", f"shape {sizes}", "nd.empty")
    element = np.dtype(dtype_name(dtype))
    return NDArray(allocate(math.prod(sizes) * element.itemsize).view(element).reshape(sizes))


def array(arr: Any, device: Device = _CPU, mem_scope: None = None) -> NDArray:
    """A copy of `arr`."""
    source = as_numpy(arr)
    return empty(source.shape, source.dtype, device).copyfrom(source)


class _Capsule:
    """Gives a bare DLPack capsule the protocols that NumPy reads."""

    def __init__(self, capsule: Any) -> None:
        if not ctypes.pythonapi.PyCapsule_IsValid(ctypes.py_object(capsule), b"dltensor"):
            raise TypeError(f"from_dlpack takes a tensor or an unused capsule, not {capsule!r}")
        self._capsule = capsule
        self._view = np.from_dlpack(self)
        # Such a capsule has no read-only flag, and NumPy assumes the worst. Callers write to them.
        writable = {"data": (self._view.ctypes.data, False)}
        self.__array_interface__ = self._view.__array_interface__ | writable

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def from_dlpack(dltensor: Any) -> NDArray:
    """Share memory with another library's tensor, or with a DLPack capsule."""
    is_tensor = hasattr(dltensor, "__dlpack__")
    view = np.from_dlpack(dltensor) if is_tensor else np.asarray(_Capsule(dltensor))
    dtype_name(view.dtype)
    if not view.flags.c_contiguous:
        raise ShapeError("a contiguous tensor", f"strides {view.strides}", "from_dlpack")
    return NDArray(view)

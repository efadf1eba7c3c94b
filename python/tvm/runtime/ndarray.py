"""Tensors in memory, also known as `tvm.nd`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tvm.error import DeviceError, DTypeError, ShapeError
from tvm.runtime import dlpack
from tvm.runtime.cuda.memory import Block
from tvm.runtime.devices import CUDA, Device, as_device, cpu
from tvm.runtime.dtype import NARROW, convert, dtype_name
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

    @property
    def address(self) -> int:
        return self.view.ctypes.data

    def numpy(self) -> np.ndarray:
        return self.view.copy()

    def asnumpy(self) -> np.ndarray:
        return self.numpy()

    def _matching(self, source_array: Any) -> np.ndarray:
        source = as_numpy(source_array)
        if source.shape != self.shape:
            raise ShapeError(f"shape {self.shape}", f"shape {source.shape}", "NDArray.copyfrom")
        return convert(source, self.dtype, "NDArray.copyfrom")

    def copyfrom(self, source_array: Any) -> NDArray:
        np.copyto(self.view, self._matching(source_array))
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def same_as(self, other: object) -> bool:
        return type(other) is NDArray and self.view is other.view

    def __dlpack__(self, **options: Any) -> Any:
        if self.dtype not in NARROW:
            return self.view.__dlpack__(**options)
        view = self.numpy() if options.get("copy") else self.view
        return dlpack.pack(view, view.ctypes.data, self.shape, self.dtype, self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __str__(self) -> str:
        return str(as_numpy(self))

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{as_numpy(self)!r}"


class DeviceArray(NDArray):
    """A tensor in a GPU's memory, which lasts as long as `owner`. It has no `view`."""

    __slots__ = ("address", "device", "dtype", "owner", "shape")
    address: int
    dtype: str
    shape: tuple[int, ...]

    def __init__(
        self, address: int, shape: Sequence[int], dtype: str, device: Device, owner: object
    ) -> None:
        self.address, self.shape, self.dtype = address, tuple(shape), dtype
        self.device, self.owner = device, owner

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def numpy(self) -> np.ndarray:
        """This waits for the work that the GPU has been given."""
        result = np.empty(self.shape, self.dtype)
        if result.size:
            with self.device.gpu as calls:
                calls.cuMemcpyDtoH_v2(result.ctypes.data, self.address, result.nbytes)
        return result

    def copyfrom(self, source_array: Any) -> NDArray:
        source, mine, size = source_array, (self.device, self.dtype, self.shape), self.nbytes
        if not isinstance(source, NDArray) or (source.device, source.dtype, source.shape) != mine:
            values = np.ascontiguousarray(self._matching(source))
            if size:
                with self.device.gpu as calls:
                    calls.cuMemcpyHtoD_v2(self.address, values.ctypes.data, size)
        elif size and source.address != self.address:
            with self.device.gpu as calls:
                calls.cuMemcpyDtoDAsync_v2(self.address, source.address, size, None)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return array, (self.numpy(), self.device)

    def same_as(self, other: object) -> bool:
        return self is other

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        """The consumer's `stream` waits for the work that the GPU has been given."""
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError(f"a tensor on {self.device} is shared only where it is: use copyto")
        if stream not in (None, 0, dlpack.DEFAULT_STREAM):
            if isinstance(self.owner, Block):
                self.owner.has_other_streams = True
            if stream != dlpack.NO_STREAM:
                self.device.gpu.order(None, stream)
        return dlpack.pack(self.owner, self.address, self.shape, self.dtype, self.device)


def as_ndarray(value: object, where: str) -> NDArray:
    """For an argument that is used in place, where a converted copy would not do."""
    if not isinstance(value, NDArray):
        raise DTypeError("an NDArray", type(value).__name__, where)
    return value


def as_numpy(value: Any) -> np.ndarray:
    """An NDArray, an array or a list as a NumPy array, without a copy where that is possible."""
    if isinstance(value, NDArray):
        return value.numpy() if isinstance(value, DeviceArray) else value.view
    return np.asarray(value)


def empty(
    shape: Sequence[int] | int,
    dtype: Any = "float32",
    device: Device = _CPU,
    mem_scope: None = None,
) -> NDArray:
    as_device(device).require()
    sizes = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
    if min(sizes, default=0) < 0:
        raise ShapeError("sizes of 0 or more", f"shape {sizes}", "nd.empty")
    element = np.dtype(dtype_name(dtype))
    size = math.prod(sizes) * element.itemsize
    if device.device_type == CUDA:
        block = Block(device.gpu, size)
        return DeviceArray(block.start, sizes, element.name, device, block)
    return NDArray(allocate(size).view(element).reshape(sizes))


def array(arr: Any, device: Device = _CPU, mem_scope: None = None) -> NDArray:
    """A copy of `arr`."""
    source = arr if isinstance(arr, NDArray) else np.asarray(arr)
    return empty(source.shape, source.dtype, device).copyfrom(source)


def from_dlpack(dltensor: Any) -> NDArray:
    """Share memory with another library's tensor, or with a DLPack capsule."""
    if not hasattr(dltensor, "__dlpack__"):
        view, device = dlpack.unpack(dltensor)
    elif dltensor.__dlpack_device__()[0] == CUDA:
        view, device = dlpack.unpack(dltensor.__dlpack__(stream=dlpack.DEFAULT_STREAM))
    elif "bfloat16" in str(getattr(dltensor, "dtype", "")):
        view, device = dlpack.unpack(dltensor.__dlpack__())
    else:
        view, device = np.from_dlpack(dltensor), _CPU
    dtype = dtype_name(view.dtype)
    if not view.flags.c_contiguous:
        raise ShapeError("a contiguous tensor", f"strides {view.strides}", "from_dlpack")
    if device.device_type == CUDA:
        return DeviceArray(view.ctypes.data, view.shape, dtype, device, view.base)
    if device.device_type not in dlpack.HOST_MEMORY:
        raise DeviceError(f"a tensor on DLPack's device {device.device_type} cannot be shared")
    return NDArray(view)

"""DLPack capsules of what NumPy cannot share itself: GPU memory, and bfloat16.

NumPy already makes and takes capsules, and frees them safely from any thread. So it is given an
array that claims to be on the CPU and whose elements are never touched.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from tvm.error import UnsupportedError
from tvm.runtime.devices import CPU, Device
from tvm.runtime.dtype import NARROW, dtype_name

DEFAULT_STREAM, NO_STREAM = 1, -1
HOST_MEMORY = (CPU, 3)  # The second is pinned.
UINT, BFLOAT = 1, 4
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
    ]


def _header(capsule: Any) -> _Header:
    try:
        return _Header.from_address(_pointer(capsule, b"dltensor"))
    except ValueError:
        message = f"from_dlpack takes a tensor or an unused capsule, not {capsule!r}"
        raise TypeError(message) from None


@attrs.frozen
class _Offer:
    """What NumPy asks of a producer."""

    owner: Any
    __array_interface__: Any = None

    def __dlpack__(self, **_: Any) -> Any:
        return self.owner


def pack(owner: object, start: int, shape: Sequence[int], dtype: str, device: Device) -> Any:
    """A capsule that keeps `owner` alive."""
    if dtype in NARROW and dtype != "bfloat16":
        raise UnsupportedError(f"a tensor of {dtype} cannot be shared through DLPack")
    kind = np.dtype("uint16" if dtype in NARROW else dtype)
    fields = {"data": (start, False), "shape": tuple(shape), "typestr": kind.str, "version": 3}
    header = _header(capsule := np.asarray(_Offer(owner, fields)).__dlpack__())
    header.device_type, header.device_id = device.device_type, device.device_id
    header.code = BFLOAT if dtype in NARROW else header.code
    return capsule


def unpack(capsule: Any) -> tuple[np.ndarray, Device]:
    """An array that owns the capsule's memory, and where that is. Only a CPU's can be read."""
    header = _header(capsule)
    device, is_bfloat = Device(header.device_type, header.device_id), header.code == BFLOAT
    header.device_type, header.device_id = CPU, 0
    header.code = UINT if is_bfloat else header.code
    taken = np.from_dlpack(_Offer(capsule))
    # Such a capsule has no read-only flag, and NumPy assumes the worst. Callers write to them.
    view = np.asarray(
        _Offer(taken, taken.__array_interface__ | {"data": (taken.ctypes.data, False)})
    )
    return view.view(dtype_name("bfloat16")) if is_bfloat else view, device

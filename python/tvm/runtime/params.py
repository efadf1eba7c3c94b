"""Tensors by name in TVM's `.params` format. See docs/relay-formats.md."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tvm.error import ModelError
from tvm.runtime import system
from tvm.runtime.abi import MAX_RANK
from tvm.runtime.devices import CPU
from tvm.runtime.dtype import bit_width, dtype_name
from tvm.runtime.ndarray import NDArray, array, as_numpy

LIST_MAGIC, TENSOR_MAGIC = 0xF7E58D4F05049CB7, 0xDD5E40F096B4A13F
_HEADER = "<QQiiiBBH"  # Magic, version, device, its number, rank, type code, bits, lanes.

_FAMILIES = {"int": (0, [2, 4, 8, 16, 32, 64]), "uint": (1, [2, 4, 8, 16, 32, 64])}
_FAMILIES |= {"float": (2, [16, 32, 64]), "bfloat": (4, [16])}
# TVM has no codes for the last ones. Those from 129 on are free for types of one's own.
_ODD_TYPES = {"float8_e4m3fn": 6, "float8_e5m2": 7, "float8_e4m3fnuz": 129, "float8_e5m2fnuz": 130}
_ODD_TYPES |= {"float8_e8m0fnu": 131, "float6_e2m3fn": 132, "float6_e3m2fn": 133}
_ODD_TYPES |= {"float4_e2m1fn": 134}
_CODES = {
    "bool": (1, 1),
    **{f"{name}{n}": (code, n) for name, (code, widths) in _FAMILIES.items() for n in widths},
    **{name: (code, bit_width(name)) for name, code in _ODD_TYPES.items()},
}
_DTYPES = {code: name for name, code in _CODES.items()}


class Cursor:
    """Reads bytes in order, and never past their end."""

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self.rest):
            raise ModelError("the saved tensors are damaged or cut short")
        part, self.rest = self.rest[:count], self.rest[count:]
        return part

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def _check_start(magic: int, wanted: int, version: int) -> None:
    if magic != wanted:
        raise ModelError("not tensors in the .params format")
    if version:
        raise ModelError(f"the tensors are saved in version {version}; this release reads 0")


def tensor_record(values: np.ndarray) -> bytes:
    code, bits = _CODES[dtype_name(values.dtype)]
    header = struct.pack(_HEADER, TENSOR_MAGIC, 0, CPU, 0, values.ndim, code, bits, 1)
    sizes = struct.pack(f"<{values.ndim + 1}q", *values.shape, values.nbytes)
    return header + sizes + values.astype(values.dtype.name, copy=False).tobytes()


def read_tensor(cursor: Cursor) -> NDArray:
    magic, version, _, _, rank, code, bits, lanes = cursor.numbers(_HEADER)
    _check_start(magic, TENSOR_MAGIC, version)
    if (code, bits) not in _DTYPES or lanes != 1 or not 0 <= rank <= MAX_RANK:
        raise ModelError(f"a saved tensor has rank {rank} and type {code}, {bits} bits x {lanes}")
    *shape, length = cursor.numbers(f"<{rank + 1}q")
    dtype = np.dtype(dtype_name(_DTYPES[code, bits]))
    is_sane = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) < 1 << 56
    if not is_sane or length != math.prod(shape) * dtype.itemsize:
        raise ModelError(f"a saved {dtype}{shape} tensor has {length} bytes")
    data = cursor.take(length)
    values = np.frombuffer(data, "uint8") != 0 if dtype == "bool" else np.frombuffer(data, dtype)
    return array(values.reshape(shape))


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    data = bytearray(struct.pack("<QQQ", LIST_MAGIC, 0, len(params)))
    for name in map(str.encode, params):
        data += struct.pack("<Q", len(name)) + name
    data += struct.pack("<Q", len(params))
    for value in params.values():
        data += tensor_record(as_numpy(value))
    return data


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    cursor = Cursor(param_bytes)
    magic, version, count = cursor.numbers("<QQQ")
    _check_start(magic, LIST_MAGIC, version)
    labels = [cursor.take(*cursor.numbers("<Q")) for _ in range(count)]
    try:
        names = [str(label, "utf-8") for label in labels]
    except UnicodeDecodeError:
        raise ModelError("the name of a saved tensor is not UTF-8") from None
    if cursor.numbers("<Q") != (count,):
        raise ModelError("the saved tensors are not as many as their names")
    return {name: read_tensor(cursor) for name in names}


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    with system.replacing(path) as file:
        file.write(save_param_dict(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    return load_param_dict(Path(path).read_bytes())

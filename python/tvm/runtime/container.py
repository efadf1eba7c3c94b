"""Tuples and values of data types outside a run, and their passage to and from the heap."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tvm.error import InputError, ShapeError, UnsupportedError
from tvm.runtime.abi import CLOSURE_TAG, NEVER_FREED, Object, tensor_tag
from tvm.runtime.devices import CUDA, Device
from tvm.runtime.dtype import DTYPES, convert, dtype_name
from tvm.runtime.executable import OPTIONAL, Contents, TensorInfo
from tvm.runtime.ndarray import DeviceArray, NDArray, array, as_numpy

MAX_TAG = (1 << 31) - 1
_DTYPE_OF_TAG = {tensor_tag(dtype, 0): dtype for dtype in DTYPES}


class ADT(Sequence[Any]):
    """A value of a data type, made by the constructor with that `tag`. A tuple has the tag 0."""

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        self.tag = tag
        self.fields = [array(each) if isinstance(each, np.ndarray) else each for each in fields]

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __repr__(self) -> str:
        return f"ADT(tag={self.tag}, {len(self)} fields)"


def tuple_object(fields: Iterable[Any] = ()) -> ADT:
    return ADT(0, fields)


def _tensor(value: Any, where: str) -> np.ndarray | NDArray:
    """A Python number is taken to have 32 bits."""
    if isinstance(value, NDArray):
        return value
    if (source := as_numpy(value)).dtype.kind in "OSU":
        raise InputError(f"{where} holds a {type(value).__name__}, which is no tensor or ADT")
    narrow = {int: "int32", float: "float32"}.get(type(value))
    return convert(source, narrow or dtype_name(source.dtype), where)


def packed(value: Any, contents: Contents, where: str, depth: int = 0) -> Any:
    """A list or None as the program holds it. A sequence is a chain that starts at its end."""
    if depth == len(contents.containers):
        if value is None:
            raise InputError(f"{where} has None in place of a tensor")
        source = value if isinstance(value, NDArray) else NDArray(np.asarray(value))
        info = TensorInfo("", contents.dtype, contents.shape or ())
        if contents.shape is not None and not info.accepts(source.shape):
            raise ShapeError(str(info), str(TensorInfo("", source.dtype, source.shape)), where)
        if isinstance(source, DeviceArray) and source.dtype == contents.dtype:
            return source
        return NDArray(np.asarray(convert(as_numpy(source), contents.dtype, where), order="C"))
    result = ADT(1, ())
    if contents.containers[depth] == OPTIONAL:
        return result if value is None else ADT(0, [packed(value, contents, where, depth + 1)])
    if not isinstance(value, list | tuple):
        raise InputError(f"{where} has to be a list, not {type(value).__name__}")
    for position, item in enumerate(value):
        result = ADT(0, [packed(item, contents, f"{where}[{position}]", depth + 1), result])
    return result


def unpacked(value: Any, containers: Sequence[str]) -> Any:
    if not containers:
        return value
    if containers[0] == OPTIONAL:
        return unpacked(value[0], containers[1:]) if value else None
    items = []
    while value:
        item, value = value.fields
        items.append(item)
    return items[::-1]


class HeapValue:
    """A copy of a value, laid out as objects that native code can read but will never free."""

    def __init__(self, value: Any, where: str, device: Device) -> None:
        if not isinstance(value, ADT):
            raise InputError(f"{where} has to be an ADT, not {type(value).__name__}")
        values, numbers, words = [value], {id(value): 0}, list[int]()
        starts, links, self._arrays = [], list[int](), list[NDArray]()
        for each in values:
            starts.append(len(words))
            if isinstance(each, ADT | tuple | list):
                if (tag := getattr(each, "tag", 0)) not in range(MAX_TAG + 1):
                    raise InputError(f"{where} has the tag {tag}, which no constructor has")
                words += [0, 0, NEVER_FREED, tag, len(each), 0]
                for field in each:
                    if numbers.setdefault(id(field), len(values)) == len(values):
                        values.append(field)
                    links.append(len(words))
                    words.append(numbers[id(field)])
            else:
                self._arrays.append(data := array(_tensor(each, where), device))
                tag = tensor_tag(data.dtype, len(data.shape))
                words += [0, 0, NEVER_FREED, tag, 0, data.address, 0, *data.shape]
        self._words = np.array(words, np.int64)
        self.address: int = self._words.ctypes.data
        self._words[links] = self.address + 8 * np.array(starts)[self._words[links]]


def _words(address: int, start: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address + 8 * start))


def _copy(address: int, shape: Sequence[int], dtype: str, device: Device) -> NDArray:
    if device.device_type == CUDA:
        return array(DeviceArray(address, shape, dtype, device, None), device)
    memory = (ctypes.c_uint8 * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(address)
    return NDArray(np.frombuffer(memoryview(memory), dtype).reshape(shape).copy())


def read_object(address: int, device: Device) -> Any:
    """A copy of an object. Lists may be longer than Python's stack is deep."""
    copies: dict[int, Any] = {}
    links: list[tuple[ADT, list[int]]] = []
    waiting = [address]
    while waiting:
        if (current := waiting.pop()) in copies:
            continue
        tag, count, data = _words(current, Object.TAG, 3)
        if tag == CLOSURE_TAG:
            raise UnsupportedError("a function cannot leave the virtual machine")
        if tag < 0:
            rank = -tag & 0xFFFF
            shape, dtype = _words(current, Object.SHAPE, rank), _DTYPE_OF_TAG[tag + rank]
            copies[current] = _copy(data, shape, dtype_name(dtype), device)
        else:
            copies[current] = ADT(tag, ())
            links.append((copies[current], _words(current, Object.FIRST_FIELD, count)))
            waiting += links[-1][1]
    for value, fields in links:
        value.fields = [copies[field] for field in fields]
    return copies[address]

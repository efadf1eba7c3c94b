"""Native code calling a function from `tvm.register_func`, for `tir.call_packed`."""

from __future__ import annotations

import ctypes
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tvm.runtime.functions import get_global_func
from tvm.runtime.ndarray import NDArray

SYMBOL = "tvm_call_packed"
failures: dict[int, BaseException] = {}  # By the address of the context that made the call.


def _argument(kind: Mapping[str, Any], words: Iterator[int]) -> Any:
    if "text" in kind:
        return kind["text"]
    word, dtype = next(words), kind["dtype"]
    if "rank" not in kind:
        return np.int64(word).view(np.float64).item() if "float" in dtype else word
    shape = [next(words) for _ in range(kind["rank"])]
    memory = (ctypes.c_char * (math.prod(shape) * np.dtype(dtype).itemsize)).from_address(word)
    return NDArray(np.frombuffer(memory, dtype).reshape(shape))


def _call_packed(context: int, description: bytes, frame: Any) -> int:
    """The arrays are views of the kernel's memory, and are valid only during the call."""
    try:
        name, kinds = json.loads(description)
        words = (frame[position] for position in itertools.count())
        get_global_func(name)(*[_argument(kind, words) for kind in kinds])
    except BaseException as error:  # It cannot pass through native frames.
        failures.setdefault(context, error)
        return 1
    return 0


_PARAMETERS = ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_int64)
_NATIVE = ctypes.CFUNCTYPE(ctypes.c_int32, *_PARAMETERS)(_call_packed)
ADDRESS = ctypes.cast(_NATIVE, ctypes.c_void_p).value

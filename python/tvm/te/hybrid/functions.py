"""A script runs as Python when it is given NumPy arrays, and is compiled when given tensors."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tvm.runtime.dtype import DTYPES
from tvm.te.hybrid.compiler import LOOPS, Script, compile_script

_IN_NUMPY: dict[str, Any] = {
    **dict.fromkeys(LOOPS, range),
    **{name: np.dtype(name).type for name in DTYPES if name != "bool"},
    **{
        name: getattr(np, name) for name in ("log", "exp", "sqrt", "power", "tanh", "floor", "ceil")
    },
    **dict.fromkeys(
        ("output_tensor", "allocate"),
        lambda shape, dtype="float32", scope="": np.zeros(shape, dtype),
    ),
    "bind": lambda tag, extent: range(extent),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "popcount": lambda x: np.bitwise_count(np.asarray(x).view(f"u{np.asarray(x).itemsize}")),
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "ceil_div": lambda a, b: (a + b - 1) // b,
    "likely": lambda condition: condition,
}


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def script(pyfunc: Any) -> Callable[..., Any]:
    """Given tensors, the function returns tensors, which native code will fill."""
    source = Script(pyfunc)

    @functools.wraps(pyfunc)
    def call(*args: Any) -> Any:
        leaves = list(_leaves(args))
        are_numbers = bool(leaves) and all(type(leaf) in (int, float) for leaf in leaves)
        if not are_numbers and not any(isinstance(leaf, np.ndarray) for leaf in leaves):
            return compile_script(source, args)
        names = pyfunc.__globals__ | _IN_NUMPY
        plain = types.FunctionType(
            pyfunc.__code__, names, None, pyfunc.__defaults__, pyfunc.__closure__
        )
        return plain(*args)

    vars(call)["script"] = source
    return call

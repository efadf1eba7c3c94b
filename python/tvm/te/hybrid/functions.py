"""A script runs as Python when it is given NumPy arrays, and is compiled when given tensors."""

from __future__ import annotations

import functools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tvm.ir.scalar import PrimExpr
from tvm.runtime.dtype import DTYPES
from tvm.te.hybrid.compiler import LOOPS, Script, compile_script
from tvm.te.tensor import Tensor
from tvm.tir.op import FUNCTIONS


def _divide(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b if np.result_type(a, b).kind in "iu" else a / b


def _unsigned(x: Any) -> Any:
    return np.asarray(x).view(f"u{np.asarray(x).itemsize}")


def _constant(name: str, dtype: str) -> Any:
    return np.dtype(dtype).type(FUNCTIONS[name](dtype).value)  # type: ignore[attr-defined]


_IN_NUMPY: dict[str, Any] = {
    **dict.fromkeys(LOOPS, range),
    **{name: np.dtype(name).type for name in DTYPES if name != "bool"},
    **{name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)},
    **{name: functools.partial(_constant, name) for name in ("min_value", "max_value", "infinity")},
    **dict.fromkeys(("div", "truncdiv"), _divide),
    **dict.fromkeys(("floordiv", "indexdiv"), operator.floordiv),
    **dict.fromkeys(("floormod", "indexmod"), operator.mod),
    **dict.fromkeys(("ceildiv", "ceil_div"), lambda a, b: (a + b - 1) // b),
    **{"truncmod": np.fmod, "nearbyint": np.rint, "erf": math.erf},
    **{"shift_left": operator.lshift, "shift_right": operator.rshift},
    **dict.fromkeys(
        ("output_tensor", "allocate"),
        lambda shape, dtype="float32", scope="": np.zeros(shape, dtype),
    ),
    "bind": lambda tag, extent: range(extent),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "popcount": lambda x: np.bitwise_count(_unsigned(x)),
    "clz": lambda x: 8 * np.asarray(x).itemsize - int(_unsigned(x)).bit_length(),
    "exp10": lambda x: 10.0**x,
    "round": lambda x: math.copysign(math.floor(abs(x) + 0.5), x),
    "all": lambda *conditions: all(conditions),
    "any": lambda *conditions: any(conditions),
    "if_then_else": lambda condition, a, b: a if condition else b,
    "likely": lambda condition: condition,
}


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item)
    else:
        yield value


def _runs_as_python(leaves: list[Any]) -> bool:
    """Given arrays, or elements of them, as when one script calls another."""
    if any(isinstance(leaf, np.ndarray) for leaf in leaves):
        return True
    if any(isinstance(leaf, np.generic) for leaf in leaves):
        return not any(isinstance(leaf, Tensor | PrimExpr) for leaf in leaves)
    return bool(leaves) and all(type(leaf) in (int, float) for leaf in leaves)


def script(pyfunc: Any) -> Callable[..., Any]:
    """Given tensors, the function returns tensors, which native code will fill."""
    source = Script(pyfunc)

    @functools.wraps(pyfunc)
    def call(*args: Any, **named: Any) -> Any:
        if not _runs_as_python(list(_leaves([args, *named.values()]))):
            return compile_script(source, args, named)
        names = source.globals(_IN_NUMPY)
        plain = types.FunctionType(
            pyfunc.__code__, names, None, pyfunc.__defaults__, pyfunc.__closure__
        )
        plain.__kwdefaults__ = pyfunc.__kwdefaults__
        return plain(*args, **named)

    vars(call)["script"] = source
    return call

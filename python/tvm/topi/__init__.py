"""What each operator computes, as tensor expressions. `cpu` says how to compute it fast.

These functions are also the operators' type relations and shape functions: each works on sizes
that are integers or symbols, and states its conditions with `require`.
"""

from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tvm._lazy import lazy_names
from tvm.topi import (
    coordinates,
    creation,
    elementwise,
    image,
    indexing,
    layouts,
    matmul,
    reduction,
    shape,
    slicing,
    sorting,
    suppression,
)

_MODULES = ("functions", "generic", "nn", "tag", "utils", "x86")
_load = lazy_names(__name__, {name: f".{name}" for name in _MODULES})


def __getattr__(name: str) -> Any:
    """TVM's computes, such as `topi.sum`, load when a program first asks for one."""
    is_module = name in _MODULES or name.startswith("_") or find_spec(f"{__name__}.{name}")
    return _load(name) if is_module else _load("functions").COMPUTES.get(name) or _load(name)


class _AlsoFunction(ModuleType):
    """TVM has computes with the names of two modules here."""

    def __call__(self, *args: Any, **named: Any) -> Any:
        return __getattr__("functions").COMPUTES[self.__name__.rpartition(".")[2]](*args, **named)


matmul.__class__ = shape.__class__ = _AlsoFunction

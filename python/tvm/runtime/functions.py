"""Python functions by name, across the process: `tvm.register_func` and `tvm.get_global_func`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_functions: dict[str, Callable[..., Any]] = {}


def register_func(
    func_name: str | Callable[..., Any], f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Also works as a decorator, with a name or with none."""
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if func_name in _functions and not override:
            raise ValueError(f'the function "{func_name}" is registered; pass override=True')
        _functions[func_name] = function
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _functions and not allow_missing:
        raise ValueError(f'no function is registered as "{name}"')
    return _functions.get(name)

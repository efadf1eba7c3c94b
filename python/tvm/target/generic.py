"""Functions with a version for each kind of target."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tvm.target.target import Target


class GenericFunc:
    """Calls the version for a key of the current target, such as "cpu", or else the default."""

    def __init__(self, fdefault: Callable[..., Any]) -> None:
        self.fdefault = fdefault
        self.dispatch_dict: dict[str, Callable[..., Any]] = {}
        functools.update_wrapper(self, fdefault, updated=())

    def register(self, key: str | list[str], func: Any = None, override: bool = True) -> Any:
        def add(version: Callable[..., Any]) -> Callable[..., Any]:
            for each in [key] if isinstance(key, str) else key:
                if each in self.dispatch_dict and not override:
                    raise ValueError(f'there is a version for "{each}"; pass override=True')
                self.dispatch_dict[each] = version
            return version

        return add if func is None else add(func)

    def __call__(self, *args: Any, **named: Any) -> Any:
        keys = target.keys if (target := Target.current()) else ()
        versions = (self.dispatch_dict[key] for key in keys if key in self.dispatch_dict)
        return next(versions, self.fdefault)(*args, **named)


generic_func = GenericFunc


def override_native_generic_func(func_name: str) -> type[GenericFunc]:
    return GenericFunc

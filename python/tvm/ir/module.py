"""A module: functions by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tvm.ir.base import Attrs, Node


@attrs.frozen
class GlobalVar:
    name_hint: str

    def __str__(self) -> str:
        return f"@{self.name_hint}"


def _name(key: GlobalVar | str) -> str:
    return key if isinstance(key, str) else key.name_hint


class IRModule(Node):
    """Holds graph functions or loop functions. Each prints itself with `definition(name, ...)`."""

    def __init__(
        self, functions: Mapping[Any, Any] | None = None, attrs: Mapping[str, Any] | None = None
    ) -> None:
        self._functions = {_name(key): f.as_function() for key, f in (functions or {}).items()}
        self.attrs = Attrs(attrs)

    @staticmethod
    def from_expr(expr: Any, functions: Mapping[Any, Any] | None = None) -> IRModule:
        """A module whose `main` is `expr`, with its free variables as parameters."""
        return IRModule({**(functions or {}), "main": expr})

    @property
    def functions(self) -> dict[GlobalVar, Any]:
        return {GlobalVar(name): function for name, function in self._functions.items()}

    def __getitem__(self, key: GlobalVar | str) -> Any:
        return self._functions[_name(key)]

    def __setitem__(self, key: GlobalVar | str, function: Any) -> None:
        self._functions[_name(key)] = function.as_function()

    def __contains__(self, key: GlobalVar | str) -> bool:
        return _name(key) in self._functions

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def with_attr(self, key: str, value: Any) -> IRModule:
        return IRModule(self._functions, {**self.attrs, key: value})

    def structure(self) -> Sequence[Any]:
        return [self._functions, self.attrs]

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        return f'#[version = "0.0.5"]\n{self._text(annotate)}'

    def _text(self, annotate: Any = None) -> str:
        items = self._functions.items()
        return "\n\n".join(function.definition(name, annotate) for name, function in items) + "\n"

    def __repr__(self) -> str:
        return self._text()

"""A module: functions and data types by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tvm.error import ModelError
from tvm.ir.base import Attrs, Closed, Node
from tvm.ir.type import GlobalTypeVar
from tvm.runtime.functions import get_global_func


class GlobalName:
    """Stands for a module's function. Two with the same name are equal."""

    __slots__ = ()
    name_hint: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalName) and self.name_hint == other.name_hint

    def __hash__(self) -> int:
        return hash(self.name_hint)

    def __str__(self) -> str:
        return f"@{self.name_hint}"


def _name(key: GlobalName | str) -> str:
    return key if isinstance(key, str) else key.name_hint


class IRModule(Node):
    """Holds graph functions or loop functions.

    Each makes its key with `reference(name)`. A loop function prints itself with `definition`.
    """

    def __init__(
        self,
        functions: Mapping[Any, Any] | None = None,
        type_definitions: Mapping[GlobalTypeVar, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self._functions = {_name(key): f.as_function() for key, f in (functions or {}).items()}
        self.type_definitions, self.attrs = dict(type_definitions or {}), Attrs(attrs)

    @staticmethod
    def from_expr(
        expr: Any,
        functions: Mapping[Any, Any] | None = None,
        type_defs: Mapping[GlobalTypeVar, Any] | None = None,
    ) -> IRModule:
        """A module whose `main` is `expr`, with its free variables as parameters."""
        return IRModule({**(functions or {}), "main": expr}, type_defs)

    @property
    def functions(self) -> dict[Any, Any]:
        return {function.reference(name): function for name, function in self._functions.items()}

    def with_functions(self, functions: Mapping[Any, Any]) -> IRModule:
        """A module that has these functions in place of its own."""
        return IRModule(functions, self.type_definitions, self.attrs)

    def __getitem__(self, key: GlobalName | GlobalTypeVar | str) -> Any:
        if isinstance(key, GlobalTypeVar):
            return self.type_definitions[key]
        return self._functions[_name(key)]

    def __setitem__(self, key: GlobalName | GlobalTypeVar | str, value: Any) -> None:
        if isinstance(key, GlobalTypeVar):
            self.type_definitions[key] = value
        else:
            self._functions[_name(key)] = value.as_function()

    update_func = __setitem__

    def __contains__(self, key: GlobalName | str) -> bool:
        return _name(key) in self._functions

    def update(self, other: IRModule | Mapping[Any, Any]) -> None:
        other = other if isinstance(other, IRModule) else IRModule(other)
        self._functions.update(other._functions)
        self.type_definitions.update(other.type_definitions)

    def get_global_var(self, name: str) -> Any:
        if name not in self:
            raise ModelError(f'the module has no function named "{name}"')
        return self[name].reference(name)

    def get_global_vars(self) -> list[Any]:
        return list(self.functions)

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        if GlobalTypeVar(name) not in self.type_definitions:
            raise ModelError(f'the module has no data type named "{name}"')
        return GlobalTypeVar(name)

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return list(self.type_definitions)

    def get_type(self, name: str) -> tuple[Any, ...]:
        """A data type's name, and then its constructors."""
        header = self.get_global_type_var(name)
        return (header, *self[header].constructors)

    def functions_items(self) -> list[tuple[Any, Any]]:
        return sorted(self.functions.items(), key=lambda item: item[0].name_hint)

    def get_attr(self, key: str) -> Any:
        return self.attrs.get(key)

    def with_attr(self, key: str, value: Any) -> IRModule:
        return IRModule(self._functions, self.type_definitions, {**self.attrs, key: value})

    def structure(self) -> Sequence[Any]:
        data_types = {key.name_hint: data for key, data in self.type_definitions.items()}
        closed = (
            {k: Closed([x]) for k, x in part.items()} for part in (self._functions, data_types)
        )
        return [*closed, self.attrs]

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        return self._text(True, show_meta_data, annotate)

    def _text(self, has_header: bool, has_metadata: bool, annotate: Any) -> str:
        """Until Relay is imported, no module can hold a graph."""
        if printer := get_global_func("relay.printer.module_text", allow_missing=True):
            return str(printer(self, has_header, has_metadata, annotate))
        return (
            "\n\n".join(f.definition(name, annotate) for name, f in self._functions.items()) + "\n"
        )

    def __repr__(self) -> str:
        return self._text(False, False, None)

    def script(self) -> str:
        return repr(self)

    def show(self) -> None:
        print(self)

    def __copy__(self, *_: object) -> IRModule:
        """Functions never change, so copies share them."""
        return self.with_functions(self._functions)

    clone = __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return get_global_func("node.LoadJSON"), (get_global_func("node.SaveJSON")(self),)

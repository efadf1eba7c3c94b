"""`relay.create_executor`: compile and run in one step. Every kind runs the same native code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tvm.error import ModelError
from tvm.ir.module import IRModule
from tvm.ir.type import TupleType, Type, TypeCall
from tvm.relay.adt import Constructor
from tvm.relay.analysis import bind
from tvm.relay.build_module import build
from tvm.relay.expr import Expr, Function, GlobalVar, TupleWrapper, Var, const
from tvm.relay.transform import InferType, RemoveUnusedFunctions
from tvm.runtime.container import ADT
from tvm.runtime.devices import Device, cpu
from tvm.runtime.vm import VirtualMachine
from tvm.target.target import Target

KINDS = ("debug", "graph", "vm", "aot")


class ConstructorValue(ADT):
    """A value of a data type that knows its constructor, as the debug executor returns it."""

    def __init__(self, tag: int, fields: Any, constructor: Constructor | None = None) -> None:
        super().__init__(tag, fields)
        self.constructor = constructor


def _with_constructors(result: Any, kind: Type, mod: IRModule) -> Any:
    top = ADT(0, [result])
    waiting: list[tuple[ADT, int, Type]] = [(top, 0, kind)]
    while waiting:
        parent, index, kind = waiting.pop()
        value, fields = parent[index], kind.parts
        if isinstance(kind, TypeCall) and kind.func in mod.type_definitions:
            constructor = mod[kind.func].constructors[value.tag]
            value = parent.fields[index] = ConstructorValue(value.tag, value, constructor)
            fields = constructor.field_types(kind)
        elif not isinstance(kind, TupleType):
            continue
        waiting += [(value, position, field) for position, field in enumerate(fields)]
    return top[0]


def _as_lists(result: Any, kind: Type) -> Any:
    return list(map(_as_lists, result, kind.fields)) if isinstance(kind, TupleType) else result


class Executor:
    def __init__(self, kind: str, mod: IRModule, device: Device, target: Any, params: Any) -> None:
        self.kind, self.mod, self.device = kind, mod, device
        self.target, self.params = target, params

    def evaluate(
        self, expr: Expr | TupleWrapper | None = None, binds: Mapping[Var, Any] | None = None
    ) -> Any:
        """The value of `expr`. For a function, and by default for `main`, that is a callable."""
        if expr is None:
            return self._compile(self.mod, self.params)
        expr = expr.astuple() if isinstance(expr, TupleWrapper) else expr
        function = self.mod[expr] if isinstance(expr, GlobalVar) else expr.as_function()
        if binds:
            values = {v: x if isinstance(x, Expr) else const(x, v.dtype) for v, x in binds.items()}
            function = bind(function, values)
        is_callable = isinstance(expr, Function | GlobalVar)
        if not is_callable and function.params:
            raise ModelError(f'the variable "{function.params[0].name_hint}" has no value in binds')
        mod = self.mod.with_functions(self.mod.functions)
        mod["main"] = function
        call = self._compile(mod, self.params if is_callable else None)
        return call if is_callable else call()

    def _compile(self, mod: IRModule, params: Any) -> Callable[..., Any]:
        machine = VirtualMachine(build(mod, self.target, params=params), self.device)

        def call(*args: Any, **kwargs: Any) -> Any:
            values = [self.evaluate(arg) if isinstance(arg, Expr) else arg for arg in args]
            result = machine.run(*values, **kwargs)
            if self.kind == "vm" or not isinstance(result, ADT):
                return result
            kind = result_type()
            return (
                _with_constructors(result, kind, mod)
                if self.kind == "debug"
                else _as_lists(result, kind)
            )

        @cache
        def result_type() -> Type:
            kind: Type = InferType()(RemoveUnusedFunctions()(mod))["main"].checked_type.ret_type
            return kind

        return call


def create_executor(
    kind: str = "debug",
    mod: IRModule | Function | None = None,
    device: Device | None = None,
    target: str | Target = "llvm",
    params: Mapping[str, Any] | None = None,
) -> Executor:
    """The kinds differ only in how tuples come back: as lists for graph and aot, else as ADTs."""
    if kind not in KINDS:
        raise ValueError(f'unknown executor "{kind}"; the kinds are: {", ".join(KINDS)}')
    mod = IRModule.from_expr(mod) if isinstance(mod, Function) else mod or IRModule()
    return Executor(kind, mod, device or cpu(), target, params)

"""`relay.create_executor`: compile and run in one step. Every kind runs the same native code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import chain, repeat
from typing import Any

from tvm.error import InputError, ModelError
from tvm.ir.module import IRModule
from tvm.ir.type import FuncType, TensorType, TupleType, Type, TypeCall
from tvm.relay.adt import Constructor
from tvm.relay.analysis import (
    bind,
    called_functions,
    free_vars,
    mentioned_functions,
    rewrite,
    with_distinct_names,
)
from tvm.relay.build_module import as_module, bind_params_by_name, build
from tvm.relay.expr import (
    Constant,
    Expr,
    Function,
    GlobalVar,
    Tuple,
    TupleWrapper,
    Var,
    const,
    expressions,
)
from tvm.relay.transform import InferType, RemoveUnusedFunctions
from tvm.relay.transform.control import can_be_entry
from tvm.runtime.container import ADT
from tvm.runtime.devices import Device
from tvm.runtime.devices import device as device_of
from tvm.runtime.dtype import convert
from tvm.runtime.ndarray import as_numpy
from tvm.runtime.vm import VirtualMachine
from tvm.target.target import Target

KINDS = ("debug", "graph", "vm", "aot")
FORMER_MAIN = "main.original"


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


def _expression(value: Any, var: Var | None = None) -> Expr:
    """An argument as a part of the program. A tensor gets the element type that `var` declares."""
    if isinstance(kind := var and var.type_annotation, TensorType) and not isinstance(value, Expr):
        return Constant(convert(as_numpy(value), kind.dtype, "an argument"))
    values, done = [value], dict[int, Expr]()
    for each in values:
        values += each if isinstance(each, ADT | tuple | list) else ()
    for each in reversed(values):
        if isinstance(each, ADT | tuple | list):
            fields, constructor = [done[id(f)] for f in each], getattr(each, "constructor", None)
            if not constructor and isinstance(each, ADT) and each.tag:
                raise InputError("here, a value of a data type has to be a ConstructorValue")
            done[id(each)] = constructor(*fields) if constructor else Tuple(fields)
        elif isinstance(each, int | float):
            done[id(each)] = const(each)
        else:
            done[id(each)] = each if isinstance(each, Expr) else Constant(as_numpy(each))
    return done[id(value)]


class Executor:
    def __init__(self, kind: str, mod: IRModule, device: Device, target: Any, params: Any) -> None:
        self.kind, self.mod, self.device = kind, mod, device
        self.target, self.params = target, params

    def evaluate(
        self, expr: Expr | TupleWrapper | None = None, binds: Mapping[Var, Any] | None = None
    ) -> Any:
        """The value of `expr`. For a function, and by default for `main`, that is a callable."""
        if expr is None:
            return self._function(self.mod[self.mod.get_global_var("main")], self.params or {})
        (expr,) = expressions([expr])
        if binds:
            values = {var: _expression(value, var) for var, value in binds.items()}
            expr = bind(expr, values)
        if free := free_vars(expr):
            raise ModelError(f'the variable "{free[0].name_hint}" has no value in binds')
        if isinstance(expr, Function | GlobalVar):
            function = self.mod[expr] if isinstance(expr, GlobalVar) else expr
            names = {param.name_hint for param in function.params}
            weights = {name: x for name, x in (self.params or {}).items() if name in names}
            return self._function(function, weights)
        mod = InferType()(self._with_main(Function([], expr)))
        if isinstance(mod["main"].body.checked_type, FuncType):
            return partial(self._apply, expr)
        return self._compile(mod, {})()

    def _with_main(self, function: Function) -> IRModule:
        """`function` and what it calls. The module's own main may be one of those."""

        def redirect(node: Expr) -> Expr | None:
            return GlobalVar(FORMER_MAIN) if node == GlobalVar("main") else None

        functions = {key.name_hint: each for key, each in self.mod.functions.items()}
        if "main" in functions:
            functions[FORMER_MAIN] = functions["main"]
        mod = self.mod.with_functions(functions | {"main": with_distinct_names(function)})
        used = called_functions(mod, ["main"])
        if FORMER_MAIN in functions and any("main" in mentioned_functions(mod, n) for n in used):
            mod = mod.with_functions({k: rewrite(f, redirect) for k, f in mod.functions.items()})
        return RemoveUnusedFunctions()(mod)

    def _function(self, function: Function, params: Mapping[str, Any]) -> Callable[..., Any]:
        """One that is generic, lacks types or handles functions is compiled again for each call."""
        if self.mod.attrs.get("is_lowered") and function is self.mod["main"]:
            return self._compile(self.mod, params)
        mod = self._with_main(function)
        bound = mod.with_functions(mod.functions)
        bound["main"] = bind_params_by_name(mod["main"], params) if params else mod["main"]
        try:
            is_entry = can_be_entry(InferType()(bound)["main"])
        except ModelError:
            if all(param.type_annotation for param in bound["main"].params):
                raise
            is_entry = False
        if is_entry:
            return self._compile(mod, params)
        return partial(self._apply, bind_params_by_name(function, params))

    def _apply(self, callee: Expr, /, *args: Any, **kwargs: Any) -> Any:
        params = callee.params if isinstance(callee, Function) else ()
        named = [param.name_hint for param in params[len(args) :]]
        if kwargs.keys() != set(named):
            listed = ", ".join(named) or "none"
            raise InputError(f"the keywords have to be the inputs that are left: {listed}")
        values = [*args, *(kwargs[name] for name in named)]
        declared = chain(params, repeat(None))
        return self.evaluate(callee(*map(_expression, values, declared)))

    def _compile(self, mod: IRModule, params: Mapping[str, Any]) -> Callable[..., Any]:
        machine = VirtualMachine(build(mod, self.target, params=params), self.device)

        def argument(value: Any) -> Any:
            return self.evaluate(value) if isinstance(value, Expr) else value

        def call(*args: Any, **kwargs: Any) -> Any:
            named = {name: argument(value) for name, value in kwargs.items()}
            result = machine.call("main", *map(argument, args), **named)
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
            bound = bind_params_by_name(mod["main"], params)
            typed = InferType()(mod.with_functions({**mod.functions, GlobalVar("main"): bound}))
            kind: Type = typed["main"].checked_type.ret_type
            return kind

        return call


def create_executor(
    kind: str = "debug",
    mod: IRModule | Function | None = None,
    device: Device | None = None,
    target: str | Target | None = None,
    params: Mapping[str, Any] | None = None,
) -> Executor:
    """The kinds differ only in how tuples come back: as lists for graph and aot, else as ADTs.

    With no `target`, it is the active one if that suits `device`, and else the device's own.
    """
    if kind not in KINDS:
        raise ValueError(f'unknown executor "{kind}"; the kinds are: {", ".join(KINDS)}')
    mod = IRModule() if mod is None else as_module(mod)
    machine = Target.resolve(target)
    if device and not target and device.device_type != device_of(machine).device_type:
        machine = Target("llvm" if machine.is_gpu else "cuda")
    return Executor(kind, mod, device or device_of(machine), machine, params)

"""The functional language in; closed functions out, each a graph of operators and commands.

Functions that do not recurse are inlined, so that their operators fuse and their weights are known.
Every other function, and every branch, becomes a function of the module that takes what it captured
as extra parameters. Constants are not passed but copied in.

    if (%c) { %x + 1 } else { %x }      =>      vm.call(%c, %x, functions=["branch.0", "branch.1"])

Between functions, each value is one object on the heap. So a generic function needs only one copy.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import attrs

from tvm.error import ModelError, ShapeError, UnsupportedError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.guards import Guard
from tvm.ir.module import IRModule
from tvm.ir.transform import Pass, module_pass
from tvm.ir.type import TensorType, TupleType, Type, anonymous
from tvm.relay import expr as forms
from tvm.relay.adt import Constructor
from tvm.relay.analysis import called_functions, mentioned_functions, picked_field, rebuilt
from tvm.relay.command import Action, Command, in_order
from tvm.relay.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var, spanning
from tvm.relay.scopes import Scope, outermost_scope
from tvm.relay.transform.patterns import BINDS_SIZES, in_core_forms
from tvm.relay.type_inference import infer_module
from tvm.relay.unification import is_complete

MAX_INLINED_NODES = 200_000
MAX_INLINED_DEPTH = 40
MAX_CAPTURED_FUNCTIONS = 64


@attrs.frozen(eq=False)
class _Lambda:
    """A function that is known at compile time, with the values that it captured."""

    function: Function
    scope: Scope
    captured: dict[Expr, Value]
    own_names: Sequence[Expr]  # The variables through which it calls itself.
    hint: str
    lifted: list[str] = attrs.field(factory=list)  # Its name, once it has one. Copies share this.

    @property
    def weight(self) -> int:
        """How many known functions it holds, directly or not, itself included."""
        return 1 + sum(each.weight for each in self.captured.values() if isinstance(each, _Lambda))


Value: TypeAlias = Expr | _Lambda
Values: TypeAlias = dict[Expr, Value]


def _outside_its_scope(var: Any) -> ModelError:
    return ModelError(f'the variable "{var.name_hint}" is used outside its scope')


class _InScope(Values):
    def __missing__(self, var: Expr) -> Value:
        raise _outside_its_scope(var)


def trap(function: Function, error: ShapeError) -> Function:
    """A function that cannot work for its types. That is an error only if it is ever called."""
    guards = [(Guard.failing(error), error.where)]
    nothing = Command(Action.OBJECT, [], TupleType([]), {"tag": 0})
    return Function(function.params, nothing, attrs={"guards": guards})


def _spelled_out(value: Expr) -> Sequence[Expr] | None:
    """The fields, if `value` is a tuple."""
    if not isinstance(kind := value.checked_type, TupleType):
        return None
    items = (TupleGetItem(value, index) for index in range(len(kind.fields)))
    return value.fields if isinstance(value, Tuple) else list(items)


def _map_passed(value: Value, change: Callable[[Expr], Expr]) -> Value:
    """`value`, with `change` applied to each part that has to be passed at run time."""
    if isinstance(value, _Lambda):
        captured = {node: _map_passed(part, change) for node, part in value.captured.items()}
        return attrs.evolve(value, captured=captured)
    if (fields := _spelled_out(value)) is not None:
        return Tuple(_map_passed(field, change) for field in fields)  # type: ignore[misc]
    return value if isinstance(value, Constant) else change(value)


def _passed(captured: Values) -> list[Expr]:
    parts: dict[Expr, Expr] = {}
    for value in captured.values():
        _map_passed(value, lambda part: parts.setdefault(part, part))
    return list(parts)


def _parameter(name: str, kind: Type) -> Var:
    """A function can learn a size variable from an argument, but not a formula."""
    sized = types.map_sizes(kind, lambda n: n if isinstance(n, int | scalar.Var) else types.Any())
    return Var(name, sized)


def _as_declared(value: Value, kind: Type | None) -> Value:
    """`value`, checked against the fixed sizes that a declaration adds to it."""
    if isinstance(value, _Lambda) or kind is None or kind == value.checked_type:
        return value
    if isinstance(kind, TupleType):
        return Tuple(map(_as_declared, _spelled_out(value) or (), kind.fields))  # type: ignore[arg-type]
    if isinstance(kind, TensorType):
        pairs = zip(kind.shape, value.shape, strict=True)
        if any(isinstance(size, int) and not isinstance(actual, int) for size, actual in pairs):
            return Command(Action.VIEW, [value], anonymous(kind))
    return value


def _recursion_points(mod: IRModule) -> set[str]:
    """Functions that every cycle of calls goes through, so that all the others can be inlined."""
    earlier, points = set[str](), set[str]()
    for name in called_functions(mod, [key.name_hint for key in mod.functions]):
        points.update(set(mentioned_functions(mod, name)) - earlier)
        earlier.add(name)
    return points


class _Lowering:
    def __init__(self, mod: IRModule) -> None:
        self.mod, self.functions = mod, dict[str, Function]()
        self._recursive = _recursion_points(mod)
        self._globals: dict[Expr, _Lambda] = {}
        self._pending: list[Callable[[], None]] = []
        self._numbers = itertools.count()
        self._objects: dict[Expr, Expr] = {}  # The object that a tuple's fields are read from.
        self._steps: list[Expr] = []  # What the current function has to do, in order.
        self._inlined = self._depth = 0

    def add_entry(self, name: str) -> None:
        """An entry takes and returns the leaves of its tuples, and records how they nest."""
        function, leaves = self.mod[name], list[Var]()

        def argument(label: str, kind: Type) -> Expr:
            if isinstance(kind, TupleType):
                return Tuple(argument(f"{label}.{n}", part) for n, part in enumerate(kind.fields))
            leaves.append(Var(label, kind))
            return leaves[-1]

        def nested(value: Expr) -> Expr:
            return value if (fields := _spelled_out(value)) is None else Tuple(map(nested, fields))

        args = [argument(param.name_hint, param.checked_type) for param in function.params]
        self._steps = []
        result = nested(
            self._expr(self._call(self._global(name), args, function.checked_type.ret_type))
        )
        parameters = [(p.name_hint, _nesting(p.checked_type)) for p in function.params]
        signature = {"parameters": parameters, "result": _nesting(result.checked_type)}
        self.functions[name] = Function(leaves, in_order(self._steps, result), attrs=signature)
        while self._pending:
            self._pending.pop()()

    def _global(self, name: str) -> _Lambda:
        var = self.mod.get_global_var(name)
        if var not in self._globals:
            function = in_core_forms(self.mod[name])
            top = outermost_scope(function)
            if free := [node.name_hint for node in top.nodes if isinstance(node, Var)]:
                raise ModelError(f'the variable "{free[0]}" is not a parameter of the function')
            own_names = [var] if name in self._recursive else []
            self._globals[var] = _Lambda(function, top.inner[function][0], {}, own_names, name)
        return self._globals[var]

    def _lift(self, target: _Lambda) -> str:
        if not target.lifted:
            names = (f"{target.hint}.{number}" for number in self._numbers)
            target.lifted.append(next(name for name in names if name not in self.mod))
            self._pending.append(partial(self._define, target))
        return target.lifted[0]

    def _define(self, target: _Lambda) -> None:
        params = [_parameter(p.name_hint, p.checked_type) for p in target.function.params]
        args = list(map(self._unboxed, params))

        @cache
        def parameter(value: Expr) -> Expr:
            params.append(_parameter(getattr(value, "name_hint", "captured"), value.checked_type))
            return params[-1]

        inside, self._steps = _map_passed(target, parameter), []
        assert isinstance(inside, _Lambda)
        try:
            result = self._boxed(self._inline(inside, args))
            function = Function(params, in_order(self._steps, result))
            assert function.checked_type
        except ShapeError as error:
            function = trap(Function(params, Tuple([])), error)
        self.functions[target.lifted[0]] = function

    def _inline(self, target: _Lambda, args: Sequence[Value]) -> Value:
        function = target.function
        values = _InScope(target.captured | dict.fromkeys(target.own_names, target))
        for param, arg in zip(function.params, args, strict=True):
            values[param] = _as_declared(arg, param.type_annotation)
        return self._run(target.scope, values)

    def _run(self, scope: Scope, values: Values) -> Value:
        self._inlined += len(scope.nodes)
        self._depth += 1
        try:
            for node in scope.nodes:
                is_recursion = node in scope.lets and scope.lets[node].value not in values
                if node not in values and not is_recursion:
                    with spanning(node.span):
                        values[node] = self._evaluate(node, scope, values)
        finally:
            self._depth -= 1
        return values[scope.result]

    def _expr(self, value: Value) -> Expr:
        """A function that is used as a value becomes a closure."""
        if isinstance(value, Expr):
            return value
        kind, named = value.function.checked_type, {"function": self._lift(value)}
        return Command(Action.CLOSURE, _passed(value.captured), kind, named)

    def _boxed(self, value: Value) -> Expr:
        value = self._expr(value)
        if value in self._objects:
            return self._objects[value]
        fields = _spelled_out(value)
        return value if fields is None else self._object(0, fields, value.checked_type)

    def _object(self, tag: int, fields: Sequence[Value], kind: Type) -> Expr:
        return Command(Action.OBJECT, map(self._boxed, fields), kind, {"tag": tag})

    def _unboxed(self, value: Expr) -> Expr:
        if not isinstance(kind := value.checked_type, TupleType):
            return value
        fields = (
            Command(Action.FIELD, [value], anonymous(field), {"index": index})
            for index, field in enumerate(kind.fields)
        )
        result = Tuple(map(self._unboxed, fields))
        self._objects[result] = value
        return result

    def _do(self, action: Action, args: Sequence[Value], kind: Type, **given: Any) -> Expr:
        """Add a step that may have effects, or depend on them."""
        self._steps.append(Command(action, map(self._boxed, args), anonymous(kind), given))
        return self._unboxed(self._steps[-1])

    def _call(self, callee: Value, args: Sequence[Value], kind: Type) -> Value:
        if isinstance(callee, Expr):
            return self._do(Action.APPLY, [*args, callee], kind)
        has_room = self._inlined < MAX_INLINED_NODES and self._depth < MAX_INLINED_DEPTH
        if (has_room or not self._depth) and not callee.own_names:
            binds_sizes = callee.function.attrs.get(BINDS_SIZES) and self._depth
            if not callee.function.type_params and not binds_sizes:
                return _as_declared(self._inline(callee, args), callee.function.ret_type)
        args = [*args, *_passed(callee.captured)]
        return self._do(Action.CALL, args, kind, functions=[self._lift(callee)])

    def _branch(self, node: forms.If, branches: list[Scope], values: Values) -> Value:
        condition = self._expr(values[node.cond])
        if isinstance(condition, Constant) and self._depth < MAX_INLINED_DEPTH:
            return self._run(branches[0 if condition.array.item() else 1], values)
        captured = {source: values[source] for scope in branches for source in scope.captured}
        names = [
            self._lift(_Lambda(Function([], scope.result), scope, captured, [], "branch"))
            for scope in branches
        ]
        return self._do(
            Action.CALL, [condition, *_passed(captured)], node.checked_type, functions=names
        )

    def _lambda(self, function: Function, scope: Scope, values: Values, hint: str = "") -> _Lambda:
        lets = scope.parent.lets if scope.parent else {}
        own_names = [v for v in scope.captured if v in lets and lets[v].value is function]
        captured = {node: values[node] for node in scope.captured if node not in own_names}
        for node, value in captured.items():
            if isinstance(value, _Lambda) and value.weight > MAX_CAPTURED_FUNCTIONS:
                captured[node] = self._expr(value)
        hint = hint or getattr(next(iter(own_names), None), "name_hint", "lambda")
        result = _Lambda(function, scope, captured, own_names, hint)
        values.update(dict.fromkeys(own_names, result))
        return result

    def _evaluate(self, node: Expr, scope: Scope, values: Values) -> Value:
        match node:
            case Var():
                if node not in scope.lets:
                    raise _outside_its_scope(node)
                value = values[scope.lets[node].value]
                if isinstance(value, Call) and not value.op.is_pure:
                    self._steps.append(value)
                return _as_declared(value, node.type_annotation)
            case forms.GlobalVar(name):
                return self._global(name)
            case Constructor():
                fields = [Var("field", kind) for kind in node.inputs]
                made = Command(Action.OBJECT, fields, node.checked_type.ret_type, {"tag": node.tag})
                maker = Function(fields, made, None, node.checked_type.type_params)
                return self._lambda(
                    maker, outermost_scope(maker).inner[maker][0], {}, node.name_hint
                )
            case Function():
                return self._lambda(node, scope.inner[node][0], values)
            case forms.Let(_, _, body):
                return values[body]
            case forms.If():
                return self._branch(node, scope.inner[node], values)
        operands = [values[child] for child in node.children]
        match node:
            case Call(None) if isinstance(node.op, Constructor):
                return self._object(node.op.tag, operands[1:], node.checked_type)
            case Call(None):
                return self._call(operands[0], operands[1:], node.checked_type)
            case forms.RefCreate():
                return self._do(Action.OBJECT, operands, node.checked_type, tag=0)
            case forms.RefRead():
                return self._do(Action.FIELD, operands, node.checked_type, index=0)
            case forms.RefWrite():
                self._do(Action.ASSIGN, operands, node.checked_type)
                return Tuple([])
            case Call(str(), ()) if not node.op.is_pure:  # Each inlined call draws its own key.
                return node.with_children(())
            case Command():
                return self._unboxed(node.with_children(list(map(self._boxed, operands))))
        new = rebuilt(node, dict(zip(node.children, map(self._expr, operands), strict=True)))
        picked = picked_field(new)
        return new if picked is None else picked


def _nesting(kind: Type) -> Any:
    return list(map(_nesting, kind.fields)) if isinstance(kind, TupleType) else None


def _leaves(kind: Type) -> Iterator[Type]:
    for part in kind.fields if isinstance(kind, TupleType) else ():
        yield from _leaves(part)
    if not isinstance(kind, TupleType):
        yield kind


def is_entry(function: Function) -> bool:
    """Whether a lowered function is called from outside the program, and not from within."""
    return "parameters" in function.attrs


def can_be_entry(function: Function) -> bool:
    """Whether its arguments and result are things that a caller outside the program can hold."""
    outside = _leaves(TupleType(function.checked_type.parts))
    return all(isinstance(kind, TensorType | types.TypeCall) for kind in outside)


def LowerControlFlow() -> Pass:
    """The module's attribute `entries` lists the functions to keep. By default that is `main`."""

    def run(mod: IRModule, _: object) -> IRModule:
        if mod.attrs.get("is_lowered"):
            return mod
        lowering = _Lowering(mod := infer_module(mod))
        for name in mod.attrs.get("entries", ["main"]):
            if not can_be_entry(mod[name]):
                if not is_complete(kind := mod[name].checked_type):
                    raise ModelError(f"@{name} has the type {kind}: declare what stands for _")
                raise UnsupportedError(
                    f"@{name} has the type {kind}, but a caller can exchange "
                    "only tensors, tuples and values of data types with it"
                )
            lowering.add_entry(name)
        return IRModule(lowering.functions, attrs={**mod.attrs, "is_lowered": True})

    return module_pass(run, 0, "LowerControlFlow")

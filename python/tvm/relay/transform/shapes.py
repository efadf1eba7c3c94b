"""Shape analysis: give each unknown input size a variable, and follow sizes through the graph.

Small tensors that are computed from sizes become expressions, so an exporter's shape arithmetic
disappears and `dyn.*` calls become ordinary ones:

    %0 = shape_of(%x);  %1 = take(%0, 0);  ...       =>     reshape(%y, newshape=[x_0, x_1, 12, 32])
    dyn.reshape(%y, concatenate((%1, %2, [12, 32])))

Where such an argument depends on data, the program reads it into variables, with the same effect.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tvm.error import ShapeError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.arith import canonical, solved
from tvm.ir.base import dependency_order
from tvm.ir.guards import Guard, collect_guards, require
from tvm.ir.scalar import PrimExpr, Size
from tvm.ir.transform import Pass
from tvm.ir.type import TensorType, TupleType, Type
from tvm.relay import op
from tvm.relay.analysis import rebuilt, rewrite
from tvm.relay.command import Action, Command, in_order
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    spanning,
)
from tvm.relay.semantics import (
    attribute_value,
    blaming,
    definition,
    elements,
    flatten,
    instantiate,
    location,
    tensor_arguments,
)
from tvm.relay.transform.base import function_pass, graph_pass
from tvm.relay.transform.constants import READS_ONLY_SHAPE, fold
from tvm.relay.transform.control import is_entry, trap
from tvm.te.evaluate import NotEvaluable, evaluate_symbolic
from tvm.te.tensor import Tensor

Node = TypeVar("Node", bound=Expr)
MAX_DEPTH = 12  # Operators that are looked through, on the way to the tensors that have to be read.
MAX_TRACKED = 64
MAX_OPERATIONS = 100  # In one element. Longer arithmetic is left to a kernel.


def _is_small(kind: Type) -> bool:
    if isinstance(kind, TupleType):
        return all(map(_is_small, kind.fields))
    return isinstance(kind, TensorType) and kind.is_static and math.prod(kind.shape) <= MAX_TRACKED


def _static_form(node: Node) -> Node | Call:
    """A `dyn.*` call with its known arguments moved to attributes."""
    if not isinstance(node, Call) or not node.name or not node.op.static:
        return node
    count, attrs = node.op.values_from, dict(node.attrs)
    values = dict(zip(attrs.pop("dynamic"), map(attribute_value, node.args[count:]), strict=True))
    if any(value is None for value in values.values()):
        return node
    return Call(node.op.static, node.args[:count], {**attrs, **values})


def _spelled_out(tensor: Tensor, known: Mapping[Tensor, np.ndarray]) -> Expr:
    result = evaluate_symbolic(tensor, known)
    values = result.ravel().tolist()
    if any(var.name == "?" for value in values for var in value.variables):
        raise NotEvaluable
    if all(isinstance(value, scalar.Const) for value in values):
        return Constant(
            np.array([each.value for each in values], tensor.dtype).reshape(result.shape)
        )
    return op.sizes(values, result.shape, tensor.dtype)


def _is_exact(call: Call) -> bool:
    """Whether scalar code gives the bits that a kernel would: no two roundings could fuse."""
    floats = any(scalar.is_float(each.dtype) for each in (call, *flatten(call.args)))
    return (
        not floats or call.op.is_reshape or call.name in ("concatenate", "take", "cast", "multiply")
    )


def _tracked(call: Call, known_of: Callable[[Expr], np.ndarray | None]) -> Expr | None:
    """The result as expressions, if it is small and so is all that it depends on."""
    if call.name == "sizes" or not call.op.is_pure or not _is_small(call.checked_type):
        return None
    instance, known = instantiate(call), {}
    if call.name not in READS_ONLY_SHAPE:
        args = tensor_arguments(call)
        if not all(_is_small(arg.checked_type) for arg in args):
            return None
        for tensor, arg in zip(instance.inputs, args, strict=True):
            if (values := known_of(arg)) is None:
                return None
            if any(len(list(scalar.applications(x))) > MAX_OPERATIONS for x in values.flat):
                return None
            known[tensor] = values
    try:
        results = [_spelled_out(output, known) for output in flatten(instance.result)]
    except NotEvaluable:
        return None
    return Tuple(results) if isinstance(instance.result, list) else results[0]


def _viewed(node: Expr, merged: Mapping[scalar.Var, PrimExpr]) -> Expr:
    """`node` with the variables in its shape replaced by sizes that are known to equal them."""
    if isinstance(node, Tuple):
        return rebuilt(node, {field: _viewed(field, merged) for field in node.fields})
    if not isinstance(kind := node.checked_type, TensorType) or kind.is_static:
        return node
    shape = (scalar.substitute(scalar.as_expr(size), merged) for size in kind.shape)
    view = TensorType(shape, kind.dtype)
    return node if view == kind else Command(Action.VIEW, [node], view)


def _operands(node: Expr) -> Sequence[Expr]:
    """Branches and functions are analysed by themselves: their guards hold only inside them."""
    is_plain = isinstance(node, Tuple | TupleGetItem | Command) or getattr(node, "name", None)
    return node.children if is_plain else ()


class ShapeAnalysis:
    """Maps expressions to equivalents with symbolic sizes, and gathers what the program must do.

    `steps` are the commands, in order. Each binds the new variables in its type or in `into`.
    `definitions` name the sizes that follow from values, so that later formulas stay short.
    `merged` has the variables that a guard makes equal to other sizes, which then take their place.
    That is sound only for a whole lowered function, whose `guards` are all checked.
    """

    def __init__(self, guards: Mapping[PrimExpr, tuple[Guard, str]] | None = None) -> None:
        self.guards, self._merges = dict(guards or {}), guards is not None
        self.definitions: dict[PrimExpr, scalar.Var] = {}
        self.merged: dict[scalar.Var, PrimExpr] = {}
        self.steps: list[Expr] = []
        self._done: dict[Expr, Expr] = {}
        self._values: dict[Expr, np.ndarray] = {}
        self._loaded: set[scalar.Var] = set()
        self._numbers = itertools.count()

    def resolve(self, root: Expr) -> Expr:
        for node in dependency_order([root], _operands, self._done.__contains__):
            with spanning(node.span):
                result = self._step(rebuilt(node, self._done) if _operands(node) else node)
            self._done[node] = result
            self._done.setdefault(result, result)
        return self._done[root]

    def assume(self, node: Expr, equivalent: Expr) -> None:
        self._done[node] = self._done[equivalent] = equivalent

    def _sized(self, kind: Type, label: str = "") -> Type:
        """`kind` with a variable for each `Any`, if it is a tensor's."""
        if not isinstance(kind, TensorType) or types.Any() not in kind.shape:
            return kind
        label = re.sub(r"\W", "_", label) or f"t{next(self._numbers)}"
        sizes = [
            scalar.Var(f"{label}_{axis}", is_size=True) if isinstance(size, types.Any) else size
            for axis, size in enumerate(kind.shape)
        ]
        if len(sizes) > 1 and isinstance(kind.shape[0], types.Any):
            sizes[0].facts["is_batch"] = True  # Only a hint, for the cost models of kernels.
        return TensorType(sizes, kind.dtype)

    def parameter(self, var: Var) -> Var:
        kind = self._sized(var.checked_type, var.name_hint)
        sized = var if kind is var.checked_type else Var(var.name_hint, kind, var.span)
        self.assume(var, sized)
        return sized

    def _unknown(self, kind: Type) -> Expr:
        if isinstance(kind, TupleType):
            return Tuple(map(self._unknown, kind.fields))
        return self.parameter(Var("", kind))

    def _step(self, node: Expr) -> Expr:
        match node:
            case Var():
                return self.parameter(node)
            case Command():
                return self._command(node)
            case Call(str()):
                return self._call(_static_form(node))
            case TupleGetItem(Tuple(fields), index):
                return fields[index]
            case Constant() | Tuple() | TupleGetItem(Call(), _):
                return node
        return self._unknown(node.checked_type)

    def _call(self, call: Call) -> Expr:
        if call.op.is_composite:
            return self.resolve(definition(call))
        assert call.checked_type  # An argument that cannot give values is refused first.
        args = [
            self._as_values(arg) if call.op.takes_value(position) else arg
            for position, arg in enumerate(call.args)
        ]
        if any(map(operator.is_not, args, call.args)):
            call = _static_form(call.with_attrs(args))
        call = self._guarded(call)
        result = fold(call)
        result = _tracked(call, elements) if result is None else result
        return self._with_named_sizes(call) if result is None else result

    def _guarded(self, call: Call) -> Call:
        while True:
            if self.merged:
                args = {arg: _viewed(arg, self.merged) for arg in call.args}
                call = rebuilt(call, args)  # type: ignore[assignment]
            known = len(self.merged)
            for guard in instantiate(call).guards:
                self.guards.setdefault(guard.condition, (guard, location(call)))
                if self._merges and (
                    solution := solved(scalar.substitute(guard.condition, self.merged))
                ):
                    older = self.merged.items()
                    self.merged = {
                        v: canonical(scalar.substitute(size, solution)) for v, size in older
                    }
                    self.merged |= solution
            if len(self.merged) == known:
                return call

    def _as_values(self, node: Expr) -> Expr:
        if elements(node) is not None:
            return node
        return op.sizes(self.values(node).ravel().tolist(), node.shape, node.dtype)

    def values(self, node: Expr, depth: int = MAX_DEPTH) -> np.ndarray:
        """The elements of a small, resolved tensor. The program reads those it cannot work out."""
        if node not in self._values:
            known = elements(node)
            if known is None and depth and isinstance(node, Call) and _is_exact(node):
                tracked = _tracked(node, partial(self.values, depth=depth - 1))
                known = None if tracked is None else elements(tracked)
            self._values[node] = self._read(node) if known is None else known
        return self._values[node]

    def _variables(self, action: Action, node: Expr, kind: TensorType, **given: Any) -> list[Any]:
        names = (f"v{next(self._numbers)}" for _ in range(math.prod(kind.shape)))
        into = [scalar.Var(name, kind.dtype) for name in names]
        self._loaded.update(into)
        self.steps.append(Command(action, [node], TupleType([]), {**given, "into": into}))
        return into

    def _read(self, node: Expr) -> np.ndarray:
        into = self._variables(Action.READ, node, node.checked_type)
        return np.fromiter(into, object, len(into)).reshape(node.shape)

    def _with_named_sizes(self, node: Expr) -> Expr:
        def named(size: Size) -> Size:
            if isinstance(size, int) or self._loaded.isdisjoint(size.variables):
                return size
            fresh = scalar.Var(f"n{len(self.definitions)}", is_size=True)
            return self.definitions.setdefault(size, fresh)

        kind = types.map_sizes(node.checked_type, named) if self._loaded else node.checked_type
        if kind == node.checked_type:
            return node
        if isinstance(kind, TupleType):
            return Tuple(map(self._with_named_sizes, TupleWrapper(node, len(kind.fields))))
        return Command(Action.VIEW, [node], kind)

    def _command(self, node: Command) -> Expr:
        args, given = list(node.args), dict(node.attrs)
        match node.action:
            case Action.SEQUENCE:
                return args[-1]
            case Action.VIEW:
                is_tensor = isinstance(node.checked_type, TensorType)
                return self._view(args[0], node) if is_tensor else args[0]
            case Action.MATCHES if "into" not in given:
                fits = self._variables(Action.MATCHES, args[0], node.checked_type, **given)
                return op.sizes(fits, [], "bool")
            case Action.CALL if len(given["functions"]) == 2 and "condition" not in given:
                given["condition"] = self.values(args.pop(0)).item()
        self.steps.append(Command(node.action, args, self._sized(node.checked_type), given))
        return self.steps[-1]

    def _view(self, data: Expr, declared: Command) -> Expr:
        pairs = list(zip(declared.shape, data.shape, strict=True))
        with collect_guards() as guards, blaming(where := str(declared.span or "a declared type")):
            for size, actual in pairs:
                if isinstance(size, int):
                    require(actual == size, "{}", str(declared.checked_type), got=data)
        for guard in guards:
            self.guards.setdefault(guard.condition, (guard, where))
        sizes = [actual if isinstance(size, types.Any) else size for size, actual in pairs]
        return Command(Action.VIEW, [data], TensorType(sizes, data.dtype))

    def simplified(self, node: Expr) -> Expr:
        """`node`, or the constant that it has to be."""
        if not isinstance(node, Call | TupleGetItem):
            return node
        resolved = self.resolve(node)
        return resolved if isinstance(resolved, Constant) else _static_form(node)


def DynamicToStatic() -> Pass:
    """Replace `dyn.*` calls by static ones wherever their arguments turn out to be constant."""
    return graph_pass("DynamicToStatic", 2, lambda body: rewrite(body, ShapeAnalysis().simplified))


def _analysed(function: Function) -> Function:
    """Where operators need sizes of parameters to be equal, a second sweep uses one for both."""
    earlier = {guard.condition: (guard, at) for guard, at in function.attrs.get("guards", ())}
    analysis = ShapeAnalysis(earlier)
    params = [analysis.parameter(param) for param in function.params]
    body = analysis.resolve(function.body)
    tensors = [param for param in params if isinstance(param.checked_type, TensorType)]
    given = {size for param in tensors for size in param.shape if isinstance(size, scalar.Var)}
    at_entry = {
        test: (guard, where)
        for test, (guard, where) in analysis.guards.items()
        if all(each.variables <= given for each in (test, *guard.sizes))
    }
    merged = {v: size for v, size in analysis.merged.items() if {v} | size.variables <= given}
    if merged:
        analysis = ShapeAnalysis(earlier | at_entry)
        for old, param in zip(function.params, params, strict=True):
            analysis.assume(old, _viewed(param, merged))
        body = analysis.resolve(function.body)
    found = {
        "guards": tuple(analysis.guards.values()),
        "definitions": (*function.attrs.get("definitions", ()), *analysis.definitions.items()),
    }
    return Function(params, in_order(analysis.steps, body), attrs={**function.attrs, **found})


def SymbolicShapes() -> Pass:
    """Replace `Any` by size variables. A function's `guards` are what must hold of them."""

    def run(function: Function, *_: object) -> Function:
        try:
            return _analysed(function)
        except ShapeError as error:
            if is_entry(function):
                raise
            return _analysed(trap(function, error))

    return function_pass(run, 0, "SymbolicShapes")

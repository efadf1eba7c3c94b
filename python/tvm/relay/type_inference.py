"""Give each node its type. Types stay on the nodes, so only new nodes cost anything.

One sweep from the leaves is enough for a program that declares its types. Otherwise the sweep is
repeated for as long as unification learns something.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tvm.error import DTypeError, ModelError, ShapeError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.base import dependency_order
from tvm.ir.module import IRModule
from tvm.ir.type import FuncType, IncompleteType, RefType, TensorType, TupleType, Type
from tvm.relay import adt
from tvm.relay.analysis import (
    bound_vars,
    called_functions,
    post_order,
    rewrite,
    with_unique_binders,
)
from tvm.relay.command import Command
from tvm.relay.expr import (
    Call,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from tvm.relay.implied_types import implied_types
from tvm.relay.semantics import blaming, definition, instantiate, location
from tvm.relay.unification import Unifier, is_complete, widened


def _with_sizes_of(given: Type, declared: Type, result: Type) -> Type:
    """`result`, where each size variable among the parameters stands for the argument's size."""
    sizes: dict[scalar.Var, Any] = {}
    pairs = [(given, declared)]
    for actual, formal in pairs:
        pairs += zip(actual.parts, formal.parts, strict=False)
        if isinstance(actual, TensorType) and isinstance(formal, TensorType):
            axes = zip(formal.shape, actual.shape, strict=True)
            sizes = {var: size for var, size in axes if isinstance(var, scalar.Var)} | sizes

    def size_at_call(size: Any) -> Any:
        values = {var: sizes[var] for var in getattr(size, "variables", ()) if var in sizes}
        if any(isinstance(value, types.Any) for value in values.values()):
            return types.Any()
        return scalar.substitute(size, values) if values else size

    return types.map_sizes(result, size_at_call) if sizes else result


def _known(node: Expr) -> Type:
    kind: Type = node.checked_type
    return kind


class _Inference(Unifier):
    def __init__(self, nodes: Sequence[Expr], functions: Mapping[str, Function]) -> None:
        super().__init__()
        self.nodes, self.functions, self.own = nodes, functions, set(nodes)
        self.binder = {var: node for node in nodes for var in node.binders}
        self.calls = {node.op: node for node in nodes if isinstance(node, Call) and not node.name}
        self.waiting: list[Expr] = []  # Nodes that need more of their arguments' types.

    def run(self) -> None:
        while True:
            before, self.waiting = self.changes, []
            for node in self.nodes:
                node.known_type = self.resolve(self._type_of(node))
            if self.changes == before:
                break
        for var in self.binder:
            if isinstance(var, Var):
                var.known_type = self.resolve(self._variable(var))
        free = [n for n in self.nodes if isinstance(n, Var) and n not in self.binder]
        self.waiting += [var for var in free if not is_complete(var.checked_type)]
        if self.waiting:
            untyped = (n for n in post_order(self.waiting[0]) if not is_complete(n.checked_type))
            if var := next((n for n in untyped if isinstance(n, Var)), None):
                raise ModelError(f'the variable "{var.name_hint}" has no type: give it a shape')
            raise ModelError("a function's result has no type that can be inferred: declare it")

    def _require(self, given: Type, wanted: Type, node: Expr, role: str) -> None:
        if not self.flow(given, wanted, (node, role)):
            where = f"{node.span}, {role}" if node.span else role
            raise ShapeError(str(self.resolve(wanted)), str(self.resolve(given)), where)

    def _signature(self, function: Function) -> Type:
        result = function.ret_type or self.hole(function)
        return FuncType(map(self._variable, function.params), result, function.type_params)

    def _variable(self, var: Var) -> Type:
        binder = self.binder.get(var)
        if var.type_annotation:
            return var.type_annotation
        match binder:
            case Function() if (
                var.known_type and is_complete(var.known_type) and var not in self.own
            ):
                return _known(var)  # It was free when its uses gave it a type.
            case Function(params) if binder in self.calls and not self.has_hole(var):
                given = dict(zip(params, self.calls[binder].args, strict=False)).get(var)
                if given is not None and given.known_type and is_complete(given.known_type):
                    self.flow(given.known_type, self.hole(var), var)
            case Let(_, Function() as function) if function.known_type is None:
                return self._signature(function)
            case Let(_, value) if value.known_type:
                return value.known_type
            case adt.Match(data) if data.known_type:
                self._match_patterns(binder)
        return self.hole(var)

    def _match_patterns(self, node: adt.Match) -> None:
        pairs = [(clause.lhs, node.data.checked_type) for clause in node.clauses]
        for position, (pattern, kind) in enumerate(pairs):
            match pattern:
                case adt.PatternVar(var):
                    self._require(kind, var.type_annotation or self.hole(var), var, "a pattern")
                    continue
                case adt.PatternConstructor(constructor, parts):
                    maker = self.instance(constructor.checked_type, (node, position))
                    whole, fields = maker.ret_type, maker.arg_types
                case adt.PatternTuple(parts):
                    fields = tuple(self.hole(node, position, n) for n in range(len(parts)))
                    whole = TupleType(fields)
                case _:
                    continue
            if len(parts) != len(fields):
                raise DTypeError(f"{len(fields)} fields", str(len(parts)), "a pattern")
            self._require(kind, whole, node, "a pattern")
            pairs += zip(parts, fields, strict=True)

    def _joined(self, node: Expr, branches: Sequence[Expr]) -> Type:
        """Sizes that differ between branches become `Any`."""
        kinds: list[Type] = [branch.checked_type for branch in branches]
        result = next(filter(is_complete, kinds), kinds[0])
        for kind in kinds:
            result = widened(result, kind)
        for kind in kinds:
            self._require(kind, result, node, "branches of one type")
        return result

    def _call(self, call: Call) -> Type:
        given = TupleType(arg.checked_type for arg in call.args)
        if call.name:
            if not is_complete(given) and not self._complete_arguments(call):
                return self._wait(call)
            if not call.op.is_composite:
                return instantiate(call).type
            with blaming(location(call)):
                own: Type | None = call.op.declared_type(
                    [arg.checked_type for arg in call.args], call.attrs
                )
            return own or _known(definition(call))
        callee = call.op.checked_type
        if isinstance(callee, IncompleteType):
            self._require(callee, FuncType(given.fields, self.hole(call)), call, "a callee")
            return self.hole(call)
        if not isinstance(callee, FuncType):
            raise DTypeError("a function", str(callee), location(call))
        for param, kind in zip(callee.type_params, call.type_args, strict=False):
            self._require(kind, self.hole(call, param), call, "a type argument")
        callee = self.instance(callee, call)
        declared = TupleType(callee.arg_types)
        if given == declared:
            return callee.ret_type
        if not self.flow(given, declared, call):
            raise ShapeError(f"arguments {self.resolve(declared)}", str(given), location(call))
        return _with_sizes_of(given, declared, callee.ret_type)

    def _complete_arguments(self, call: Call) -> bool:
        """Whether the operator supplied the types that its arguments lack."""
        with blaming(location(call)):
            implied = implied_types(call)
        for position, arg in enumerate(call.args):
            if position in implied and isinstance(arg.known_type, IncompleteType):
                self._require(implied[position], arg.known_type, call, "a weight")
                arg.known_type = self.resolve(arg.known_type)
        return all(is_complete(arg.checked_type) for arg in call.args)

    def _wait(self, node: Expr) -> Type:
        self.waiting.append(node)
        return self.hole(node)

    def _content(self, ref: Expr) -> Type:
        self._require(ref.checked_type, RefType(self.hole(ref, "content")), ref, "a reference")
        return self.hole(ref, "content")

    def _type_of(self, node: Any) -> Type:
        match node:
            case Call():
                return self._call(node)
            case Var():
                return self._variable(node)
            case Tuple(fields):
                return TupleType(field.checked_type for field in fields)
            case TupleGetItem(value, index):
                if isinstance(whole := value.checked_type, IncompleteType):
                    return self._wait(node)
                if not isinstance(whole, TupleType) or not 0 <= index < len(whole.fields):
                    where = str(node.span or "TupleGetItem")
                    raise DTypeError(f"a tuple with a field {index}", str(whole), where)
                return whole.fields[index]
            case Function(params, body, declared, type_params):
                result = _known(body)
                if declared:
                    self._require(result, declared, node, "a function's result")
                elif self.has_hole(node):  # Something used the function before it had a type.
                    self.widen(self.hole(node), result)
                    self._require(result, self.hole(node), node, "a function's result")
                    result = self.hole(node)
                return FuncType(map(self._variable, params), declared or result, type_params)
            case GlobalVar(name) if name in self.functions:
                return self.functions[name].known_type or self._signature(self.functions[name])
            case GlobalVar(name):
                raise ModelError(f"@{name} has a type only in its module: run InferType on that")
            case Let(var, value, body):
                if var.type_annotation:
                    role = f'the variable "{var.name_hint}"'
                    self._require(value.checked_type, var.type_annotation, node, role)
                return _known(body)
            case If(condition):
                self._require(condition.checked_type, TensorType((), "bool"), node, "a condition")
                return self._joined(node, node.children[1:])
            case adt.Match():
                self._match_patterns(node)
                return self._joined(node, node.children[1:])
            case RefCreate(value):
                return RefType(value.checked_type)
            case RefRead(ref):
                return self._content(ref)
            case RefWrite(ref, value):
                self._require(value.checked_type, self._content(ref), node, "a reference's value")
                return TupleType([])
            case Command():
                return node.declared
        raise ModelError(f"the constructor {node.name_hint} belongs to no TypeData")


def _arguments_first(node: Expr) -> Sequence[Expr]:
    """Then a function that is called where it stands finds the types of its parameters at once."""
    if isinstance(node, Call) and isinstance(node.op, Function):
        return sorted(node.children, key=lambda child: child is node.op)
    return node.children


def infer(*roots: Expr, functions: Mapping[str, Function] = {}) -> None:
    """`functions` are what global variables stand for."""
    nodes = list(dependency_order(roots, _arguments_first, lambda n: n.known_type is not None))
    try:
        _Inference(nodes, functions).run()
    except Exception:
        for node in nodes:
            node.known_type = None
        raise


def _own_copy(function: Function, names: dict[str, GlobalVar]) -> Function:
    """Nodes whose types depend on their surroundings are copied: other modules may hold them."""
    function = with_unique_binders(function)
    untyped = (var for var in bound_vars(function) if var.type_annotation is None)
    new = {var: Var(var.name_hint, None, var.span) for var in untyped}

    def copy(node: Expr) -> Expr | None:
        if isinstance(node, GlobalVar):
            return names.setdefault(node.name_hint, GlobalVar(node.name_hint))
        if isinstance(node, Var):
            return new.get(node)
        return node.with_binders(new) if any(var in new for var in node.binders) else None

    return rewrite(function, copy).as_function()


def infer_module(mod: IRModule) -> IRModule:
    """The module with a type on every node, and an annotation on every variable."""
    functions = mod.functions
    if all(function.known_type for function in functions.values()):
        return mod
    order, names = (
        called_functions(mod, [key.name_hint for key in functions]),
        dict[str, GlobalVar](),
    )
    copies = {name: _own_copy(mod[name], names) for name in order}
    infer(*copies.values(), functions=copies)
    for var in (var for function in copies.values() for var in bound_vars(function)):
        var.type_annotation = var.known_type
    return mod.with_functions({key: copies[key.name_hint] for key in functions})

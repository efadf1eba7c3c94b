"""A script's syntax tree in, an operation out.

The tree is interpreted: what is known now stays a Python value, and the rest writes loop IR.
A variable becomes a memory cell once a loop or a condition of the kernel may change it.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.ir.arith import canonical, product
from tvm.ir.guards import Guard
from tvm.ir.intrinsics import checked
from tvm.ir.scalar import (
    INDEX,
    Const,
    PrimExpr,
    all_of,
    as_expr,
    binary,
    cast,
    const,
    if_then_else,
    is_float,
    select,
)
from tvm.runtime.dtype import DTYPES
from tvm.runtime.locks import cached_property
from tvm.te.operation import as_shape, routine
from tvm.te.tensor import Tensor
from tvm.tir.buffer import DeclaredBuffer, decl_buffer
from tvm.tir.builder import Builder, Local
from tvm.tir.ir_builder import IRBuilder
from tvm.tir.op import FUNCTIONS
from tvm.tir.stmt import Allocate, Stmt
from tvm.tir.threads import GRID, require_tag

LOOPS = {
    **{"range": "serial", "const_range": "", "unroll": "unroll"},
    **{"parallel": "parallel", "vectorize": "vectorize", "bind": "thread_binding"},
}


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _divide(a: Any, b: Any) -> Any:
    """As in Python, the quotient of two integers is a float64."""
    if _are_numbers(a, b) and b:
        return a / b
    has_float = any(is_float(as_expr(each).dtype) for each in (a, b))
    return binary("div", a if has_float else cast(a, "float64"), b)


def _extreme(op: str, *values: Any) -> Any:
    is_sequence = len(values) == 1 and isinstance(values[0], list | tuple)
    return reduce(partial(binary, op), values[0] if is_sequence else values)


_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.Invert: operator.invert},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.UAdd: lambda x: x},
    **{ast.Is: operator.is_, ast.IsNot: operator.is_not, ast.Div: _divide},
    ast.Pow: lambda a, b: a**b if _are_numbers(a, b) else FUNCTIONS["power"](a, b),
    ast.Not: lambda x: ~_truth(x),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: partial(cast, dtype=name) for name in DTYPES},
    **{op: partial(_extreme, op) for op in ("min", "max")},
    "ceil_div": FUNCTIONS["ceildiv"],
    "len": lambda x: x.shape[0] if isinstance(x, DeclaredBuffer) else len(x),
}


def _truth(value: Any) -> PrimExpr:
    return canonical(cast(value, "bool")) if isinstance(value, PrimExpr) else const(bool(value))


def _walk(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    return (node for root in nodes for node in ast.walk(root))


def _assigned(nodes: Sequence[ast.AST]) -> list[str]:
    return [n.id for n in _walk(nodes) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _counters(nodes: Sequence[ast.AST]) -> list[str]:
    return _assigned([node.target for node in _walk(nodes) if isinstance(node, ast.For)])


class Script:
    def __init__(self, function: Any) -> None:
        self.function = function

    @cached_property
    def tree(self) -> Any:
        if self.function.__name__ == "<lambda>":
            raise UnsupportedError("a hybrid script has to be defined by def")
        try:
            lines, first = inspect.getsourcelines(self.function)
        except OSError:
            raise UnsupportedError("a hybrid script has to be defined in a file") from None
        return ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]

    def globals(self, provided: Mapping[str, Any]) -> dict[str, Any]:
        """A `provided` function hides a plain one, such as math.exp, but not a script."""
        given = self.function.__globals__
        return {**given, **{n: x for n, x in provided.items() if not _script_of(given.get(n))}}


def _script_of(function: Any) -> Script | None:
    return found if isinstance(found := getattr(function, "script", None), Script) else None


class _Returned(Exception):
    pass


class _Interpreter:
    def __init__(self, k: IRBuilder, outputs: list[DeclaredBuffer], script: Script) -> None:
        self.k, self.outputs, self.script = k, outputs, script
        self.variables: dict[str, Any] = {}
        allocators = {"output_tensor": self._output, "allocate": self._allocate}
        self._globals = script.globals(_FUNCTIONS | allocators)
        self._depth = 0  # Of the kernel's own loops and conditions.
        # For names that a branch may be the first to assign: the block that gets their cell.
        self._homes: dict[str, list[Any]] = {}

    def call(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        bound = inspect.signature(self.script.function).bind(*args, **named)
        bound.apply_defaults()
        self.variables.update({name: self._kept(x) for name, x in bound.arguments.items()})
        try:
            self._run(self.script.tree.body)
        except _Returned as done:
            return done.args[0]
        return None

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            try:
                self._statement(node)
            except Exception as error:
                if not getattr(error, "__notes__", None):
                    file = self.script.function.__code__.co_filename
                    error.add_note(f"in the hybrid script at {file}:{node.lineno}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._value(ast.BinOp(target, op, value)))
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), args), body, []) if kind in LOOPS:
                self._loop(name, kind, list(map(self._value, args)), body)
            case ast.While(test, body, []):
                self._while(test, body)
            case ast.If(test, body, otherwise):
                self._branch(_truth(self._value(test)), body, otherwise)
            case ast.Assert(test, message):
                expected = str(self._value(message)) if message else ast.unparse(test)
                texts = Guard.failing(ShapeError(expected, "values for which that is false"))
                self.k.emit(checked(const(0), _truth(self._value(test)), texts.expected, texts.got))
            case ast.Return(value) if value and not self._depth:
                raise _Returned(self._value(value))
            case ast.Expr(value):
                self._value(value)
            case ast.Pass():
                pass
            case _:
                raise UnsupportedError(f"cannot compile this here: {ast.unparse(node)}")

    @contextmanager
    def _at_run_time(self, body: Sequence[ast.stmt], is_loop: bool = True) -> Iterator[None]:
        for name in _counters(body):
            self.variables.pop(name, None)
        before, homes = dict(self.variables), self._homes
        self._homes = {} if is_loop else dict(homes)
        for name in _assigned(body):
            if isinstance(value := self.variables.get(name), PrimExpr | int | float):
                before[name] = self.variables[name] = self.k.local(value, name)
            elif name not in self.variables and not is_loop:
                self._homes.setdefault(name, self.k.current_block)
        self._depth += 1
        yield
        self._depth -= 1
        if any(self.variables.get(name) is not value for name, value in before.items()):
            raise UnsupportedError(
                "a loop or a condition can change numbers, but not rename tensors"
            )
        kept = {*before, *(n for n in self._homes if isinstance(self.variables.get(n), Local))}
        self.variables, self._homes = {name: self.variables[name] for name in kept}, homes

    def _loop(self, name: str, kind: str, bounds: list[Any], body: Sequence[ast.stmt]) -> None:
        if kind == "const_range":
            for self.variables[name] in range(*(int(canonical(as_expr(n))) for n in bounds)):
                self._run(body)
            return
        label = name
        if kind == "bind":
            tag, *bounds = bounds
            label, kind = (tag, kind) if require_tag(tag) in GRID else (name, "range")
        # Iterations that hand a variable on to each other have to run in order.
        changed = {*_assigned(body)} - {name, *_counters(body)}
        if kind != "unroll" and self.variables.keys() & changed:
            label, kind = name, "range"
        start, stop, step = [0, *bounds, 1] if len(bounds) == 1 else [*bounds, 1][:3]
        if (step := int(step)) != 1:
            start, sign = self._kept(start), 1 if step > 0 else -1
            stop = ((stop - start) * sign + abs(step) - 1) // abs(step)
        self.variables.pop(name, None)
        first = start if step == 1 else 0
        with self._at_run_time(body), self.k.for_range(first, stop, label, kind=LOOPS[kind]) as i:
            self.variables[name] = i if step == 1 else start + i * step
            self._run(body)

    def _while(self, test: ast.expr, body: Sequence[ast.stmt]) -> None:
        with self._at_run_time(body):
            steps, value = self._deferred(test)
            if not steps:
                with self.k.while_loop(_truth(value)):
                    self._run(body)
                return
            goes_on = self.k.local(const(True), "goes_on")
            with self.k.while_loop(goes_on.value):
                self.k.emit(*steps)
                goes_on.set(_truth(value))
                with self.k.if_(goes_on.value):
                    self._run(body)

    def _deferred(self, node: ast.expr) -> tuple[list[Stmt], Any]:
        """The statements that a call of another script writes, held back, and the value."""
        block = self.k.current_block
        first, value = len(block), self._value(node)
        steps, block[first:] = block[first:], []
        return steps, value

    def _choice(self, holds: PrimExpr, a: ast.expr, b: ast.expr) -> Any:
        """Only the chosen expression is evaluated."""
        if isinstance(holds, Const):
            return self._value(a if holds.value else b)
        sides = {True: self._deferred(a), False: self._deferred(b)}
        chosen = if_then_else(holds, sides[True][1], sides[False][1])
        if not any(steps for steps, _ in sides.values()):
            return chosen
        result = self.k.local(const(0, chosen.dtype), "chosen")
        for steps, value in map(sides.__getitem__, self.k.cases(holds)):
            self.k.emit(*steps)
            result.set(value)
        return result.value

    def _branch(self, test: PrimExpr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> None:
        if isinstance(test, Const):
            self._run(body if test.value else otherwise)
            return
        with self._at_run_time([*body, *otherwise], is_loop=False):
            with self.k.if_(test):
                self._run(body)
            if otherwise:
                with self.k.else_():
                    self._run(otherwise)

    def _kept(self, value: Any) -> Any:
        """`value` as it is now, whatever happens to memory later."""
        if isinstance(value, list | tuple):
            return list(map(self._kept, value))
        return self.k.let(value) if isinstance(value, PrimExpr) and not value.pure else value

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Tuple(parts):
                for part, item in zip(parts, self._kept(value), strict=True):
                    self._assign(part, item)
            case ast.Subscript(base, index):
                buffer = self._value(base)
                indices, inside, report = self._element(buffer, self._value(index))
                with self.k.if_(inside):
                    self.k.emit(buffer.vstore(indices, value))
                if not isinstance(inside, Const):
                    with self.k.else_():
                        self.k.emit(report)
            case ast.Name(name):
                is_number = isinstance(value, PrimExpr | int | float)
                if name in self._homes and name not in self.variables and is_number:
                    cell = (outer := Builder()).local(const(0, as_expr(value).dtype), name)
                    self._homes[name] += outer.finish()
                    self.variables[name] = Local(self.k, cell.cell, 1)
                if not isinstance(local := self.variables.get(name), Local):
                    self.variables[name] = self._kept(value)
                elif is_float(as_expr(value).dtype) and not is_float(local.cell.dtype):
                    raise DTypeError(
                        f"an integer, as {name} was before", as_expr(value).dtype, name
                    )
                else:
                    local.set(value)
            case _:
                raise UnsupportedError(f"cannot assign to {ast.unparse(target)}")

    def _element(self, buffer: Any, index: Any) -> tuple[list[PrimExpr], PrimExpr, PrimExpr]:
        """The indices, whether they are in bounds, and what ends the run if they are not."""
        if not isinstance(buffer, DeclaredBuffer):
            raise UnsupportedError("only the elements of a tensor can be assigned")
        indices = [cast(i, INDEX) for i in (index if isinstance(index, list) else [index])]
        if len(indices) != len(buffer.shape):
            raise ShapeError(f"{len(buffer.shape)} indices", str(len(indices)), buffer.name)
        pairs = zip(indices, buffer.shape, strict=True)
        inside = canonical(all_of(*((i >= 0) & (i < size) for i, size in pairs)))
        slots = [f"{{{n}}}" for n in range(2 * len(indices))]
        shape, got = (", ".join(part) for part in (slots[len(indices) :], slots[: len(indices)]))
        texts = f"an index within shape [{shape}]", f"[{got}]"
        return (
            indices,
            inside,
            checked(const(0, buffer.dtype), False, *texts, *indices, *buffer.shape),
        )

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._lookup(name)
            case ast.Tuple(parts) | ast.List(parts):
                return list(map(self._value, parts))
            case ast.Attribute(base, name):
                return getattr(self._value(base), name)
            case ast.Subscript(base, index):
                return self._subscript(self._value(base), self._value(index))
            case ast.BinOp(a, op, b) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(a), self._value(b))
            case ast.UnaryOp(op, a):
                return _OPERATORS[type(op)](self._value(a))
            case ast.Compare(first, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                sides = list(map(self._value, [first, *rest]))
                return all_of(
                    *(_OPERATORS[type(op)](*sides[n : n + 2]) for n, op in enumerate(ops))
                )
            case ast.BoolOp(op, [first, *rest]):
                more = ast.BoolOp(op, rest) if len(rest) > 1 else rest[0]
                is_or, value = isinstance(op, ast.Or), self._value(first)
                decided = ast.Constant(is_or if getattr(value, "dtype", "") == "bool" else value)
                return self._choice(_truth(value), *((decided, more) if is_or else (more, decided)))
            case ast.IfExp(test, a, b):
                return self._choice(_truth(self._value(test)), a, b)
            case ast.Call(callee, args, keywords):
                function, values = self._value(callee), list(map(self._value, args))
                named = {str(each.arg): self._value(each.value) for each in keywords}
                if inner := _script_of(function):
                    return _Interpreter(self.k, self.outputs, inner).call(values, named)
                return function(*values, **named)
        raise UnsupportedError(f"cannot compile {ast.unparse(node)}")

    def _lookup(self, name: str) -> Any:
        if name in self.variables:
            value = self.variables[name]
            return value.value if isinstance(value, Local) else value
        function = self.script.function
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outside = {label: cell.cell_contents for label, cell in cells if label == name}
        scopes = outside, self._globals, vars(builtins)
        is_own = name in function.__code__.co_varnames
        for scope in () if is_own else scopes:
            if name in scope:
                return scope[name]
        raise NameError(f"{name} is not defined here")

    def _subscript(self, base: Any, index: Any) -> Any:
        if isinstance(base, DeclaredBuffer):
            indices, inside, report = self._element(base, index)
            return if_then_else(inside, base[indices], report)
        if isinstance(index := canonical(as_expr(index)), Const):
            return base[int(index)]
        if not base or not all(isinstance(item, PrimExpr | int | float) for item in base):
            raise UnsupportedError("a list of tensors needs a constant index: see const_range")
        picked = reduce(
            lambda rest, n: select(index == n, base[n], rest), range(len(base)), base[0]
        )
        holds = canonical((index >= 0) & (index < len(base)))
        return checked(as_expr(picked), holds, f"an index below {len(base)}", "{0}", index)

    def _allocate(
        self, shape: Any, dtype: str = "float32", scope: str = "global"
    ) -> DeclaredBuffer:
        return self.k.allocate(dtype, as_shape(shape), scope=scope).buffer

    def _output(self, shape: Any, dtype: str = "float32") -> DeclaredBuffer:
        buffer = decl_buffer(as_shape(shape), dtype, self.script.function.__name__)
        self.k.require_known(buffer.shape, "an output")
        with self.k.range(product(buffer.shape)) as position:
            self.k.store(buffer, position, 0)
        self.outputs.append(buffer)
        return buffer


def compile_script(script: Script, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    """The tensor that the script returns, or a list of them."""
    k, inputs, outputs = IRBuilder(), dict[DeclaredBuffer, Tensor](), list[DeclaredBuffer]()

    def argument(value: Any) -> Any:
        if isinstance(value, Tensor):
            inputs[buffer := decl_buffer(value.shape, value.dtype, value.name)] = value
            return buffer
        return list(map(argument, value)) if isinstance(value, list | tuple) else value

    given = argument(args), {key: argument(value) for key, value in named.items()}
    result, name = _Interpreter(k, outputs, script).call(*given), script.function.__name__
    returned = result if isinstance(result, list) else [result]
    if not returned or not all(any(each is out for out in outputs) for each in returned):
        raise DTypeError("to return tensors made by output_tensor", repr(result), name)
    temporaries: list[Any] = [each for each in outputs if each not in returned]
    scratch = (Allocate(t.data, t.dtype, as_expr(product(t.shape))) for t in temporaries)
    distinct = list(dict.fromkeys(returned))
    tensors = routine(name, inputs, distinct, (*scratch, *k.get())).outputs
    picked = [tensors[distinct.index(each)] for each in returned]
    return picked if len(picked) > 1 else picked[0]

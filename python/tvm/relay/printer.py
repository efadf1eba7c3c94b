"""Graphs in Relay's text format."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from tvm.relay import adt
from tvm.relay.analysis import free_vars
from tvm.relay.command import Command
from tvm.relay.expr import (
    Call,
    Constant,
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
    is_primitive,
)
from tvm.relay.scopes import Scope, outermost_scope

Annotate = Callable[[Expr], str] | None
_SUFFIXES = {"float32": "f", "int32": ""}
_REFERENCES = {RefCreate: "ref", RefRead: "ref_read", RefWrite: "ref_write"}


def _attribute(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float):
        return f"{value!r}f"
    return json.dumps(value) if isinstance(value, str) else str(value)


class _Printer:
    def __init__(self, annotate: Annotate) -> None:
        self.annotate = annotate
        self.names: dict[Expr, str] = {}
        self.taken: set[str] = set()
        self.counts: Counter[str] = Counter()

    def _next(self, kind: str) -> int:
        self.counts[kind] += 1
        return self.counts[kind] - 1

    def declare(self, var: Var) -> str:
        base = re.sub(r"[^\w./:]", "_", var.name_hint)
        name = base = base if base[:1].isalpha() else f"v{base}"
        while name in self.taken:
            name = f"{base}{self._next(base) + 1}"
        self.taken.add(name)
        self.names[var] = f"%{name}"
        return f"%{name}" + (f": {var.type_annotation}" if var.type_annotation else "")

    def function(self, function: Function, head: str, scope: Scope | None = None) -> list[str]:
        shown = {k: v for k, v in function.attrs.items() if isinstance(v, int | str)}
        params = [
            *map(self.declare, function.params),
            *(f"{k}={_attribute(v)}" for k, v in shown.items()),
        ]
        generic = f"[{', '.join(map(str, function.type_params))}]" if function.type_params else ""
        result = function.ret_type or function.body.known_type
        header = f"{head}{generic}({', '.join(params)}){f' -> {result}' if result else ''} {{"
        return [header, *self._block(scope or outermost_scope(function.body)), "}"]

    def _block(self, scope: Scope) -> list[str]:
        return [f"  {line}" for line in self.body(scope)]

    def body(self, scope: Scope) -> list[str]:
        lines: list[str] = []
        last, named = scope.result, {let.value: let.var for let in scope.lets.values()}
        while isinstance(last, Let) and last.var in scope.lets:
            last = last.body
        for node in scope.nodes:
            match node:
                case Var() if node in scope.lets:
                    value = scope.lets[node].value
                    if node not in self.names and value in self.names:
                        lines.append(f"let {self.declare(node)} = {self.names[value]};")
                case Var():
                    lines += [] if node in self.names else [f"free_var {self.declare(node)};"]
                case Constant():
                    self.names[node] = self.names.get(node) or self._constant(node)
                case GlobalVar() | adt.Constructor():
                    self.names[node] = "@" * isinstance(node, GlobalVar) + node.name_hint
                case Let(_, _, result):
                    self.names[node] = self.names[result]
                case _:
                    if isinstance(node, Call) and is_primitive(node.op):
                        lines += [] if node.op in self.names else self._bind(node.op, scope)
                    if node is last and node not in named:
                        return lines + self._text(node, scope)
                    lines += self._bind(node, scope, named.get(node))
        return [*lines, self.names[scope.result]]

    def _bind(self, node: Expr, scope: Scope, var: Var | None = None) -> list[str]:
        head = var and f"let {self.declare(var)}"
        lines = self._text(node, scope)
        self.names[node] = self.names[var] if var else f"%{self._next('%')}"
        lines[0] = f"{head or self.names[node]} = {lines[0]}"
        lines[-1] += ";"
        return lines

    def _pattern(self, pattern: adt.Pattern) -> str:
        match pattern:
            case adt.PatternVar(var):
                return self.declare(var)
            case adt.PatternTuple(parts):
                return f"({', '.join(map(self._pattern, parts))})"
            case adt.PatternConstructor(constructor, parts):
                return constructor.name_hint + self._pattern(adt.PatternTuple(parts)) * bool(parts)
        return "_"

    def _control(self, node: Expr, inner: list[Scope]) -> list[str]:
        match node:
            case Function():
                return self.function(node, "fn ", *inner)
            case If(condition):
                first, second = map(self._block, inner)
                return [f"if ({self.names[condition]}) {{", *first, "} else {", *second, "}"]
        assert isinstance(node, adt.Match)
        lines = [f"match{'?' * (not node.complete)} ({self.names[node.data]}) {{"]
        for clause, scope in zip(node.clauses, inner, strict=True):
            head = f"{self._pattern(clause.lhs)} => {{"
            lines += [f"  {line}" for line in (head, *self._block(scope), "},")]
        return [*lines, "}"]

    def _constant(self, node: Constant) -> str:
        if node.shape:
            return f"meta[relay.Constant][{self._next('meta[')}]"
        suffix = _SUFFIXES.get(node.dtype, re.sub(r"(?<=[a-z])[a-z]+", "", node.dtype))
        return str(node.array[()]).removesuffix(".0") + suffix * (node.dtype != "bool")

    def _text(self, node: Expr, scope: Scope) -> list[str]:
        if isinstance(node, Function | If | adt.Match):
            return self._control(node, scope.inner.get(node, []))
        operands = [self.names[child] for child in getattr(node, "args", node.children)]
        match node:
            case Call(name, _, attrs):
                defaults = node.op.defaults if name else {}
                changed = {k: v for k, v in attrs.items() if k not in defaults or defaults[k] != v}
                operands += [f"{key}={_attribute(value)}" for key, value in changed.items()]
                text = f"{name or self.names[node.op]}({', '.join(operands)})"
            case Command(action, _, attrs):
                operands += [f"{key}={_attribute(value)}" for key, value in attrs.items()]
                text = f"vm.{action.value}({', '.join(operands)})"
            case RefCreate() | RefRead() | RefWrite():
                text = f"{_REFERENCES[type(node)]}({', '.join(operands)})"
            case Tuple():
                text = f"({', '.join(operands)}{',' * (len(operands) == 1)})"
            case TupleGetItem(_, index):
                text = f"{operands[0]}.{index}"
        notes = [f"ty={node.known_type}"] if node.known_type else []
        if node.span:
            notes.append("span=" + re.sub(r"\*/|\s", "_", node.span.source_name.name))
        comment = f" /* {' '.join(notes)} */" if notes else ""
        return [text + (self.annotate(node) if self.annotate else comment)]


def function_text(function: Function, name: str, annotate: Annotate = None) -> str:
    return "\n".join(_Printer(annotate).function(function, f"def @{name}"))


def expression_text(expr: Expr, annotate: Annotate = None) -> str:
    printer = _Printer(annotate)
    declarations = [f"free_var {printer.declare(var)};" for var in free_vars(expr)]
    return "\n".join([*declarations, *printer.body(outermost_scope(expr))])

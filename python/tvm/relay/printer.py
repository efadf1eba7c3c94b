"""Graphs in Relay's text format."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from tvm.relay.analysis import free_vars, post_order
from tvm.relay.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem, Var

Annotate = Callable[[Expr], str] | None
_SUFFIXES = {"float32": "f", "int32": ""}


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

    def function(self, function: Function, head: str) -> list[str]:
        shown = {k: v for k, v in function.attrs.items() if isinstance(v, int | str)}
        params = [
            *map(self.declare, function.params),
            *(f"{k}={_attribute(v)}" for k, v in shown.items()),
        ]
        result = function.ret_type or function.body.known_type
        header = f"{head}({', '.join(params)}){f' -> {result}' if result else ''} {{"
        return [header, *(f"  {line}" for line in self.body(function.body)), "}"]

    def body(self, root: Expr) -> list[str]:
        lines: list[str] = []
        for node in post_order(root, skip=self.names.__contains__):
            if isinstance(node, Var):
                lines.append(f"free_var {self.declare(node)};")
            elif isinstance(node, Constant):
                self.names[node] = self._constant(node)
            else:
                if (
                    isinstance(node, Call)
                    and isinstance(node.op, Function)
                    and node.op not in self.names
                ):
                    lines += self._bind(node.op)
                if node is root:
                    return lines + self._text(node)
                lines += self._bind(node)
        return [*lines, self.names[root]]

    def _bind(self, node: Expr) -> list[str]:
        lines = self._text(node)
        self.names[node] = f"%{self._next('%')}"
        lines[0] = f"{self.names[node]} = {lines[0]}"
        lines[-1] += ";"
        return lines

    def _constant(self, node: Constant) -> str:
        if node.shape:
            return f"meta[relay.Constant][{self._next('meta[')}]"
        suffix = _SUFFIXES.get(node.dtype, re.sub(r"(?<=[a-z])[a-z]+", "", node.dtype))
        return str(node.array[()]).removesuffix(".0") + suffix * (node.dtype != "bool")

    def _text(self, node: Expr) -> list[str]:
        operands = [self.names[child] for child in node.children]
        match node:
            case Function():
                return self.function(node, "fn ")
            case Call(name, _, attrs):
                defaults = node.op.defaults if name else {}
                changed = {k: v for k, v in attrs.items() if k not in defaults or defaults[k] != v}
                operands += [f"{key}={_attribute(value)}" for key, value in changed.items()]
                text = f"{name or self.names[node.op]}({', '.join(operands)})"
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
    return "\n".join([*declarations, *printer.body(expr)])

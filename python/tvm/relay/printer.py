"""Graphs in Relay's text format, which `formats/parser.py` reads back.

The methods that write expressions yield their inner calls to `run_nested`, so nesting has no limit.
"""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.base import Nested, dependency_order, run_nested
from tvm.ir.module import IRModule
from tvm.relay import adt
from tvm.relay import expr as forms
from tvm.relay.analysis import free_type_vars, inner_nodes
from tvm.relay.command import Command
from tvm.relay.expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Var, is_primitive
from tvm.relay.formats import scanner
from tvm.relay.formats.attributes import written_attributes
from tvm.relay.formats.nodes import save_json
from tvm.relay.scopes import Scope, outermost_scope
from tvm.runtime.functions import register_func

Annotate = Callable[[Expr], str] | None
MAX_INDENT = 40
_SUFFIXES = {"float32": "f", "int32": ""}
_REFERENCES = {forms.RefCreate: "ref", forms.RefRead: "ref_read", forms.RefWrite: "ref_write"}
_SIGNS = {op: (sign, n) for n, level in enumerate(scanner.INFIX) for sign, op in level.items()}
_ATOMS = (Var, Constant, GlobalVar, adt.Constructor)


def _quoted(text: str, plain: re.Pattern[str] = re.compile(r"[A-Za-z_]\w*")) -> str:
    return text if plain.fullmatch(text) else json.dumps(text)


def _tuple(fields: list[str]) -> str:
    return f"({', '.join(fields)}{',' * (len(fields) == 1)})"


class _Names:
    """A different name for each thing, as close to the wanted one as can be."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.given: dict[Any, str] = {}
        self.taken, self._counts = set(reserved), Counter[str]()

    def __call__(self, thing: Any, wanted: str, is_spelled: bool = False) -> str:
        if thing not in self.given:
            base = wanted if is_spelled else re.sub(r"\W", "_", wanted, flags=re.ASCII)
            name = base = base if base[:1].isalpha() else f"v{base}"
            while name in self.taken:
                self._counts[base] += 1
                name = f"{base}{self._counts[base]}"
            self.taken.add(name)
            self.given[thing] = name
        return self.given[thing]


class _Values:
    """Writes what holds no expressions. What has no text goes into `meta`."""

    def __init__(self, has_metadata: bool) -> None:
        self.has_metadata, self.has_formulas = has_metadata, False
        self.meta: dict[str, Any] = defaultdict(list)
        self.sizes, self.type_vars = _Names(scanner.RESERVED), _Names(scanner.RESERVED)
        self._entries: dict[int, str] = {}

    def entry(self, key: str, item: Any) -> str:
        if id(item) not in self._entries:
            self._entries[id(item)] = f"meta[{key}][{len(self.meta[key])}]"
            self.meta[key].append(item)
        return self._entries[id(item)]

    def metadata(self) -> str:
        sizes = {name: var for var, name in self.sizes.given.items()}
        is_plain = all(var.is_size and var.dtype == scalar.INDEX for var in sizes.values())
        if sizes and (self.has_formulas or not is_plain or "Object" in self.meta):
            self.meta[scanner.SIZES] = sizes
        return f"\n#[metadata]\n{save_json(dict(self.meta))}" * bool(self.meta)

    def _formula(self, size: scalar.PrimExpr, level: int = 0) -> str:
        match size:
            case scalar.Var():
                return self.sizes(size, size.name)
            case scalar.Const(value) if size.dtype == scalar.INDEX:
                return str(value)
        self.has_formulas = True
        match size:
            case scalar.Apply(op, (a, b)) if op in _SIGNS and size.dtype == scalar.INDEX:
                sign, own = _SIGNS[op]
                text = f"{self._formula(a, own)} {sign} {self._formula(b, own + 1)}"
                return f"({text})" if own < level else text
            case scalar.Apply(op, (a, b)) if op in scanner.CALLED and size.dtype == scalar.INDEX:
                return f"{op}({self._formula(a)}, {self._formula(b)})"
        return self.entry("Object", size) if self.has_metadata else f"({size})"

    def value(self, value: Any) -> str:
        match value:
            case tuple() | list():
                return f"[{', '.join(map(self.value, value))}]"
            case Mapping() if all(isinstance(key, str) for key in value):
                return "{" + ", ".join(self.attributes(value)) + "}"
            case float():
                return f"{value!r}".removesuffix(".0") + "f"
            case str():
                return json.dumps(value)
            case int() | None | types.Any():
                return str(value)
            case scalar.PrimExpr():
                is_long = len(list(scalar.applications(value))) > scanner.MAX_NESTING // 2
                return self.entry("Object", value) if is_long else self._formula(value)
        return self.entry("Object", value)

    def attributes(self, values: Mapping[str, Any]) -> list[str]:
        return [f"{_quoted(name)}={self.value(value)}" for name, value in values.items()]

    def listed(self, kinds: Iterable[types.Type]) -> str:
        return ", ".join(map(self.type, kinds))

    def generic(self, params: Iterable[types.Type]) -> str:
        return f"[{names}]" if (names := self.listed(params)) else ""

    def type(self, kind: types.Type) -> str:
        match kind:
            case types.TensorType(shape, dtype) if shape:
                return f"Tensor[({', '.join(map(self.value, shape))}), {dtype}]"
            case types.TupleType(fields):
                return _tuple(list(map(self.type, fields)))
            case types.FuncType(args, result, params):
                return f"fn {self.generic(params)}({self.listed(args)}) -> {self.type(result)}"
            case types.RefType(content):
                return f"ref({self.type(content)})"
            case types.TypeCall(header, args):
                return f"{header}[{self.listed(args)}]"
            case types.TypeVar(name):
                return self.type_vars(kind, name)
        return str(kind)

    def constant(self, node: Constant) -> str:
        suffix = _SUFFIXES.get(node.dtype, re.sub(r"(?<=[a-z])[a-z]+", "", node.dtype))
        if not node.shape and node.dtype == "bool":
            return str(node.array)
        if not node.shape and re.fullmatch(r"(u?int|float)(8|16|32|64)", node.dtype):
            text = str(node.array[()]).removesuffix(".0") + suffix
            if scanner.literal_array(text).tobytes() == node.array.tobytes():
                return text
        return self.entry("relay.Constant", node)

    def data_type(self, data: adt.TypeData) -> str:
        head = f"type {data.header}{self.generic(data.type_vars)} {{"
        cases = (
            c.name_hint + f"({self.listed(c.inputs)})" * bool(c.inputs) for c in data.constructors
        )
        return "\n".join([head, *(f"  {case}," for case in cases), "}"])


class _Printer:
    """Writes one global function or one expression. `names` has the nodes that are written."""

    def __init__(self, root: Expr, values: _Values, annotate: Annotate, count: int = 0) -> None:
        self.values, self.annotate, self.count = values, annotate, count
        self.variables, self.names = _Names(), dict[Expr, str]()
        self.lines: list[str] = []
        self.depth = 0
        nodes = list(dependency_order([root], inner_nodes))
        self.uses = Counter(part for node in nodes for part in inner_nodes(node))
        last = {root}
        for node in nodes:
            if isinstance(node, Function | Let | If | adt.Match):
                last.update(
                    inner_nodes(node)[-1:] if isinstance(node, Function) else node.children[1:]
                )
        # A `Let` that is not the end of a body needs brackets to say how far it reaches.
        lets = (node for node in nodes if isinstance(node, Let))
        self.blocks = {let for let in lets if let not in last or self.uses[let] > 1}

    def _line(self, text: str) -> None:
        self.lines.append("  " * min(self.depth, MAX_INDENT) + text)

    def _note(self, node: Expr, is_typed: bool = True) -> str:
        if self.annotate:
            return self.annotate(node) or ""
        notes = [f"ty={self.values.type(node.known_type)}"] if is_typed and node.known_type else []
        if span := node.span:
            source = re.sub(r"\*|\s", "_", span.source_name.name)
            notes += [f"span={source}:{span.line}:{span.column}"] * is_typed
        return f" /* {' '.join(notes)} */" if notes else ""

    def _declare(self, var: Var, is_typed: bool) -> str:
        is_spelled = bool(scanner.NAME.fullmatch(var.name_hint))
        name = self.names[var] = "%" + self.variables(var, var.name_hint, is_spelled)
        kind = f": {self.values.type(var.type_annotation)}" if var.type_annotation else ""
        return name + kind + self._note(var, is_typed)

    def _operand(self, node: Expr, user: Expr) -> str:
        match node:
            case Constant():
                return self.values.constant(node) + self._note(
                    node, user is not node and bool(user.known_type)
                )
            case GlobalVar(name):
                return "@" + _quoted(name, re.compile(r"[A-Za-z_][\w.]*"))
            case adt.Constructor():
                return node.name_hint
            case Var() if node not in self.names:
                self._line(f"free_var {self._declare(node, False)};")
        return self.names[node]

    def function(self, function: Function, head: str, scope: Scope | None = None) -> Nested[None]:
        is_typed = function.known_type is not None
        is_saved = head.startswith("def") and self.values.has_metadata
        free = free_type_vars(function) if is_saved else []  # Lowering leaves some.
        generic = self.values.generic([*function.type_params, *free])
        shown = {
            name: value
            for name, value in function.attrs.items()
            if self.values.has_metadata or isinstance(value, int | float | str)
        }
        params = [self._declare(param, is_typed) for param in function.params]
        listed = ", ".join(params + self.values.attributes(shown))
        result = function.ret_type or (function.body.known_type if is_typed else None)
        self._line(
            f"{head}{generic}({listed}){f' -> {self.values.type(result)}' if result else ''} {{"
        )
        yield self._indented(scope or outermost_scope(function.body, self.blocks))
        self._line("}")

    def _indented(self, scope: Scope) -> Nested[None]:
        self.depth += 1
        yield self.body(scope)
        self.depth -= 1

    def body(self, scope: Scope) -> Nested[None]:
        for node in scope.nodes:
            if isinstance(node, Var) and node not in scope.lets:
                self._operand(node, node)
        waiting = [
            node
            for node in reversed(scope.nodes)
            if not isinstance(node, _ATOMS) and (node in self.blocks or not isinstance(node, Let))
        ]
        own, last = set(waiting), scope.result

        def write(node: Expr, user: Expr, head: Callable[[], str], is_inline: bool) -> Nested[None]:
            while (
                node in own and node not in self.names and not (is_inline and waiting[-1] is node)
            ):
                yield self._bind(waiting.pop(), scope)
            if node in own and node not in self.names:
                yield self._node(waiting.pop(), scope, head)
            else:
                operand = self._operand(node, user)
                self._line(head() + operand)

        while isinstance(last, Let) and last.var in scope.lets and last not in own:
            yield write(last.value, last, partial(self._let, last), self.uses[last.value] == 1)
            self.lines[-1] += ";"
            last = last.body
        yield write(last, last, str, True)

    def _let(self, let: Let) -> str:
        return f"let {self._declare(let.var, let.known_type is not None)} = "

    def _bind(self, node: Expr, scope: Scope) -> Nested[None]:
        """The number is taken last, so that numbers rise from inner nodes to outer ones."""
        if node not in self.names:
            first = yield self._node(node, scope, lambda: "\0")
            self.names[node], self.count = f"%{self.count}", self.count + 1
            self.lines[first] = self.lines[first].replace("\0", f"{self.names[node]} = ", 1)
            self.lines[-1] += ";"

    def _pattern(self, pattern: adt.Pattern) -> str:
        match pattern:
            case adt.PatternVar(var):
                return self._declare(var, False)
            case adt.PatternTuple(parts):
                return f"({', '.join(map(self._pattern, parts))})"
            case adt.PatternConstructor(constructor, parts):
                return constructor.name_hint + self._pattern(adt.PatternTuple(parts)) * bool(parts)
        return "_"

    def _node(self, node: Expr, scope: Scope, head: Callable[[], str]) -> Nested[int]:
        """Returns the index of the line that starts with `head`."""
        if isinstance(node, Call) and is_primitive(node.op):
            yield self._bind(node.op, scope)
        inner = scope.inner.get(node, [])
        operands = [] if isinstance(node, Function | Let) else inner_nodes(node)
        texts = [self._operand(each, node) for each in operands[: len(operands) - len(inner)]]
        first = len(self.lines)
        match node:
            case Function():
                yield self.function(node, f"{head()}fn ", *inner)
                self.lines[-1] += self._note(node)
            case Let():
                self._line(f"{head()}(")
                yield self._indented(inner[0])
                self._line(")")
            case If():
                for text, branch in zip(
                    [f"{head()}if ({texts[0]}) {{", "} else {"], inner, strict=True
                ):
                    self._line(text)
                    yield self._indented(branch)
                self._line("}")
            case adt.Match(_, clauses, is_complete):
                self._line(f"{head()}match{'?' * (not is_complete)} ({texts[0]}) {{")
                self.depth += 1
                for clause, branch in zip(clauses, inner, strict=True):
                    self._line(f"{self._pattern(clause.lhs)} => {{")
                    yield self._indented(branch)
                    self._line("},")
                self.depth -= 1
                self._line("}")
            case _:
                self._line(head() + self._text(node, texts) + self._note(node))
        return first

    def _text(self, node: Expr, operands: list[str]) -> str:
        match node:
            case forms.Tuple():
                return _tuple(operands)
            case forms.TupleGetItem(value, index):
                text = f"{operands[0]}.{index}"
                is_ambiguous = (
                    isinstance(value, Constant | GlobalVar) or text[1:] in self.variables.taken
                )
                return f"({operands[0]}).{index}" if is_ambiguous else text
            case Call(str(name)):
                operands += self.values.attributes(written_attributes(node))
            case Call(_, _, attrs):
                name, *operands = operands + self.values.attributes(attrs)
            case Command(action, _, attrs):
                name = f"vm.{action.value}[{self.values.type(node.declared)}]"
                operands += self.values.attributes(attrs)
            case _:
                name = _REFERENCES[type(node)]
        return f"{name}({', '.join(operands)})"

    def keep_names(self, owner: str, variables: Iterable[Var]) -> None:
        """Inputs are set by name, so the metadata has those that the text could not spell."""
        printed = {self.variables.given[var]: var.name_hint for var in variables}
        if changed := {name: hint for name, hint in printed.items() if name != hint}:
            self.values.meta.setdefault(scanner.NAMES, {})[owner] = changed


def _document(text: str, values: _Values, has_header: bool) -> str:
    header = f'#[version = "{scanner.VERSION}"]\n' * has_header
    return header + text + (values.metadata() if values.has_metadata else "")


def module_text(mod: IRModule, has_header: bool, has_metadata: bool, annotate: Annotate) -> str:
    values, count = _Values(has_metadata), 0
    parts = list(map(values.data_type, mod.type_definitions.values()))
    for key, function in mod.functions.items():
        name = getattr(key, "name_hint", key)
        if not isinstance(function, Function):
            parts.append(function.definition(name, annotate))
            continue
        printer = _Printer(function, values, annotate, count)
        scope = outermost_scope(function, printer.blocks).inner.get(function, [None])[0]
        run_nested(printer.function(function, f"def {printer._operand(key, key)}", scope))
        printer.keep_names(name, function.params)
        parts.append("\n".join(printer.lines))
        count = printer.count
    if mod.attrs:
        lines = (f"  {json.dumps(name)} = {values.value(x)}" for name, x in mod.attrs.items())
        parts.append("\n".join(["attributes {", *lines, "}"]))
    return _document("\n\n".join(parts) + "\n", values, has_header)


def expression_text(expr: Expr, has_header: bool, has_metadata: bool, annotate: Annotate) -> str:
    printer = _Printer(expr, values := _Values(has_metadata), annotate)
    scope = outermost_scope(expr, printer.blocks)
    run_nested(printer.body(scope))
    printer.keep_names("", [n for n in scope.nodes if isinstance(n, Var) and n not in scope.lets])
    return _document("\n".join(printer.lines), values, has_header)


register_func("relay.printer.module_text", module_text)

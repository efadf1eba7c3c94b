"""Relay text in, a module or an expression out.

The methods that read expressions yield their inner calls to `run_nested`, so nesting has no limit.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tvm.error import DiagnosticError, ModelError, TVMError
from tvm.ir.base import Nested, SourceName, Span, run_nested
from tvm.ir.module import IRModule
from tvm.ir.type import GlobalTypeVar, IncompleteType, Type
from tvm.relay import adt
from tvm.relay import expr as forms
from tvm.relay.command import Action, Command
from tvm.relay.expr import Call, Constant, Expr, Function, Let, Var
from tvm.relay.formats import scanner
from tvm.relay.formats.attributes import stored_call, stored_field
from tvm.relay.formats.nodes import load_json
from tvm.relay.formats.scanner import MISFITS, NAME, NUMBER, Scanner
from tvm.relay.op import registry
from tvm.relay.transform.base import with_result_types

T = TypeVar("T")
_METADATA = re.compile(r"^[ \t]*#\[metadata\]", re.MULTILINE)
_BINDING = re.compile(rf"%{NAME.pattern}\s*=(?![=>])")
_ATTRIBUTE = re.compile(rf"(?:\w+|{scanner.STRING.pattern})\s*=(?!=)")
_FIELD = re.compile(r"\.\d{1,9}")
_OPERATOR = re.compile(r"[=!<>]=|[-+*/<>]")
_INFIX = {
    **{"==": (0, "equal"), "!=": (0, "not_equal"), "<": (1, "less"), "<=": (1, "less_equal")},
    **{">": (1, "greater"), ">=": (1, "greater_equal"), "+": (2, "add"), "-": (2, "subtract")},
    **{"*": (3, "multiply"), "/": (3, "divide")},
}
_REFERENCES: dict[str, Any] = {
    "ref": forms.RefCreate,
    "ref_read": forms.RefRead,
    "ref_write": forms.RefWrite,
}
_COMMANDS = {f"vm.{action.value}": action for action in Action}


class _Parser(Scanner):
    def __init__(self, text: str, source_name: str, meta: Mapping[str, Any], mod: IRModule) -> None:
        super().__init__(text, source_name, meta)
        self.mod = mod.with_functions(mod.functions)
        self.constructors: dict[str, adt.Constructor] = {
            each.name_hint: each
            for data in mod.type_definitions.values()
            for each in data.constructors
        }
        self.names: dict[str, Expr] = {}
        self.hidden: list[tuple[str, Expr | None]] = []  # What each variable in scope shadows.
        self.globals: dict[str, int] = {}  # Where each is first mentioned.
        self.hints: Mapping[str, str] = meta.get(scanner.NAMES, {}).get("", {})
        if self.accept("#["):
            self.expect("version", "=")
            start = self.position
            if (version := self.string()) != scanner.VERSION:
                self.fail(f"the version is {version}; this release reads {scanner.VERSION}", start)
            self.expect("]")

    def _make(self, start: int, make: Callable[..., T], *parts: Any) -> T:
        line, column = self.place(start)
        origin = f"line {line}, column {column}"
        span = Span(SourceName(self.source_name), line, line, column, column, origin)
        with self.blaming(start), forms.spanning(span):
            return make(*parts)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """Variables end with it. A name such as %0 only abbreviates a node, and lasts."""
        count = len(self.hidden)
        yield
        while len(self.hidden) > count:
            name, shadowed = self.hidden.pop()
            if shadowed is None:
                self.names.pop(name, None)
            else:
                self.names[name] = shadowed

    def _name(self, sigil: str) -> str:
        self.expect(sigil)
        return self.string() if self.sees('"') else self.match(NAME) or self.unexpected("a name")

    def _annotation(self, mark: str) -> Type | None:
        kind = self.type() if self.accept(mark) else None
        return None if isinstance(kind, IncompleteType) else kind

    def _variable(self) -> tuple[str, Var]:
        start, name = self.position, self._name("%")
        return name, self._make(start, Var, self.hints.get(name, name), self._annotation(":"))

    def _declare(self, name: str, var: Var) -> Var:
        self.hidden.append((name, self.names.get(name)))
        self.names[name] = var
        return var

    def _use(self) -> Expr:
        """`%a.b.0` is the longest name that is in scope, and then what follows it."""
        found = NAME.match(self.text, self.position + 1)
        name = whole = found[0] if found else self.unexpected("a variable")
        for _ in range(scanner.MAX_NESTING):  # No tuple has fields deeper than that.
            if name in self.names:
                self.advance(self.position + 1 + len(name))
                return self.names[name]
            if (cut := max(map(name.rfind, "./-"))) <= 0:
                break
            name = name[:cut]
        self.fail(f"the variable %{whole} is not defined here")

    def body(self) -> Nested[Expr]:
        lets: list[tuple[int, Var, Expr]] = []
        with self._scope():
            while True:
                start = self.position
                if self.accept("free_var"):
                    self._declare(*self._variable())
                elif self.accept("let"):
                    name, var = self._variable()
                    self.expect("=")
                    if self.sees("fn"):
                        self._declare(name, var)
                    lets.append((start, var, (yield self._expression())))
                    self._declare(name, var)
                elif _BINDING.match(self.text, start):
                    name = self._name("%")
                    self.expect("=")
                    self.names[name] = yield self._expression()
                else:
                    result: Expr = yield self._expression()
                    if not self.sees(";"):
                        break
                    lets.append((start, Var("_"), result))
                self.expect(";")
                self.accept(";")
        for start, var, value in reversed(lets):
            result = self._make(start, Let, var, value, result)
        return result

    def _block(self) -> Nested[Expr]:
        self.expect("{")
        result: Expr = yield self.body()
        self.expect("}")
        return result

    def _expression(self, lowest: int = 0) -> Nested[Expr]:
        start = self.position
        result: Expr = yield self._primary()
        while True:
            if field := self.match(_FIELD):
                result = self._make(start, stored_field, result, int(field[1:]))
            elif self.sees("("):
                args, attrs = yield self._arguments()
                result = self._make(start, Call, result, args, attrs)
            else:
                break
        while (sign := _OPERATOR.match(self.text, self.position)) and _INFIX[sign[0]][0] >= lowest:
            level, name = _INFIX[self.match(_OPERATOR)]
            right = yield self._expression(level + 1)
            result = self._make(start, Call, registry.get(name), [result, right])
        return result

    def _arguments(self) -> Nested[tuple[list[Expr], dict[str, Any]]]:
        self.expect("(")
        args, attrs = list[Expr](), dict[str, Any]()
        for _ in self.each(")"):
            if _ATTRIBUTE.match(self.text, self.position):
                name, value = self.attribute()
                attrs |= value if name == "__dict__" and isinstance(value, dict) else {name: value}
            else:
                args.append((yield self.body()))
        return args, attrs

    def _primary(self) -> Nested[Expr]:
        start = self.position
        if self.sees("%"):
            return self._use()
        if self.sees("@"):
            self.globals.setdefault(name := self._name("@"), start)
            return forms.GlobalVar(name)
        if number := self.match(NUMBER):
            return self._make(start, lambda: Constant(scanner.literal_array(number)))
        if self.sees("{"):
            return (yield from self._block())
        if self.accept("("):
            fields: list[Expr] = []
            for _ in self.each(")"):
                fields.append((yield self.body()))
                if len(fields) == 1 and self.accept(")"):
                    return fields[0]
            return self._make(start, forms.Tuple, fields)
        word = self.word("an expression")
        if word in ("True", "False"):
            return self._make(start, Constant, np.array(word == "True"))
        if word == "meta":
            entries: tuple[Expr, ...] = self._make(start, forms.expressions, [self.meta_entry()])
            return entries[0]
        if word in self.constructors:
            return self.constructors[word]
        special = {"fn": self._function, "if": self._if, "match": self._match}.get(word)
        result: Expr = yield special(start) if special else self._call(start, word)
        return result

    def _call(self, start: int, name: str) -> Nested[Expr]:
        if name in _COMMANDS and self.accept("["):
            kind = self.type()
            self.expect("]")
            args, attrs = yield self._arguments()
            return self._make(start, Command, _COMMANDS[name], args, kind, attrs)
        if name not in _REFERENCES and not registry.is_registered(name):
            self.fail(f"there is no operator or constructor {name}", start)
        args, attrs = yield self._arguments()
        if name not in _REFERENCES:
            return self._make(start, stored_call, registry.get(name), args, attrs)
        if len(args) != (count := len(_REFERENCES[name].__match_args__)) or attrs:
            self.fail(f"{name} takes {count} arguments", start)
        node: Expr = self._make(start, _REFERENCES[name], *args)
        return node

    def _function(self, start: int) -> Nested[Function]:
        generic, params, attrs = self.type_params(), list[Var](), dict[str, Any]()
        self.expect("(")
        with self._scope():
            for _ in self.each(")"):
                if self.sees("%"):
                    params.append(self._declare(*self._variable()))
                else:
                    attrs.update([self.attribute()])
            result = self._annotation("->")
            body = yield self._block()
        return self._make(start, Function, params, body, result, generic, attrs)

    def _if(self, start: int) -> Nested[Expr]:
        self.expect("(")
        condition = yield self.body()
        self.expect(")")
        first = yield self._block()
        self.expect("else")
        position = self.position
        second = yield self._if(position) if self.accept("if") else self._block()
        return self._make(start, forms.If, condition, first, second)

    def _match(self, start: int) -> Nested[Expr]:
        is_complete = not self.accept("?")
        data, clauses = (yield self._expression()), []
        self.expect("{")
        for _ in self.each("}"):
            with self._scope():
                pattern = self._pattern()
                self.expect("=>")
                clauses.append(adt.Clause(pattern, (yield self.body())))
        return self._make(start, adt.Match, data, clauses, is_complete)

    def _pattern(self) -> adt.Pattern:
        with self.nested():
            if self.sees("%"):
                return adt.PatternVar(self._declare(*self._variable()))
            if self.accept("("):
                return adt.PatternTuple(self.listed(self._pattern, ")"))
            start, word = self.position, self.word("a pattern")
            if word == "_":
                return adt.PatternWildcard()
            if word not in self.constructors:
                self.fail(f"there is no constructor {word}", start)
            parts = self.listed(self._pattern, ")") if self.accept("(") else []
            return adt.PatternConstructor(self.constructors[word], parts)

    def _data_type(self) -> None:
        start, header = self.position, GlobalTypeVar(self.word())
        if header in self.mod.type_definitions:
            self.fail(f"the type {header} is defined twice", start)
        generic, made = self.type_params(), []
        for _ in self.each("}") if self.accept("{") else ():
            start, name = self.position, self.word("a constructor")
            if name in self.constructors:
                self.fail(f"the constructor {name} is defined twice", start)
            inputs = self.listed(self.type, ")") if self.accept("(") else []
            made.append(self.constructors.setdefault(name, adt.Constructor(name, inputs, header)))
        self.mod[header] = adt.TypeData(header, generic, made)

    def module(self) -> IRModule:
        defined = set()
        while (start := self.position) < len(self.text):
            self.type_vars, self.names = {}, {}
            if self.accept("def"):
                if (name := self._name("@")) in defined:
                    self.fail(f"@{name} is defined twice", start)
                defined.add(name)
                self.hints = self.meta.get(scanner.NAMES, {}).get(name, {})
                self.mod[name] = run_nested(self._function(start))
            elif self.accept("type") or (self.accept("extern") and self.accept("type")):
                self._data_type()
            elif self.accept("attributes"):
                self.expect("{")
                while not self.accept("}"):
                    self.mod = self.mod.with_attr(*self.attribute())
                    self.accept(",")
            elif "main" in defined:
                self.unexpected("`def` or `type`")
            else:
                self.mod["main"] = self.whole_expression()
        for name, position in self.globals.items():
            if name not in self.mod:
                self.fail(f"there is no function @{name}", position)
        for name, position in self.data_types.items():
            # Lowering keeps the names of data types, and drops their definitions.
            is_known = GlobalTypeVar(name) in self.mod.type_definitions
            if not is_known and not self.mod.attrs.get("is_lowered"):
                self.fail(f"there is no type {name}", position)
        return self.mod

    def whole_expression(self) -> Expr:
        result = run_nested(self.body())
        if self.position < len(self.text):
            self.unexpected("the end")
        return result


def _parser(source: str, name: str, mod: IRModule | None, table: Any) -> _Parser:
    meta = dict(table or {})
    if mark := _METADATA.search(source):
        try:
            stored = load_json(source[mark.end() :]) or {}
            for key, entries in stored.items():
                meta[key] = entries if isinstance(entries, dict) else [*entries, *meta.get(key, ())]
        except (TVMError, AttributeError, TypeError) as error:
            line = source.count("\n", 0, mark.start()) + 1
            raise DiagnosticError(f"{name}:{line}:1: in the metadata: {error}", line, 1) from None
        source = source[: mark.start()]
    return _Parser(source, name, meta, IRModule() if mod is None else mod)


def parse(
    source: str,
    source_name: str = "from_string",
    init_module: IRModule | None = None,
    init_meta_table: Mapping[str, Any] | None = None,
) -> IRModule:
    """The module in `source`, added to a copy of `init_module`, with its types inferred."""
    mod = _parser(source, source_name, init_module, init_meta_table).module()
    try:
        return with_result_types(mod)
    except TVMError:
        raise
    except MISFITS as error:
        where = getattr(error, "__notes__", [source_name])[0]
        problem = f"an attribute or an argument does not fit ({scanner.reason(error)})"
        raise ModelError(f"{where}: {problem}") from error


def fromtext(source: str, source_name: str = "from_string") -> IRModule:
    return parse(source, source_name)


def parse_expr(source: str) -> Expr:
    return _parser(source, "string", None, None).whole_expression()

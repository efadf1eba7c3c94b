"""Reading Relay text piece by piece, and the parts of it that hold no expressions."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from tvm.error import DiagnosticError, TVMError, UnsupportedError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.type import MAX_NESTING
from tvm.runtime.dtype import DTYPES

T = TypeVar("T")
VERSION = "0.0.5"
# What making or typing a node raises when the parts that a file gives it do not fit.
MISFITS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)
MAX_VARIABLES = 256  # In a formula, each of whose nodes holds the set of those below it.
SIZES, NAMES = "tvm_relay.sizes", "tvm_relay.names"  # Entries of the metadata.

WORD = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
NAME = re.compile(r"(?:[\w./]|::|:(?=\d)|-(?=\w))+")  # After % or @.
NUMBER = re.compile(r"-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?(?:[fiu]\d*)?|(?:inf|nan)f\d*)(?!\w)")
STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"' r"|'[^'\n]*'")
_BLANK = re.compile(r"(?:\s+|//[^\n]*)*")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_NEXT = re.compile(r"[%@]?\w+|.")
_LITERAL = re.compile(r"(-?(?:inf|nan|[\d.]+(?:[eE][-+]?\d+)?))([fiu]?)(\d*)")
_KEYWORDS = {"None": None, "nullptr": None, "True": True, "False": False}
INFIX = ({"+": "add", "-": "sub"}, {"*": "mul"})
CALLED = ("floordiv", "floormod", "min", "max")  # `//` would start a comment.
RESERVED = {*_KEYWORDS, *CALLED, *DTYPES, "meta", "fn", "ref", "Ref", "Tensor", "_", "inff", "nanf"}


def reason(error: Exception) -> str:
    is_deep = isinstance(error, RecursionError)
    return "a formula or a list nests too deep" if is_deep else " ".join(str(error).split())


def bounded(item: T) -> T:
    if isinstance(item, scalar.PrimExpr) and len(item.variables) > MAX_VARIABLES:
        raise UnsupportedError(f"a formula has at most {MAX_VARIABLES} variables")
    return item


def literal(text: str) -> tuple[int | float, str]:
    """The value and type of a number such as 1, 1i64, 2.5 or 1f16."""
    digits, letter, bits = _LITERAL.findall(text)[0]
    letter = letter or ("i" if digits.lstrip("-").isdecimal() else "f")
    dtype = {"f": "float", "i": "int", "u": "uint"}[letter] + (bits or "32")
    if dtype not in DTYPES:
        raise ValueError(f"there is no type {dtype}")
    return (float if letter == "f" else int)(digits), dtype


def literal_array(text: str) -> np.ndarray:
    """A whole number that has no suffix and does not fit 32 bits gets 64."""
    value, dtype = literal(text)
    is_long = text.lstrip("-").isdecimal() and not -(2**31) <= value < 2**31
    with np.errstate(over="ignore"):
        return np.array(value, "int64" if is_long else dtype)


class Scanner:
    """`position` is always at the start of a token, or at the end."""

    def __init__(self, text: str, source_name: str, meta: Mapping[str, Any]) -> None:
        self.text, self.source_name, self.meta = text, source_name, meta
        self.sizes: dict[str, scalar.Var] = dict(meta.get(SIZES, {}))
        self.type_vars: dict[str, types.Type] = {}
        self.data_types: dict[str, int] = {}  # Where each is first mentioned.
        self._depth = self.position = self._counted = 0
        self._line = 1
        self.advance(0)

    def advance(self, position: int) -> None:
        while True:
            self.position = position = _BLANK.match(self.text, position).end()  # type: ignore[union-attr]
            if not self.text.startswith("/*", position):
                return
            depth = 0
            for mark in _COMMENT_MARK.finditer(self.text, position):
                if not (depth := depth + (1 if mark[0] == "/*" else -1)):
                    position = mark.end()
                    break
            else:
                self.fail("this comment never ends")

    def place(self, position: int) -> tuple[int, int]:
        """The line and the column."""
        self._line += self.text.count("\n", self._counted, position)
        self._line -= self.text.count("\n", position, self._counted)
        self._counted = position
        return self._line, position - self.text.rfind("\n", 0, position)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        position = self.position if position is None else position
        line, column = self.place(position)
        before = self.text[position - min(column - 1, 60) : position].expandtabs(1)
        after = self.text[position : position + 40].partition("\n")[0]
        where = f"{self.source_name}:{line}:{column}"
        text = f"{where}: {message} (line {line}, column {column})"
        excerpt = f"  {before}{after}\n  {' ' * len(before)}^"
        raise DiagnosticError(f"{text}\n{excerpt}", line, column) from None

    def unexpected(self, wanted: str) -> NoReturn:
        found = _NEXT.match(self.text, self.position)
        self.fail(f"expected {wanted}, but found {f'`{found[0]}`' if found else 'the end'}")

    @contextmanager
    def blaming(self, position: int) -> Iterator[None]:
        """Report a node that cannot be made as an error at `position`."""
        try:
            yield
        except DiagnosticError:
            raise
        except (TVMError, *MISFITS) as error:
            self.fail(reason(error), position)

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == MAX_NESTING:
            self.fail(f"types, patterns and attributes nest at most {MAX_NESTING} deep")
        self._depth += 1
        with self.blaming(self.position):
            yield
        self._depth -= 1

    def sees(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        word = WORD.match(self.text, self.position)
        return not word or word[0] == token

    def accept(self, token: str) -> bool:
        if is_next := self.sees(token):
            self.advance(self.position + len(token))
        return is_next

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                self.unexpected(f"`{token}`")

    def match(self, pattern: re.Pattern[str]) -> str:
        """The next token if it fits `pattern`, or else nothing."""
        if not (found := pattern.match(self.text, self.position)):
            return ""
        self.advance(found.end())
        return found[0]

    def word(self, wanted: str = "a name") -> str:
        return self.match(WORD) or self.unexpected(wanted)

    def string(self) -> str:
        with self.blaming(self.position):
            text = self.match(STRING) or self.unexpected("a string")
            return str(json.loads(text, strict=False)) if text[0] == '"' else text[1:-1]

    def label(self) -> str:
        """A word, or any text in quotes."""
        return self.string() if self.sees('"') or self.sees("'") else self.word()

    def each(self, closing: str) -> Iterator[None]:
        """Once for each item of a list with commas, up to and including its closing bracket."""
        while not self.accept(closing):
            yield
            if not self.accept(",") and not self.sees(closing):
                self.unexpected(f"`,` or `{closing}`")

    def listed(self, item: Callable[[], T], closing: str) -> list[T]:
        return [item() for _ in self.each(closing)]

    def meta_entry(self) -> Any:
        """After the word `meta`."""
        start = self.position
        self.expect("[")
        key = self.word("a type key")
        self.expect("]", "[")
        index = self.match(re.compile(r"\d{1,9}")) or self.unexpected("a number")
        self.expect("]")
        entries = self.meta.get(key, ())
        if int(index) >= len(entries):
            self.fail(f"meta[{key}][{index}] is not in #[metadata] or init_meta_table", start)
        return entries[int(index)]

    def value(self, level: int = 0) -> Any:
        """An attribute or a size."""
        if level == len(INFIX):
            with self.nested():
                return self._simple_value()
        start, result = self.position, self.value(level + 1)
        while op := next((op for sign, op in INFIX[level].items() if self.accept(sign)), None):
            with self.blaming(start):
                result = scalar.binary(op, _operand(result), _operand(self.value(level + 1)))
        return result

    def _simple_value(self) -> Any:
        if number := self.match(NUMBER):
            return literal(number)[0]
        if self.sees('"') or self.sees("'"):
            return self.string()
        if self.accept("?"):
            return types.Any()
        if self.accept("["):
            return self.listed(self.value, "]")
        if self.accept("{"):
            return dict(self.listed(self.attribute, "}"))
        if self.accept("("):
            inner = self.value()
            self.expect(")")
            return inner
        word = self.word("a value")
        if word == "meta":
            return self.meta_entry()
        if word in CALLED:
            self.expect("(")
            return scalar.binary(word, *map(_operand, self.listed(self.value, ")")))
        if word in _KEYWORDS or word in DTYPES:
            return _KEYWORDS.get(word, word)
        return self.sizes.setdefault(word, scalar.Var(word, is_size=True))

    def attribute(self) -> tuple[str, Any]:
        name = self.label()
        self.expect("=")
        return name, self.value()

    def type_params(self) -> list[types.Type]:
        """Declares them, if there are any."""
        closing = "]" if self.accept("[") else ">" if self.accept("<") else None
        names = self.listed(self.word, closing) if closing else []
        return [self.type_vars.setdefault(name, types.TypeVar(name)) for name in names]

    def type(self) -> types.Type:
        with self.nested():
            return self._type()

    def _type(self) -> types.Type:
        start = self.position
        if self.accept("("):
            return types.TupleType(self.listed(self.type, ")"))
        match word := self.word("a type"):
            case "Tensor":
                self.expect("[", "(")
                shape = self.listed(self.value, ")")
                self.expect(",")
                with self.blaming(self.position):
                    dtype = types.scalar_type(self.word("an element type")).dtype
                self.expect("]")
                return types.TensorType(shape, dtype)
            case "fn":
                generic = self.type_params()
                self.expect("(")
                args = self.listed(self.type, ")")
                self.expect("->")
                return types.FuncType(args, self.type(), generic)
            case "ref" | "Ref":
                opening, closing = "()" if word == "ref" else "[]"
                self.expect(opening)
                content = self.type()
                self.expect(closing)
                return types.RefType(content)
            case "meta":
                if not isinstance(entry := self.meta_entry(), types.Type):
                    self.fail("this entry of the metadata is not a type", start)
                return entry
            case "_":
                return types.IncompleteType()
        if word in DTYPES:
            return types.scalar_type(word)
        if word in self.type_vars and not self.sees("["):
            return self.type_vars[word]
        self.data_types.setdefault(word, start)
        return types.GlobalTypeVar(word)(*self.listed(self.type, "]") if self.accept("[") else ())


def _operand(value: Any) -> scalar.Operand:
    if not isinstance(value, int | scalar.PrimExpr):
        raise TypeError(f"a formula is made of whole numbers and size variables, not {value!r}")
    return bounded(value)

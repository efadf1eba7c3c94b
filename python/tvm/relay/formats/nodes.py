"""`save_json` and `load_json`: a table of nodes that refer to each other by position."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs
import numpy as np

from tvm.error import ModelError, TVMError, UnsupportedError
from tvm.ir import scalar
from tvm.ir import type as types
from tvm.ir.base import Attrs, SourceName, Span, dependency_order
from tvm.ir.guards import Guard
from tvm.ir.module import IRModule
from tvm.relay import adt
from tvm.relay import expr as forms
from tvm.relay.command import Action, Command
from tvm.relay.formats.attributes import (
    attribute_in_place,
    is_reference,
    stored_call,
    stored_field,
)
from tvm.relay.formats.scanner import MISFITS, bounded, reason
from tvm.relay.op import registry
from tvm.runtime.dtype import dtype_name
from tvm.runtime.functions import register_func
from tvm.runtime.ndarray import NDArray
from tvm.runtime.params import Cursor, read_tensor, tensor_record

VERSION = 1  # Of what this project adds to TVM's format.
VERSION_KEY = "tvm_relay_version"
MAX_ITEMS = 1 << 20  # In a list and the lists inside it, with a shared one counted at each use.


@attrs.frozen
class _Id:
    name_hint: str


class _Form(NamedTuple):
    """`make` takes the fields in order. One with `=` is text, and the others are nodes."""

    kind: Any
    fields: str
    make: Callable[..., Any] | None = None


def _constructor(name: str, inputs: Any, owner: Any, tag: str, kind: Any) -> adt.Constructor:
    made = adt.Constructor(name, inputs, owner)
    made.tag, made.known_type = int(tag), kind
    return made


def _span(source: SourceName, origin: str, *places: str) -> Span:
    line, end_line, column, end_column = map(int, places)
    return Span(source, line, end_line, column, end_column, origin)


def _number(dtype: str, text: str) -> scalar.Const:
    return scalar.const(float(text) if scalar.is_float(dtype) else int(text), dtype_name(dtype))


def _size(name: str, *_: object) -> scalar.Var:
    return scalar.Var(name, is_size=True)


def _formula(op: str) -> _Form:
    return _Form(None, "a b", lambda a, b: scalar.binary(op, a, b))


_FORMS = {
    "IRModule": _Form(IRModule, "functions type_definitions attrs"),
    "GlobalVar": _Form(forms.GlobalVar, "name_hint"),
    "relay.Id": _Form(_Id, "name_hint", str),
    "relay.Var": _Form(forms.Var, "vid type_annotation span"),
    "relay.Constant": _Form(forms.Constant, "data= span"),
    "relay.Call": _Form(forms.Call, "op args attrs type_args span"),
    "relay.Tuple": _Form(forms.Tuple, "fields span"),
    "relay.TupleGetItem": _Form(
        forms.TupleGetItem, "tuple_value index= span", lambda x, n, _: stored_field(x, int(n))
    ),
    "relay.Function": _Form(forms.Function, "params body ret_type type_params attrs span"),
    "relay.Let": _Form(forms.Let, "var value body span"),
    "relay.If": _Form(forms.If, "cond true_branch false_branch span"),
    "relay.RefCreate": _Form(forms.RefCreate, "value span"),
    "relay.RefRead": _Form(forms.RefRead, "ref span"),
    "relay.RefWrite": _Form(forms.RefWrite, "ref value span"),
    "relay.Match": _Form(
        adt.Match, "data clauses complete= span", lambda x, c, n, s: adt.Match(x, c, n == "1", s)
    ),
    "relay.Clause": _Form(adt.Clause, "lhs rhs"),
    "relay.PatternWildcard": _Form(adt.PatternWildcard, ""),
    "relay.PatternVar": _Form(adt.PatternVar, "var"),
    "relay.PatternTuple": _Form(adt.PatternTuple, "patterns"),
    "relay.PatternConstructor": _Form(adt.PatternConstructor, "constructor patterns"),
    "relay.Constructor": _Form(
        adt.Constructor, "name_hint inputs belong_to tag= _checked_type_", _constructor
    ),
    "relay.TypeData": _Form(adt.TypeData, "header type_vars constructors"),
    "relay.TensorType": _Form(types.TensorType, "shape dtype="),
    "relay.RefType": _Form(types.RefType, "value"),
    "TupleType": _Form(types.TupleType, "fields"),
    "FuncType": _Form(types.FuncType, "arg_types ret_type type_params"),
    "TypeCall": _Form(types.TypeCall, "func args"),
    "TypeVar": _Form(types.TypeVar, "name_hint"),
    "GlobalTypeVar": _Form(types.GlobalTypeVar, "name_hint"),
    "IncompleteType": _Form(types.IncompleteType, ""),
    "DictAttrs": _Form(Attrs, "__dict__"),
    "Span": _Form(Span, "source_name origin= line= end_line= column= end_column=", _span),
    "IntImm": _Form(scalar.Const, "dtype= value=", _number),
    "FloatImm": _Form(None, "dtype= value=", _number),
    "tir.Any": _Form(types.Any, ""),
    "tir.Var": _Form(None, "name", _size),
    "tir.SizeVar": _Form(None, "name", _size),
    "tir.Cast": _Form(None, "value dtype=", lambda x, dtype: scalar.cast(x, dtype_name(dtype))),
    **{
        f"tir.{name}": _formula(name.lower())
        for name in ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max")
    },
    # What TVM has no node for.
    "tvm_relay.Var": _Form(
        scalar.Var,
        "name= dtype= is_size= serial=",
        lambda name, dtype, is_size, _: scalar.Var(name, dtype, is_size=is_size == "1"),
    ),
    "tvm_relay.Apply": _Form(
        scalar.Apply,
        "op= args dtype= detail",
        lambda op, args, dtype, detail: scalar.apply(op, tuple(args), dtype, 1, detail),
    ),
    "tvm_relay.Guard": _Form(
        Guard, "condition expected= got= sizes", lambda c, a, b, n: Guard(c, a, b, tuple(n))
    ),
    "tvm_relay.Command": _Form(
        Command, "action= args declared attrs span", lambda x, *rest: Command(Action(x), *rest)
    ),
}
# Whatever reads these recurses, and goes through a shared one at each use.
_NESTED = ("Array", "Map", "DictAttrs", "relay.PatternTuple", "relay.PatternConstructor")
_KEYS = {form.kind: key for key, form in _FORMS.items()}
# What a field may hold. One that is in a list is itself a list of such nodes.
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("name_hint", "name", "vid"), str),
    **dict.fromkeys(("type_annotation", "ret_type", "_checked_type_"), types.Type | None),
    **{
        name: [types.Type]
        for name in ("type_params", "type_args", "type_vars", "arg_types", "inputs")
    },
    **dict.fromkeys(("header", "belong_to", "func"), types.GlobalTypeVar),
    **{"span": Span | None, "source_name": SourceName, "attrs": Attrs | None, "__dict__": dict},
    **{"var": forms.Var, "params": [forms.Var], "op": forms.Expr | registry.Op, "rhs": forms.Expr},
    **{"lhs": adt.Pattern, "patterns": [adt.Pattern], "clauses": [adt.Clause]},
    **{"constructor": adt.Constructor, "constructors": [adt.Constructor], "declared": types.Type},
    **{"keys": [str]},
    **{
        "TupleType.fields": [types.Type],
        "TypeCall.args": [types.Type],
        "FuncType.ret_type": types.Type,
    },
    **{
        "relay.RefType.value": types.Type,
        "functions": [forms.Function],
        "type_definitions": [adt.TypeData],
    },
}
_GETTERS: dict[str, Callable[[Any], Any]] = {
    "vid": lambda var: _Id(var.name_hint),
    "_checked_type_": lambda constructor: constructor.known_type,
    "__dict__": dict,
    "action": lambda command: command.action.value,
}
_NAMED: dict[str, Callable[[str], Any]] = {
    **{"runtime.String": str, "SourceName": SourceName, "Op": registry.get},
    **{"runtime.BoxInt": int, "runtime.BoxFloat": float.fromhex, "runtime.BoxBool": "true".__eq__},
}


class _Writer:
    def __init__(self) -> None:
        self.items: list[Any] = [None]
        self.positions = {id(None): 0}
        self.tensors: list[str] = []

    def position(self, item: Any) -> int:
        if id(item) not in self.positions:
            self.positions[id(item)] = len(self.items)
            self.items.append(item)
        return self.positions[id(item)]

    def _field(self, item: Any, field: str) -> str:
        name = field.rstrip("=")
        if field == "data=":
            self.tensors.append(base64.b64encode(tensor_record(item.array)).decode())
            return str(len(self.tensors) - 1)
        value = _GETTERS[name](item) if name in _GETTERS else getattr(item, name)
        if name == field:
            return str(self.position(value))
        return str(int(value) if isinstance(value, bool) else value)

    def node(self, item: Any) -> dict[str, Any]:
        match item:
            case None:
                return {"type_key": ""}
            case str():
                return {"type_key": "runtime.String", "repr_str": item}
            case registry.Op() | SourceName():
                key = "Op" if isinstance(item, registry.Op) else "SourceName"
                return {"type_key": key, "repr_str": item.name}
            case list() | tuple():
                return {"type_key": "Array", "data": list(map(self.position, item))}
            case dict() if all(isinstance(key, str) for key in item):
                data = list(map(self.position, item.values()))
                return {"type_key": "Map", "keys": list(item), "data": data}
            case dict():
                data = [self.position(part) for pair in item.items() for part in pair]
                return {"type_key": "Map", "data": data}
            case float():
                item = scalar.const(item, "float64")
            case int():
                kind = "bool" if isinstance(item, bool) else "int64" if item < 2**63 else "uint64"
                item = scalar.const(item, kind)
            case NDArray() | np.ndarray():
                item = forms.Constant(item)
        if not (known := next(filter(None, map(_KEYS.get, type(item).__mro__)), None)):
            raise UnsupportedError(f"a {type(item).__name__} cannot be saved")
        fields = {
            name.rstrip("="): self._field(item, name) for name in _FORMS[known].fields.split()
        }
        is_float = known == "IntImm" and scalar.is_float(item.dtype)
        return {"type_key": "FloatImm" if is_float else known, "attrs": fields}


def save_json(node: Any) -> str:
    """A module, an expression or a type, or lists and dictionaries of those."""
    writer = _Writer()
    root = writer.position(node)
    nodes = ",\n".join(f"    {json.dumps(writer.node(item))}" for item in writer.items)
    versions = json.dumps({"tvm_version": "0.19.0", VERSION_KEY: str(VERSION)})
    fields = {"root": root, "nodes": f"[\n{nodes}\n  ]", "b64ndarrays": json.dumps(writer.tensors)}
    lines = [f'  "{name}": {text}' for name, text in {**fields, "attrs": versions}.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


def _check(key: str, field: str, value: Any) -> None:
    kind = _KINDS.get(f"{key}.{field}", _KINDS.get(field, str if "=" in field else object))
    if field == "__dict__":
        _check(key, "keys", list(value))
    items = (
        [value]
        if not isinstance(kind, list)
        else value.values()
        if isinstance(value, dict)
        else value
    )
    for item in items:
        if not isinstance(item, kind[0] if isinstance(kind, list) else kind):
            raise ModelError(
                f"the graph is damaged: {field} of a {key} holds a {type(item).__name__}"
            )


class _Reader:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self.nodes, self.tensors = dict(enumerate(document["nodes"])), document["b64ndarrays"]
        self.made: dict[int, Any] = {0: None}
        self.extents: dict[int, tuple[int, int]] = {}  # The nesting and the items of each list.

    def read(self, root: int) -> Any:
        # Formulas list their terms by the age of the variables, so those are made in that order.
        sizes = [n for n, node in self.nodes.items() if node["type_key"] == "tvm_relay.Var"]
        sizes.sort(key=lambda n: int(self.nodes[n]["attrs"]["serial"]))
        for position in dependency_order([*sizes, root], self._parts, self.made.__contains__):
            if self.nodes[position]["type_key"] in _NESTED:
                self._measure(position)
            self.made[position] = bounded(self._make(self.nodes[position]))
        return self.made[root]

    def _measure(self, position: int) -> None:
        inner = [self.extents.get(part, (0, 1)) for part in self._parts(position)]
        is_list = "data" in self.nodes[position]
        nesting = is_list + max((depth for depth, _ in inner), default=0)
        items = 1 + sum(count for _, count in inner)
        if nesting > types.MAX_NESTING or items > MAX_ITEMS:
            raise ModelError(
                f"lists and patterns nest at most {types.MAX_NESTING} deep, "
                f"and hold at most {MAX_ITEMS} items"
            )
        self.extents[position] = nesting, items

    def _class_attributes(self, node: Mapping[str, Any]) -> tuple[Any, Mapping[str, str]] | None:
        """The operator and the fields, if TVM wrote this call of an operator."""
        if node["type_key"] != "relay.Call":
            return None
        callee, fields = (self.nodes[int(node["attrs"][name])] for name in ("op", "attrs"))
        if callee["type_key"] != "Op" or fields["type_key"] == "DictAttrs":
            return None
        return registry.get(callee["repr_str"]), fields.get("attrs", {})

    def _parts(self, position: int) -> list[int]:
        node = self.nodes[position]
        if found := self._class_attributes(node):
            op, fields = found
            texts = [text for name, text in fields.items() if is_reference(op, name, text)]
            return list(map(int, [node["attrs"]["args"], node["attrs"]["span"], *texts]))
        if form := _FORMS.get(node["type_key"]):
            names = [name for name in form.fields.split() if "=" not in name]
            return [int(node["attrs"].get(name, 0)) for name in names]
        return list(node.get("data", ()))

    def _make(self, node: Mapping[str, Any]) -> Any:
        key, fields = node["type_key"], node.get("attrs", {})
        if found := self._class_attributes(node):
            op, texts = found
            values = {
                name: self.made[int(text)]
                if is_reference(op, name, text)
                else attribute_in_place(op, name, text)
                for name, text in texts.items()
            }
            _check(key, "span", span := self.made[int(fields["span"])])
            with forms.spanning(span):
                return stored_call(op, self.made[int(fields["args"])], values)
        if key in _NAMED:
            encoded = node.get("repr_b64")
            text = node.get("repr_str", base64.b64decode(encoded or "").decode())
            _check(key, "repr_str=", text)
            return _NAMED[key](text)
        if key in ("Array", "Map"):
            data = [self.made[position] for position in node.get("data", ())]
            if key == "Array":
                return data
            keys, entries = (node["keys"], data) if "keys" in node else (data[::2], data[1::2])
            _check(key, "keys", node.get("keys", []))
            return dict(zip(keys, entries, strict=True))
        if key not in _FORMS:
            raise UnsupportedError(f"a saved {key} cannot be read")
        form = _FORMS[key]
        parts = [
            fields.get(name[:-1], "") if "=" in name else self.made[int(fields.get(name, 0))]
            for name in form.fields.split()
        ]
        for name, part in zip(form.fields.split(), parts, strict=True):
            _check(key, name, part)
        if key == "relay.Constant":
            parts[0] = read_tensor(Cursor(base64.b64decode(self.tensors[int(parts[0])])))
        with forms.spanning(self.made[int(fields["span"])] if "span" in form.fields else None):
            return (form.make or form.kind)(*parts)


def load_json(json_str: str | bytes) -> Any:
    """What `save_json` wrote, here or in TVM 0.19."""
    try:
        document = json.loads(json_str)
        version = int(document.get("attrs", {}).get(VERSION_KEY, VERSION))
        if version > VERSION:
            raise ModelError(f"the JSON has version {version}; this release reads up to {VERSION}")
        return _Reader({"b64ndarrays": [], **document}).read(document["root"])
    except TVMError:
        raise
    except MISFITS as error:
        raise ModelError(f"not a saved graph, or a damaged one ({reason(error)})") from None


register_func("node.SaveJSON", save_json)
register_func("node.LoadJSON", load_json)

"""A traced or scripted module in, a Relay module out.

The graph is interpreted. Whatever does not depend on the inputs is worked out now, as in Python,
and the rest becomes Relay.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from enum import Enum
from functools import partial
from typing import Any

import torch

from tvm.error import InputError, ModelError, OpNotImplemented, ShapeError, UnsupportedError
from tvm.ir.base import SourceName, Span
from tvm.ir.module import IRModule
from tvm.ir.type import scalar_type
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch import control, script_builtins
from tvm.relay.frontend.pytorch.aten.quantization import rounded
from tvm.relay.frontend.pytorch.aten.resize import interpolate
from tvm.relay.frontend.pytorch.containers import Chain, Dict, List, Maybe, Object
from tvm.relay.frontend.pytorch.context import Cell, Unknown, refined, usable
from tvm.relay.frontend.pytorch.decomposition import (
    find_decomposition,
    functional_variant,
    in_dispatcher,
)
from tvm.relay.frontend.pytorch.dispatch import Dispatcher
from tvm.relay.frontend.pytorch.interface import (
    STATEFUL,
    Interface,
    checked_infos,
    described_type,
    has_type,
    type_name,
)
from tvm.relay.frontend.pytorch.merging import UNDEFINED, is_same
from tvm.relay.frontend.pytorch.numbers import (
    Number,
    apply,
    check,
    choose,
    converted,
    fixed,
    kind_of,
    number,
)
from tvm.relay.frontend.pytorch.operands import HOST, element_type
from tvm.relay.frontend.pytorch.registry import find_converter
from tvm.relay.frontend.pytorch.script_builtins import BUILTINS, QUESTIONS, plain, type_by_code
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor, leaves, mapped
from tvm.relay.semantics import blaming
from tvm.runtime.ndarray import NDArray

NUMBER_TYPES = {"IntType": "int64", "FloatType": "float64", "BoolType": "bool"}
MEMORY_FORMATS = (
    *(torch.contiguous_format, torch.preserve_format),
    *(torch.channels_last, torch.channels_last_3d),
)
ENUMERATIONS: dict[str, Callable[[int], Any]] = {
    "ScalarType": type_by_code,
    "MemoryFormat": MEMORY_FORMATS.__getitem__,
    "Layout": lambda code: torch.sparse_coo if code else torch.strided,
}


@functools.cache
def _overload(text: str) -> Any:
    """The operator that has this schema."""
    if not (match := re.match(r"(\w+)::(\w+)(?:\.(\w+))?\(", text)):
        return None
    packet = getattr(getattr(torch.ops, match[1]), match[2], None)
    return getattr(packet, match[3] or "default", None)


def _argument(declared: Any, value: Any) -> Any:
    """What the dispatcher takes for a value of TorchScript's."""
    kind = declared.real_type
    kind = kind.getElementType() if kind.kind() == "OptionalType" else kind
    if isinstance(value, Maybe):
        raise UnsupportedError(f"whether `{declared.name}` is None must be known at compile time")
    if isinstance(value, int) and (decode := ENUMERATIONS.get(kind.kind().removesuffix("Type"))):
        return decode(value)
    if isinstance(value, torch.device):
        return HOST
    return value.source if isinstance(value, Object) else plain(value)


def _module_path(node: Any) -> str:
    traced = node.scopeName().rpartition("/")[2].removeprefix("__module.")
    names = re.findall(r"(\w+)\(", node.getModuleHierarchy())
    return str(traced or ".".join(name for name in names if name != "UNKNOWN_INSTANCE"))


def _place(node: Any) -> str:
    frames = re.findall(r'File "(.*)", line (\d+)|^(\S+)\((\d+)\):', node.sourceRange(), re.M)
    lines = [":".join(filter(None, frame)) for frame in frames]
    own = [line for line in lines if not line.startswith(torch.__path__[0] + "/")]
    modules = [f"module {path}"] if (path := _module_path(node)) else []
    return ", ".join(modules + (own or lines)[:1]) or node.kind()


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _is_instance(value: Any, kind: Any) -> bool:
    match kind.kind():
        case "ListType" | "DictType" | "TupleType" as name:
            form = {"ListType": List, "DictType": Dict, "TupleType": tuple}[name]
            if name != "ListType" or not isinstance(value, List) or not value.get():
                return isinstance(value, form)
            return _is_instance(script_builtins.item(value, 0), kind.getElementType())
        case "AnyListType" | "AnyTupleType" as name:
            return isinstance(value, List if name == "AnyListType" else tuple)
        case "OptionalType":
            return value is None or _is_instance(value, kind.getElementType())
        case name if name in NUMBER_TYPES:
            return isinstance(value, Number | int | float) and kind_of(value) == NUMBER_TYPES[name]
    forms = {"TensorType": Tensor, "StringType": str, "NoneType": type(None), "ClassType": Object}
    if kind.kind() not in forms:
        raise UnsupportedError(f"isinstance is not supported for {kind}")
    return isinstance(value, forms[kind.kind()])


class _Interpreter:
    def __init__(self, dispatcher: Dispatcher, interface: Interface) -> None:
        self.dispatcher, self.interface = dispatcher, interface
        self.values: dict[int, Any] = {}

    def imported(self, value: Any, path: str) -> Any:
        """A constant of the graph, or an attribute of a module."""
        if isinstance(value, torch.Tensor):
            return self.interface.weight(path, value)
        if isinstance(value, list | tuple):
            items = tuple(self.imported(each, f"{path}.{n}") for n, each in enumerate(value))
            return List(items, is_old=True) if isinstance(value, list) else items
        if isinstance(value, dict):
            return Dict({k: self.imported(x, f"{path}.{k}") for k, x in value.items()}, is_old=True)
        is_plain = isinstance(value, int | float | complex | str | torch.device | Enum | None)
        return value if is_plain else Object(value, path)

    def input(self, name: str, info: Any, kind: Any, dtype: str) -> Any:
        """Each tensor in a list or a tuple is an input of its own: "x.0", "x.1" and so on."""
        if kind.kind() == "OptionalType":
            return None if info is None else self.input(name, info, kind.getElementType(), dtype)
        if kind.kind() in NUMBER_TYPES:
            return number(self.interface.input(name, scalar_type(NUMBER_TYPES[kind.kind()])))
        if kind.kind() == "DictType" and isinstance(info, Mapping):
            inner = kind.getValueType()
            return Dict({k: self.input(f"{name}.{k}", x, inner, dtype) for k, x in info.items()})
        if kind.kind() in ("ListType", "TupleType") and isinstance(info, list | tuple):
            if has_type(info):
                info, dtype = info[0], type_name(info[1])
            is_list = kind.kind() == "ListType"
            kinds = [kind.getElementType()] * len(info) if is_list else kind.elements()
            if len(kinds) == len(info):
                names = (f"{name}.{n}" for n in range(len(info)))
                items = tuple(map(partial(self.input, dtype=dtype), names, info, kinds))
                return List(items) if is_list else items
        if kind.kind() == "TensorType":
            traced = kind.dtype()
            is_default = traced is None or (traced.is_floating_point and dtype != "float32")
            if described := described_type(info, dtype if is_default else element_type(traced)):
                tensor = Tensor(Storage(self.interface.input(name, described), True, is_old=True))
                if described.is_static:
                    self.dispatcher.with_example(tensor, self.dispatcher.example_of(tensor))
                    self.dispatcher.forget_stand_ins()
                    tensor.place.storage.example = tensor.example
                return tensor
        raise InputError(f'input "{name}" has the type {kind}, which {info!r} does not describe')

    def run(self, block: Any, inputs: Sequence[Any] = ()) -> list[Any]:
        values = self.values
        values.update(zip((each.unique() for each in block.inputs()), inputs, strict=True))
        for node in block.nodes():
            args = [values[each.unique()] for each in node.inputs()]
            if node.kind() in ("prim::Constant", "prim::GetAttr"):
                results = self._convert(node, args)
            else:
                name = _module_path(node) or next((x.debugName() for x in node.outputs()), "")
                span = Span(SourceName(name), origin=node.kind())
                convert = partial(self._convert, node, args)
                example = partial(self._example, node, args)
                results = self.dispatcher.attempt(convert, span, partial(_place, node), example)
            results = (
                [results] if node.outputsSize() == 1 else results if node.outputsSize() else ()
            )
            values.update(zip((each.unique() for each in node.outputs()), results, strict=False))
        return [values[each.unique()] for each in block.outputs()]

    def _arguments(self, op: Any, args: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        given = [(a, _argument(a, x)) for a, x in zip(op._schema.arguments, args, strict=True)]
        positional = [x for a, x in given if not a.kwarg_only]
        return positional, {a.name: x for a, x in given if a.kwarg_only}

    def _example(self, node: Any, args: Sequence[Any]) -> Any:
        op = _overload(node.schema())
        with contextlib.suppress(RuntimeError):
            if op and in_dispatcher(op):
                return self.dispatcher.simulate(op, *self._arguments(op, args))
        return None

    def _convert(self, node: Any, args: Sequence[Any]) -> Any:
        kind = node.kind()
        namespace, _, name = kind.partition("::")
        if namespace in ("prim", "aten") and (method := getattr(self, f"_on_{name}", None)):
            if (result := method(node, *args)) is not NotImplemented:
                return result
        args, is_custom = list(map(usable, args)), kind in self.dispatcher.custom
        if kind in QUESTIONS and not is_custom:
            return QUESTIONS[kind](*args)
        if (op := _overload(node.schema())) and (is_custom or in_dispatcher(op)):
            return self._call(node, op, args)
        if kind in BUILTINS and (result := BUILTINS[kind](*args)) is not NotImplemented:
            wanted = node.outputsSize() == 1 and NUMBER_TYPES.get(node.output().type().kind())
            return converted(result, wanted) if wanted and result is not UNDEFINED else result
        given = mapped(plain, args)
        if op and not op._schema.is_mutable and not leaves(given, Tensor | Number | Object):
            return self.imported(op(*given), kind)  # Such as a function of strings.
        raise UnsupportedError(kind)

    def _call(self, node: Any, op: Any, args: Sequence[Any]) -> Any:
        def settled(value: Any) -> Any:
            """Symbols and made-up strides are of use only inside one decomposition."""
            if isinstance(value, Tensor) and value.example is not None:
                if is_made_up or not all(isinstance(n, int) for n in value.example.shape):
                    value.example = None
            return self.dispatcher.symbols.number(value)

        try:
            result = self.dispatcher.call(op, *self._arguments(op, args))
            is_made_up = self.dispatcher.has_stand_ins
        finally:
            self.dispatcher.forget_stand_ins()
        results = [result] if node.outputsSize() == 1 else result or ()
        results = [
            List(tuple(x)) if isinstance(x, list | tuple) else x for x in mapped(settled, results)
        ]
        return results[0] if node.outputsSize() == 1 else results

    def _on_Constant(self, node: Any) -> Any:
        if node.output().type().kind() == "FunctionType":
            return None
        return self.imported(node.output().toIValue(), f"constant_{node.output().debugName()}")

    def _on_Uninitialized(self, node: Any) -> Any:
        return UNDEFINED

    def _attribute(self, owner: Object, name: str) -> Cell:
        if name not in owner.attributes:
            source, value = owner.source, UNDEFINED
            if source is not None:
                is_module = isinstance(source, torch._C.ScriptModule)
                found = source.getattr(name) if is_module else getattr(source, name)
                value = self.imported(found, f"{owner.path}.{name}".lstrip("."))
            owner.attributes[name] = Cell(value, is_old=True)
        return owner.attributes[name]

    def _on_GetAttr(self, node: Any, owner: Object) -> Any:
        return self._attribute(usable(owner), node.s("name")).content

    def _on_SetAttr(self, node: Any, owner: Object, value: Any) -> None:
        """A module may not remember anything for its next call, except that it has warned."""
        name = node.s("name")
        if owner.source is not None and name in owner.attributes:
            old, new = (mapped(plain, x) for x in (owner.attributes[name].content, value))
            warns = isinstance(value, bool) and node.owningBlock().findNode("aten::warn")
            if not warns and not is_same(tuple(leaves(old)), tuple(leaves(new))):
                raise UnsupportedError(STATEFUL.format(f"{owner.path}.{name}".lstrip(".")))
        self._attribute(owner, name).set(value)

    def _on_CreateObject(self, node: Any) -> Object:
        return Object(None, "")

    def _on_CallMethod(self, node: Any, owner: Object, *args: Any) -> Any:
        if not isinstance(owner.source, torch._C.ScriptModule):
            return self.imported(getattr(owner.source, node.s("name"))(*args), owner.path)
        graph = owner.source._get_method(node.s("name")).inlined_graph
        return _Interpreter(self.dispatcher, self.interface).run(graph, [owner, *args])[0]

    def _on_ModuleContainerIndex(self, node: Any, owner: Object, key: Any) -> Any:
        return self._attribute(owner, str(fixed(key, "the choice of a module"))).content

    def _on_Enter(self, node: Any, *_: Any) -> None:
        """Of the context managers, only those of gradients change nothing."""
        if not re.search(r"grad_mode|profiler", str(node.inputsAt(0).type())):
            raise UnsupportedError(f"`with {node.inputsAt(0).type()}` is not supported")

    _on_Exit = _on_Enter

    def _on_EnumValue(self, node: Any, member: Enum) -> Any:
        return member.value

    def _on_ListConstruct(self, node: Any, *items: Any) -> List:
        return List(items)

    def _on_TupleConstruct(self, node: Any, *items: Any) -> tuple[Any, ...]:
        return items

    def _on_DictConstruct(self, node: Any, *items: Any) -> Dict:
        return Dict(dict(zip(fixed(items[::2], "a key"), items[1::2], strict=True)))

    def _on_ListUnpack(self, node: Any, values: Any) -> Any:
        count = node.outputsSize()
        if values is UNDEFINED:
            return values if count == 1 else [values] * count
        length = (
            len(values) if isinstance(usable(values), tuple) else script_builtins.length(values)
        )
        check(apply("equal", length, count), ShapeError(f"{count} values to unpack", str(length)))
        items = [script_builtins.item(values, n) for n in range(count)]
        return items[0] if count == 1 else items

    _on_TupleUnpack = _on_ListUnpack

    def _on_ConstantChunk(self, node: Any, x: Tensor) -> Any:
        return self._call(node, torch.ops.aten.chunk.default, [x, node.i("chunks"), node.i("dim")])

    def _on_isinstance(self, node: Any, value: Any) -> Any:
        def answer(each: Any) -> bool:
            return any(_is_instance(usable(each), kind) for kind in node.tys("types"))

        if isinstance(value, Maybe):
            return choose(value.is_present, answer(value.value), answer(None))
        return answer(value)

    def _on_RaiseException(self, node: Any, message: Any, *_: Any) -> None:
        raise ShapeError("inputs that the model accepts", f"its error: {message}", _place(node))

    def _on_cat(self, node: Any, values: Any, dim: Any, *out: Any) -> Any:
        if out or not isinstance(chain := usable(values).get(), Chain):
            return NotImplemented
        return Tensor(Storage(chain.joined(fixed(dim, "an axis"), node.kind() == "aten::stack")))

    _on_stack = _on_concat = _on_cat

    def _on___interpolate(self, node: Any, x: Tensor, *args: Any) -> Tensor:
        if x.quantization:
            return rounded(interpolate(x.expr, *map(plain, args)), x.quantization)
        return Tensor(Storage(refined(interpolate(x.expr, *map(plain, args)))))

    def _on_If(self, node: Any, condition: Any) -> Any:
        paths = (partial(self.run, block) for block in node.blocks())
        results = control.branch(usable(condition), *paths)
        return results[0] if node.outputsSize() == 1 else results

    def _on_Loop(self, node: Any, count: Any, starts: Any, *initial: Any) -> Any:
        (body,) = node.blocks()

        def trip(index: Any, values: Sequence[Any]) -> Any:
            again, *following = self.run(body, [index, *values])
            return usable(again), following

        def invariants() -> list[Expr]:
            inner = {
                x.unique() for each in (*_nodes(body), body.paramNode()) for x in each.outputs()
            }
            inner |= {x.unique() for n in _nodes(body) for b in n.blocks() for x in b.inputs()}
            used = dict.fromkeys(x.unique() for each in _nodes(body) for x in each.inputs())
            return [x for key in used if key not in inner for x in _exprs(self.values[key])]

        given = trip, usable(count), usable(starts), initial, invariants
        results = control.loop(*given, self.dispatcher.tentatively)
        return results[0] if node.outputsSize() == 1 else results

    def list_unsupported(self, graph: Any) -> None:
        """Those that conversion did not reach, because it had to stop at another."""
        handled = {*BUILTINS, *QUESTIONS, *self.dispatcher.custom}
        for node in graph.nodes():  # Those in branches may never be needed.
            kind, op = node.kind(), _overload(node.schema())
            if kind in handled or kind.startswith("prim::"):
                continue
            if op and in_dispatcher(op) and op._schema.is_mutable:
                op = functional_variant(op) or op
            if not op or (
                in_dispatcher(op) and not find_converter(op._schema) and not find_decomposition(op)
            ):
                self.dispatcher.refusals.setdefault(kind, {})[_place(node)] = None


def _exprs(value: Any) -> list[Expr]:
    """The expressions in a value, as far as they can be read."""
    match value:
        case Cell():
            return _exprs(value.content)
        case Tensor():
            return [] if isinstance(value.place.storage.content, Unknown) else [value.expr]
        case Number() | Chain():
            return [value.expr]
        case tuple() | dict():
            return [expr for each in leaves(value) for expr in _exprs(each)]
    return []


def import_script(
    script: Any,
    infos: Any,
    custom: Mapping[str, Callable[..., Any]],
    default_dtype: str,
    has_plain_names: bool,
) -> tuple[IRModule, dict[str, NDArray]]:
    is_module = isinstance(script, torch.jit.ScriptModule)
    if is_module and not script._c._has_method("forward"):
        raise ModelError("the TorchScript module has no method named forward")
    graph, dispatcher = script.inlined_graph, Dispatcher(custom)
    interface = Interface(dispatcher, has_plain_names)
    interpreter, params = _Interpreter(dispatcher, interface), list(graph.inputs())[is_module:]
    declared = (script.forward if is_module else script).schema.arguments[is_module:]
    needed = sum(not each.has_default_value() for each in declared)
    count = min(max(len(infos), needed), len(params)) if isinstance(infos, Sized) else needed
    with dispatcher.converting():
        inputs: list[Any] = [Object(script._c, "")] if is_module else []
        for param, (name, info) in zip(params, checked_infos(infos, count), strict=False):
            with blaming(f'input "{name}"'):
                inputs.append(interpreter.input(name, info, param.type(), type_name(default_dtype)))
        inputs += [interpreter.imported(each.default_value, each.name) for each in declared[count:]]
        try:
            results = interpreter.run(graph, inputs)
        except OpNotImplemented:
            interpreter.list_unsupported(graph)
            raise
        main = interface.function(results[0] if len(results) == 1 else results)
    return interface.module(main)

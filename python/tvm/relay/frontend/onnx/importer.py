"""An ONNX model in, a Relay module out."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from tvm.error import InputError, ModelError, OpNotImplemented, ShapeError, TVMError
from tvm.ir import type as types
from tvm.ir.base import SourceName, Span
from tvm.ir.module import IRModule
from tvm.ir.scalar import is_float
from tvm.ir.type import TensorType
from tvm.relay.expr import Constant, Expr, Function, Tuple, Var, spanning
from tvm.relay.frontend.common import refined
from tvm.relay.frontend.onnx.control import Subgraph
from tvm.relay.frontend.onnx.functions import defining_schema, expanded
from tvm.relay.frontend.onnx.loading import (
    all_nodes,
    attribute_value,
    in_order,
    initializers,
    load,
    subgraphs,
)
from tvm.relay.frontend.onnx.operands import element_type
from tvm.relay.frontend.onnx.registry import find_converter, operator_name
from tvm.relay.frontend.onnx.sequences import TAKE_OPTIONALS, declared_type
from tvm.relay.semantics import blaming
from tvm.relay.sequences import AnyRank, present
from tvm.relay.transform.shapes import DynamicToStatic, ShapeAnalysis
from tvm.runtime.dtype import dtype_name
from tvm.runtime.ndarray import NDArray


def _input_type(
    info: onnx.ValueInfoProto,
    shape: Sequence[Any] | None,
    dtype: str | None,
    float_type: str | None,
    tensor: onnx.TypeProto,
) -> types.Type:
    """Dimension names are only hints: real files give one name to different sizes."""
    declared = tensor.tensor_type
    dtype = dtype or element_type(declared.elem_type)
    dtype = float_type if float_type and is_float(dtype) else dtype
    if shape is None:
        if not declared.HasField("shape") and not info.type.HasField("tensor_type"):
            return AnyRank(types.scalar_type(dtype))
        if not declared.HasField("shape"):
            raise InputError(f'input "{info.name}" has no shape in the file: give it one')
        dims = declared.shape.dim
        shape = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in dims
        ]
    elif declared.HasField("shape") and len(shape) != len(declared.shape.dim):
        raise ShapeError(f"{len(declared.shape.dim)} axes", f"shape {list(shape)}")
    sizes = [
        types.Any() if size is None or (isinstance(size, int | np.integer) and size == -1) else size
        for size in shape
    ]
    return TensorType(sizes, dtype)


def _checked_shapes(shapes: Any) -> Mapping[str, Sequence[Any]]:
    if not isinstance(shapes, Mapping):
        raise InputError(f'shape must be a dict such as {{"x": (1, 3)}}, not {shapes!r}')
    for name, shape in shapes.items():
        is_list = isinstance(shape, Collection)
        if shape is not None and (not is_list or any(isinstance(n, Collection) for n in shape)):
            raise InputError(
                f'the shape of "{name}" must be a list of sizes, with -1 for an unknown one'
            )
    return shapes


def _require_converters(nodes: Sequence[onnx.NodeProto], opset: int) -> None:
    missing = {
        operator_name(node)
        for node in all_nodes(nodes)
        if not find_converter(operator_name(node), opset) and not defining_schema(node, opset)
    }
    if missing:
        raise OpNotImplemented(
            f"unsupported ONNX operators at opset {opset}: {', '.join(sorted(missing))}"
        )


def _static_names(nodes: Sequence[onnx.NodeProto], opset: int) -> set[str]:
    """The values that sizes, axes and the like are computed from."""
    names: set[str] = set()
    for node in reversed(nodes):
        if convert := find_converter(operator_name(node), opset):
            names.update(node.input[n] for n in convert.static_inputs if n < len(node.input))
        for graph in subgraphs(node):
            names |= _static_names(in_order(graph.node), opset)
        is_needed = not names.isdisjoint(filter(None, node.output))
        if is_needed and node.op_type not in ("Shape", "Size"):
            names.update(node.input)
    return names


def _output_count(node: onnx.NodeProto) -> int:
    """Up to the last that has a name. A part of a split takes its share even without one."""
    if node.op_type == "Split":
        return len(node.output)
    return max((position + 1 for position, name in enumerate(node.output) if name), default=0)


class _GraphConverter:
    def __init__(self, opset: int, outer: _GraphConverter | None = None) -> None:
        self.opset, self.outer = opset, outer
        self.analysis: ShapeAnalysis = outer.analysis if outer else ShapeAnalysis()
        self.values: dict[str, Expr] = {}
        self.captured: list[Expr] = []  # The values of outer graphs that this one uses.

    def value(self, name: str, user: object) -> Expr:
        if name not in self.values:
            if not self.outer:
                raise ModelError(f'{user} needs "{name}", which nothing before it defines')
            self.values[name] = self.outer.value(name, user)
            self.captured.append(self.values[name])
        return self.values[name]

    def outputs(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> list[Expr]:
        for node in nodes:
            self.convert(node)
        return [self.value(info.name, "the graph's output") for info in outputs]

    def _subgraph(self, graph: onnx.GraphProto) -> Subgraph:
        weights = {name: Constant(array) for name, array in initializers(graph).items()}

        def convert(inputs: Mapping[str, Expr]) -> tuple[list[Expr], list[Expr]]:
            inner = _GraphConverter(self.opset, self)
            inner.values = {**weights, **inputs}
            return inner.outputs(in_order(graph.node), graph.output), inner.captured

        inputs = [info for info in graph.input if info.name not in weights]
        return Subgraph(inputs, graph.output, convert)

    def convert(self, node: onnx.NodeProto) -> None:
        origin = f"ONNX {node.op_type}, opset {self.opset}"
        span = Span(SourceName(node.name or next(iter(node.output), "")), origin=origin)
        inputs = [self.value(name, span) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = _output_count(node)
        convert = find_converter(operator_name(node), self.opset)
        try:
            with spanning(span), blaming(str(span)):
                if node.op_type not in TAKE_OPTIONALS:
                    inputs = [None if value is None else present(value) for value in inputs]
                if not convert:
                    return self._expand(node, inputs)
                attributes = {
                    each.name: self._subgraph(each.g)
                    if each.HasField("g")
                    else attribute_value(each)
                    for each in node.attribute
                }
                results = convert(inputs, attributes, outputs, self.analysis)
                for name, result in zip(node.output, results, strict=False):
                    if name:
                        self.values[name] = refined(result, self.analysis)
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            if isinstance(error, TVMError) and not isinstance(error, ModelError):
                raise
            raise ModelError(f"{span} is not valid: {error}") from error

    def _expand(self, node: onnx.NodeProto, inputs: Sequence[Expr | None]) -> None:
        """Convert the body of an operator's function, in a scope of its own."""
        inner = copy.copy(self)
        body, inner.opset = expanded(node, inputs, self.opset)
        inner.values = dict(self.values)
        _require_converters(body, inner.opset)
        for each in body:
            inner.convert(each)
        self.values.update(
            {name: inner.value(name, "its function") for name in node.output if name}
        )


def from_onnx(
    model: onnx.ModelProto | str | os.PathLike[str],
    shape: Mapping[str, Sequence[Any]] | None = None,
    dtype: str | Mapping[str, str] | None = None,
    opset: int | None = None,
    freeze_params: bool = True,
) -> tuple[IRModule, dict[str, NDArray]]:
    """Import a model, or the file at a path.

    `shape` and `dtype` override the file's input types, by name; a lone `dtype` applies to each
    floating-point input. Sizes that stay unknown become `Any`. With `freeze_params`, initializers
    become constants and the returned dict is empty; without it, they are parameters of `main`,
    except those that give sizes or axes.
    """
    graph = load(model, opset)
    opset, weights = graph.opset, graph.weights
    _require_converters(graph.nodes, opset)

    inputs = {info.name: info for info in graph.inputs if info.name not in weights}
    shapes, dtypes = _checked_shapes(shape or {}), dtype if isinstance(dtype, Mapping) else {}
    for name in (*shapes, *dtypes):
        if name not in inputs and name not in weights:
            listed = ", ".join(f'"{each}"' for each in inputs)
            raise InputError(f'unknown input "{name}"; the inputs are: {listed}')

    converter, params = _GraphConverter(opset), []
    float_type = None if not dtype or isinstance(dtype, Mapping) else dtype_name(dtype)
    for name, info in inputs.items():
        with blaming(f'input "{name}"'):
            of_tensor = partial(_input_type, info, shapes.get(name), dtypes.get(name), float_type)
            params.append(Var(name, declared_type(info.type, of_tensor)))
    frozen = weights if freeze_params else _static_names(graph.nodes, opset)
    free = {name: array for name, array in weights.items() if name not in frozen}
    params += [Var(name, TensorType(array.shape, array.dtype)) for name, array in free.items()]
    converter.values = {name: Constant(array) for name, array in weights.items()}
    converter.values.update({param.name_hint: param for param in params})
    results = converter.outputs(graph.nodes, graph.outputs)
    mod = IRModule({"main": Function(params, results[0] if len(results) == 1 else Tuple(results))})
    return DynamicToStatic()(mod), {name: NDArray(array.copy()) for name, array in free.items()}

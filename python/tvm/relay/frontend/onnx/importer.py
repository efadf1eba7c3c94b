"""An ONNX model in, a Relay module out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tvm.error import (
    InputError,
    ModelError,
    OpNotImplemented,
    ShapeError,
    TVMError,
    UnsupportedError,
)
from tvm.ir import type as types
from tvm.ir.base import SourceName, Span
from tvm.ir.module import IRModule
from tvm.ir.type import TensorType
from tvm.relay.expr import Constant, Expr, Function, Tuple, Var, spanning
from tvm.relay.frontend.onnx.registry import element_type, find_converter
from tvm.relay.semantics import blaming
from tvm.relay.transform.shapes import DynamicToStatic, ShapeAnalysis
from tvm.runtime.ndarray import NDArray

STANDARD_DOMAINS = ("", "ai.onnx")


def _array(tensor: onnx.TensorProto) -> np.ndarray:
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(
            f'the data of "{tensor.name}" is in another file: pass the model\'s path instead'
        )
    element_type(tensor.data_type)
    return onnx.numpy_helper.to_array(tensor)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode() if isinstance(value, bytes) else value


def _input_type(
    info: onnx.ValueInfoProto, shape: Sequence[Any] | None, dtype: str | None
) -> TensorType:
    """Dimension names are only hints: real files give one name to different sizes."""
    if not info.type.HasField("tensor_type"):
        raise UnsupportedError("an input must be a tensor")
    declared = info.type.tensor_type
    if shape is None:
        if not declared.HasField("shape"):
            raise InputError(f'input "{info.name}" has no shape in the file: give it one')
        is_fixed = [dim.HasField("dim_value") and dim.dim_value >= 0 for dim in declared.shape.dim]
        shape = [
            dim.dim_value if ok else None
            for dim, ok in zip(declared.shape.dim, is_fixed, strict=True)
        ]
    elif declared.HasField("shape") and len(shape) != len(declared.shape.dim):
        raise ShapeError(f"{len(declared.shape.dim)} axes", f"shape {list(shape)}")
    sizes = [
        types.Any() if size is None or (isinstance(size, int | np.integer) and size == -1) else size
        for size in shape
    ]
    return TensorType(sizes, dtype or element_type(declared.elem_type))


def _require_converters(graph: onnx.GraphProto, opset: int) -> None:
    missing = Counter(
        node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in graph.node
        if node.domain not in STANDARD_DOMAINS or not find_converter(node.op_type, opset)
    )
    if missing:
        raise OpNotImplemented(
            f"unsupported ONNX operators at opset {opset}: {', '.join(sorted(missing))}"
        )


class _GraphConverter:
    def __init__(self, opset: int) -> None:
        self.opset, self.analysis = opset, ShapeAnalysis()
        self.values: dict[str, Expr] = {}

    def value(self, name: str, user: object) -> Expr:
        if name not in self.values:
            raise ModelError(f'{user} needs "{name}", which nothing before it defines')
        return self.values[name]

    def convert(self, node: onnx.NodeProto) -> None:
        origin = f"ONNX {node.op_type}, opset {self.opset}"
        span = Span(SourceName(node.name or next(iter(node.output), "")), origin=origin)
        inputs = [self.value(name, span) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = max(
            (position + 1 for position, name in enumerate(node.output) if name), default=0
        )
        convert = find_converter(node.op_type, self.opset)
        assert convert
        try:
            with spanning(span), blaming(str(span)):
                results = convert(inputs, {a.name: _attribute(a) for a in node.attribute}, outputs)
                self.values.update(
                    {
                        name: self._refined(x)
                        for name, x in zip(node.output, results, strict=False)
                        if name
                    }
                )
        except (TypeError, ValueError, IndexError) as error:
            if isinstance(error, TVMError) and not isinstance(error, ModelError):
                raise
            raise ModelError(f"{span} is not valid: {error}") from error

    def _refined(self, expr: Expr) -> Expr:
        """Give later converters the constants and fixed sizes that shape analysis can see."""
        resolved = self.analysis.resolve(expr)
        if isinstance(resolved, Constant):
            return resolved
        if any(isinstance(size, types.Any) for size in expr.shape):
            sizes = [
                new if isinstance(new, int) else old
                for old, new in zip(expr.shape, resolved.shape, strict=True)
            ]
            expr.known_type = TensorType(sizes, expr.dtype)
        return expr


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
    become constants and the returned dict is empty; without it, they are parameters of `main`.
    """
    proto = (
        model
        if isinstance(model, onnx.ModelProto)
        else onnx.load(os.fspath(model), format="protobuf")
    )
    graph = proto.graph
    opset = opset or max(
        (each.version for each in proto.opset_import if each.domain in STANDARD_DOMAINS), default=1
    )
    if not graph.output:
        raise ModelError("the ONNX model has no outputs")
    if opset > onnx.defs.onnx_opset_version():
        raise UnsupportedError(
            f"opset {opset} is newer than the installed onnx package's {onnx.defs.onnx_opset_version()}"
        )
    _require_converters(graph, opset)

    weights = {}
    for tensor in graph.initializer:
        with blaming(f'initializer "{tensor.name}"'):
            weights[tensor.name] = _array(tensor)
    inputs = {info.name: info for info in graph.input if info.name not in weights}
    shapes, dtypes = shape or {}, dtype if isinstance(dtype, Mapping) else {}
    for name in (*shapes, *dtypes):
        if name not in inputs and name not in weights:
            listed = ", ".join(f'"{each}"' for each in inputs)
            raise InputError(f'unknown input "{name}"; the inputs are: {listed}')

    converter, params = _GraphConverter(opset), []
    for name, info in inputs.items():
        with blaming(f'input "{name}"'):
            kind = _input_type(info, shapes.get(name), dtypes.get(name))
        is_overridden = isinstance(dtype, str) and kind.dtype.startswith("float")
        params.append(Var(name, TensorType(kind.shape, dtype) if is_overridden else kind))
    if not freeze_params:
        params += [
            Var(name, TensorType(array.shape, array.dtype)) for name, array in weights.items()
        ]
    converter.values = {name: Constant(array) for name, array in weights.items()}
    converter.values.update({param.name_hint: param for param in params})
    for node in graph.node:
        converter.convert(node)
    results = [converter.value(info.name, "the graph's output") for info in graph.output]
    mod = IRModule({"main": Function(params, results[0] if len(results) == 1 else Tuple(results))})
    return DynamicToStatic()(mod), {} if freeze_params else {
        name: NDArray(array.copy()) for name, array in weights.items()
    }

"""A model or a file as people have it in, its nodes in order and its weights as arrays out."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from tvm.error import InputError, ModelError, UnsupportedError
from tvm.ir.base import dependency_order
from tvm.relay.frontend.onnx.operands import element_type
from tvm.relay.frontend.onnx.registry import STANDARD_DOMAINS
from tvm.relay.semantics import blaming


@attrs.frozen
class Model:
    """The functions that the model defines are written out at each call in `nodes`."""

    inputs: Sequence[onnx.ValueInfoProto]
    outputs: Sequence[onnx.ValueInfoProto]
    nodes: Sequence[onnx.NodeProto]
    weights: dict[str, np.ndarray]
    opset: int


def _array(tensor: onnx.TensorProto, directory: str | None = None) -> np.ndarray:
    element_type(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        if directory is None:
            raise ModelError(
                f'the data of "{tensor.name}" is in another file: pass the model\'s path instead'
            )
        # onnx reads into the message, and a copy does not outlive this call as the model would.
        tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
    try:
        return onnx.numpy_helper.to_array(tensor, directory or "")
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise ModelError(f'the data of "{tensor.name}" is not complete: {error}') from error


def _dense(sparse: onnx.SparseTensorProto, directory: str | None = None) -> np.ndarray:
    values, indices = _array(sparse.values, directory), _array(sparse.indices, directory)
    try:
        dense = np.zeros(math.prod(sparse.dims), values.dtype)
        shape = tuple(sparse.dims) if indices.ndim == 2 else dense.shape
        dense[np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), shape)] = values
    except (TypeError, ValueError) as error:
        raise ModelError(
            f'the sparse tensor "{sparse.values.name}" is not valid: {error}'
        ) from error
    return dense.reshape(sparse.dims)


def initializers(graph: onnx.GraphProto, directory: str | None = None) -> dict[str, np.ndarray]:
    weights = {}
    for tensor in graph.initializer:
        with blaming(f'initializer "{tensor.name}"'):
            weights[tensor.name] = _array(tensor, directory)
    for sparse in graph.sparse_initializer:
        with blaming(f'initializer "{sparse.values.name}"'):
            weights[sparse.values.name] = _dense(sparse, directory)
    return weights


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    if isinstance(value, onnx.SparseTensorProto):
        return _dense(value)
    if attribute.type == attribute.STRINGS:
        return [each.decode() for each in value]
    return value.decode() if isinstance(value, bytes) else value


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]


def all_nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Those in subgraphs too."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def _needs(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, or that its subgraphs read from outside."""
    yield from node.input
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(*(inner.output for inner in graph.node))
        yield from (name for inner in graph.node for name in _needs(inner) if name not in own)
        yield from (each.name for each in graph.output if each.name not in own)


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers first. ONNX demands that, but tools that edit graphs forget, and runtimes cope."""
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    order = dependency_order(
        range(len(nodes)), lambda n: [makers[name] for name in _needs(nodes[n]) if name in makers]
    )
    return [nodes[n] for n in order]


def standard_opset(imports: Sequence[onnx.OperatorSetIdProto]) -> int:
    return max((each.version for each in imports if each.domain in STANDARD_DOMAINS), default=1)


def _align_opset(function: onnx.FunctionProto, opset: int) -> None:
    """A function may name another opset than the model's, if its operators are the same in both."""
    own = standard_opset(function.opset_import)
    for node in all_nodes(function.node):
        if node.domain in STANDARD_DOMAINS and own != opset:
            versions = {
                onnx.defs.has(node.op_type, n)
                and onnx.defs.get_schema(node.op_type, n).since_version
                for n in (own, opset)
            }
            if len(versions) > 1:
                raise ModelError(
                    f'{node.op_type} differs between opset {own} of the function "{function.name}" '
                    f"and opset {opset} of the model"
                )
    for each in function.opset_import:
        if each.domain in STANDARD_DOMAINS:
            each.version = opset


def _inlined(model: onnx.ModelProto, weights: Sequence[str]) -> onnx.ModelProto:
    """Without the weights: the inliner serializes its model, and protobuf stops at 2 GB."""
    graph = model.graph
    inputs = [*graph.input, *(onnx.ValueInfoProto(name=name) for name in weights)]
    light = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=onnx.GraphProto(node=graph.node, input=inputs, output=graph.output),
    )
    for function in light.functions:
        _align_opset(function, standard_opset(model.opset_import))
    try:
        return onnx.inliner.inline_local_functions(light)
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ModelError(f"the model's functions cannot be expanded: {error}") from error


def load(source: onnx.ModelProto | str | os.PathLike[str], opset: int | None = None) -> Model:
    """A model that is passed in is left as it is."""
    if not isinstance(opset, int | np.integer | None):
        raise InputError(f"opset must be an integer, not {opset!r}")
    directory = None
    if isinstance(source, onnx.ModelProto):
        model = source
    elif not isinstance(source, str | os.PathLike):
        raise ModelError(f"expected an onnx.ModelProto or a path, not {type(source).__name__}")
    else:
        directory = os.path.dirname(os.path.abspath(source))
        try:
            model = onnx.load(source, format="protobuf", load_external_data=False)
        except DecodeError as error:
            raise ModelError(
                f"{os.fspath(source)} is not a complete ONNX model: {error}"
            ) from error
    graph, opset = model.graph, opset or standard_opset(model.opset_import)
    if not graph.output:
        raise ModelError("the ONNX model has no outputs")
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx package's {newest}")
    weights = initializers(graph, directory)
    if model.functions:
        model = _inlined(model, list(weights))
    if directory is not None:  # Attributes and subgraphs can have external data too.
        model.graph.ClearField("initializer")
        try:
            onnx.load_external_data_for_model(model, directory)
        except (ValueError, OSError, onnx.checker.ValidationError) as error:
            raise ModelError(f"the model's external data is not complete: {error}") from error
    return Model(graph.input, graph.output, in_order(model.graph.node), weights, opset)

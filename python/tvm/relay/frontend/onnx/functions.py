"""Operators that have no converter, but that onnx defines as functions of other operators."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner

from tvm.error import ModelError, OpAttributeUnImplemented, TVMError, UnsupportedError
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.loading import all_nodes
from tvm.relay.frontend.onnx.registry import STANDARD_DOMAINS

PREVIEW = "ai.onnx.preview"
_PRIVATE = "expansion"  # The domain under which the inliner meets a definition.


def defining_schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    """The schema of a node's operator, if it has a function body."""
    domain = "" if node.domain in STANDARD_DOMAINS else node.domain
    if domain not in ("", PREVIEW) or not onnx.defs.has(node.op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(node.op_type, opset, domain)
    return schema if _version(schema) else None


def _version(schema: onnx.defs.OpSchema) -> int:
    """The opset of the newest body. All of a schema's bodies mean the same."""
    versions = (*schema.function_opset_versions, *schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
    return max(map(int, versions), default=0)


def _type(value: Expr | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype))
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(code, shape)


def _definition(
    schema: onnx.defs.OpSchema, call: onnx.NodeProto, inputs: Sequence[Expr | None]
) -> onnx.FunctionProto:
    version = _version(schema)
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        padded = [*inputs, *[None] * (len(call.input) - len(inputs))]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, call.SerializeToString(), [_type(each).SerializeToString() for each in padded]
        )
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise UnsupportedError("onnx has no definition for these attributes and input shapes")
    return function


def expanded(
    node: onnx.NodeProto, inputs: Sequence[Expr | None], opset: int
) -> tuple[Sequence[onnx.NodeProto], int]:
    """Nodes that compute the same outputs from the same inputs, and the opset that they are in."""
    schema, given = defining_schema(node, opset), {each.name for each in node.attribute}
    assert schema
    if unknown := given - schema.attributes.keys():
        raise OpAttributeUnImplemented(
            f"the attribute {', '.join(sorted(unknown))} is not supported"
        )
    call = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=node.input,
        output=node.output,
        attribute=node.attribute,
    )
    for name, attribute in schema.attributes.items():
        if name not in given and attribute.required:
            raise ModelError(f"the attribute {name} is missing")
        if name not in given and attribute.default_value.type:
            call.attribute.append(attribute.default_value)
    try:
        function = _definition(schema, call, inputs)
        function.domain = call.domain = _PRIVATE
        model = onnx.helper.make_model(
            onnx.GraphProto(node=[call], input=[onnx.ValueInfoProto(name=n) for n in node.input]),
            opset_imports=[*function.opset_import, onnx.helper.make_opsetid(_PRIVATE, 1)],
            functions=[function],
        )
        nodes = onnx.inliner.inline_local_functions(model).graph.node
    except TVMError:
        raise
    except (
        RuntimeError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ModelError(str(error)) from error
    for each in all_nodes(nodes):
        each.name = f"{node.name or node.output[0]}/{each.op_type}"
    return nodes, opset if schema.domain else _version(schema)

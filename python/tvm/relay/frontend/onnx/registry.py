"""Converters by operator and opset."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import onnx

from tvm.error import ModelError, OpAttributeUnImplemented, UnsupportedError
from tvm.relay.expr import Expr
from tvm.relay.transform.shapes import ShapeAnalysis

F = TypeVar("F", bound=Callable[..., Any])
STANDARD_DOMAINS = ("", "ai.onnx")
MICROSOFT = "com.microsoft"


@attrs.frozen
class Converter:
    """A function that takes a node's inputs by position and its attributes by keyword."""

    function: Callable[..., Any]
    signature: inspect.Signature

    @property
    def static_inputs(self) -> list[int]:
        """The positions of the inputs that are annotated `Static`."""
        parameters = enumerate(self.signature.parameters.values())
        return [position for position, p in parameters if str(p.annotation).startswith("Static")]

    def __call__(
        self,
        inputs: Sequence[Expr | None],
        attributes: Mapping[str, Any],
        outputs: int,
        analysis: ShapeAnalysis,
    ) -> list[Expr]:
        """A converter may also ask by keyword for the number of `outputs`, or the `analysis`."""
        parameters, context = self.signature.parameters, {"outputs": outputs, "analysis": analysis}
        known = {name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
        if unknown := attributes.keys() - (known - context.keys()):
            raise OpAttributeUnImplemented(
                f"the attribute {', '.join(sorted(unknown))} is not supported"
            )
        keywords = {**attributes, **{name: context[name] for name in known & context.keys()}}
        bound = self.signature.bind(*inputs, **keywords)
        for name, value in bound.arguments.items():
            if value is None and parameters[name].default is not None:
                raise ModelError(f"the input {name} is missing")
        result = self.function(*inputs, **keywords)
        results = [result] if isinstance(result, Expr) else list(result)
        if len(results) < outputs:
            raise UnsupportedError(
                f"only the first {len(results)} of its {outputs} outputs are supported"
            )
        return results


_converters: dict[str, dict[int, Converter]] = {}


def _qualified(domain: str, name: str) -> str:
    return name if domain in STANDARD_DOMAINS else f"{domain}.{name}"


def operator_name(node: onnx.NodeProto) -> str:
    """The name that a node's converter goes by: "Add", or "com.microsoft.Gelu"."""
    return _qualified(node.domain, node.op_type)


def converter(*names: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Register a converter for the opsets from `since` until a newer one takes over."""

    def register(function: F) -> F:
        for name in names:
            _converters.setdefault(_qualified(domain, name), {})[since] = Converter(
                function, inspect.signature(function)
            )
        return function

    return register


def find_converter(name: str, opset: int) -> Converter | None:
    versions = _converters.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def supported_operators() -> list[str]:
    return sorted(_converters)

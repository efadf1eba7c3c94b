"""Converters by operator and opset, and helpers that they share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs
import numpy as np
import onnx

from tvm.error import ModelError, OpAttributeUnImplemented, UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.runtime.dtype import dtype_name

F = TypeVar("F", bound=Callable[..., Any])


@attrs.frozen
class Converter:
    function: Callable[..., Any]
    signature: inspect.Signature

    def __call__(
        self, inputs: Sequence[Expr | None], attributes: Mapping[str, Any], outputs: int
    ) -> list[Expr]:
        """Inputs are positional and attributes are keywords. A converter may also ask for `outputs`."""
        parameters = self.signature.parameters
        known = {name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY}
        if unknown := attributes.keys() - known:
            raise OpAttributeUnImplemented(
                f"the attribute {', '.join(sorted(unknown))} is not supported"
            )
        keywords = {**attributes, **({"outputs": outputs} if "outputs" in known else {})}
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


def converter(*names: str, since: int = 1) -> Callable[[F], F]:
    """Register a converter for the opsets from `since` until a newer one takes over."""

    def register(function: F) -> F:
        for name in names:
            _converters.setdefault(name, {})[since] = Converter(
                function, inspect.signature(function)
            )
        return function

    return register


def find_converter(name: str, opset: int) -> Converter | None:
    versions = _converters.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def supported_operators() -> list[str]:
    return sorted(_converters)


def element_type(code: int) -> str:
    return dtype_name(onnx.helper.tensor_dtype_to_np_dtype(code))


def known(value: Expr, name: str) -> Any:
    """The numbers in an input that has to be known at compile time."""
    if not isinstance(value, Constant):
        raise UnsupportedError(f"its input `{name}` must be a constant")
    return value.array.tolist()


def known_list(value: Expr, name: str) -> list[Any]:
    """Exporters write a lone number as a scalar or as a vector."""
    return np.ravel(known(value, name)).tolist()  # type: ignore[no-any-return]


def fixed(size: Any, purpose: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{purpose} needs a size that is known at compile time")
    return size


def like(value: float, other: Expr) -> Expr:
    return const(value, other.dtype)


def integers(values: Any) -> Expr:
    return Constant(np.array(values, "int64"))


def sizes_of(data: Expr, start: int = 0, stop: int | None = None) -> Expr:
    """data.shape[start:stop] as a tensor."""
    shape = data.shape[start:stop]
    if all(isinstance(size, int) for size in shape):
        return integers(shape)
    return op.strided_slice(
        op.shape_of(data, "int64"), [start], [data.ndim if stop is None else stop]
    )


def scalar(value: Expr) -> Expr:
    return op.reshape(value, []) if value.ndim else value

"""`Function`, under the name that TVM has for it."""

from __future__ import annotations

from typing import Any

from tvm.relay.expr import Function

__all__ = ["Function", "FunctionWithFields"]


def FunctionWithFields(
    function: Function,
    params: Any = None,
    body: Any = None,
    ret_type: Any = None,
    ty_params: Any = None,
    attrs: Any = None,
    virtual_device: None = None,
    span: Any = None,
) -> Function:
    """`function` with the fields that are given in place of its own."""
    given = zip(
        (*Function.__match_args__, "span"),
        (params, body, ret_type, ty_params, attrs, span),
        strict=True,
    )
    return Function(*(getattr(function, name) if new is None else new for name, new in given))

"""Operators that mark a place and change no value, also known as `relay.annotation`."""

from __future__ import annotations

from typing import Any

from tvm.error import UnsupportedError
from tvm.relay.expr import Expr
from tvm.relay.op.registry import operator
from tvm.runtime.devices import device as _device


def _device_names(given: dict[str, Any]) -> None:
    for name in given.keys() & {"device", "src_device", "dst_device"}:
        given[name] = str(_device(given[name])).partition("(")[0]


@operator(lambda data: data, prefix="annotation.")
def stop_fusion(data: Expr) -> Expr:
    """No kernel computes both what comes before and what comes after."""


@operator(prefix="annotation.")
def checkpoint(data: Expr) -> Expr:
    """Marks a value for a gradient to compute again."""
    return data


@operator(prefix="annotation.")
def compiler_begin(data: Expr, compiler: str) -> Expr:
    """Starts a region for another compiler. Building ignores it."""
    return data


@operator(prefix="annotation.")
def compiler_end(data: Expr, compiler: str) -> Expr:
    """Ends a region for another compiler. Building ignores it."""
    return data


@operator(normalize=_device_names)
def on_device(
    body: Expr, device: Any, constrain_result: bool = False, constrain_body: bool = True
) -> Expr:
    """Asks for `body` on a device. Building ignores it: a model runs whole on its target."""
    return body


@operator(normalize=_device_names)
def device_copy(data: Expr, src_device: Any, dst_device: Any) -> Expr:
    """Asks for a move between devices. Building ignores it, as it does `on_device`."""
    return data


@operator()
def debug(expr: Expr, debug_func: Any = None) -> Expr:
    """A breakpoint for TVM's interpreter. Every executor here runs compiled code."""
    if debug_func is not None:
        raise UnsupportedError("compiled code cannot call a debug_func: see tir.call_packed")
    return expr

"""Give a TOPI function the form that programs written for TVM schedule by hand."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import attrs

from tvm.ir.scalar import Apply
from tvm.te.evaluate import Reshaped
from tvm.te.operation import kept_guards
from tvm.te.tensor import Computed, Tensor, compute, dependencies, inline
from tvm.topi.shape import Transposed


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


def _one_stage(result: Tensor, inputs: list[Tensor], tag: str) -> Tensor:
    """Without the changes of layout around it, so that `result.op` has the loops that matter."""
    if result in inputs or not isinstance(result, Computed):
        return compute(result.shape, result, "copy", tag) if result in inputs else result
    stored = {
        tensor
        for tensor in dependencies([result], inputs)
        if tensor in inputs
        or not isinstance(getattr(tensor, "structure", None), Reshaped | Transposed)
    }
    result = attrs.evolve(result, body=inline(result.body, stored), structure=None, tag=tag)
    match result.body:
        case Apply("read", indices, Computed() as source) if source not in inputs:
            if not result.combiner:
                body, summed = inline(source.at(indices), stored), source.reduce_axis
                changes: Any = {"reduce_axis": summed, "combiner": source.combiner}
                return attrs.evolve(result, name=source.name, body=body, **changes)
    return result


def public(tag: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Its results get `tag`, and keep the guards on their sizes for `tvm.build` to check."""

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **named: Any) -> Any:
            with kept_guards() as guards:
                result = function(*args, **named)
            inputs = _tensors([args, list(named.values())])
            outputs = [_one_stage(each, inputs, tag) for each in _tensors(result)]
            for output in outputs:
                output.guards.extend(guards)
            return outputs if isinstance(result, list) else outputs[0] if outputs else result

        return call

    return wrap

"""The edges of an imported model: its inputs, its weights, and the function that they make."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tvm.error import InputError, UnsupportedError
from tvm.ir import type as types
from tvm.ir.module import IRModule
from tvm.ir.type import TensorType
from tvm.relay.expr import Expr, Function, Tuple, Var
from tvm.relay.frontend.pytorch import context
from tvm.relay.frontend.pytorch.aten.quantization import integers_of
from tvm.relay.frontend.pytorch.containers import Chain, Dict, List, Maybe
from tvm.relay.frontend.pytorch.context import usable
from tvm.relay.frontend.pytorch.dispatch import Dispatcher
from tvm.relay.frontend.pytorch.numbers import Number, as_expr
from tvm.relay.frontend.pytorch.operands import as_array, element_type, require_dense
from tvm.relay.frontend.pytorch.tensors import Tensor
from tvm.relay.transform.shapes import DynamicToStatic
from tvm.runtime.dtype import dtype_name
from tvm.runtime.ndarray import NDArray, array

STATEFUL = (
    "the model changes its own state as it runs: {}; if it is in training mode, call eval() first"
)


def _is_size(value: Any) -> bool:
    return value is None or isinstance(value, int | np.integer | types.Any)


def type_name(dtype: Any) -> str:
    """Of an element type as PyTorch, NumPy or Relay spells it."""
    is_named = isinstance(dtype, str | torch.dtype)
    return dtype_name(str(dtype).removeprefix("torch.") if is_named else dtype)


def has_type(info: Sequence[Any]) -> bool:
    """Whether `info` is `(shapes, dtype)`."""
    is_pair = len(info) == 2 and isinstance(info[0], Sequence)
    return is_pair and isinstance(info[1], str | type | np.dtype | torch.dtype)


def described_type(info: Any, dtype: str) -> TensorType | None:
    """The type for `shape` or `(shape, dtype)`. None if `info` describes several tensors."""
    if not isinstance(info, Sequence) or isinstance(info, str):
        raise InputError(f"expected a shape or (shape, dtype) in input_infos, not {info!r}")
    if has_type(info):
        info, dtype = info[0], type_name(info[1])
    if not all(map(_is_size, info)):
        return None
    shape = [types.Any() if isinstance(n, types.Any | None) or n == -1 else int(n) for n in info]
    return TensorType(shape, dtype)


def checked_infos(infos: Any, count: int) -> list[tuple[str, Any]]:
    if not isinstance(infos, list | tuple) or not all(
        isinstance(each, list | tuple) and len(each) == 2 and isinstance(each[0], str)
        for each in infos
    ):
        raise InputError(f"input_infos must be a list of (name, shape), not {infos!r}")
    if len(infos) != count:
        raise InputError(f"the model has {count} inputs, and input_infos describes {len(infos)}")
    if len({name for name, _ in infos}) < count:
        raise InputError("two inputs in input_infos have the same name")
    return [(name, info) for name, info in infos]


class Interface:
    def __init__(self, dispatcher: Dispatcher, has_plain_names: bool = False) -> None:
        self.dispatcher, self.has_plain_names = dispatcher, has_plain_names
        self.inputs: list[Var] = []
        self._weights: dict[Var, torch.Tensor] = {}
        self._state: dict[Any, tuple[str, Tensor, Expr]] = {}
        self._names: set[str] = set()

    def input(self, name: str, kind: TensorType) -> Var:
        self._names.add(name)
        self.inputs.append(Var(name, kind))
        return self.inputs[-1]

    def weight(self, name: str, real: torch.Tensor) -> Tensor:
        """Integers and lone numbers may decide shapes or branches, so they become constants."""
        require_dense(real)
        key = real.data_ptr() or id(real), real.shape, real.stride(), real.dtype
        if key not in self._state:
            var = None
            if real.is_floating_point() and (real.numel() > 1 or real.requires_grad):
                name = re.sub(r"\W", "_", name) if self.has_plain_names else name
                while name in self._names:
                    name += "_"
                self._names.add(name)
                var = Var(name, TensorType(real.shape, element_type(real.dtype)))
                self._weights[var] = real
            tensor = self.dispatcher.constant(real, var)
            self._state[key] = name, tensor, tensor.expr
        return self._state[key][1]

    def output(self, value: Any) -> Expr:
        """Lists, tuples and dicts all become tuples, and None becomes the empty one."""
        match value := usable(self.dispatcher.symbols.number(value)):
            case Tensor(quantization=None):
                return value.expr
            case Tensor():
                return self.output(integers_of(value))
            case Number() | int() | float():
                return as_expr(value)
            case List() | Dict():
                return self.output(value.get())
            case Chain():
                return value.in_order()
            case dict():
                return self.output(tuple(value.values()))
            case list() | tuple() | None:
                return Tuple(map(self.output, value or ()))
        what = "a value that may be None" if isinstance(value, Maybe) else type(value).__name__
        raise UnsupportedError(f"a model cannot return {what}")

    def function(self, result: Any) -> Function:
        changed = [name for name, now, old in self._state.values() if now.expr is not old]
        if changed and not self.dispatcher.refusals:
            raise UnsupportedError(STATEFUL.format(", ".join(changed[:3])))
        body = context.scope.get().finished(self.output(result))
        return Function([*self.inputs, *self._weights], body)

    def module(self, main: Function) -> tuple[IRModule, dict[str, NDArray]]:
        params = {var.name_hint: array(as_array(real)) for var, real in self._weights.items()}
        return DynamicToStatic()(IRModule({"main": main})), params

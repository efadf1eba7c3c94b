"""Starting values for a network's weights, chosen by the end of each one's name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tvm.ir.module import IRModule
from tvm.relay.expr import Expr
from tvm.relay.transform import InferType
from tvm.runtime.ndarray import NDArray, array

Workload = tuple[IRModule, dict[str, NDArray]]
_FIXED = {"bias": 0, "beta": 0, "mean": 0, "gamma": 1, "var": 1}


class Initializer:
    """Calling one fills an array. A subclass defines `_init_weight`."""

    def __call__(self, desc: str, arr: np.ndarray) -> None:
        for ending, value in _FIXED.items():
            if desc.endswith(ending):
                arr[...] = value
                return
        if not desc.endswith("weight"):
            raise ValueError(f'"{desc}" does not end in one of: weight, {", ".join(_FIXED)}')
        self._init_weight(desc, arr)

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no _init_weight")


class Xavier(Initializer):
    """Uniform within sqrt(magnitude / fan), or Gaussian with that deviation."""

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        if rnd_type not in ("uniform", "gaussian") or factor_type not in ("avg", "in", "out"):
            raise ValueError("rnd_type is uniform or gaussian, and factor_type is avg, in or out")
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, magnitude

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        if arr.ndim < 2:
            raise ValueError(f'"{name}" has no inputs and outputs to count: it is {arr.shape}')
        outputs, inputs = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}[self.factor_type]
        scale = math.sqrt(self.magnitude / (9 if "depthwise" in name else fan))
        if self.rnd_type == "uniform":
            arr[...] = np.random.uniform(-scale, scale, arr.shape)
        else:
            arr[...] = np.random.normal(0, scale, arr.shape)


class Constant(Initializer):
    """The weights of each output sum to 1."""

    def _init_weight(self, name: str, arr: np.ndarray) -> None:
        arr[...] = 1 / math.prod(arr.shape[1:])


def create_workload(net: Expr, initializer: Any = None, seed: int = 0) -> Workload:
    """The typed module, and a value for each parameter but "data". It seeds NumPy's generator."""
    mod, fill, params = InferType()(IRModule.from_expr(net)), initializer or Xavier(), {}
    np.random.seed(seed)
    for param in mod["main"].params:
        if param.name_hint != "data":
            values = np.zeros(param.checked_type.concrete_shape, param.dtype)
            fill(param.name_hint, values)
            params[param.name_hint] = array(values)
    return mod, params

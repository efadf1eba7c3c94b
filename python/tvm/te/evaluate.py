"""Compute tensor expressions without compiling them: on NumPy arrays, or on symbolic elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from tvm.error import ShapeError
from tvm.ir.arith import canonical, linear_in, proves, simplify
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import Apply, Const, PrimExpr, Size, Var, as_expr, binary, is_float, substitute
from tvm.runtime.dtype import widened
from tvm.te.tensor import Axis, Computed, Reducer, Tensor, dependencies, replace_reads


class NotEvaluable(Exception):
    """The result needs compiled code, or values that are not known yet."""


class Reshaped:
    """The `structure` of a tensor that has its one input's elements in the same order."""


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _floor_divide(a: Any, b: Any) -> Any:
    return np.floor(a / b) if a.dtype.kind == "f" else a // b


def _power(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b < 0, np.where(abs(a) == 1, np.power(a, b & 1), 0), np.power(a, abs(b)))


def _round(x: Any) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


_NUMPY: dict[str, Callable[..., Any]] = {
    **{"sub": np.subtract, "mul": np.multiply, "div": _divide, "mod": np.fmod, "pow": _power},
    **{"floordiv": _floor_divide, "floormod": np.mod, "min": np.minimum, "max": np.maximum},
    **{"lt": np.less, "le": np.less_equal, "eq": np.equal, "ne": np.not_equal},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
    **{"shl": np.left_shift, "shr": np.right_shift, "select": np.where, "if_then_else": np.where},
    **{"round": _round, "nearbyint": np.rint, "erf": np.vectorize(math.erf, otypes=[float])},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(float))),
    "fma": lambda a, b, c: a * b + c,
}
MAX_REDUCTION = 1 << 24  # Elements that a reduction may spell out before combining them.


def _is_static(tensor: Computed) -> bool:
    if isinstance(tensor.combiner, Reducer) or tensor.num_outputs > 1:
        return False
    axes = (*tensor.axis, *tensor.reduce_axis)
    return all(isinstance(axis.start, int) and isinstance(axis.length, int) for axis in axes)


@lru_cache(1024)  # Equal layers pack their weights by the same expressions.
def _linear_form(
    index: PrimExpr, size: int, axes: tuple[Axis, ...]
) -> tuple[int, list[int]] | None:
    """An index at the first point and its step along each axis, if it is linear and in bounds."""
    if not proves(index >= 0, index < size):
        return None
    rest: Size = index
    steps = [0] * len(axes)
    for position, axis in enumerate(axes):
        if axis in index.variables:
            if not (line := linear_in(rest, axis)) or not isinstance(line[1], int):
                return None
            rest, steps[position] = line[0] + line[1] * axis.start, line[1]
    return (start, steps) if isinstance(start := simplify(rest), int) else None


class _Grid:
    """Evaluates an expression at every point of a tensor's axes at once, by broadcasting."""

    def __init__(self, tensor: Computed, arrays: Mapping[Tensor, np.ndarray]) -> None:
        self.tensor, self.arrays = tensor, arrays
        self.axes = (*tensor.axis, *tensor.reduce_axis)
        self.sizes = tuple(int(axis.length) for axis in self.axes)
        self._done: dict[PrimExpr, Any] = {}
        for position, axis in enumerate(self.axes):
            shape = [-1 if other == position else 1 for other in range(len(self.axes))]
            self._done[axis] = (np.arange(self.sizes[position]) + int(axis.start)).reshape(shape)

    def result(self) -> np.ndarray:
        tensor, kept = self.tensor, self.tensor.ndim
        if not tensor.combiner:
            return np.broadcast_to(self._value(tensor.body), self.sizes)
        assert isinstance(tensor.combiner, str)
        match tensor.combiner, tensor.body:
            case "add", Apply("mul", factors) if is_float(tensor.dtype):
                operands: list[Any] = []
                for factor in map(self._value, factors):
                    axes = [i for i, size in enumerate(factor.shape) if size != 1]
                    operands += [factor.squeeze(), axes]
                varying = [i for i, size in enumerate(self.sizes) if size != 1]
                if {*operands[1], *operands[3]} == set(varying):
                    is_product = operands[1] != operands[3]  # Only then is BLAS of use.
                    total = np.einsum(
                        *operands, [i for i in varying if i < kept], optimize=is_product
                    )
                    return np.reshape(total, self.sizes[:kept])
        largest = max((self.arrays[each].size for each in tensor.input_tensors), default=0)
        if math.prod(self.sizes) > max(MAX_REDUCTION, largest):
            raise NotEvaluable
        terms = np.broadcast_to(widened(self._value(tensor.body)), self.sizes)
        combine: Any = _NUMPY.get(tensor.combiner, np.add)
        start = np.array(identity(tensor.combiner, tensor.dtype).value, terms.dtype)
        result = combine.reduce(terms, tuple(range(kept, terms.ndim)), terms.dtype, initial=start)
        return np.asarray(result).astype(tensor.dtype, copy=False)

    def _value(self, node: PrimExpr) -> Any:
        if node not in self._done:
            self._done[node] = np.asarray(self._compute(node)).astype(node.dtype, copy=False)
        return self._done[node]

    def _compute(self, node: PrimExpr) -> Any:
        if isinstance(node, Const):
            return np.array(node.value, node.dtype)
        if not isinstance(node, Apply) or node.op in ("extern", "intrinsic"):
            raise NotEvaluable
        if node.op == "read":
            return self._read(self.arrays[node.detail], node.args)
        args = list(map(self._value, node.args))
        if node.op == "checked" and not args[1].all():
            _, holds, *sizes = np.broadcast_arrays(*args)
            quoted = [size[~holds].flat[0] for size in sizes]
            raise ShapeError(*(text.format(*quoted) for text in node.detail))
        if node.op == "reinterpret":
            return args[0].view(node.dtype)
        args = list(map(widened, args))
        if node.op in ("cast", "checked"):
            return args[0]
        return (_NUMPY.get(node.op) or getattr(np, node.op))(*args)

    def _read(self, array: np.ndarray, indices: tuple[PrimExpr, ...]) -> Any:
        if array.size == 0:
            return 0
        if (view := self._view(array, indices)) is not None:
            return view
        # A read that is out of bounds sits in a branch that is not taken.
        pairs = zip(indices, array.shape, strict=True)
        return array[tuple(np.clip(self._value(index), 0, size - 1) for index, size in pairs)]

    def _view(self, array: np.ndarray, indices: tuple[PrimExpr, ...]) -> np.ndarray | None:
        """Indices that are linear in the axes and in bounds need no copy."""
        corner: list[Any] = []
        strides = [0] * len(self.axes)
        for index, size, stride in zip(indices, array.shape, array.strides, strict=True):
            if not (line := _linear_form(index, size, self.axes)):
                return None
            start, steps = line
            strides = [total + step * stride for total, step in zip(strides, steps, strict=True)]
            corner.append(slice(start, None))
        shape = [size if stride else 1 for size, stride in zip(self.sizes, strides, strict=True)]
        bits = array[(*corner, ...)].view(f"u{array.itemsize}")  # It rejects some narrow types.
        view = np.lib.stride_tricks.as_strided(bits, shape, strides, writeable=False)
        return view.view(array.dtype)


def evaluate(
    output: Tensor,
    inputs: Mapping[Tensor, np.ndarray],
    vectors: dict[Tensor, np.ndarray] | None = None,
) -> np.ndarray:
    """The value of `output`, which may be a read-only view of an input.

    The vectors on the way to it are kept in `vectors`, for another call on the same inputs.
    """
    arrays = {**inputs, **(vectors or {})}
    order = [tensor for tensor in dependencies([output], arrays) if tensor not in arrays]
    last_user = {source: tensor for tensor in order for source in tensor.input_tensors}
    for tensor in order:
        if not isinstance(tensor, Computed) or not _is_static(tensor):
            raise NotEvaluable
        shape: Any = tensor.shape
        if 0 in shape:
            arrays[tensor] = np.empty(shape, tensor.dtype)
        elif isinstance(tensor.structure, Reshaped):
            arrays[tensor] = arrays[tensor.input_tensors[0]].reshape(shape)
        else:
            with np.errstate(all="ignore"):
                arrays[tensor] = _Grid(tensor, arrays).result()
        for source in tensor.input_tensors:
            if last_user[source] is tensor and source.ndim > 1:
                del arrays[source]
    if vectors is not None:
        vectors.update((tensor, array) for tensor, array in arrays.items() if array.ndim == 1)
    return arrays[output]


def evaluate_symbolic(output: Tensor, inputs: Mapping[Tensor, np.ndarray]) -> np.ndarray:
    """The elements of a small tensor as expressions, given object arrays of expressions."""

    def element(read: PrimExpr) -> PrimExpr:
        assert isinstance(read, Apply)
        tensor, indices = read.detail, list(map(canonical, read.args))
        if tensor in inputs and all(isinstance(index, Const) for index in indices):
            if all(0 <= int(i) < n for i, n in zip(indices, inputs[tensor].shape, strict=True)):
                return as_expr(inputs[tensor].item(*map(int, indices)))
        if not isinstance(tensor, Computed) or not _is_static(tensor):
            raise NotEvaluable
        terms = []
        for point in itertools.product(*(range(int(axis.length)) for axis in tensor.reduce_axis)):
            values: dict[Var, Size] = {
                a: a.start + i for a, i in zip(tensor.reduce_axis, point, strict=True)
            }
            terms.append(replace_reads(canonical(substitute(tensor.at(indices), values)), element))
        if not isinstance(tensor.combiner, str):
            return terms[0]
        return reduce(
            partial(binary, tensor.combiner), [identity(tensor.combiner, tensor.dtype), *terms]
        )

    result = np.empty(tuple(map(int, output.shape)), object)
    for index in np.ndindex(result.shape):
        result[index] = value = canonical(element(output[index]))
        if not value.pure:
            raise NotEvaluable
    return result

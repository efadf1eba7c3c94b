"""The computes that TVM offers as `topi.add`, `topi.sum` and so on, with its signatures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm.ir import scalar
from tvm.ir.arith import product
from tvm.ir.guards import require
from tvm.te.operation import as_shape
from tvm.te.tensor import Tensor, compute
from tvm.tir.op import convert
from tvm.topi import (
    creation,
    elementwise,
    image,
    indexing,
    layouts,
    reduction,
    shape,
    slicing,
    sorting,
    tag,
    window,
)
from tvm.topi.checks import normalize_axes, require_choice, require_shape
from tvm.topi.matmul import batch_matmul
from tvm.topi.public import public

Compute = Callable[..., Any]


def _scalar(value: Any) -> Tensor:
    return compute([], lambda: value[()] if isinstance(value, Tensor) else convert(value))


def _broadcast(rule: Compute) -> Compute:
    """Operands may be numbers or expressions too, and the wider type wins."""

    def binary(lhs: Any, rhs: Any) -> Any:
        def element(*given: Any) -> scalar.PrimExpr:
            values = iter(given)
            pair = (next(values) if isinstance(x, Tensor) else x for x in (lhs, rhs))
            result: scalar.PrimExpr = rule(*scalar.unify(*pair))
            return result

        tensors = [x for x in (lhs, rhs) if isinstance(x, Tensor)]
        return elementwise.apply(element, *tensors) if tensors else element()

    return binary


def _unary(name: str) -> Compute:
    return lambda x: elementwise.unary(name, x)


def _reduction(combiner: str) -> Compute:
    return lambda data, axis=None, keepdims=False: reduction.reduce(
        combiner, data, axis, keepdims, False
    )


def _extreme(combiner: str) -> Compute:
    return lambda data, axis=None, keepdims=False, select_last_index=False: reduction.arg_extreme(
        combiner, data, axis, keepdims, False, select_last_index
    )


def _running(combiner: str) -> Compute:
    return lambda data, axis=None, dtype=None, exclusive=None: reduction.scan(
        combiner, data, axis, dtype, exclusive
    )


def _cast(x: Any, dtype: str, span: Any = None) -> Any:
    return elementwise.cast(x, dtype) if isinstance(x, Tensor) else convert(x).astype(dtype)


def _clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    low, high = (scalar.cast(bound, x.dtype) for bound in (a_min, a_max))
    return elementwise.apply(lambda v: scalar.maximum(scalar.minimum(v, high), low), x)


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Tensor:
    first, last = (0, start) if stop is None else (start, stop)
    return creation.arange(first, last, step, dtype)


def _one_hot(
    indices: Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str
) -> Tensor:
    return indexing.one_hot(indices, _scalar(on_value), _scalar(off_value), depth, axis, dtype)


def _topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int64",
) -> Any:
    require_choice("ret_type", ret_type, "both", "values", "indices")
    order = sorting.argtopk(data, k, axis, is_ascend, allowzero=False)
    values, indices = indexing.gather(data, order, axis), elementwise.cast(order, dtype)
    return {"values": values, "indices": indices, "both": [values, indices]}[ret_type]


def _tensordot(a: Tensor, b: Tensor, axes: int | Sequence[Any]) -> Tensor:
    pairs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    left, right = (normalize_axes(n, x.ndim) for n, x in zip(pairs, (a, b), strict=True))
    require(len(left) == len(right), "as many axes of each tensor", got=[left, right])
    rows, columns = ([n for n in range(x.ndim) if n not in c] for x, c in ((a, left), (b, right)))
    require_shape(
        b, [a.shape[left[right.index(n)]] if n in right else b.shape[n] for n in range(b.ndim)]
    )
    depth, outer = product(a.shape[n] for n in left), [a.shape[n] for n in rows]
    inner = [b.shape[n] for n in columns]
    x = shape.view(shape.transpose(a, rows + left), [product(outer), depth])
    y = shape.view(shape.transpose(b, right + columns), [depth, product(inner)])
    return shape.view(batch_matmul(x, y, "", False, False), outer + inner)


_ELEMENTWISE: dict[str, Compute] = {
    **{name: _unary(name) for name in elementwise.UNARY},
    **{f"fast_{name}": _unary(name) for name in ("exp", "tanh", "erf")},
    "identity": lambda x: x,
    "cast": _cast,
    "reinterpret": lambda x, dtype: elementwise.reinterpret(x, dtype),
    "clip": _clip,
    "elemwise_sum": lambda xs: elementwise.apply(lambda *v: sum(v[1:], v[0]), *xs),
    "full": lambda shape, dtype, fill_value: creation.filled(as_shape(shape), fill_value, dtype),
    "full_like": lambda x, fill_value: creation.filled(x.shape, fill_value, x.dtype),
}
_BROADCAST: dict[str, Compute] = {
    **{name: _broadcast(rule) for name, rule in elementwise.BINARY.items()},
    "broadcast_to": shape.broadcast_to,
    "where": elementwise.where,
    "expand_dims": lambda a, axis, num_newaxis=1: shape.expand_dims(a, axis, num_newaxis),
}
_INJECTIVE: dict[str, Compute] = {
    "transpose": lambda a, axes=None: shape.transpose(a, axes),
    "reshape": lambda a, newshape: shape.reshape(a, newshape, allowzero=True),
    "squeeze": lambda a, axis=None: shape.squeeze(a, axis),
    "flip": lambda a, axis=0: shape.reverse(a, axis),
    "concatenate": lambda a_tuple, axis=0: shape.concatenate(a_tuple, axis),
    "stack": lambda a, axis: shape.stack(a, axis),
    "split": lambda ary, indices_or_sections, axis=0: slicing.split(ary, indices_or_sections, axis),
    "repeat": lambda a, repeats, axis: shape.repeat(a, repeats, axis),
    "tile": lambda a, reps: shape.tile(a, reps),
    "strided_slice": lambda a, begin, end, strides=None, axes=None, slice_mode="end": (
        slicing.strided_slice(a, begin, end, strides, axes, slice_mode)
    ),
    "take": lambda a, indices, axis=None, batch_dims=0, mode="clip": indexing.take(
        a, indices, axis, batch_dims, mode
    ),
    "gather": lambda data, axis, indices: indexing.gather(data, indices, axis),
    "gather_nd": lambda a, indices, batch_dims=0: indexing.gather_nd(a, indices, batch_dims),
    "reverse_sequence": lambda a, seq_lengths, seq_axis=1, batch_axis=0: indexing.reverse_sequence(
        a, seq_lengths, seq_axis, batch_axis
    ),
    "trilu": lambda data, k, upper: indexing.trilu(data, _scalar(k), upper),
    "layout_transform": lambda array, src_layout, dst_layout: layouts.layout_transform(
        array, src_layout, dst_layout
    ),
    "shape": lambda array, dtype="int32": creation.shape_of(array, dtype),
    "ndarray_size": lambda array, dtype="int32": creation.ndarray_size(array, dtype),
    "sliding_window": window.sliding_window,
    "arange": _arange,
    "one_hot": _one_hot,
}
_REDUCTIONS: dict[str, Compute] = {
    **{name: _reduction(name) for name in ("max", "min")},
    **{"sum": _reduction("add"), "prod": _reduction("mul")},
    **{"all": _reduction("and"), "any": _reduction("or")},
    **{"argmax": _extreme("max"), "argmin": _extreme("min")},
    "collapse_sum": reduction.collapse_sum,
}
_OTHERS: dict[str, Compute] = {
    **{"cumsum": _running("add"), "cumprod": _running("mul")},
    "matmul": lambda a, b, transp_a=False, transp_b=False: batch_matmul(
        a, b, "", transp_a, transp_b
    ),
    "tensordot": _tensordot,
    "sort": lambda data, axis=-1, is_ascend=1: sorting.sort(data, axis, is_ascend),
    "argsort": lambda data, *, axis=-1, is_ascend=1, dtype="float32": sorting.argsort(
        data, axis, is_ascend, dtype
    ),
    "topk": _topk,
    "searchsorted": lambda sorted_sequence, values, right=False, out_dtype="int64": (
        sorting.searchsorted(sorted_sequence, values, right, out_dtype)
    ),
    "scatter_nd": indexing.scatter_nd,
    "scatter_elements": lambda data, indices, updates, axis=0, reduction="update": (
        indexing.scatter_elements(data, indices, updates, axis, reduction)
    ),
}

_FAMILIES = {
    tag.ELEMWISE: _ELEMENTWISE,
    tag.BROADCAST: _BROADCAST,
    tag.INJECTIVE: _INJECTIVE,
    tag.COMM_REDUCE: _REDUCTIONS,
    "": _OTHERS,
}
COMPUTES = {
    name: public(label or name)(function)
    for label, family in _FAMILIES.items()
    for name, function in family.items()
}


def _resize(layout: str) -> Compute:
    rank = len(layout) - 2

    def resize(
        data: Tensor,
        roi: Sequence[float] | None,
        size: Sequence[int],
        layout: str = layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
    ) -> Tensor:
        return image.resize(
            *(rank, data, size, layout, method, coordinate_transformation_mode, roi),
            *(rounding_method, bicubic_alpha, bicubic_exclude, extrapolation_value, out_dtype),
        )

    return public(tag.INJECTIVE)(resize)


resize1d, resize2d, resize3d = _resize("NCW"), _resize("NCHW"), _resize("NCDHW")

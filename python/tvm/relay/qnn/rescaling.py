"""Moving integers from one scale to another, in fixed point as Relay does."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import attrs
import numpy as np

from tvm.ir.intrinsics import max_value, min_value
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, const
from tvm.relay.qnn.products import centered, folded
from tvm.topi.checks import require_choice
from tvm.topi.quantization import difference_type

FRACTION_BITS = 31


@attrs.frozen
class RequantizeConfig:
    """Inside `with`, what `requantize` uses for the arguments that are not given."""

    rounding: str = "UPWARD"
    compute_dtype: str = "int64"

    def __enter__(self) -> RequantizeConfig:
        _configs.set((*_configs.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _configs.set(_configs.get()[:-1])


DEFAULT = RequantizeConfig()
_configs: ContextVar[tuple[RequantizeConfig, ...]] = ContextVar("requantize", default=(DEFAULT,))


def requantize_config(**kwargs: str) -> RequantizeConfig:
    return RequantizeConfig(**kwargs)


def current_requantize_config() -> RequantizeConfig:
    return _configs.get()[-1]


def apply_config(given: dict[str, Any]) -> None:
    for name, value in attrs.asdict(current_requantize_config()).items():
        given[name] = value if given[name] == "None" else given[name]


def _fixed_point_product(values: Expr, ratio: np.ndarray, rounding: str) -> Expr:
    """For ratios up to 2^30: the ratio keeps 31 bits, and the product fits in int64."""
    significand, exponent = np.frexp(ratio)
    shift = FRACTION_BITS - exponent.astype("int64")
    multiplier = np.floor(significand * 2.0**FRACTION_BITS + 0.5).astype("int64") * (shift < 63)
    shift = np.minimum(shift, 62)
    product = values.astype("int64") * Constant(multiplier)
    if rounding == "TONEAREST":
        product -= (product < const(0, "int64")).astype("int64")
    return op.right_shift(product + Constant(np.int64(1) << shift - 1), Constant(shift))


def _float_product(values: Expr, ratio: Expr, rounding: str) -> Expr:
    """In the type of `ratio`."""
    real = op.clip(values.astype(ratio.dtype) * ratio, -(2.0**40), 2.0**40)
    nearest = op.round(real)
    if rounding == "UPWARD":
        nearest += op.equal(real - nearest, const(0.5, ratio.dtype)).astype(ratio.dtype)
    return nearest.astype("int64")


def rescaled(
    data: Expr,
    scale: Expr,
    zero: Expr,
    new_scale: Expr,
    rounding: str = DEFAULT.rounding,
    compute_dtype: str = DEFAULT.compute_dtype,
) -> Expr:
    """(data - zero) * scale / new_scale, as int64.

    Fixed point needs constant scales and values that int32 holds. The rest uses float64.
    """
    require_choice("rounding", rounding, "UPWARD", "TONEAREST")
    require_choice("compute_dtype", compute_dtype, "int64", "float32", "float64")
    values = centered(data, zero, difference_type(data.dtype))
    ratio = folded(scale.astype("float64") / new_scale.astype("float64"))
    dtype = "float32" if compute_dtype == "float32" else "float64"
    if compute_dtype != "int64" or not isinstance(ratio, Constant):
        return _float_product(values, ratio.astype(dtype), rounding)
    if not (abs(ratio.array) < 2.0 ** (FRACTION_BITS - 1)).all():
        return _float_product(values, ratio, rounding)
    result = _fixed_point_product(values, ratio.array, rounding)
    if values.dtype == "int32":
        return result
    fits = op.equal(values.astype("int32").astype(values.dtype), values)
    return op.where(fits, result, _float_product(values, ratio, rounding))


def saturated(values: Expr, zero: Expr, dtype: str) -> Expr:
    """`values` plus a zero point, limited to what `dtype` holds."""
    total = values + zero.astype(values.dtype)
    return op.clip(total, min_value(dtype).value, max_value(dtype).value).astype(dtype)

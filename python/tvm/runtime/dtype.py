"""Element types, which are named by strings such as "float32"."""

from __future__ import annotations

import importlib
import re
from functools import cache
from typing import Any

import numpy as np

from tvm.error import DTypeError, UnsupportedError

# NumPy knows these through ml_dtypes. An element takes at least a byte.
NARROW = (
    *("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    *("int4", "uint4", "int2", "uint2"),
)
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", *NARROW),
)
USER_DEFINED = 2  # A value of `numpy.dtype.isbuiltin`.
_ALIASES = {
    **{"float": "float32", "int": "int32"},
    **{"e4m3_float8": "float8_e4m3fn", "e5m2_float8": "float8_e5m2"},
}


def _ml_dtypes() -> Any:
    """Imported only when it is needed, because that takes longer than loading most models."""
    return importlib.import_module("ml_dtypes")


def dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise UnsupportedError(f"the element type {name} is not one of {', '.join(DTYPES)}")
    if name in NARROW:
        _ml_dtypes()
    return name


@cache
def bit_width(dtype: str) -> int:
    """How many bits hold the value."""
    if dtype not in NARROW:
        return 8 * np.dtype(dtype).itemsize
    return int(re.findall(r"\d+", dtype)[0])


def wide_type(dtype: str) -> str:
    """The type that arithmetic on one of the `NARROW` ones is done in. Others stay as they are."""
    if dtype not in NARROW:
        return dtype
    return "float32" if "float" in dtype else "int8" if dtype[0] == "i" else "uint8"


def widened(values: np.ndarray) -> np.ndarray:
    """`values` in a type of NumPy's own."""
    if values.dtype.isbuiltin != USER_DEFINED:
        return values
    return values.astype(wide_type(values.dtype.name))


def convert(values: np.ndarray, dtype: str, where: str) -> np.ndarray:
    """`values` as `dtype`, if that changes nothing beyond float rounding."""
    if values.dtype == dtype_name(dtype):
        return values
    if (given := widened(values)).dtype.kind not in "biuf":
        raise DTypeError(dtype, f"{values.dtype} values", where)
    with np.errstate(all="ignore"):
        result = given.astype(dtype)
        kept = widened(result)
    if "float" not in dtype:
        changed = kept != given
    else:
        changed = np.isinf(kept) != np.isinf(given)
        if dtype in NARROW:  # Some have no infinity, and give NaN or their largest number instead.
            largest = float(_ml_dtypes().finfo(dtype).max)
            changed |= (np.isnan(kept) != np.isnan(given)) | (
                np.isfinite(kept) & (abs(given / 2) > largest)
            )
    if changed.any():
        got = f"{values.dtype} values such as {values[changed].flat[0]}, which {dtype} cannot hold"
        raise DTypeError(dtype, got, where)
    return result

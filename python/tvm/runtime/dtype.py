"""Element types, which are named by strings such as "float32"."""

from __future__ import annotations

from typing import Any

import numpy as np

from tvm.error import DTypeError, UnsupportedError

DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64"),
)


def dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    name = {"float": "float32", "int": "int32"}.get(name, name)
    if name not in DTYPES:
        raise UnsupportedError(f"the element type {name} is not one of {', '.join(DTYPES)}")
    return name


def convert(values: np.ndarray, dtype: str, where: str) -> np.ndarray:
    """`values` as `dtype`, if that changes nothing beyond float rounding."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind not in "biuf":
        raise DTypeError(dtype, f"{values.dtype} values", where)
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    changed = np.isinf(result) != np.isinf(values) if result.dtype.kind == "f" else result != values
    if changed.any():
        got = f"{values.dtype} values such as {values[changed].flat[0]}, which {dtype} cannot hold"
        raise DTypeError(dtype, got, where)
    return result

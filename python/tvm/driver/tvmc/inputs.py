"""What a user gives as inputs in, an array for each input of a model out."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tvm.driver.tvmc.arrays import read_arrays
from tvm.driver.tvmc.errors import TVMCException, concerning
from tvm.error import InputError
from tvm.runtime.executable import Executable, TensorInfo

File = str | os.PathLike[str]
Inputs = Mapping[str, Any] | File | None
Shapes = Mapping[str, Sequence[Any]] | None  # By the name of an input.


def _random(shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Wider integers come out as 0, which is a valid index into any table."""
    low, high = (0, 128) if dtype in ("int8", "uint8") else (-1, 1)
    return np.random.default_rng().uniform(low, high, shape).astype(dtype)


FILLS: dict[str, Callable[[tuple[int, ...], str], np.ndarray]] = {
    "zeros": np.zeros,
    "ones": np.ones,
    "random": _random,
}


def _filled(info: TensorInfo, mode: str) -> np.ndarray:
    if info.fixed_shape is None:
        raise InputError(
            f'input "{info.name}" is {info}, and a dynamic shape cannot be filled: '
            "pass it with --inputs, or compile with --input-shapes"
        )
    return FILLS[mode](info.fixed_shape, info.dtype)


def blaming_inputs(inputs: Inputs, model: File | None) -> AbstractContextManager[None]:
    return concerning(inputs if isinstance(inputs, str | os.PathLike) else model)


def gather_inputs(
    executable: Executable, inputs: Inputs, fill_mode: str | None, model: File | None
) -> dict[str, Any]:
    """With no `inputs`, all are filled. Otherwise filling the missing ones takes a `fill_mode`."""
    if fill_mode is not None and fill_mode not in FILLS:
        raise TVMCException(f'unknown fill mode "{fill_mode}"; the modes are: {", ".join(FILLS)}')
    given = read_arrays(inputs) if isinstance(inputs, str | os.PathLike) else dict(inputs or {})
    names = [info.name for info in executable.inputs]
    with blaming_inputs(inputs, model):
        if unknown := [name for name in given if name not in (*names, *executable.folded)]:
            known = ", ".join(f'"{name}"' for name in names) or "none"
            raise InputError(f'unknown input "{unknown[0]}"; the inputs are: {known}')
        missing = [info for info in executable.inputs if info.name not in given]
        if missing and inputs is not None and fill_mode is None:
            listed = ", ".join(f'"{info.name}" ({info})' for info in missing)
            raise InputError(f"no value for input {listed}; add one, or pass --fill-mode")
        return given | {info.name: _filled(info, fill_mode or "random") for info in missing}

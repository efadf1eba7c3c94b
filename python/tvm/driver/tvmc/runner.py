"""A package and its inputs in, a `TVMCResult` out. Nothing here imports the compiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tvm.driver.tvmc.arrays import read_arrays
from tvm.driver.tvmc.errors import TVMCException, concerning
from tvm.driver.tvmc.model import TVMCPackage, TVMCResult
from tvm.error import InputError
from tvm.runtime import devices
from tvm.runtime.executable import TensorInfo
from tvm.runtime.package import load_module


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


def run_module(
    tvmc_package: TVMCPackage,
    device: str | devices.Device | None = None,
    *,
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    fill_mode: str | None = None,
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
) -> TVMCResult:
    """Run once on `inputs`, a mapping or the path of an .npz file; then time or profile if asked.

    With no `inputs`, all are filled, at random by default. Otherwise one that is missing is an
    error, unless `fill_mode` says how to fill it.
    """
    if fill_mode is not None and fill_mode not in FILLS:
        raise TVMCException(f'unknown fill mode "{fill_mode}"; the modes are: {", ".join(FILLS)}')
    with concerning(None):
        wanted = None if device is None else devices.device(device)
        executable = load_module(tvmc_package.package_path)
        place = wanted or executable.default_device
        module = executable.instantiate(place)
    if isinstance(inputs, str | os.PathLike):
        blamed, given = inputs, read_arrays(inputs)
    else:
        blamed, given = tvmc_package.package_path, dict(inputs or {})
    with concerning(blamed):
        for name, value in given.items():
            module.set_input(name, value)
        missing = [info for info in executable.inputs if info.name not in given]
        if missing and inputs is not None and fill_mode is None:
            names = ", ".join(f'"{info.name}" ({info})' for info in missing)
            raise InputError(f"no value for input {names}; add one, or pass --fill-mode")
        for info in missing:
            module.set_input(info.name, _filled(info, fill_mode or "random"))
        module.run()
    positions = range(module.get_num_outputs())
    result = TVMCResult({f"output_{i}": module.get_output(i).numpy() for i in positions})
    if benchmark:
        result.times = module.benchmark(place, repeat=repeat, number=number, end_to_end=end_to_end)
    if profile:
        result.profile = module.profile()
    return result

"""What the tests of TVM programs import. Only the marks and `main` need pytest."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tvm.runtime.devices import Device, device
from tvm.runtime.devices import enabled as device_enabled
from tvm.runtime.dtype import widened
from tvm.runtime.ndarray import as_numpy


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    """As NumPy's, but the shapes must be equal."""
    actual, desired = widened(as_numpy(actual)), widened(as_numpy(desired))
    np.testing.assert_equal(actual.shape, desired.shape, "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol, atol)


def enabled_targets() -> list[tuple[str, Device]]:
    return [(target, device(target)) for target in ("llvm", "cuda") if device_enabled(target)]


def _pytest() -> Any:
    return importlib.import_module("pytest")


def _requiring(target: str) -> Callable[[Any], Any]:
    reason = f"{target} cannot run here"
    return lambda test: _pytest().mark.skipif(not device_enabled(target), reason=reason)(test)


requires_llvm = uses_gpu = _requiring("llvm")
requires_cuda = requires_gpu = _requiring("cuda")


def parametrize_targets(*targets: Any) -> Any:
    """Run a test for each `target` and `dev` that can run: of those given, or else of all."""
    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets()(targets[0])
    named = [(target, device(target)) for target in targets if device_enabled(target)]
    return _pytest().mark.parametrize(("target", "dev"), named if targets else enabled_targets())


def main() -> None:
    """Run the tests in the script that was started."""
    sys.exit(_pytest().main(sys.argv))

"""A package and its inputs in, a `TVMCResult` out. Nothing here imports the compiler."""

from __future__ import annotations

from typing import Any

from tvm.driver.tvmc.errors import concerning, require_contents
from tvm.driver.tvmc.inputs import Inputs, blaming_inputs, gather_inputs
from tvm.driver.tvmc.model import TVMCPackage, TVMCResult
from tvm.driver.tvmc.progress import Progress
from tvm.driver.tvmc.refusals import refuse_keywords
from tvm.runtime import devices
from tvm.runtime.package import load_module


def run_module(
    tvmc_package: TVMCPackage,
    device: str | devices.Device | None = None,
    *,
    inputs: Inputs = None,
    fill_mode: str | None = None,
    benchmark: bool = False,
    repeat: int = 10,
    number: int = 10,
    profile: bool = False,
    end_to_end: bool = False,
    **others: Any,
) -> TVMCResult:
    """Run once on `inputs`, a mapping or the path of an .npz file; then time or profile if asked.

    With no `inputs`, all are filled, at random by default. Otherwise one that is missing is an
    error, unless `fill_mode` says how to fill it.
    """
    if not isinstance(tvmc_package, TVMCPackage):
        ways = "tvmc.compile(model) or TVMCPackage(path)"
        raise TypeError(f"expected the result of {ways}, got {type(tvmc_package).__name__}")
    refuse_keywords(others)
    require_contents(tvmc_package.package_path)
    with concerning(None):
        wanted = None if device is None else devices.device(device)
        executable = load_module(tvmc_package.package_path)
        place = wanted or executable.default_device
        module = executable.instantiate(place)
    given = gather_inputs(executable, inputs, fill_mode, tvmc_package.package_path)
    with blaming_inputs(inputs, tvmc_package.package_path):
        module.run(**given)
    positions = range(module.get_num_outputs())
    result = TVMCResult({f"output_{i}": module.get_output(i).numpy() for i in positions})
    if benchmark:
        with Progress("Timing"):
            result.times = module.benchmark(
                place, repeat=repeat, number=number, end_to_end=end_to_end
            )
    if profile:
        with Progress("Profiling"):
            result.profile = module.profile()
    return result

"""A `TVMCModel` in, a package on disk out."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tvm.driver.tvmc.errors import TVMCException, concerning, require_destination
from tvm.driver.tvmc.model import TVMCModel, TVMCPackage
from tvm.ir.transform import PassContext
from tvm.relay.build_module import GRAPH_PASSES, REQUIRED_PASSES, build
from tvm.relay.transform import ConvertLayout, ToMixedPrecision
from tvm.runtime.system import replacing
from tvm.target.target import Target

CODE_KINDS = ("relay", "tir", "ll", "asm")
CONVOLUTIONS = ("nn.conv2d", "nn.conv2d_transpose", "qnn.conv2d")


def _choose(given: str | Sequence[str] | None, choices: Collection[str], verb: str) -> list[str]:
    """The names in a list or in comma-separated text, all of which must be among `choices`."""
    names = given.replace(",", " ").split() if isinstance(given, str) else list(given or ())
    for name in names:
        if name not in choices:
            raise TVMCException(f'cannot {verb} "{name}"; the choices are: {", ".join(choices)}')
    return names


def _temporary_package() -> TVMCPackage:
    folder = tempfile.mkdtemp(prefix="tvmc-")
    package = TVMCPackage(os.path.join(folder, "module.tar"))
    weakref.finalize(package, shutil.rmtree, folder, ignore_errors=True)
    return package


def compile_model(
    tvmc_model: TVMCModel,
    target: str | Target = "llvm",
    opt_level: int = 3,
    *,
    package_path: str | os.PathLike[str] | None = None,
    dump_code: str | Sequence[str] | None = None,
    disabled_pass: str | Sequence[str] | None = None,
    use_vm: bool = False,  # Every package runs on both executors.
    mod_name: str = "default",
    pass_context_configs: Mapping[str, Any] | None = None,
    desired_layout: str | None = None,
    mixed_precision: bool = False,
) -> TVMCPackage:
    """Build and save. With no `package_path`, the file lasts as long as the returned object.

    Each kind of code in `dump_code` is written to `<package_path>.<kind>`.
    """
    optional = sorted({step.info.name for step in GRAPH_PASSES} - set(REQUIRED_PASSES))
    disabled = _choose(disabled_pass, optional, "disable the pass")
    package = _temporary_package() if package_path is None else TVMCPackage(package_path)
    require_destination(package.package_path)
    with concerning(None):
        machine = Target(target)
        context = PassContext(opt_level, disabled_pass=disabled, config=pass_context_configs)
    kinds = _choose(dump_code, CODE_KINDS + ("cu",) * machine.is_gpu, "dump the code as")
    with concerning(tvmc_model.source), context:
        mod = tvmc_model.mod
        if desired_layout:
            mod = ConvertLayout({name: [desired_layout, "default"] for name in CONVOLUTIONS})(mod)
        if mixed_precision:
            mod = ToMixedPrecision(missing_op_mode=2)(mod)
        executable = build(mod, machine, params=tvmc_model.params, mod_name=mod_name)
    with concerning(None):
        executable.export_library(package.package_path)
        for kind in kinds:
            with replacing(f"{package.package_path}.{kind}") as file:
                file.write(executable.get_source(kind).encode())
    return package

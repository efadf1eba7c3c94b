"""A `TVMCModel` in, a package on disk out."""

from __future__ import annotations

import contextlib
import shlex
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from tvm.driver.tvmc.errors import TVMCException, concerning, require_destination
from tvm.driver.tvmc.inputs import File
from tvm.driver.tvmc.model import TVMCModel, TVMCPackage, temporary_path
from tvm.driver.tvmc.progress import Progress
from tvm.driver.tvmc.records import read_records
from tvm.driver.tvmc.refusals import refuse_keywords
from tvm.ir.instrument import PassPrintingInstrument, PassTimingInstrument
from tvm.ir.module import IRModule
from tvm.ir.transform import PassContext
from tvm.relay.backend import Executor, Runtime
from tvm.relay.backend.selection import Selection
from tvm.relay.build_module import GRAPH_PASSES, REQUIRED_PASSES, build
from tvm.relay.op import registry
from tvm.relay.transform import ConvertLayout, ToMixedPrecision
from tvm.relay.transform.mixed_precision import DEFAULT_ALWAYS_LIST, HOOK, MIXED_PRECISION_ALWAYS
from tvm.runtime.executable import Executable
from tvm.runtime.system import replacing
from tvm.target.target import Target

CODE_KINDS = ("relay", "tir", "ll", "asm")
CONVOLUTIONS = ("nn.conv2d", "nn.conv2d_transpose", "qnn.conv2d")
PASSES = sorted({step.info.name for step in GRAPH_PASSES})
Names = str | Sequence[str] | None  # A list, or text with commas.


def _listed(given: Names) -> list[str]:
    return (given if isinstance(given, str) else ",".join(given or ())).replace(",", " ").split()


def _choose(given: Names, choices: Collection[str], verb: str) -> list[str]:
    for name in (names := _listed(given)):
        if name not in choices:
            raise TVMCException(f'cannot {verb} "{name}"; the choices are: {", ".join(choices)}')
    return names


def _operators(given: Names, default: Sequence[str]) -> Sequence[str]:
    for name in (names := _listed(given)):
        if not registry.is_registered(name):
            raise TVMCException(f'there is no operator "{name}"')
    return names or default


def _configuration(given: Mapping[str, Any] | Sequence[str] | None) -> Mapping[str, Any]:
    """A mapping, or texts such as "tir.noalias=true"."""
    if isinstance(given, Mapping):
        return given
    config: dict[str, Any] = {}
    for text in given or ():
        name, sign, value = (each.strip() for each in text.partition("="))
        if not sign:
            raise TVMCException(f'a pass option is written name=value, not "{text}"')
        flags = {"true": True, "false": False}
        config[name] = int(value) if value.isdecimal() else flags.get(value.lower(), value)
    return config


def _words(command: str | None) -> list[str]:
    try:
        return shlex.split(command or "")
    except ValueError as error:
        raise TVMCException(f"{command!r} cannot be split into words: {error}") from None


def _target(target: str | Target, host: Any, options: Mapping[str, Mapping[str, Any]]) -> Target:
    """`options` are by kind, such as {"llvm": {"mcpu": "x86-64-v3"}}. A GPU's host takes "llvm"."""

    def extended(base: Any) -> Any:
        extra = options.get(kind := (str(base).split() or [""])[0].lower(), {})
        used.add(kind)
        return " ".join([str(base), *(f"-{k}={v}" for k, v in extra.items())]) if extra else base

    used: set[str] = set()
    if not host and "llvm" in options and Target(target).is_gpu:
        host = "llvm"
    machine = Target(extended(target), host and extended(host))
    if unused := options.keys() - used:
        raise TVMCException(f'there are options for "{min(unused)}", but the target is "{target}"')
    return machine


@attrs.frozen(kw_only=True)
class Recipe:
    """All that decides a model's code. `compile`, `check` and `tune` take these as keywords."""

    target: Target
    opt_level: int = 3
    tuning_records: File | None = None
    disabled_pass: Names = None
    pass_context_configs: Mapping[str, Any] | Sequence[str] | None = None
    desired_layout: str | Sequence[str] | None = None
    desired_layout_ops: Names = None
    mixed_precision: bool = False
    mixed_precision_ops: Names = None
    mixed_precision_calculation_type: str | None = None
    mixed_precision_acc_type: str | None = None
    mod_name: str = "default"

    @staticmethod
    def of(
        target: str | Target,
        target_host: str | Target | None = None,
        additional_target_options: Mapping[str, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Recipe:
        own = {name: options.pop(name) for name in attrs.fields_dict(Recipe) if name in options}
        refuse_keywords(options)
        with concerning(None):
            recipe = Recipe(
                target=_target(target, target_host, additional_target_options or {}), **own
            )
            recipe._context(())  # Mistakes in the options are not the model's.
        return recipe

    def _context(self, instruments: Sequence[Any]) -> PassContext:
        optional = [name for name in PASSES if name not in REQUIRED_PASSES]
        disabled = _choose(self.disabled_pass, optional, "disable the pass")
        config = _configuration(self.pass_context_configs)
        return PassContext(self.opt_level, None, disabled, instruments, config)

    def _layouts(self) -> dict[str, list[str]]:
        """One layout for all operators or one for each, as "NHWC" or "NHWC:HWIO"."""
        names, layouts = (
            _operators(self.desired_layout_ops, CONVOLUTIONS),
            _listed(self.desired_layout),
        )
        if len(layouts) not in (1, len(names)):
            raise TVMCException(f"{len(layouts)} layouts are given for {len(names)} operators")
        pairs = zip(names, layouts * len(names), strict=False)
        return {name: [*layout.split(":"), "default"][:2] for name, layout in pairs}

    def _narrowed(self, mod: IRModule) -> IRModule:
        narrow = self.mixed_precision_calculation_type or "float16"
        total = self.mixed_precision_acc_type or narrow
        _choose(narrow, ("float16", "bfloat16"), "calculate in")
        _choose(total, (narrow, "float32"), "accumulate in")
        names = _operators(self.mixed_precision_ops, DEFAULT_ALWAYS_LIST * (total != narrow))
        with contextlib.ExitStack() as stack:
            for op in map(registry.get, filter(registry.is_registered, names)):
                before = dict(op.attached)
                stack.callback(op.attached.update, before)
                stack.callback(op.reset_attr, HOOK)
                op.reset_attr(HOOK)
                op.set_attr(HOOK, lambda *_: (MIXED_PRECISION_ALWAYS, total, narrow))
            return ToMixedPrecision(narrow, missing_op_mode=2)(mod)

    def build(
        self, model: TVMCModel, selection: Selection | None = None, instruments: Sequence[Any] = ()
    ) -> Executable:
        """A `selection` takes the place of any tuning records."""
        path = None if selection else self.tuning_records or model.tuning_records
        records = {} if path is None else read_records(path)
        if path is not None:
            selection = Selection({key: record.chosen for key, record in records.items()})
        with (
            self._context(instruments),
            selection.applied() if selection else contextlib.nullcontext(),
        ):
            mod = ConvertLayout(self._layouts())(model.mod) if self.desired_layout else model.mod
            mod = self._narrowed(mod) if self.mixed_precision else mod
            executable = build(mod, self.target, params=model.params, mod_name=self.mod_name)
            if any(isinstance(each, PassTimingInstrument) for each in instruments):
                print(f"Compilation time breakdown by pass:\n{PassTimingInstrument.render()}")
        if selection and records and records.keys().isdisjoint(selection.choices):
            reason = "they are for another model, other shapes or another machine"
            warnings.warn(f"{path}: no record applies; {reason}", stacklevel=3)
        return executable


def compile_model(
    tvmc_model: TVMCModel,
    target: str | Target = "llvm",
    opt_level: int = 3,
    *,
    package_path: File | None = None,
    dump_code: Names = None,
    use_vm: bool = False,  # Every package runs on both executors.
    executor: Executor | str = "graph",
    runtime: Runtime | str = "cpp",
    output_format: str = "so",
    cross: str | None = None,
    cross_options: str | None = None,
    print_pass_times: bool = False,
    print_ir_before: Names = None,
    print_ir_after: Names = None,
    instruments: Sequence[Any] | None = None,
    **options: Any,
) -> TVMCPackage:
    """Build and save. With no `package_path`, the file lasts as long as the returned object.

    Each kind of code in `dump_code` is written to `<package_path>.<kind>`. `options` are the
    arguments of `Recipe.of` and the fields of `Recipe`.
    """
    TVMCModel.require(tvmc_model)
    recipe = Recipe.of(target, opt_level=opt_level, **options)
    _choose(str(executor), Executor.list_registered(), "use the executor")
    _choose(str(runtime), Runtime.list_registered(), "use the runtime")
    _choose(output_format, ["so"], "write the format")
    kinds = _choose(dump_code, CODE_KINDS + ("cu",) * recipe.target.is_gpu, "dump the code as")
    before, after = (
        _choose(x, PASSES, "print at the pass") for x in (print_ir_before, print_ir_after)
    )
    linker, link_options = shlex.join(_words(cross)), _words(cross_options)
    package = TVMCPackage("")
    package.package_path = (
        temporary_path(package, "module.tar") if package_path is None else package_path
    )
    require_destination(package.package_path)
    watchers = [*(instruments or ()), PassPrintingInstrument(before, after)]
    watchers += [PassTimingInstrument()] * print_pass_times
    with Progress("Compiling", is_shown=not (before or after or print_pass_times)) as progress:
        with concerning(tvmc_model.source):
            executable = recipe.build(tvmc_model, None, [*watchers, progress])
        progress.detail = f"writing {package.package_path}"
        with concerning(None):
            executable.export_library(package.package_path, cc=linker, options=link_options)
            for kind in kinds:
                with replacing(f"{package.package_path}.{kind}") as file:
                    file.write(executable.get_source(kind).encode())
    return package

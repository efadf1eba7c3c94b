"""Passes and the context that they run in. A pass takes a module and returns a new one.

With `TVM_DUMP_IR=1` in the environment, each pass that changes the module prints its name, its
time and the result to standard error.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, overload

import attrs

from tvm.error import UnknownOptionError
from tvm.ir.module import IRModule
from tvm.runtime.functions import get_global_func

_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())

# TVM's options. docs/tvm-differences.md says which of them change anything here.
_OPTIONS = {
    "relay": """FuseOps.max_depth FuseOps.link_params ToMixedPrecision.keep_orig_output_dtype
        fallback_device_type remove_standalone_reshapes.enable""",
    "relay.backend": """use_auto_scheduler use_meta_schedule use_meta_schedule_dispatch
        tir_converter disable_compile_engine_cache""",
    "tir": """add_lower_pass disable_vectorize disable_assert disable_cse_tir noalias
        disable_storage_rewrite detect_global_barrier instrument_bound_checkers is_entry_func
        enable_equiv_terms_in_cse_tir enable_debug debug_keep_trivial_loop use_async_copy
        merge_static_smem UnrollLoop LoopPartition InjectDoubleBuffer Simplify RemoveNoOp
        HoistIfThenElse HoistExpression ReduceBranchingThroughOvercompute usmp.enable""",
}
OPTIONS = [f"{group}.{name}" for group, names in _OPTIONS.items() for name in names.split()]


def _names(names: Iterable[str] | None) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f'passes are named in a list: ["{names}"]')
    return list(names or ())


class PassContext:
    """Says which passes run. An instrument has some of the methods of `PassInstrument`."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass, self.disabled_pass = _names(required_pass), _names(disabled_pass)
        self.instruments = list(instruments or ())
        self.config = dict(config or {})
        for key in self.config:
            if key not in OPTIONS:
                raise UnknownOptionError(f'no option "{key}"; there are: {", ".join(OPTIONS)}')

    def __enter__(self) -> PassContext:
        self._start_instruments()
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self.notify("exit_pass_ctx")

    def _start_instruments(self) -> None:
        """If one fails to start, those before it are stopped."""
        waiting, self.instruments = self.instruments, []
        try:
            for instrument in waiting:
                getattr(instrument, "enter_pass_ctx", lambda: None)()
                self.instruments.append(instrument)
        except Exception:
            self.override_instruments([])
            raise

    def override_instruments(self, instruments: Iterable[Any] | None) -> None:
        self.notify("exit_pass_ctx")
        self.instruments = list(instruments or ())
        self._start_instruments()

    @staticmethod
    def current() -> PassContext:
        return (_contexts.get() or [_DEFAULT_CONTEXT])[-1]

    @staticmethod
    def list_configs() -> dict[str, dict[str, str]]:
        return {name: {} for name in OPTIONS}

    def enables(self, info: PassInfo) -> bool:
        wanted = info.opt_level <= self.opt_level or info.name in self.required_pass
        return wanted and info.name not in self.disabled_pass

    def notify(self, event: str, *args: Any) -> list[Any]:
        """The answers of the instruments that have a method for `event`."""
        return [getattr(each, event)(*args) for each in self.instruments if hasattr(each, event)]


_DEFAULT_CONTEXT = PassContext()
ModuleRule = Callable[[IRModule, PassContext], IRModule]


@attrs.frozen
class PassInfo:
    """`required` names the passes that `Sequential` runs before this one."""

    opt_level: int
    name: str
    required: list[str] = attrs.field(default=None, converter=_names)


class Pass:
    """Calling a pass runs it at any level; `Sequential` asks the context first."""

    def __init__(self, run: ModuleRule, info: PassInfo) -> None:
        self._run, self.info = run, info

    def __call__(self, mod: IRModule) -> IRModule:
        if not isinstance(mod, IRModule):
            raise TypeError(f"a pass takes an IRModule, not {type(mod).__name__}: see from_expr")
        context = PassContext.current()
        is_required = self.info.name in context.required_pass
        if is_required or all(context.notify("should_run", mod, self.info)):
            return self.run_regardless(mod)
        return mod

    def run_regardless(self, mod: IRModule) -> IRModule:
        """Instruments see it run, but cannot stop it."""
        context = PassContext.current()
        context.notify("run_before_pass", mod, self.info)
        start = time.perf_counter()
        try:
            result = self._run(mod.with_functions(mod.functions), context)
            if not isinstance(result, IRModule):
                raise TypeError(f"a pass returns an IRModule, not {type(result).__name__}")
        except Exception as error:
            if not isinstance(self, Sequential):
                error.add_note(f"in pass {self.info.name}")
            raise
        elapsed = time.perf_counter() - start
        is_dumped = os.environ.get("TVM_DUMP_IR") and not isinstance(self, Sequential)
        if is_dumped and (text := str(result)) != str(mod):
            print(f"// {self.info.name}: {elapsed * 1e3:.1f} ms\n{text}", file=sys.stderr)
        context.notify("run_after_pass", result, self.info)
        return result

    def __repr__(self) -> str:
        return f"Pass({self.info.name}, opt_level={self.info.opt_level})"


class ModulePass(Pass):
    """What `module_pass` makes."""


class Sequential(Pass):
    def __init__(
        self,
        passes: Iterable[Pass] | None = None,
        opt_level: int = 0,
        name: str = "sequential",
        required: Iterable[str] | None = None,
    ) -> None:
        super().__init__(self._run_each, PassInfo(opt_level, name, required))
        self.passes = list(passes or ())
        for step in self.passes:
            if not isinstance(step, Pass):
                raise TypeError(f"Sequential takes passes, such as InferType(), not {step!r}")

    def _run_each(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            if context.enables(step.info):
                for name in step.info.required:
                    known = name if "transform." in name else f"relay._transform.{name}"
                    mod = get_global_func(known)()(mod)
                mod = step(mod)
        return mod


def pass_decorator(
    kind: type[Pass],
    method: str,
    opt_level: int,
    name: str | None,
    required: Iterable[str] | None,
    as_module_rule: Callable[[Any], ModuleRule] = lambda rule: rule,
) -> Callable[[Any], Any]:
    """Turns a function into a pass, and a class with `method` into a class of passes."""

    def make(given: Any) -> Any:
        if not callable(given) or (isinstance(given, type) and not hasattr(given, method)):
            raise TypeError(f"a pass is made of a function or a class with {method}, not {given!r}")
        info = PassInfo(opt_level, name or given.__name__, required)
        if not isinstance(given, type):
            return kind(as_module_rule(given), info)

        @functools.wraps(given, updated=())
        class Wrapper(kind):  # type: ignore[valid-type, misc]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                self._instance = given(*args, **kwargs)
                super().__init__(as_module_rule(getattr(self._instance, method)), info)

            def __getattr__(self, name: str) -> Any:
                return getattr(object.__getattribute__(self, "_instance"), name)

        return Wrapper

    return make


@overload
def module_pass(
    pass_func: ModuleRule,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Pass: ...
@overload
def module_pass(
    pass_func: None = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Callable[[Any], Any]: ...
def module_pass(
    pass_func: Any = None,
    opt_level: int = 0,
    name: str | None = None,
    required: Iterable[str] | None = None,
) -> Any:
    """Make a pass of `pass_func(mod, context)`, or of a class's `transform_module`.

    Also works as a decorator.
    """
    make = pass_decorator(ModulePass, "transform_module", opt_level, name, required)
    return make if pass_func is None else make(pass_func)


def PrintIR(header: str = "", show_meta_data: bool = False) -> Pass:
    def run(mod: IRModule, _: object) -> IRModule:
        print(f"PrintIR({header}):\n{mod.astext(show_meta_data)}")
        return mod

    return module_pass(run, 0, "PrintIR")

"""Passes and the context that they run in. A pass takes a module and returns a new one.

With `TVM_DUMP_IR=1` in the environment, each pass that changes the module prints its name, its
time and the result to standard error.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, overload

import attrs

from tvm.ir.module import IRModule

_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass_contexts", default=())


class PassContext:
    """Says which passes run. An instrument has `run_before_pass` or `run_after_pass` methods."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[Any] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level = opt_level
        self.required_pass = list(required_pass or ())
        self.disabled_pass = list(disabled_pass or ())
        self.instruments = list(instruments or ())
        self.config = dict(config or {})

    def __enter__(self) -> PassContext:
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _contexts.set(_contexts.get()[:-1])

    @staticmethod
    def current() -> PassContext:
        return (_contexts.get() or [PassContext()])[-1]

    def enables(self, info: PassInfo) -> bool:
        wanted = info.opt_level <= self.opt_level or info.name in self.required_pass
        return wanted and info.name not in self.disabled_pass

    def notify(self, event: str, mod: IRModule, info: PassInfo) -> None:
        for instrument in self.instruments:
            if hasattr(instrument, event):
                getattr(instrument, event)(mod, info)


ModuleRule = Callable[[IRModule, PassContext], IRModule]


@attrs.frozen
class PassInfo:
    opt_level: int
    name: str


class Pass:
    """Calling a pass always runs it; `Sequential` asks the context first."""

    def __init__(self, run: ModuleRule, info: PassInfo) -> None:
        self._run, self.info = run, info

    def __call__(self, mod: IRModule) -> IRModule:
        context = PassContext.current()
        context.notify("run_before_pass", mod, self.info)
        start = time.perf_counter()
        try:
            result = self._run(mod.with_functions(mod.functions), context)
        except Exception as error:
            error.add_note(f"in pass {self.info.name}")
            raise
        elapsed = time.perf_counter() - start
        if os.environ.get("TVM_DUMP_IR") and (text := str(result)) != str(mod):
            print(f"// {self.info.name}: {elapsed * 1e3:.1f} ms\n{text}", file=sys.stderr)
        context.notify("run_after_pass", result, self.info)
        return result


class Sequential(Pass):
    def __init__(
        self, passes: Iterable[Pass] | None = None, opt_level: int = 0, name: str = "sequential"
    ) -> None:
        self.passes, self.info = list(passes or ()), PassInfo(opt_level, name)

    def __call__(self, mod: IRModule) -> IRModule:
        for step in self.passes:
            if PassContext.current().enables(step.info):
                mod = step(mod)
        return mod


@overload
def module_pass(pass_func: ModuleRule, opt_level: int = 0, name: str | None = None) -> Pass: ...
@overload
def module_pass(
    pass_func: None = None, opt_level: int = 0, name: str | None = None
) -> Callable[[ModuleRule], Pass]: ...
def module_pass(
    pass_func: ModuleRule | None = None, opt_level: int = 0, name: str | None = None
) -> Pass | Callable[[ModuleRule], Pass]:
    """Make a pass of `pass_func(mod, context)`. Also works as a decorator."""

    def make(run: ModuleRule) -> Pass:
        return Pass(run, PassInfo(opt_level, name or run.__name__))

    return make if pass_func is None else make(pass_func)

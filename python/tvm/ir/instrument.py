"""Objects that watch passes run: `PassContext(instruments=[...])`."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from typing import Any

import attrs

from tvm.ir.module import IRModule
from tvm.ir.transform import PassContext, PassInfo


class PassInstrument:
    def enter_pass_ctx(self) -> None:
        pass

    def exit_pass_ctx(self) -> None:
        pass

    def should_run(self, mod: IRModule, info: PassInfo) -> bool:
        """A pass is skipped if any instrument says so, unless the context requires it."""
        return True

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        pass


def pass_instrument(pi_cls: type | None = None) -> Any:
    """Make an instrument of a class that has some of the methods of `PassInstrument`."""
    if pi_cls is None:
        return pass_instrument
    if not isinstance(pi_cls, type):
        raise TypeError(f"pass_instrument decorates a class, not {pi_cls!r}")
    bases = (pi_cls,) if issubclass(pi_cls, PassInstrument) else (pi_cls, PassInstrument)
    return functools.wraps(pi_cls, updated=())(type(pi_cls.__name__, bases, {}))


@attrs.define
class _Timing:
    name: str
    start: float = attrs.field(factory=time.perf_counter)
    seconds: float = 0
    inner: list[_Timing] = attrs.field(factory=list)


def _lines(timings: list[_Timing], total: float, around: float, indent: str = "") -> list[str]:
    lines = []
    for each in timings:
        own = each.seconds - sum(part.seconds for part in each.inner)
        times = f"{each.seconds * 1e6:.0f}us [{own * 1e6:.0f}us]"
        shares = f"({each.seconds / total:.2%}; {each.seconds / around:.2%})"
        lines.append(f"{indent}{each.name}: {times} {shares}")
        lines += _lines(each.inner, total, each.seconds or 1, indent + "\t")
    return lines


class PassTimingInstrument(PassInstrument):
    def __init__(self) -> None:
        self._running = [_Timing("")]

    def exit_pass_ctx(self) -> None:
        self._running = [_Timing("")]

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._running[-1].inner.append(timing := _Timing(info.name))
        self._running.append(timing)

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while len(self._running) > 1:  # A pass that raised never reported its end.
            timing = self._running.pop()
            timing.seconds = time.perf_counter() - timing.start
            if timing.name == info.name:
                break

    @staticmethod
    def render() -> str:
        """For each pass of the current context: its time [without inner passes] and its shares."""
        timers = (i for i in PassContext.current().instruments if type(i) is PassTimingInstrument)
        timings = next(timers, PassTimingInstrument())._running[0].inner
        total = sum(each.seconds for each in timings) or 1
        return "".join(f"{line}\n" for line in _lines(timings, total, total))


class PassPrintingInstrument(PassInstrument):
    """Prints the module before and after the passes that it is given the names of."""

    def __init__(
        self, print_before_pass_names: Iterable[str], print_after_pass_names: Iterable[str]
    ) -> None:
        self._before, self._after = set(print_before_pass_names), set(print_after_pass_names)

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._before:
            print(f"Print IR before: {info.name}\n{mod}\n")

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if info.name in self._after:
            print(f"Print IR after: {info.name}\n{mod}\n")


class PrintBeforeAll(PassInstrument):
    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"Before Running Pass: {info.name}\n{mod}")


class PrintAfterAll(PassInstrument):
    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"After Running Pass: {info.name}\n{mod}")

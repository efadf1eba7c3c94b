"""Builds a model with other choices for its kernels, checks it, and times it against the default.

Kernels are timed inside whole runs, so caches are as they really are, and one build tries a
candidate for every kernel at once. The two builds take turns, so that both meet the same noise.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

import attrs

from tvm.driver.tvmc.checker import outputs_of
from tvm.driver.tvmc.comparison import TOLERANCE, compare
from tvm.driver.tvmc.compiler import Recipe
from tvm.driver.tvmc.inputs import Inputs, blaming_inputs, gather_inputs
from tvm.driver.tvmc.model import TVMCModel
from tvm.driver.tvmc.records import Answers
from tvm.error import TVMError, UnsupportedError
from tvm.relay.backend.selection import Selection
from tvm.runtime.executable import Executable
from tvm.runtime.graph_module import GraphModule
from tvm.runtime.profiling import Profile

Plan = Mapping[str, Answers]  # By kernel.


@attrs.frozen
class Effort:
    """Each build has `repeat` turns of `number` runs, and more until the time is up."""

    number: int
    repeat: int
    min_repeat_ms: float


@attrs.frozen
class Outcome:
    """Times over the default's: of each kernel, and of all of them in each turn."""

    kernels: Mapping[str, float]
    turns: list[float]


class Bench:
    def __init__(
        self,
        model: TVMCModel,
        recipe: Recipe,
        inputs: Inputs,
        fill_mode: str | None,
        effort: Effort,
    ) -> None:
        self._model, self._recipe, self._effort = model, recipe, effort
        self.offers: dict[tuple[str, str], Mapping[str, list[str]]] = {}
        built, self._symbols = self.build({})
        self.inputs = gather_inputs(built, inputs, fill_mode, model.source)
        with blaming_inputs(inputs, model.source):
            self._expected = outputs_of(built, self.inputs)
        if not self._is_right(built):
            raise UnsupportedError("its results differ from run to run, so no trial can be checked")
        self._default = self._instance(built)
        profile = self._default.profile(effort.number * effort.repeat)
        self.names: dict[str, str] = {}
        self.shares: dict[str, float] = {}  # Of the time.
        for key, symbol in self._symbols.items():
            if calls := [call for call in profile.calls if call[0].kernel == symbol]:
                self.names[key] = calls[0][0].where + f" and {len(calls) - 1} like it" * (
                    len(calls) > 1
                )
                self.shares[key] = sum(seconds for _, seconds in calls) / (profile.seconds or 1)

    def build(self, plan: Plan) -> tuple[Executable, Mapping[str, str]]:
        """Also each kernel's symbol. What it was offered on the way goes into `offers`."""
        built = self._recipe.build(self._model, selection := Selection(plan))
        for key, choices in selection.choices.items():
            self.offers[key, repr(plan.get(key, {}))] = choices.offered
        return built, selection.symbols

    def _instance(self, built: Executable) -> GraphModule:
        module = built.instantiate(built.default_device)
        module.run(**self.inputs)
        return module

    def _is_right(self, built: Executable) -> bool:
        """Half of the error that a model may have is left to the default."""
        return all(
            compare("", got, expected, TOLERANCE / 2 if got.itemsize >= 4 else None).agrees
            for got, expected in zip(outputs_of(built, self.inputs), self._expected, strict=True)
        )

    def measure(self, plan: Plan, care: int = 1) -> Outcome | None:
        """None if the build fails, or its results are not the default's."""
        try:
            built, symbols = self.build(plan)
            if not self._is_right(built):
                return None
        except TVMError:
            return None
        effort, pairs = self._effort, list[tuple[Profile, Profile]]()
        modules = self._default, self._instance(built)
        end = time.perf_counter() + care * effort.repeat * effort.min_repeat_ms / 1e3
        while len(pairs) < care * effort.repeat or time.perf_counter() < end:
            pairs.append((modules[0].profile(effort.number), modules[1].profile(effort.number)))
        calls = list(zip(pairs[0][0].calls, pairs[0][1].calls, strict=True))

        def ratios(seconds: Callable[[Profile], float]) -> list[float]:
            return [(seconds(new) or 1e-9) / (seconds(old) or 1e-9) for old, new in pairs]

        def of_kernel(key: str) -> float:
            names = self._symbols[key], symbols[key]
            if names[0] == names[1]:  # The answers made no difference, so only noise could.
                return 1
            own = [
                n for n, (old, new) in enumerate(calls) if (old[0].kernel, new[0].kernel) == names
            ]
            return round(statistics.median(ratios(lambda x: sum(x.calls[n][1] for n in own))), 4)

        return Outcome({key: of_kernel(key) for key in plan}, ratios(lambda x: x.seconds))

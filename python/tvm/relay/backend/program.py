"""The register program that a module becomes, and its translation to native functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from tvm.ir.scalar import INDEX, PrimExpr, Var
from tvm.relay.backend.instructions import FRAME, Code, Instruction
from tvm.relay.backend.objects import Receive, Transfer
from tvm.runtime.executable import Entry, Step
from tvm.runtime.locks import cached_property
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, PrimFunc, free_variables


@attrs.frozen
class Routine:
    """One function. It is called from outside if it has an `entry`, and otherwise from inside."""

    instructions: Sequence[Instruction]
    entry: Entry | None = None

    @property
    def segments(self) -> list[list[Instruction]]:
        parts: list[list[Instruction]] = [[]]
        for instruction in self.instructions:
            if parts[-1] and isinstance(parts[-1][-1], Transfer):
                parts.append([])
            parts[-1].append(instruction)
        return parts


@attrs.frozen(slots=False)
class Program:
    routines: Mapping[str, Routine]
    language: type[Code]

    @property
    def entries(self) -> dict[str, Entry]:
        return {name: each.entry for name, each in self.routines.items() if each.entry}

    @cached_property
    def _numbers(self) -> dict[Instruction, int]:
        every = (each for routine in self.routines.values() for each in routine.instructions)
        return {each: n for n, each in enumerate(i for i in every if hasattr(i, "step"))}

    @cached_property
    def _symbols(self) -> dict[str, str]:
        """Numbers, because a function's name may be any text."""
        return {name: f"tvm_function{number}" for number, name in enumerate(self.routines)}

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(each.step for each in self._numbers)  # type: ignore[attr-defined]

    def __str__(self) -> str:
        return "\n\n".join(
            "\n  ".join([f"@{name}:", *map(str, routine.instructions)])
            for name, routine in self.routines.items()
        )

    def native_functions(self, of_entries: bool) -> list[PrimFunc]:
        chosen = (name for name, each in self.routines.items() if bool(each.entry) == of_entries)
        return [function for name in chosen for function in self._translate(name)]

    def _translate(self, name: str) -> list[PrimFunc]:
        """The last segment first: the registers that it does not set are what a call must keep."""
        routine, functions = self.routines[name], []
        waiting: list[PrimExpr] = []
        for number, segment in reversed(list(enumerate(routine.segments))):
            k, symbol = (
                self.language(self._numbers, self._symbols),
                self._symbols[name] + f".{number}" * bool(number),
            )
            for instruction in segment[bool(number) :]:
                if isinstance(instruction, Transfer):
                    instruction.write(k, waiting)
                else:
                    instruction.write(k)
            body = k.finish()
            if number:
                assert isinstance(segment[0], Receive)
                result: set[Var] = {CONTEXT, *segment[0].into}
                kept = [var for var in free_variables(body) if var not in result]
                k = Code(self._numbers, self._symbols)
                Receive([*kept, *segment[0].into]).write(k)
                body, waiting = k.finish() + body, [*kept, k.address_of(symbol)]
            functions.append(PrimFunc(symbol, (CONTEXT,), body, INDEX))
        if routine.entry:
            start = Builder()
            start.return_(
                start.call("tvm_run", CONTEXT, FRAME, Code.address_of(self._symbols[name]))
            )
            functions.append(PrimFunc(routine.entry.symbol, (CONTEXT, FRAME), start.finish()))
        return functions

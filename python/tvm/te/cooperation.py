"""Which loops of a schedule are a GPU's threads, and which stages they compute together."""

from __future__ import annotations

from collections.abc import Iterable, Set

from tvm.ir.scalar import Var, as_expr
from tvm.te.nest import Nest
from tvm.te.stage import Stage
from tvm.tir.stmt import ForKind
from tvm.tir.threads import BLOCKS, GRID, THREADS, VIRTUAL, memory_scope


class Cooperation:
    """`bound` has the loops whose binding counts. Each is named after its tag.

    The threads of a block have one copy between them of what is `shared`.
    """

    def __init__(self) -> None:
        self.bound: set[Var] = set()
        self.shared: set[Nest] = set()

    def among(self, loops: Iterable[Var], *tags: str) -> list[Var]:
        return [loop for loop in loops if loop in self.bound and loop.name in tags]

    def threads(self, loops: Iterable[Var]) -> set[Var]:
        """The loops that run within one block."""
        return set(self.among(loops, *THREADS, *VIRTUAL))

    def shares(self, stage: Stage, outer: Set[Var]) -> bool:
        """Threads that each compute a part of a stage have to see each other's, in any scope."""
        if stage.tensorized or not self.among(outer, *GRID):
            return False
        tags = (thread.name for axis, thread in stage.threads.items() if not axis.is_reduction)
        return memory_scope(stage.scope) == "shared" or any(tag in THREADS for tag in tags)

    def add(self, nest: Nest) -> None:
        """A loop stays a plain one where its threads could not work together."""
        is_guest = bool(self.among(nest.outer, *GRID))
        places = (var for start, _ in nest.region.values() for var in as_expr(start).variables)
        taken = {loop.name for loop in self.among(places, *THREADS)}  # Each has its own region.
        for loop in nest.loops:
            if nest.kinds.get(loop) is not ForKind.THREAD_BINDING:
                continue
            if loop.name in VIRTUAL:
                is_plain = loop.is_reduction
            elif nest.stage.tensorized:
                is_plain = is_guest or loop.is_reduction
            else:
                is_plain = loop.name in taken or (is_guest and loop.name in BLOCKS)
            if is_plain:
                del nest.kinds[loop]
            else:
                self.bound.add(loop)

    def team(self, nest: Nest) -> tuple[str, ...]:
        """The tags of the threads that share the reduction of `nest`."""
        summed = (loop for loop in nest.loops if loop.is_reduction)
        return tuple(loop.name for loop in self.among(summed, *GRID))

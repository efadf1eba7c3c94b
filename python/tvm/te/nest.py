"""From recorded steps to actual loops: their lengths, their guards, and what they cover."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set

import attrs

from tvm.ir.arith import canonical, ravel, same, simplify
from tvm.ir.scalar import INDEX, Const, PrimExpr, Size, Var, as_expr, substitute
from tvm.te.stage import Relation, Stage, iteration
from tvm.te.tensor import Axis, Range
from tvm.tir.stmt import ForKind

# A longer loop is vectorized or unrolled in strips, or LLVM would take minutes over it.
MAX_EXPANDED, STRIP = 256, 64


@attrs.define(eq=False)
class Nest:
    """A stage's loops over `region`, inside the loops `outer`. Every loop starts at 0.

    `values` gives the operation's axes in terms of the loops, wherever `conditions` hold.
    They never mention a loop of one iteration.
    """

    stage: Stage
    region: Mapping[Axis, Range]
    outer: Set[Var]
    loops: list[Axis] = attrs.field(factory=list)
    kinds: dict[Axis, ForKind] = attrs.field(factory=dict)
    values: dict[Var, PrimExpr] = attrs.field(factory=dict)
    conditions: list[PrimExpr] = attrs.field(factory=list)
    _relations: list[Relation] = attrs.field(factory=list)
    _variables: dict[Axis, Axis] = attrs.field(factory=dict)

    def loop_for(self, axis: Axis) -> Axis | None:
        """The loop that a step meant by `axis`, or the innermost of those that it became."""
        for relation in self._relations:
            axis = relation.new[-1] if axis in set(relation.old) else axis
        return self._variables.get(axis)

    def around(self, loop: Axis) -> set[Var]:
        """The loops that are open just inside `loop`."""
        position = next(n for n, each in enumerate(self.loops) if each is loop)
        return {*self.outer, *self.loops[: position + 1]}

    def _add(self, roots: Sequence[Axis], is_reduction: bool) -> dict[Axis, list[Axis]]:
        """Lengths flow from `roots` to the leaves, and values back. Gives each leaf's loops."""
        stage = self.stage
        ranges = {axis: self.region.get(axis) or self._range(axis) for axis in roots}
        lengths = {axis: each.extent for axis, each in ranges.items()}
        relations = [r for r in stage.relations if r.new[0].is_reduction == is_reduction]
        for relation in relations:
            if all(lengths[axis] is axis.length for axis in relation.old):
                lengths.update({axis: axis.length for axis in relation.new})
            else:
                old = [lengths[axis] for axis in relation.old]
                lengths.update(zip(relation.new, relation.lengths(old), strict=True))
        leaves = {axis: [axis] for axis in stage.loops if axis.is_reduction == is_reduction}
        for axis in leaves:
            if (kind := stage.kinds.get(axis)) in (ForKind.VECTORIZED, ForKind.UNROLLED):
                stage.require_fixed(axis, kind, lengths[axis])
                if int(lengths[axis]) > MAX_EXPANDED:
                    sizes = Relation((), (), STRIP).lengths([lengths[axis]])
                    leaves[axis] = [Axis(axis.name, n, is_reduction=is_reduction) for n in sizes]
                    lengths.update(zip(leaves[axis], sizes, strict=True))
                    relations.append(Relation((axis,), tuple(leaves[axis]), STRIP))
        offsets: dict[Axis, Size] = {}
        for parts in leaves.values():
            for part in parts:
                loop = self._variables[part] = self._variable(part, lengths[part])
                offsets[part] = 0 if loop.length == 1 else loop
        for relation in reversed(relations):
            source, goal = ([lengths[a] for a in side] for side in (relation.new, relation.old))
            position = ravel([offsets[axis] for axis in relation.new], source)
            offsets.update(zip(relation.old, iteration(position, goal), strict=True))
            if len(relation.new) == 2:
                self._require(position < goal[0])
        for axis, (start, _) in ranges.items():
            value = self.values[axis] = as_expr(simplify(start + offsets[axis]), INDEX)
            if axis in self.region and not is_reduction:
                self._require(value >= 0)
                self._require(value < axis.length)
        self._relations += relations
        return {axis: [self._variables[part] for part in parts] for axis, parts in leaves.items()}

    def _range(self, axis: Axis) -> Range:
        """The range of a reduction may depend on the output's axes."""
        start, length = (
            n if isinstance(n, int) else simplify(substitute(n, self.values))
            for n in (axis.start, axis.length)
        )
        return Range(start, length)

    def moved(self, axis: Axis) -> Axis:
        """A reduction axis, with its range in terms of the loops."""
        start, length = self._range(axis)
        is_same = same(start, axis.start) and same(length, axis.length)
        return axis if is_same else Axis(axis.name, length, start, is_reduction=True)

    def _variable(self, axis: Axis, length: Size) -> Axis:
        thread = self.stage.threads.get(axis)
        is_usable = axis.start == 0 and axis not in self.outer and thread is None
        if is_usable and same(length, axis.length):
            return axis
        return Axis(axis.name if thread is None else thread.name, length, 0, axis.is_reduction)

    def _require(self, condition: PrimExpr | bool) -> None:
        test = canonical(as_expr(condition))
        if not (isinstance(test, Const) and test.value):
            self.conditions.append(test)


def make_nest(stage: Stage, region: Mapping[Axis, Range] = {}, outer: Collection[Var] = ()) -> Nest:
    nest = Nest(stage, region, set(outer))
    loops = nest._add([axis for axis in stage.roots if not axis.is_reduction], False)
    loops |= nest._add([axis for axis in stage.roots if axis.is_reduction], True)
    nest.loops = [loop for axis in stage.loops for loop in loops[axis]]
    nest.kinds = {loops[axis][-1]: kind for axis, kind in stage.kinds.items()}
    return nest

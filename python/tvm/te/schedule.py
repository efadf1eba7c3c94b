"""Schedules: a stage for each operation, and the steps that add stages."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tvm.error import ScheduleError, UnsupportedError
from tvm.ir.arith import ravel
from tvm.ir.base import dependency_order
from tvm.ir.intrinsics import identity
from tvm.ir.scalar import Apply, PrimExpr, Size, Var, all_of, const, if_then_else, substitute
from tvm.te.nest import Nest, make_nest
from tvm.te.stage import Stage, iteration
from tvm.te.tensor import (
    Axis,
    Computed,
    Extern,
    Reducer,
    Tensor,
    bundle,
    compute,
    fields,
    replace_reads,
)


def identities(op: Computed) -> Sequence[PrimExpr]:
    """For each output, a value that leaves a total as it is."""
    if isinstance(op.combiner, Reducer):
        return op.combiner.identity
    dtypes = (output.dtype for output in op.outputs)
    return [identity(op.combiner, each) if op.combiner else const(0, each) for each in dtypes]


def _terms(op: Computed, nest: Nest) -> list[PrimExpr]:
    """The body in terms of the loops. Where they overshoot, it reads nothing."""
    inside, blanks = all_of(*nest.conditions), identities(op)
    return [
        if_then_else(inside, value, blanks[position % len(blanks)])
        for position, value in enumerate(fields(substitute(op.body, nest.values)))
    ]


class Schedule:
    """`tensors` has producers first. `known` tensors are in memory already."""

    def __init__(self, outputs: Sequence[Tensor], known: Container[Tensor] = ()) -> None:
        self.outputs, self.known = list(outputs), known
        self.redefined: dict[Tensor, Computed] = {}
        self.stage_map: dict[Tensor, Stage] = {}
        self.extern_stages: dict[Tensor, Stage] = {}
        self._update()

    def _update(self) -> None:
        self.tensors = self.upstream(self.outputs)
        self.stage_map = self._stages(Computed, self.stage_map)
        self.extern_stages = self._stages(Extern, self.extern_stages)

    def _stages(self, kind: type, earlier: Mapping[Tensor, Stage]) -> dict[Tensor, Stage]:
        ops = (t for t in self.tensors if isinstance(t, kind) and t not in self.known)
        return {op: earlier.get(op) or Stage(op, self) for op in ops}

    def inputs(self, tensor: Tensor) -> Sequence[Tensor]:
        return () if tensor in self.known else self.redefined.get(tensor, tensor).input_tensors

    def upstream(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """`tensors` and all that they read, as this schedule has defined them."""
        return list(dependency_order(list(tensors), self.inputs))

    @property
    def stages(self) -> list[Stage]:
        return list(self.stage_map.values())

    def __getitem__(self, tensor: Tensor) -> Stage:
        if not isinstance(tensor, Tensor):
            raise ScheduleError(f"a schedule is indexed by a tensor or its op, not by {tensor!r}")
        origin = next((old for old, new in self.redefined.items() if new is tensor.op), tensor.op)
        if stage := self.stage_map.get(origin) or self.extern_stages.get(origin):
            return stage
        raise ScheduleError(f"{tensor.name} is not computed by this schedule")

    def normalize(self) -> Schedule:
        """Lowering needs no other form."""
        return self

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Stage:
        raise UnsupportedError("create_group is not supported: call compute_at on each stage")

    def _computed(self, tensor: Tensor, step: str) -> Stage:
        stage = self[tensor]
        if stage.origin_op not in self.stage_map:
            raise ScheduleError(f"{step} needs a te.compute, which {tensor.name} is not")
        return stage

    def _redefine(self, stage: Stage, **changes: Any) -> None:
        stage.op = self.redefined[stage.origin_op] = attrs.evolve(stage.op, **changes)
        self._update()

    def cache_read(self, tensor: Tensor, scope: str, readers: Tensor | Sequence[Tensor]) -> Tensor:
        """A copy of `tensor`, which `readers` read instead. It has a stage of its own."""
        given = [readers] if isinstance(readers, Tensor) else readers
        stages = list(dict.fromkeys(self._computed(reader, "cache_read") for reader in given))
        if not stages:
            raise ScheduleError("cache_read needs a reader")
        if idle := [stage for stage in stages if tensor not in stage.op.input_tensors]:
            raise ScheduleError(f"{idle[0].op.name} does not read {tensor.name}")
        copy = compute(tensor.shape, lambda *i: tensor[i], f"{tensor.name}.{scope}")

        def redirected(read: Apply) -> PrimExpr:
            return copy[read.args] if read.detail is tensor else read

        for stage in stages:
            self._redefine(stage, body=replace_reads(stage.op.body, redirected))
        self[copy].set_scope(scope)
        return copy

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A stage that computes `tensor`, whose own stage then only copies.

        The cache has an axis for each output loop so far, so earlier steps choose its layout.
        """
        given = [tensor] if isinstance(tensor, Tensor) else list(tensor)
        stage = self._computed(given[0], "cache_write")
        if given != list(stage.origin_op.outputs):
            raise ScheduleError(f"cache_write needs all the outputs of {stage.op.name}, in order")
        op, plain = stage.op, Stage(stage.op, self)
        plain.relations = [each for each in stage.relations if not each.new[0].is_reduction]
        leaves = [axis for axis in stage.loops if not axis.is_reduction]
        plain.roots, plain.loops = op.axis, leaves
        nest, axes = make_nest(plain), [Axis(f"{axis.name}_c", axis.length) for axis in leaves]
        renamed: dict[Var, Axis] = dict(zip(nest.loops, axes, strict=True))
        nest.values = {axis: substitute(value, renamed) for axis, value in nest.values.items()}
        nest.conditions = [substitute(condition, renamed) for condition in nest.conditions]
        summed = tuple(map(nest.moved, op.reduce_axis))
        nest.values |= dict(zip(op.reduce_axis, summed, strict=True))
        shape, name = [axis.length for axis in axes], f"{op.name}.{scope}"
        body = bundle(_terms(op, nest))
        cache = Computed(shape, op.dtype, name, tuple(axes), body, summed, op.combiner)
        index: dict[Axis, Size] = {axis: axis for axis in op.axis}
        for relation in plain.relations:
            source, goal = ([a.length for a in side] for side in (relation.old, relation.new))
            values = iteration(ravel([index[axis] for axis in relation.old], source), goal)
            index.update(zip(relation.new, values, strict=True))
        copies = [output[[index[axis] for axis in leaves]] for output in cache.outputs]
        self._redefine(stage, body=bundle(copies), reduce_axis=(), combiner=None)
        stage.reset(stage.op)
        self[cache].set_scope(scope)
        return cache if isinstance(tensor, Tensor) else list(cache.outputs)

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """Keep a partial total for each iteration of a reduction loop, and combine those last.

        for k_outer:                     for k_inner:          # The new stage: no race here.
            for k_inner:           =>        for k_outer: partial[k_inner] += x[k]
                total += x[k]            for k_inner: total += partial[k_inner]
        """
        stage = self._computed(tensor, "rfactor")
        op = stage.op
        stage.position(axis)
        if not axis.is_reduction:
            raise ScheduleError(f"rfactor needs a reduction loop, which {axis} is not")
        if not -op.ndim - 1 <= factor_axis <= op.ndim:
            raise ScheduleError(f"factor_axis is {factor_axis}, and {op.name} has {op.ndim} axes")
        if any(isinstance(var, Axis) for var in getattr(axis.length, "variables", ())):
            raise ScheduleError(f"the length of {axis} depends on the output's axes")
        plain = Stage(op, self)
        plain.relations = [each for each in stage.relations if each.new[0].is_reduction]
        leaves = [each for each in stage.loops if each.is_reduction]
        plain.loops = [*op.axis, *leaves]
        nest, kept = make_nest(plain), Axis(axis.name, axis.length)
        loops = dict(zip(leaves, nest.loops[op.ndim :], strict=True))
        change: dict[Var, Axis] = {loops.pop(axis): kept}
        terms = [substitute(term, change) for term in _terms(op, nest)[: op.num_outputs]]
        combiner = op.combiner
        partial = attrs.evolve(combiner, has_start=False) if isinstance(combiner, Reducer) else None
        cut = factor_axis % (op.ndim + 1)
        axes = (*op.axis[:cut], kept, *op.axis[cut:])
        factored = Computed(
            *([each.length for each in axes], op.dtype, f"{op.name}.rf", axes, bundle(terms)),
            reduce_axis=tuple(loops.values()),
            combiner=(partial or combiner) if loops else None,
        )
        last = Axis(f"{axis.name}_v", axis.length, is_reduction=True)
        totals = [output[[*op.axis[:cut], last, *op.axis[cut:]]] for output in factored.outputs]
        starts = fields(op.body)[op.num_outputs :]
        self._redefine(stage, body=bundle([*totals, *starts]), reduce_axis=(last,))
        stage.reset(stage.op)
        return factored if factored.num_outputs == 1 else list(factored.outputs)


def create_schedule(ops: Tensor | Sequence[Tensor]) -> Schedule:
    given = [ops] if isinstance(ops, Tensor) else ops
    return Schedule([output for op in given for output in op.op.outputs])


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each stage that is no reduction and no output, and has had no other step."""
    hosts = {stage.attached[0] for stage in sch.stages if stage.attached}
    for stage in sch.stages:
        is_scheduled = stage.relations or stage.kinds or stage.attached or stage in hosts
        if not (is_scheduled or stage.op.combiner or stage.is_output):
            stage.compute_inline()

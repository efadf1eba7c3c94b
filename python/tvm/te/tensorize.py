"""Tensor intrinsics: hand-written code that stands in for the inner loops of a stage."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tvm.error import ScheduleError
from tvm.ir.arith import canonical, product, same, simplify
from tvm.ir.scalar import Apply, Operand, PrimExpr, Size, Var, substitute
from tvm.te.nest import Nest
from tvm.te.tensor import Axis, Computed, Reducer, Tensor
from tvm.tir.buffer import DeclaredBuffer, decl_buffer
from tvm.tir.op import as_block
from tvm.tir.stmt import Block, Buffer
from tvm.tir.stmt_functor import substitute as substituted

Place = tuple[Buffer, Sequence[Size]]


@attrs.frozen(eq=False)
class TensorIntrin:
    """`body` computes `op`. For a reduction, `reset` clears the result and `update` adds to it."""

    name: str
    op: Computed
    buffers: Sequence[DeclaredBuffer]  # For the inputs, and then the outputs.
    scalar_params: Sequence[Var]
    body: Block
    reset: Block | None = None
    update: Block | None = None


def decl_tensor_intrin(
    op: Tensor,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, DeclaredBuffer] | None = None,
    scalar_params: Sequence[Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """`fcompute(inputs, outputs)` gets buffers, and returns code or (body, reset, update)."""
    if not isinstance(op, Computed):
        raise ScheduleError(f"a tensor intrinsic describes a te.compute, which {op!r} is not")
    inputs, outputs = (
        [
            (binds or {}).get(t)
            or decl_buffer(t.shape, t.dtype, t.name, **default_buffer_params or {})
            for t in tensors
        ]
        for tensors in (op.input_tensors, op.outputs)
    )
    code = fcompute(inputs, outputs, *([scalar_params] if scalar_params else ()))
    is_triple = isinstance(code, list | tuple) and all(
        part is None or isinstance(part, tuple | PrimExpr) for part in code
    )
    parts = [None if part is None else as_block(part) for part in (code if is_triple else [code])]
    body, reset, update = [*parts, None, None, None][:3]
    if body is None:
        body = (*(reset or ()), *(update or ())) if reset and update else ()
    if not body:
        raise ScheduleError(f"the tensor intrinsic {name} has no code")
    return TensorIntrin(name, op, [*inputs, *outputs], scalar_params or (), body, reset, update)


@attrs.define(eq=False)
class Match:
    """How an intrinsic lies over the loops `inner`. `inputs` has a read for each of its own."""

    intrinsic: TensorIntrin
    nest: Nest
    inner: Sequence[Axis]
    values: dict[Var, Operand] = attrs.field(factory=dict)
    reads: list[tuple[Apply, Apply]] = attrs.field(factory=list)

    def refusal(self, reason: str) -> ScheduleError:
        stage = self.nest.stage
        message = f"{self.intrinsic.name} does not fit the loops of {stage.op.name}: {reason}"
        return stage.refusal("tensorize", message)

    @property
    def inputs(self) -> list[Apply]:
        first = {pattern.detail: actual for pattern, actual in reversed(self.reads)}
        return [first[tensor] for tensor in self.intrinsic.op.input_tensors]

    def bind(self, declared: Size, actual: Size, what: str) -> None:
        if isinstance(declared, Var) and declared not in self.values:
            self.values[declared] = actual
        elif not same(self._bound(declared), actual):
            raise self.refusal(f"{what} is {actual}, not {self._bound(declared)}")

    def _bound(self, size: Size) -> Size:
        return size if isinstance(size, int) else simplify(substitute(size, self.values))

    def pair_axes(self, axes: Sequence[Axis], loops: Sequence[Axis]) -> None:
        self.values.update({axis: axis.start for axis in axes if axis.length == 1})
        axes, loops = ([a for a in side if a.length != 1] for side in (axes, loops))
        if len(axes) != len(loops):
            wanted, found = ([a.length for a in side] for side in (axes, loops))
            raise self.refusal(f"it needs loops of lengths {wanted}, not {found}")
        for axis, loop in zip(axes, loops, strict=True):
            self.bind(axis.length, loop.length, f"the length of {loop}")
            self.values[axis] = axis.start + loop

    def pair(self, pattern: PrimExpr, actual: PrimExpr) -> bool:
        """Whether the two compute the same, if their reads turn out to agree."""
        if pattern.dtype != actual.dtype:
            return False
        if pattern in set(self.intrinsic.scalar_params) and isinstance(pattern, Var):
            is_steady = actual.pure and actual.variables.isdisjoint(self.inner)
            return is_steady and self.values.setdefault(pattern, actual) is actual
        if pattern.pure or not isinstance(pattern, Apply) or not isinstance(actual, Apply):
            return canonical(substitute(pattern, self.values)) is canonical(actual)
        if pattern.op == actual.op == "read":
            self.reads.append((pattern, actual))
            return True
        is_alike = (pattern.op, pattern.detail) == (actual.op, actual.detail)
        return is_alike and all(map(self.pair, pattern.args, actual.args))

    def _corner(self, own: Sequence[Size], indices: Sequence[Size], name: str) -> list[Size]:
        """Where the intrinsic's tensor starts, if it is a block over the last axes."""
        skipped = len(indices) - len(own)
        offsets = [*[0] * skipped, *map(self._bound, own)]
        corner = [simplify(i - offset) for i, offset in zip(indices, offsets, strict=False)]
        moving = (var for i in corner for var in getattr(i, "variables", ()))
        if skipped < 0 or not set(self.inner).isdisjoint(moving):
            raise self.refusal(f"{name} is indexed by {list(indices)}, not as a block by {own}")
        return corner

    def check_reads(self) -> None:
        corners: dict[Tensor, tuple[Any, ...]] = {}
        for pattern, actual in self.reads:
            corner = (actual.detail, *self._corner(pattern.args, actual.args, actual.detail.name))
            known = corners.setdefault(pattern.detail, corner)
            if known[0] is not corner[0] or not all(map(same, known[1:], corner[1:])):
                raise self.refusal(f"{pattern.detail.name} would stand for two different blocks")

    def code(self, part: str, inputs: Sequence[Place], outputs: Sequence[Place]) -> Block:
        op, count = self.intrinsic.op, len(self.intrinsic.op.input_tensors)
        patterns = {pattern.detail: pattern.args for pattern, _ in reversed(self.reads)}
        own = [*(patterns[tensor] for tensor in op.input_tensors), *[op.axis] * len(outputs)]
        places = [*enumerate(inputs), *enumerate(outputs, count)]
        for position, (buffer, indices) in places:
            declared = self.intrinsic.buffers[position]
            corner = self._corner(own[position], indices, declared.name)
            assert isinstance(declared.data, Var)
            self.values[declared.data] = buffer.address(corner)
            self.bind(declared.elem_offset, 0, f"the offset of {declared.name}")
            for back in range(1, len(declared.shape) + 1):
                stride = product(buffer.shape[len(buffer.shape) - back + 1 :])
                wanted = declared.steps[-back]
                if isinstance(wanted, Var) or declared.shape[-back] != 1:
                    self.bind(wanted, stride, f"a stride of {declared.name}")
        return as_block(substituted(getattr(self.intrinsic, part), self.values))


def match_intrinsic(
    intrinsic: TensorIntrin, nest: Nest, inner: Sequence[Axis], body: PrimExpr
) -> Match:
    found, op, actual = Match(intrinsic, nest, inner), intrinsic.op, nest.stage.op
    if uneven := [c for c in nest.conditions if not c.variables.isdisjoint(inner)]:
        raise found.refusal(f"a split is uneven, so they need the guard {uneven[0]}")
    found.pair_axes(op.axis, [loop for loop in inner if not loop.is_reduction])
    found.pair_axes(op.reduce_axis, [loop for loop in inner if loop.is_reduction])
    mine, theirs = op.combiner, actual.combiner
    if isinstance(mine, Reducer) and isinstance(theirs, Reducer) and not theirs.has_start:
        is_same = len(mine.lhs) == len(theirs.lhs) and all(
            a is b for a, b in zip(mine.combine(theirs.lhs, theirs.rhs), theirs.result, strict=True)
        )
    else:
        is_same = mine == theirs
    if not is_same:
        raise found.refusal("it reduces in another way")
    if op.num_outputs != actual.num_outputs or not found.pair(op.body, body):
        raise found.refusal(f"it computes {op.body}, not {body}")
    found.check_reads()
    return found

"""A user's tensor expressions, checked against their declared types and made ready for fusion."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.ir import type as types
from tvm.ir.arith import canonical, same
from tvm.ir.guards import Guard, collect_guards, pass_on, require
from tvm.ir.scalar import INDEX, Apply, Operand, PrimExpr, Size, Var, as_expr, substitute
from tvm.ir.type import TensorType
from tvm.te.evaluate import Reshaped
from tvm.te.function import for_target
from tvm.te.lower import Lowering
from tvm.te.schedule import Schedule
from tvm.te.tensor import Computed, Extern, Tensor, compute, dependencies, inline, replace_reads
from tvm.tir import stmt_functor
from tvm.tir.builder import Builder
from tvm.tir.stmt import Buffer
from tvm.topi import elementwise
from tvm.topi.cpu.kernel import Kernel
from tvm.topi.generic import schedule_injective
from tvm.topi.shape import Transposed


def with_sizes(kind: TensorType, sizes: Sequence[Size]) -> TensorType:
    """`kind` with the sizes that a shape function found. Fixed ones have to agree."""
    pairs = list(zip(kind.shape, sizes, strict=True))
    for declared, size in pairs:
        if isinstance(declared, int):
            require(size == declared, "its shape function to agree with {}", str(kind), got=sizes)
    return TensorType([old if isinstance(old, int) else new for old, new in pairs], kind.dtype)


def _variables(tensors: Sequence[Tensor | TensorType]) -> set[Var]:
    return {var for each in tensors for n in each.shape for var in getattr(n, "variables", ())}


class UserGraph:
    """A compute may make up variables for the sizes of its results. `sizes` has their values."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Any],
        guards: Sequence[Guard],
        declared: Sequence[TensorType],
    ) -> None:
        if len(outputs) != len(declared) or not all(isinstance(y, Tensor) for y in outputs):
            raise DTypeError(f"its compute to return {len(declared)} tensors", str(outputs))
        self.inputs, self.sizes = inputs, dict[Var, Operand]()
        self._known = _variables([*inputs, *declared])
        with collect_guards() as more:
            self.outputs = list(map(self._conform, outputs, declared))
        if unknown := _variables(self.outputs) - self._known - self.sizes.keys():
            raise UnsupportedError(
                f"nothing gives the size {unknown.pop()} of its result: call register_shape_func"
            )
        for guard in (*guards, *more):
            condition, *sizes = map(self._resolved, (guard.condition, *guard.sizes))
            pass_on([attrs.evolve(guard, condition=condition, sizes=tuple(sizes))])

    def _resolved(self, size: Size) -> PrimExpr:
        return canonical(substitute(as_expr(size), self.sizes))

    def _conform(self, output: Tensor, kind: TensorType) -> Tensor:
        expected = "its compute to agree with its type and shape, {}"
        if output.ndim != len(kind.shape):
            raise ShapeError(expected.format(kind), repr(output))
        for size, wanted in zip(output.shape, kind.shape, strict=True):
            if isinstance(wanted, types.Any):
                continue
            if isinstance(size, Var) and size not in self._known and size not in self.sizes:
                self.sizes[size] = wanted
            else:
                require(size == wanted, expected, kind.shape, got=output)
        # Indices have 64 bits here, so a value computed from one may be wider than in TVM.
        if output.dtype != kind.dtype and {output.dtype, kind.dtype} != {"int32", INDEX}:
            raise DTypeError(expected.format(kind), output.dtype)
        return elementwise.cast(output, kind.dtype)

    def sealed(
        self, name: str, sources: Sequence[Tensor], make: Callable[..., Schedule] | None
    ) -> Sequence[Tensor]:
        """One operation on `sources`, which runs the graph with the schedule from `make`."""
        outputs = [
            compute(y.shape, y, "copy") if y in (*self.inputs, *self.outputs[:n]) else y
            for n, y in enumerate(self.outputs)
        ]

        def write(k: Kernel, given: Sequence[Buffer], *results: Buffer) -> None:
            pairs = zip([*self.inputs, *outputs], [*given, *results], strict=True)
            buffers = {t: Buffer(actual.data, t.dtype, t.shape) for t, actual in pairs}
            with k.target:
                schedule = make(outputs, k.target) if make else schedule_injective(outputs)
            if not isinstance(schedule, Schedule) or not set(outputs) <= set(schedule.tensors):
                raise DTypeError("a schedule of its outputs", repr(schedule), name)
            Lowering(inner := Builder(), schedule, buffers).run()
            k.emit(*stmt_functor.substitute(for_target(inner.finish(), k.target), self.sizes))

        kinds = [(tuple(map(self._resolved, y.shape)), y.dtype) for y in outputs]
        return Extern(*kinds[0], name, tuple(sources), write, kinds).outputs


def is_injective(outputs: Sequence[Tensor]) -> bool:
    """Whether each element is an expression that can go wherever it is read."""
    tensors = dependencies(outputs)
    given = _variables([each for each in tensors if type(each) is Tensor])
    return _variables(tensors) <= given and all(
        type(each) is Tensor
        or (
            isinstance(each, Computed)
            and not each.combiner
            and isinstance(each.structure, Reshaped | Transposed | None)
        )
        for each in tensors
    )


def as_map(output: Any, inputs: Sequence[Any]) -> Mapping[str, Any] | None:
    """The attributes for `mapped`, if `output` is one function of corresponding elements.

    In that form it holds for any layout, and can be the epilogue of a convolution.
    """
    if not isinstance(output, Computed) or not inputs:
        return None
    if not all(isinstance(each, Tensor) and each.ndim <= output.ndim for each in inputs):
        return None
    if not any(x.ndim == output.ndim and all(map(same, x.shape, output.shape)) for x in inputs):
        return None
    operands = {x: Var(f"x{n}", x.dtype) for n, x in enumerate(inputs)}

    def operand(read: Apply) -> PrimExpr:
        shape, skipped = read.detail.shape, output.ndim - read.detail.ndim
        triples = zip(read.args, shape, output.axis[skipped:], strict=True)
        is_aligned = all(n == 1 or (i is a and same(n, a.length)) for i, n, a in triples)
        return operands[read.detail] if is_aligned else read

    value = replace_reads(inline(output.body, operands), operand)
    if not value.pure or value.variables != set(operands.values()):
        return None
    return {"operands": list(operands.values()), "value": value}


def mapped(*tensors: Tensor, operands: Sequence[Var], value: PrimExpr) -> Tensor:
    def element(*xs: PrimExpr) -> PrimExpr:
        return substitute(value, dict(zip(operands, xs, strict=True)))

    return elementwise.apply(element, *tensors)

"""The instructions that walk a list: a chain of cells, each of an element and the rest."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from tvm.ir.arith import product
from tvm.ir.scalar import HANDLE, INDEX, Var, cast, const, itemsize
from tvm.ir.type import TensorType
from tvm.relay.backend.instructions import Code, Instruction
from tvm.relay.backend.objects import fits_pattern, new_tensor, require_tensor, words_of
from tvm.runtime.abi import Object
from tvm.runtime.executable import Step
from tvm.target.support.heap import retain
from tvm.target.support.language import words_at
from tvm.tir.stmt import Buffer, Let

CELL = (0, [None, None])
REST = Object.FIRST_FIELD + 1


def _each(k: Code, items: Var) -> Iterator[Buffer]:
    cell = k.local(cast(items, INDEX))
    with k.while_(fits_pattern(words_of(cell.value), CELL)):
        yield words_at(k, words_of(cell.value)[Object.FIRST_FIELD])
        cell.set(words_of(cell.value)[REST])


@attrs.frozen(eq=False)
class Join(Instruction):
    """As `Action.JOIN`. For an empty list, the sizes that `type` does not fix are 0."""

    into: Var
    items: Var
    type: TensorType
    step: Step

    def write(self, k: Code) -> None:
        count, rows = k.local(const(0)), k.local(const(0))
        sizes = [k.local(const(n if isinstance(n, int) else 0)) for n in self.type.shape[1:]]
        for item in _each(k, self.items):
            require_tensor(k, self, item, self.type)
            for axis, size in enumerate(sizes, 1):
                actual = item[Object.SHAPE + axis]
                fits = (count.value == 0) | (actual == size.value)
                k.require(
                    self,
                    fits,
                    "parts that all have one shape",
                    "sizes {0} and {1}",
                    actual,
                    size.value,
                )
                size.set(actual)
            count.set(count.value + 1)
            rows.set(rows.value + item[Object.SHAPE])
        shape = [k.let(size.value) for size in (rows, *sizes)]
        joined = new_tensor(k, self, self.type.dtype, shape, has_data=True)
        data = Buffer(k.let(cast(joined[Object.DATA], HANDLE)), "uint8")
        row_bytes = product([*shape[1:], itemsize(self.type.dtype)])
        for item in _each(k, self.items):
            rows.set(rows.value - item[Object.SHAPE])
            source, length = cast(item[Object.DATA], HANDLE), item[Object.SHAPE] * row_bytes
            k.copy(data.address(rows.value * row_bytes), source, length)

    def __str__(self) -> str:
        return f"{self.into} = join {self.items}"


@attrs.frozen(eq=False)
class Length(Instruction):
    into: Var
    items: Var
    step: Step

    def write(self, k: Code) -> None:
        count = k.local(const(0))
        for _ in _each(k, self.items):
            count.set(count.value + 1)
        result = new_tensor(k, self, "int64", [], has_data=True)
        k.set_scalar(words_at(k, result[Object.DATA]).data, count.value)

    def __str__(self) -> str:
        return f"{self.into} = length of {self.items}"


@attrs.frozen(eq=False)
class Skip(Instruction):
    """It stops at the end of the list."""

    into: Var
    items: Var
    count: Var

    def write(self, k: Code) -> None:
        cell = k.local(cast(self.items, INDEX))
        left = k.local(k.element(words_of(words_of(self.count)[Object.DATA]), 0))
        with k.while_((left.value > 0) & fits_pattern(words_of(cell.value), CELL)):
            cell.set(words_of(cell.value)[REST])
            left.set(left.value - 1)
        k.emit(Let(self.into, cast(cell.value, HANDLE)))
        retain(k, words_of(self.into))

    def __str__(self) -> str:
        return f"{self.into} = skip {self.count} of {self.items}"

"""The instructions for objects on the heap and for calls, and the counting of objects' users."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from tvm.ir.arith import product
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    PrimExpr,
    Size,
    Var,
    cast,
    const,
    if_then_else,
    itemsize,
    select,
)
from tvm.ir.type import TensorType
from tvm.relay.backend.instructions import Address, Code, Instruction, Port, context, frame, listed
from tvm.runtime.abi import CLOSURE_TAG, NEVER_FREED, Context, Object, Slot, tensor_tag
from tvm.runtime.executable import Step
from tvm.target.support.heap import retain
from tvm.target.support.language import words_at
from tvm.tir.stmt import CONTEXT, Buffer, Let


def words_of(value: PrimExpr) -> Buffer:
    return Buffer(cast(value, HANDLE), INDEX)


def _tag(kind: TensorType) -> int:
    return tensor_tag(kind.dtype, len(kind.shape))


def _new(k: Code, by: Any, tag: int, fields: int, words: int, size: Size | None = None) -> Buffer:
    """With a `size`, it is a tensor that has so many bytes of its own."""
    if size is None:
        k.emit(Let(by.into, k.call("tvm_new", CONTEXT, tag, fields, words, 0, result=HANDLE)))
    else:
        k.emit(Let(by.into, k.new_tensor(tag, words, size)))
    with k.if_(cast(by.into, INDEX) == 0):
        k.finish_step(by)
        k.return_(const(0))
    return words_of(by.into)


def new_tensor(k: Code, by: Any, dtype: str, shape: Sequence[Size], has_data: bool) -> Buffer:
    size = product([*shape, itemsize(dtype)]) if has_data else None
    tensor = _new(k, by, tensor_tag(dtype, len(shape)), 0, Object.SHAPE + len(shape), size)
    for axis, extent in enumerate(shape):
        k.store(tensor, Object.SHAPE + axis, extent)
    return tensor


def require_tensor(k: Code, by: Instruction, value: Buffer, kind: TensorType) -> None:
    expected = f"a tensor of {kind.dtype} with {len(kind.shape)} axes"
    k.require(by, value[Object.TAG] == _tag(kind), expected, "another value")


@attrs.frozen(eq=False)
class NewTensor(Instruction):
    into: Var
    data: Var
    type: TensorType
    step: Step

    def write(self, k: Code) -> None:
        tensor = new_tensor(k, self, self.type.dtype, self.type.shape, has_data=True)
        k.emit(Let(self.data, cast(tensor[Object.DATA], HANDLE)))

    def __str__(self) -> str:
        return f"{self.into}, {self.data} = new {self.type}"


@attrs.frozen(eq=False)
class NewView(Instruction):
    """A tensor whose elements belong to `owner` or, with none, outlive the run."""

    into: Var
    data: Address
    owner: Var | None
    type: TensorType
    step: Step

    def write(self, k: Code) -> None:
        view = new_tensor(k, self, self.type.dtype, self.type.shape, has_data=False)
        k.store(view, Object.DATA, self.data.pointer)
        if self.owner is not None:  # Never a view of a view: a loop would make the chain grow.
            source = words_of(self.owner)
            is_view = source[Object.FIELDS] != 0
            root = words_at(k, select(is_view, source[Object.FIRST_FIELD], cast(self.owner, INDEX)))
            retain(k, root)
            k.store(view, Object.FIELDS, 1)
            k.store(view, Object.FIRST_FIELD, root.data)

    def __str__(self) -> str:
        return f"{self.into} = view {self.data} as {self.type}"


@attrs.frozen(eq=False)
class OpenTensor(Instruction):
    """Read where an object's elements are, and its sizes."""

    data: Var
    sizes: Sequence[Var]
    tensor: Var
    type: TensorType
    step: Step

    def write(self, k: Code) -> None:
        tensor = words_of(self.tensor)
        require_tensor(k, self, tensor, self.type)
        k.emit(Let(self.data, cast(tensor[Object.DATA], HANDLE)))
        k.emit(*(Let(size, tensor[Object.SHAPE + axis]) for axis, size in enumerate(self.sizes)))

    def __str__(self) -> str:
        return f"{self.data}, [{listed(self.sizes)}] = open {self.tensor}"


@attrs.frozen(eq=False)
class NewObject(Instruction):
    """A name in place of the tag makes a closure of that function."""

    into: Var
    tag: int | str
    consumed: Sequence[Var]
    step: Step

    def write(self, k: Code) -> None:
        count, tag = len(self.consumed), CLOSURE_TAG if isinstance(self.tag, str) else self.tag
        value = _new(k, self, tag, count, Object.FIRST_FIELD + count)
        if isinstance(self.tag, str):
            k.store(value, Object.DATA, k.address_of(k.symbols[self.tag]))
        for index, field in enumerate(self.consumed):
            k.store(value, Object.FIRST_FIELD + index, field)

    def __str__(self) -> str:
        kind = "closure @" if isinstance(self.tag, str) else "object "
        return f"{self.into} = {kind}{self.tag}({listed(self.consumed)})"


def _require_field(k: Code, by: Instruction, value: Buffer, index: int) -> None:
    has_field = (value[Object.TAG] >= 0) & (value[Object.FIELDS] > index)
    k.require(by, has_field, f"a value with a field {index}", "another value")


@attrs.frozen(eq=False)
class GetField(Instruction):
    into: Var
    value: Var
    index: int
    step: Step

    def write(self, k: Code) -> None:
        _require_field(k, self, value := words_of(self.value), self.index)
        k.emit(Let(self.into, cast(value[Object.FIRST_FIELD + self.index], HANDLE)))
        retain(k, words_of(self.into))

    def __str__(self) -> str:
        return f"{self.into} = field {self.index} of {self.value}"


@attrs.frozen(eq=False)
class Assign(Instruction):
    reference: Var
    consumed: Sequence[Var]
    step: Step

    def write(self, k: Code) -> None:
        _require_field(k, self, reference := words_of(self.reference), 0)
        # The caller's objects outlive the heap, so they must never point into it.
        is_own = reference[Object.USERS] < NEVER_FREED // 2
        k.require(self, is_own, "a reference that the program made", "one from an argument")
        old = words_at(k, reference[Object.FIRST_FIELD])
        k.store(reference, Object.FIRST_FIELD, self.consumed[0])
        k.call("tvm_release", CONTEXT, old.data)

    def __str__(self) -> str:
        return f"assign {self.consumed[0]} to {self.reference}"


def fits_pattern(value: Buffer, pattern: Any) -> PrimExpr:
    tag, parts = pattern
    result: PrimExpr = const(True)
    for index, part in enumerate(parts):
        result = (
            result & fits_pattern(words_of(value[Object.FIRST_FIELD + index]), part)
            if part
            else result
        )
    has_form = (value[Object.TAG] == tag) & (value[Object.FIELDS] == len(parts))
    return if_then_else(has_form, result, False)


@attrs.frozen(eq=False)
class Matches(Instruction):
    into: Var
    value: Var
    pattern: Any

    def write(self, k: Code) -> None:
        k.emit(Let(self.into, fits_pattern(words_of(self.value), self.pattern)))

    def __str__(self) -> str:
        return f"{self.into} = {self.value} matches {self.pattern}"


@attrs.frozen(eq=False)
class Retain(Instruction):
    value: Var

    def write(self, k: Code) -> None:
        retain(k, words_of(self.value))

    def __str__(self) -> str:
        return f"retain {self.value}"


@attrs.frozen(eq=False)
class Release(Instruction):
    value: Var

    def write(self, k: Code) -> None:
        k.call("tvm_release", CONTEXT, self.value)

    def __str__(self) -> str:
        return f"release {self.value}"


@attrs.frozen(eq=False)
class SetOutput(Instruction):
    """Hand an object to the caller outside. It lasts until the next run."""

    port: Port
    consumed: Sequence[Var]

    def write(self, k: Code) -> None:
        k.store(frame, self.port.start + Slot.DATA, self.consumed[0])

    def __str__(self) -> str:
        return f"{self.port} = {self.consumed[0]}"


def _stack(k: Code) -> Buffer:
    return words_at(k, context[Context.STACK + Slot.DATA])


@attrs.frozen(eq=False)
class Receive(Instruction):
    """Take registers off the stack: a function's arguments, or the result of a call."""

    into: Sequence[Var]

    def write(self, k: Code) -> None:
        stack, top = _stack(k), k.let(context[Context.TOP] - len(self.into))
        k.store(context, Context.TOP, top)
        for index, register in enumerate(self.into):
            k.emit(Let(register, Buffer(stack.address(top + index), register.dtype)[0]))

    def __str__(self) -> str:
        return f"receive {listed(self.into)}"


@attrs.frozen(eq=False)
class Transfer(Instruction):
    """Call a function; or of two, the first if `condition`; or with none, the last argument.

    Unless it ends its function, it ends a segment, and the next starts by receiving the result.
    """

    functions: Sequence[str]
    condition: PrimExpr | bool
    consumed: Sequence[Var]
    step: Step

    def write(self, k: Code, waiting: Sequence[PrimExpr] = ()) -> None:
        """`waiting` stays on the stack: the caller's registers, and where to go on."""
        words = [*waiting, *(self.consumed if self.functions else self.consumed[:-1])]
        room = Buffer(k.call("tvm_push", CONTEXT, len(words), result=HANDLE), INDEX)
        k.finish_step(self)
        for index, word in enumerate(words):
            k.store(Buffer(room.address(index), word.dtype), 0, word)
        if codes := [k.address_of(k.symbols[name]) for name in self.functions]:
            k.return_(select(self.condition, codes[0], codes[-1]))
        else:
            k.return_(k.call("tvm_enter", CONTEXT, self.consumed[-1], result=INDEX))

    def __str__(self) -> str:
        if not self.functions:
            return f"call {self.consumed[-1]}({listed(self.consumed[:-1])})"
        callee = f" if {self.condition} else ".join(f"@{name}" for name in self.functions)
        return f"call {callee} with ({listed(self.consumed)})"


@attrs.frozen(eq=False)
class Return(Instruction):
    """The result takes the place of the address to go on from."""

    consumed: Sequence[Var]

    def write(self, k: Code) -> None:
        last = k.view(_stack(k), context[Context.TOP] - 1)
        following = k.let(last[0])
        k.store(last, 0, self.consumed[0])
        k.return_(following)

    def __str__(self) -> str:
        return f"return {self.consumed[0]}"


def _registers(instruction: Any) -> Iterator[Var]:
    for field in attrs.astuple(instruction, recurse=False):
        for operand in field if isinstance(field, list | tuple) else [field]:
            if isinstance(operand, Var | Address):
                yield operand.base if isinstance(operand, Address) else operand


def with_counting(code: Sequence[Instruction], holders: Mapping[Var, Var]) -> list[Instruction]:
    """Release each object after its last use, and retain one that is given away before that.

    `holders` has the object for each register that is one, or that points into one.
    """
    live: set[Var] = set()
    backwards: list[Instruction] = []
    for instruction in reversed(code):
        used = dict.fromkeys(holders[each] for each in _registers(instruction) if each in holders)
        given = set(instruction.consumed)
        backwards += [Release(value) for value in used if value not in live and value not in given]
        backwards.append(instruction)
        for value in instruction.consumed:
            backwards += [Retain(value)] * (value in live)
            live.add(value)
        live.update(used)
    return backwards[::-1]

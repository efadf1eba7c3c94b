"""Converters for sequences and optionals. An optional that surely holds a value is that value."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence

import onnx

from tvm.error import ModelError, ShapeError, UnsupportedError
from tvm.ir import type as types
from tvm.ir.guards import require
from tvm.ir.type import TensorType, Type, scalar_type
from tvm.relay import op, sequences
from tvm.relay.command import Action, Command
from tvm.relay.expr import Constant, Expr, Tuple, const
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.onnx.control import Subgraph, as_scalar, fields_of
from tvm.relay.frontend.onnx.operands import Static, element_type, integers, sizes_of, vector
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.loops import repeat
from tvm.relay.op.control import provided, provided_between
from tvm.relay.sequences import appended, emptied, extended, known_items, last, without_last
from tvm.topi.checks import MAX_ELEMENTS, normalize_axis

ZERO, ONE = integers(0), integers(1)
TAKE_OPTIONALS = ("Identity", "Loop", "OptionalHasElement")  # Others get what an optional holds.


def declared_type(proto: onnx.TypeProto, of_tensor: Callable[[onnx.TypeProto], Type]) -> Type:
    """A tensor, a sequence of tensors, or an optional one of those."""
    headers: list[types.GlobalTypeVar] = []
    for field, header in (
        ("optional_type", sequences.OptionalType),
        ("sequence_type", sequences.SequenceType),
    ):
        if proto.HasField(field):
            proto, headers = getattr(proto, field).elem_type, [header, *headers]
    if not proto.HasField("tensor_type"):
        raise UnsupportedError("only tensors, sequences of tensors and optionals are supported")
    kind = of_tensor(proto)
    for header in headers:
        kind = header(kind)
    return kind


def _loop(
    count: Expr,
    trip: Callable[..., Sequence[Expr]],
    *initial: Expr,
    invariants: Iterable[Expr] = (),
) -> list[Expr]:
    def always(*args: Expr) -> tuple[Expr, Sequence[Expr], Sequence[Expr]]:
        return const(True), trip(*args), []

    return repeat(always, initial, count, const(True), invariants)


def _poured(count: Expr, source: Expr, target: Expr) -> list[Expr]:
    """Both, after the last element of one has gone to the end of the other `count` times."""
    return _loop(count, lambda _, a, b: [without_last(a), appended(b, last(a))], source, target)


def _mapped(
    change: Callable[..., Sequence[Expr]],
    inputs: Sequence[Expr],
    dtypes: Sequence[str],
    invariants: Iterable[Expr] = (),
) -> list[Expr]:
    """`change` takes an element of each input, and gives one of each result."""
    count, width = sequences.length(inputs[0]), len(inputs)

    def trip(_: Expr, *state: Expr) -> list[Expr]:
        results = change(*map(last, state[:width]))
        return [*map(without_last, state[:width]), *map(appended, state[width:], results)]

    backwards = _loop(count, trip, *inputs, *map(sequences.empty, dtypes), invariants=invariants)
    return [_poured(count, each, emptied(each))[1] for each in backwards[width:]]


def _at_position(
    sequence: Expr,
    position: Expr,
    on_items: Callable[[list[Expr], int], Expr],
    otherwise: Callable[[Expr, Expr], Expr],
    past_end: int = 0,
) -> Expr:
    """`otherwise` gets the position from the front, and the length."""
    position, items = as_scalar(position), known_items(sequence)
    if items is not None and isinstance(position, Constant):
        index, limits = position.array.item(), (-len(items), len(items) - 1 + past_end)
        require(limits[0] <= index <= limits[1], "a position from {} to {}", *limits, got=index)
        return on_items(items, index + len(items) * (index < 0))
    position, length = position.astype("int64"), sequences.length(sequence)
    result = otherwise(op.where(position < ZERO, position + length, position), length)
    return provided_between(position, -length, length + integers(past_end - 1), result)


def _ending_at(sequence: Expr, position: Expr) -> Expr | None:
    """The list up to a constant position from its end, which takes no walk along all of it."""
    if not isinstance(position, Constant) or (index := position.array.item()) >= 0:
        return None
    if known_items(sequence) is not None or isinstance(sequence, sequences.Indexed):
        return None
    front = sequence if index == -1 else without_last(sequence, integers(-index - 1))
    short = ShapeError(f"a sequence with a position {index}", "a shorter one")
    return provided(sequences.is_filled(front), short, front)


@converter("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Expr:
    return sequences.empty(element_type(dtype))


@converter("SequenceConstruct", since=11)
def sequence_construct(first: Expr, *others: Expr) -> Expr:
    return extended(sequences.empty(first.dtype), [first, *others])


@converter("SequenceLength", since=11)
def sequence_length(sequence: Expr) -> Expr:
    return sequences.length(sequence)


@converter("SequenceAt", since=11)
def sequence_at(sequence: Expr, position: Static) -> Expr:
    def look_up(index: Expr, length: Expr) -> Expr:
        if isinstance(sequence, sequences.Indexed):
            return sequence.item(index)
        sequences.element_type(sequence)
        return last(without_last(sequence, length - ONE - index))

    if front := _ending_at(sequence, position):
        sequences.element_type(sequence)
        return last(front)
    return _at_position(sequence, position, list.__getitem__, look_up)


def _spliced(sequence: Expr, position: Expr, new: Sequence[Expr]) -> Expr:
    """Insert `new` or, if there is none, erase one element."""

    def on_items(items: list[Expr], index: int) -> Expr:
        return extended(emptied(sequence), [*items[:index], *new, *items[index + (not new) :]])

    def otherwise(index: Expr, length: Expr) -> Expr:
        count = length - index if new else length - index - ONE
        front, back = _poured(count, sequence, emptied(sequence))
        return _poured(count, back, extended(front, new) if new else without_last(front))[1]

    return _at_position(sequence, position, on_items, otherwise, len(new))


@converter("SequenceInsert", since=11)
def sequence_insert(sequence: Expr, tensor: Expr, position: Static | None = None) -> Expr:
    if position is None:
        return appended(sequence, tensor)
    # The type that has room for the tensor, in case the sequence's own says that it is empty.
    roomy = sequences.coerced(sequence, appended(sequence, tensor).checked_type)
    return _spliced(roomy, position, [tensor])


@converter("SequenceErase", since=11)
def sequence_erase(sequence: Expr, position: Static | None = None) -> Expr:
    position = integers(-1) if position is None else position
    is_last = isinstance(position, Constant) and position.array.item() == -1
    if is_last and (whole := _ending_at(sequence, position)):
        return without_last(whole)
    return _spliced(sequence, position, [])


@converter("SplitToSequence", since=11)
def split_to_sequence(
    x: Expr, split: Static | None = None, *, axis: int = 0, keepdims: int = 1
) -> Expr:
    axis, start = normalize_axis(axis, x.ndim), sequences.empty(x.dtype)
    if split is not None and split.ndim:
        if not isinstance(count := split.shape[0], int):
            return _split_into_parts(x, split.astype("int64"), axis)
        return extended(start, (op.split_part(x, split, axis, n) for n in range(count)))
    # The specification ignores `keepdims` here, but PyTorch's unbind and ONNX Runtime do not.
    if isinstance(split, Constant) and split.array.item() == 1:
        split = None
    step = ONE if split is None else split
    if isinstance(step, Constant):
        require(step.array.item() > 0, "parts of at least 1", got=step.array.item())

    def item(index: Expr) -> Expr:
        if split is None and not keepdims:
            return op.take(x, index, axis)
        if split is None:
            return op.take(x, vector(index), axis)
        first = vector(index * step.astype("int64"))
        return op.strided_slice(x, first, first + step.astype("int64"), axes=[axis])

    if isinstance(size := x.shape[axis], int) and isinstance(step, Constant):
        cuts = list(range(0, size, step.array.item()))
        pieces = list(op.split(x, cuts[1:], axis)) if cuts else []
        if split is None and not keepdims:
            pieces = [op.squeeze(piece, [axis]) for piece in pieces]
        return sequences.Indexed(extended(start, pieces), integers(len(pieces)), item)
    wide = step.astype("int64")
    length = (as_scalar(sizes_of(x, axis, axis + 1)) + wide - ONE) / wide
    if not isinstance(step, Constant):
        length = provided_between(wide, ONE, integers(MAX_ELEMENTS), length)
    (made,) = _loop(length, lambda index, done: [appended(done, item(index))], start)
    return sequences.Indexed(made, length, item)


def _split_into_parts(x: Expr, parts: Expr, axis: int) -> Expr:
    size = as_scalar(sizes_of(x, axis, axis + 1))

    def trip(index: Expr, first: Expr, done: Expr) -> list[Expr]:
        part = op.take(parts, index, 0)
        piece = op.strided_slice(x, vector(first), vector(first + part), axes=[axis])
        return [first + part, appended(done, provided_between(part, ZERO, size - first, piece))]

    total, made = _loop(as_scalar(sizes_of(parts)), trip, ZERO, sequences.empty(x.dtype))
    error = ShapeError(f"parts that add up to the size of axis {axis}", "less")
    return provided(op.equal(total, size), error, made)


@converter("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: Expr, *, axis: int, new_axis: int = 0) -> Expr:
    if items := known_items(sequence):
        return (op.stack if new_axis else op.concatenate)(items, axis)
    element = sequences.element_type(sequence)
    axis = normalize_axis(axis, len(element.shape) + bool(new_axis))
    is_filled = sequences.is_filled(sequence)
    if new_axis or axis:
        (sequence,) = _mapped(
            lambda x: [op.expand_dims(x, 0) if new_axis else moved(x, axis, 0)],
            [sequence],
            [element.dtype],
        )
    kind = TensorType([types.Any(), *sequences.element_type(sequence).shape[1:]], element.dtype)
    joined = moved(Command(Action.JOIN, [sequence], kind), 0, axis)
    return provided(is_filled, ShapeError("a tensor to concatenate", "an empty sequence"), joined)


@converter("SequenceMap", since=17)
def sequence_map(*inputs: Expr, body: Subgraph) -> Sequence[Expr]:
    lists = [
        n for n, x in enumerate(inputs) if sequences.is_a(x.checked_type, sequences.SequenceType)
    ]
    if lists[:1] != [0]:
        raise ModelError("its first input has to be a sequence")

    def change(*items: Expr) -> list[Expr]:
        args = dict(enumerate(inputs)) | dict(zip(lists, items, strict=True))
        results = body(*args.values())
        body.captured.update(dict.fromkeys(x for n, x in enumerate(inputs) if n not in lists))
        return results

    columns, unequal = [inputs[n] for n in lists], ShapeError("sequences of one length", "others")
    spelled = [items for items in map(known_items, columns) if items is not None]
    if len(set(map(len, spelled))) > 1:
        raise unequal
    if len(spelled) == len(columns) and spelled[0]:
        rows = itertools.starmap(change, zip(*spelled, strict=True))
        return [sequence_construct(*column) for column in zip(*rows, strict=True)]
    if [] in spelled:
        dtypes = [element_type(info.type.tensor_type.elem_type) for info in body.outputs]
        results = Tuple(map(sequences.empty, dtypes))
    else:
        for column in columns:
            sequences.element_type(column)
        dtypes = [sample.dtype for sample in change(*map(last, columns))]
        results = Tuple(_mapped(change, columns, dtypes, body.captured))
    checked: Expr = results
    for other in columns[1:]:
        lengths = map(sequences.length, (other, columns[0]))
        checked = provided(op.equal(*lengths), unequal, checked)
    return fields_of(checked)


@converter("Optional", since=15)
def optional(value: Expr | None = None, *, type: onnx.TypeProto | None = None) -> Expr:
    def no_tensor(proto: onnx.TypeProto) -> Type:
        return sequences.NoTensor(scalar_type(element_type(proto.tensor_type.elem_type)))

    if value is not None:
        return value
    if type is None:
        raise ModelError("it needs an input or a type")
    return sequences.nothing(declared_type(type, no_tensor))


@converter("OptionalHasElement", since=15)
def optional_has_element(value: Expr | None = None) -> Expr:
    return const(False) if value is None else sequences.has_value(value)


@converter("OptionalGetElement", since=15)
def optional_get_element(value: Expr) -> Expr:
    return sequences.present(value)

"""Converters for the operators that have graphs as attributes: If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs
import onnx

from tvm.error import ModelError, ShapeError, UnsupportedError
from tvm.ir.guards import require
from tvm.ir.type import Type
from tvm.relay import op
from tvm.relay.expr import Constant, Expr, If, Tuple, TupleWrapper, const
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.onnx.operands import integers, scalar, sizes_of
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.loops import repeat
from tvm.relay.op.control import provided
from tvm.relay.sequences import coerced, common_type
from tvm.relay.unification import Unifier, widened


@attrs.frozen
class Subgraph:
    """`convert` takes the inputs by name, and gives the outputs and the outer values they use."""

    inputs: Sequence[onnx.ValueInfoProto]
    outputs: Sequence[onnx.ValueInfoProto]
    convert: Callable[[Mapping[str, Expr]], tuple[list[Expr], list[Expr]]]
    captured: dict[Expr, None] = attrs.field(factory=dict)

    def __call__(self, *inputs: Expr) -> list[Expr]:
        if len(inputs) != len(self.inputs):
            raise ModelError(f"its graph has {len(self.inputs)} inputs, and gets {len(inputs)}")
        outputs, captured = self.convert(
            {i.name: x for i, x in zip(self.inputs, inputs, strict=True)}
        )
        self.captured.update(dict.fromkeys(captured))
        return outputs


def as_scalar(value: Expr) -> Expr:
    """A constant stays one."""
    return Constant(value.array.reshape(())) if isinstance(value, Constant) else scalar(value)


def fields_of(value: Expr) -> list[Expr]:
    return list(TupleWrapper(value, len(value.checked_type.fields)))


def _require_one_type(first: Type, second: Type) -> None:
    if not Unifier().flow(second, widened(first, second), None):
        raise UnsupportedError(
            f"its branches give {first} and {second}, but ranks and element types cannot depend on "
            "data; fixed input shapes may decide the condition"
        )


@converter("If")
def if_(condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Expr]:
    """A branch that cannot work for these shapes is an error only if it is taken."""
    condition = as_scalar(condition)
    if isinstance(condition, Constant):
        return then_branch() if condition.array.item() else else_branch()
    try:
        first = Tuple(then_branch())
    except ShapeError as error:
        return fields_of(provided(op.logical_not(condition), error, Tuple(else_branch())))
    try:
        second = Tuple(else_branch())
    except ShapeError as error:
        return fields_of(provided(condition, error, first))
    if len(first) != len(second):
        raise ModelError(f"its branches have {len(first)} and {len(second)} outputs")
    kinds = list(map(common_type, first.checked_type.fields, second.checked_type.fields))
    first, second = (Tuple(map(coerced, each.fields, kinds)) for each in (first, second))
    _require_one_type(first.checked_type, second.checked_type)
    return fields_of(If(condition, first, second))


def _as_declared(value: Expr, info: onnx.ValueInfoProto) -> Expr:
    """A body may take its counter and its condition as vectors of one element."""
    rank = len(info.type.tensor_type.shape.dim)
    return op.reshape(value, [1] * rank) if rank else value


@converter("Loop")
def loop(
    count: Expr | None = None, condition: Expr | None = None, *initial: Expr, body: Subgraph
) -> Sequence[Expr]:
    """As in ONNX Runtime, the body's condition counts even when the node has none."""
    if len(body.inputs) != len(initial) + 2:
        raise ModelError(f"its graph has {len(body.inputs)} inputs for {len(initial)} values")

    def trip(index: Expr, *state: Expr) -> tuple[Expr, Sequence[Expr], Sequence[Expr]]:
        again, *results = body(*map(_as_declared, (index, const(True)), body.inputs), *state)
        return as_scalar(again), results[: len(state)], results[len(state) :]

    trips = None if count is None else as_scalar(count)
    starts = const(True) if condition is None else as_scalar(condition)
    return repeat(trip, initial, trips, starts, body.captured)


def _scan(
    step: Callable[..., list[Expr]],
    initial: Sequence[Expr],
    scanned: Sequence[Expr],
    body: Subgraph,
) -> list[Expr]:
    """Along the first axis of each scanned input and output."""
    lengths = [as_scalar(sizes_of(each, 0, 1)) for each in scanned]

    def trip(index: Expr, *state: Expr) -> tuple[Expr, Sequence[Expr], Sequence[Expr]]:
        body.captured.update(dict.fromkeys(scanned))
        results = step(*state, *(op.take(each, index, 0) for each in scanned))
        return const(True), results[: len(state)], results[len(state) :]

    fixed = next((each.shape[0] for each in scanned if isinstance(each.shape[0], int)), None)
    trips = lengths[0] if fixed is None else integers(fixed)
    results: Expr = Tuple(repeat(trip, initial, trips, const(True), body.captured))
    for length in lengths[1:]:
        unequal = ShapeError("scanned inputs of one length", "different lengths")
        results = provided(op.equal(length, lengths[0]), unequal, results)
    return fields_of(results)


def _each(values: Sequence[int] | None, count: int) -> Sequence[int]:
    require(values is None or len(values) == count, "{} axes or directions", count, got=values)
    return values or [0] * count


def _in_direction(data: Expr, is_backwards: int) -> Expr:
    return op.reverse(data, 0) if is_backwards else data


@converter("Scan", since=9)
def scan(
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
) -> Sequence[Expr]:
    states = len(inputs) - num_scan_inputs
    require(
        0 <= states < len(inputs), "from 1 to {} scanned inputs", len(inputs), got=num_scan_inputs
    )
    axes, backwards = (_each(x, num_scan_inputs) for x in (scan_input_axes, scan_input_directions))
    leading = (moved(data, axis, 0) for data, axis in zip(inputs[states:], axes, strict=True))
    results = _scan(body, inputs[:states], list(map(_in_direction, leading, backwards)), body)
    stacked = results[states:]
    axes, backwards = (_each(x, len(stacked)) for x in (scan_output_axes, scan_output_directions))
    ordered = map(_in_direction, stacked, backwards)
    return [*results[:states], *(moved(x, 0, axis) for x, axis in zip(ordered, axes, strict=True))]


@converter("Scan", since=8)
def scan_batches(
    lengths: Expr | None = None,
    *inputs: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] | None = None,
) -> Sequence[Expr]:
    """The first axis of every input is a batch."""
    if lengths is not None:
        raise UnsupportedError("the input sequence_lens is not supported")

    def sample(*each: Expr) -> list[Expr]:
        return list(
            scan(
                *each, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
            )
        )

    return _scan(sample, [], inputs, attrs.evolve(body, captured={}))

"""Converters for RNN, GRU and LSTM: one matrix product for all inputs, then one loop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import attrs

from tvm.error import UnsupportedError
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.definitions import moved
from tvm.relay.frontend.pytorch.aten.activation import TRAINING
from tvm.relay.frontend.pytorch.aten.shape import concatenate, select
from tvm.relay.frontend.pytorch.context import refined
from tvm.relay.frontend.pytorch.operands import (
    filled,
    flat,
    like,
    reshaped,
    size,
    sizes,
    sliced,
    vector,
    widened,
)
from tvm.relay.frontend.pytorch.registry import converter
from tvm.topi.slicing import BEYOND_ANY_SIZE


@attrs.frozen
class _Kind:
    """`gates` says where in PyTorch's order each of Relay's gates is."""

    cell: str
    gates: Sequence[int]
    activations: Sequence[str]

    def reordered(self, weights: Expr) -> Expr:
        """As [gates, units, ...]."""
        rows, *rest = sizes(weights)
        by_gate = reshaped(widened(weights), [len(self.gates), rows // len(self.gates), *rest])
        return op.take(by_gate, vector(self.gates), 0)


KINDS = {
    "lstm": _Kind("lstm", [0, 3, 1, 2], ["sigmoid", "tanh", "tanh"]),
    "gru": _Kind("gru_reset_after", [1, 0, 2], ["sigmoid", "tanh"]),
    "rnn_tanh": _Kind("rnn", [0], ["tanh"]),
    "rnn_relu": _Kind("rnn", [0], ["relu"]),
}


def _layer(kind: _Kind, x: Expr, states: Expr, weights: Sequence[Sequence[Expr]]) -> Expr:
    """`weights` has, for each direction, those of the input and the state, and any biases."""
    w, r, *biases = (
        op.stack(list(map(kind.reordered, each)), 0) for each in zip(*weights, strict=True)
    )
    (steps, batch, depth), (directions, gates, units, _) = sizes(x), sizes(r)
    projected = op.nn.dense(x, reshaped(w, [directions * gates * units, depth]))
    extras = filled([directions, 0, units], 0, x.dtype)
    if biases:
        outer, inner = biases
        if kind.cell == "gru_reset_after":  # The reset gate scales the last recurrent bias.
            inner, extras = op.split(inner, [2], 1)
            inner = op.nn.pad(inner, [(0, 0), (0, 1), (0, 0)])
        projected = op.nn.bias_add(projected, flat(outer + inner), -1)
    return op.nn.recurrence(
        reshaped(projected, [steps, batch, directions, gates * units]),
        reshaped(r, [directions, gates * units, units]),
        states,
        filled([batch], steps, "int64"),
        extras,
        kind.cell,
        [False, True][:directions],
        [(name, 0.0, 0.0) for name in kind.activations] * directions,
    )


def _stack_of_layers(
    kind: _Kind,
    data: Expr,
    hidden: Expr | Sequence[Expr],
    params: Sequence[Expr],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> list[Expr]:
    if training and dropout and layers > 1:
        raise UnsupportedError(TRAINING)
    directions, each = 1 + is_bidirectional, 2 + 2 * has_biases
    if len(params) != layers * directions * each:  # An LSTM with projections.
        return NotImplemented  # type: ignore[no-any-return]
    initial = widened(op.stack([hidden] if isinstance(hidden, Expr) else hidden, 0))
    x, finals = widened(moved(data, int(batch_first), 0)), []
    for first in range(0, layers * directions, directions):
        weights = [params[n * each : (n + 1) * each] for n in range(first, first + directions)]
        states = moved(sliced(initial, 1, first, first + directions), 1, 2)
        whole, steps = refined(_layer(kind, x, states, weights)), size(x, 0)
        finals.append(moved(sliced(whole, 0, steps, BEYOND_ANY_SIZE), 2, 1))
        x = reshaped(sliced(whole, 0, 0, steps), [steps, size(x, 1), directions * size(whole, 3)])
    last = refined(concatenate(finals, 1))
    results = [
        moved(x, 0, int(batch_first)),
        *(select(last, 0, n) for n in range(size(initial, 0))),
    ]
    return [like(result, data) for result in results]


for _name, _kind in KINDS.items():
    converter(f"{_name}.input")(partial(_stack_of_layers, _kind))

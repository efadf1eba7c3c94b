"""Converters for RNN, GRU and LSTM: one matrix product for all inputs, then one loop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.frontend.onnx.operands import (
    integers,
    like,
    require_supported,
    reshaped,
    scalar,
    sizes_of,
    widened,
)
from tvm.relay.frontend.onnx.registry import converter
from tvm.topi.checks import require_rank
from tvm.topi.recurrent import ACTIVATIONS, CELLS, Activation

REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
USUAL = {"rnn": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of alpha and beta, for the activations that take them.
PARAMETERS = {
    "affine": [1.0, 0.0],
    "leakyrelu": [0.01],
    "thresholdedrelu": [1.0],
    "scaledtanh": [1.0, 1.0],
    "hardsigmoid": [0.2, 0.5],
    "elu": [1.0],
}


def _activations(names: Sequence[str], *given: Sequence[float]) -> list[Activation]:
    """The alphas and betas go, in order, to the activations that take them."""
    supplies, result = list(map(iter, given)), []
    for name in map(str.lower, names):
        require_supported("activations", name, *ACTIVATIONS)
        alpha, beta, *_ = *map(next, supplies, PARAMETERS.get(name, ())), 0.0, 0.0
        result.append((name, alpha, beta))
    return result


def _zeros(other: Expr, *sizes: Expr) -> Expr:
    return op.full(like(0, other), op.concatenate(sizes, 0))


def layer(
    kind: str,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Expr | None = None,
    lengths: Expr | None = None,
    hidden: Expr | None = None,
    cell: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Expr]:
    require_supported("direction", direction, *REVERSED)
    require_supported("layout", layout, 0, 1)
    for operand in (x, w, r):
        require_rank(operand, 3)
    if isinstance(r.shape[2], int):
        require(hidden_size in (None, r.shape[2]), "a hidden size of {}", hidden_size, got=r)
    dtype, reverse = x.dtype, REVERSED[direction]
    x, w, r = map(widened, (op.transpose(x, [1, 0, 2]) if layout else x, w, r))
    batch, directions, units = sizes_of(x, 1, 2), integers([len(reverse)]), sizes_of(r, 2)
    name = kind + "_coupled" * bool(input_forget) + "_reset_after" * bool(linear_before_reset)

    projected = op.nn.dense(x, op.reshape(w, [-3, 0]))
    extras = _zeros(x, directions, integers([0]), units)
    if peepholes is not None:
        extras = reshaped(widened(peepholes), directions, integers([3]), units)
    if b is not None:
        gates = integers([2, CELLS[kind].gates])
        parts = op.split(reshaped(widened(b), directions, gates, units), 2, 1)
        outer, inner = (op.squeeze(part, [1]) for part in parts)
        if linear_before_reset:  # The last gate's recurrent bias is scaled by the reset gate.
            inner, extras = op.split(inner, [2], 1)
            inner = op.nn.pad(inner, [(0, 0), (0, 1), (0, 0)])
        projected = op.nn.bias_add(projected, op.reshape(outer + inner, [-1]), -1)

    states = [
        _zeros(x, batch, directions, units)
        if state is None
        else op.transpose(widened(state), [0, 1, 2] if layout else [1, 0, 2])
        for state in (hidden, cell)[: len(CELLS[kind].states)]
    ]
    if kind == "rnn":  # Its default lists two, whatever the direction.
        activations = activations[: len(reverse)]
    whole = op.nn.recurrence(
        reshaped(projected, sizes_of(x, 0, 2), directions, sizes_of(w, 1, 2)),
        r,
        op.stack(states, 0),
        op.full(scalar(sizes_of(x, 0, 1)), batch) if lengths is None else lengths,
        extras,
        name,
        reverse,
        _activations(activations or USUAL[kind] * len(reverse), activation_alpha, activation_beta),
        clip,
    )
    y = op.strided_slice(whole, [0], [-len(states)])
    finals = (op.take(whole, integers(n), 0, mode="wrap") for n in range(-len(states), 0))
    results = [
        op.transpose(y, [1, 0, 2, 3] if layout else [0, 2, 1, 3]),
        *(state if layout else op.transpose(state, [1, 0, 2]) for state in finals),
    ]
    return [result.astype(dtype) for result in results]


for _kind in USUAL:
    converter(_kind.upper(), since=7)(partial(layer, _kind))

"""The loop of a recurrent layer."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Expr
from tvm.relay.op.registry import operator
from tvm.topi import recurrent


@operator(recurrent.recurrence, prefix="nn.")
def recurrence(
    projected: Expr,
    weight: Expr,
    states: Expr,
    lengths: Expr,
    extras: Expr,
    cell: str,
    reverse: Sequence[bool],
    activations: Sequence[recurrent.Activation],
    clip: float | None = None,
) -> Expr:
    """The outputs of all steps and then the final states, as [steps + states, batch, D, H].

    There are D directions, each with a flag in `reverse`, and H hidden units with G gates, in
    ONNX's order. `projected[steps, batch, D, G * H]` is the input times its weights, plus the bias.
    The others are `weight[D, G * H, H]`, `states[states, batch, D, H]` and `lengths[batch]`.

    `cell` is "rnn", "lstm", "lstm_coupled", "gru" or "gru_reset_after". `extras[D, n, H]` holds
    nothing, an LSTM's peepholes, or the bias that is added before the last cell's reset.
    """

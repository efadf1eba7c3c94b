"""Recurrent layers: the equations of each cell, and the rule for a whole sequence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import attrs

from tvm.error import DTypeError
from tvm.ir.guards import require
from tvm.ir.intrinsics import absolute, function
from tvm.ir.scalar import PrimExpr, maximum, minimum, select
from tvm.runtime.locks import cached_property
from tvm.te.tensor import Tensor
from tvm.topi.checks import (
    require_choice,
    require_integer,
    require_rank,
    require_same_dtype,
    require_shape,
)
from tvm.topi.elementwise import exp_minus_one

Activation: TypeAlias = tuple[str, float, float]  # A name, alpha and beta.
ACTIVATIONS: dict[str, Callable[[PrimExpr, float, float], PrimExpr]] = {
    "relu": lambda x, a, b: maximum(x, 0),
    "tanh": lambda x, a, b: function("tanh", x),
    "sigmoid": lambda x, a, b: function("sigmoid", x),
    "affine": lambda x, a, b: x * a + b,
    "leakyrelu": lambda x, a, b: select(x < 0, x * a, x),
    "thresholdedrelu": lambda x, a, b: select(x <= a, 0, x),
    "scaledtanh": lambda x, a, b: function("tanh", x * b) * a,
    "hardsigmoid": lambda x, a, b: minimum(maximum(x * a + b, 0), 1),
    "elu": lambda x, a, b: select(x < 0, exp_minus_one(x) * a, x),
    "softsign": lambda x, a, b: x / (absolute(x) + 1),
    "softplus": lambda x, a, b: maximum(x, 0) + function("log1p", function("exp", -absolute(x))),
}


@attrs.frozen
class Step:
    """What a cell's equations see of some hidden units at one step."""

    inputs: Sequence[PrimExpr]  # For each gate of the stage, the input's part of its sum,
    products: Sequence[PrimExpr]  # and the recurrent part.
    values: Mapping[str, PrimExpr]
    extras: Sequence[PrimExpr]
    activations: Sequence[Activation]
    clip: float | None

    @property
    def sums(self) -> list[PrimExpr]:
        return [x + product for x, product in zip(self.inputs, self.products, strict=True)]

    def activate(self, which: int, x: PrimExpr, clips: bool = True) -> PrimExpr:
        name, alpha, beta = self.activations[which]
        if clips and self.clip is not None:
            x = minimum(maximum(x, -self.clip), self.clip)
        return ACTIVATIONS[name](x, alpha, beta)


@attrs.frozen
class Stage:
    """Multiply the value named `source` by the weights of some gates, then `update` values."""

    source: str
    gates: range
    update: Callable[[Step], dict[str, PrimExpr]]


@attrs.frozen
class Cell:
    """`states` carry over from step to step, and the first is the output. `others` do not."""

    stages: Sequence[Stage]
    activations: int
    extras: int = 0
    states: Sequence[str] = ("hidden",)
    others: Sequence[str] = ()

    @property
    def gates(self) -> int:
        return self.stages[-1].gates.stop


def _lstm(is_coupled: bool) -> Cell:
    def update(step: Step) -> dict[str, PrimExpr]:
        (i, o, f, c), old = step.sums, step.values["cell"]

        def gate(total: PrimExpr, which: int, seen: PrimExpr) -> PrimExpr:
            return step.activate(0, total + step.extras[which] * seen if step.extras else total)

        admitted = gate(i, 0, old)
        cell = (1 - admitted if is_coupled else gate(f, 2, old)) * old
        cell += admitted * step.activate(1, c)
        return {"hidden": gate(o, 1, cell) * step.activate(2, cell, clips=False), "cell": cell}

    return Cell([Stage("hidden", range(4), update)], 3, 3, ("hidden", "cell"))


def _blend(step: Step, kept: PrimExpr, total: PrimExpr) -> dict[str, PrimExpr]:
    return {"hidden": (1 - kept) * step.activate(1, total) + kept * step.values["hidden"]}


def _gru_gates(step: Step) -> dict[str, PrimExpr]:
    kept, reset = (step.activate(0, total) for total in step.sums)
    return {"kept": kept, "reset": reset * step.values["hidden"]}


def _gru_reset_after(step: Step) -> dict[str, PrimExpr]:
    kept, reset = (step.activate(0, total) for total in step.sums[:2])
    return _blend(step, kept, step.inputs[2] + reset * sum(step.extras, step.products[2]))


_GRU_STAGES = [
    Stage("hidden", range(2), _gru_gates),
    Stage("reset", range(2, 3), lambda step: _blend(step, step.values["kept"], *step.sums)),
]
CELLS = {
    "rnn": Cell([Stage("hidden", range(1), lambda s: {"hidden": s.activate(0, s.sums[0])})], 1),
    "lstm": _lstm(False),
    "lstm_coupled": _lstm(True),
    "gru": Cell(_GRU_STAGES, 2, others=("kept", "reset")),
    "gru_reset_after": Cell([Stage("hidden", range(3), _gru_reset_after)], 2, 1),
}


@attrs.frozen(eq=False, slots=False, repr=False)
class Recurrence(Tensor):
    """Each step needs the one before, so this is no tensor expression: a template computes it."""

    projected: Tensor
    weight: Tensor
    states: Tensor
    lengths: Tensor
    extras: Tensor
    cell: Cell
    reverse: Sequence[bool]
    activations: Sequence[Activation]
    clip: float | None

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.projected, self.weight, self.states, self.lengths, self.extras


def recurrence(
    projected: Tensor,
    weight: Tensor,
    states: Tensor,
    lengths: Tensor,
    extras: Tensor,
    cell: str,
    reverse: Sequence[bool],
    activations: Sequence[Activation],
    clip: float | None,
) -> Tensor:
    require_choice("cell", cell, *CELLS)
    kind, directions = CELLS[cell], len(reverse)
    if projected.dtype not in ("float32", "float64"):
        raise DTypeError("float32 or float64", projected.dtype)
    require_same_dtype(projected, weight, states, extras)
    require_integer(lengths)
    require_rank(projected, 4)
    require_rank(weight, 3)
    require_rank(extras, 3)
    (steps, batch, *_), hidden = projected.shape, weight.shape[2]
    require(directions > 0, "at least one direction", got=reverse)
    require_shape(weight, [directions, kind.gates * hidden, hidden])
    require_shape(projected, [steps, batch, directions, kind.gates * hidden])
    require_shape(states, [len(kind.states), batch, directions, hidden])
    require_shape(lengths, [batch])
    if extras.shape[1] != 0:
        require_shape(extras, [directions, kind.extras, hidden])
    count = directions * kind.activations
    require(len(activations) == count, "{} activations", count, got=len(activations))
    for name, _, _ in activations:
        require_choice("an activation", name, *ACTIVATIONS)
    shape = [steps + len(kind.states), batch, directions, hidden]
    tensors = projected, weight, states, lengths, extras
    return Recurrence(shape, projected.dtype, cell, *tensors, kind, reverse, activations, clip)

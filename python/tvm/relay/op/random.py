"""Random numbers, also known as `relay.random`."""

from __future__ import annotations

from collections.abc import Sequence

from tvm.relay.expr import Expr
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi import random as rules


@operator(rules.next_key, prefix="random.", is_pure=False)
def next_key(seed: int | None = None) -> Expr:
    """A new key each time. With a `seed`, every instance of the model gets the same series."""


@operator(rules.draw, OpPattern.INJECTIVE, prefix="random.")
def draw(
    key: Expr, shape: Sequence[int] | Expr, distribution: str = "uniform", dtype: str = "float32"
) -> Expr:
    """The numbers that a key stands for: "uniform" in [0, 1), or standard "normal"."""

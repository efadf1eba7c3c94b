"""Random numbers, also known as `relay.random`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import cast

from tvm.error import UnsupportedError
from tvm.relay.expr import Expr, Tuple, TupleWrapper, const
from tvm.relay.op.elementwise import BUILDERS
from tvm.relay.op.reduction import cumsum
from tvm.relay.op.reduction import max as largest
from tvm.relay.op.registry import OpPattern, numbers_as_constants, operator
from tvm.relay.op.sorting import searchsorted
from tvm.topi import random as rules
from tvm.topi import threefry
from tvm.topi.checks import require_choice


@operator(rules.next_key, prefix="random.", is_pure=False)
def next_key(seed: int | None = None) -> Expr:
    """A new key each time. With a `seed`, every instance of the model gets the same series."""


@operator(rules.draw, OpPattern.INJECTIVE, prefix="random.")
def draw(
    key: Expr, shape: Sequence[int] | Expr, distribution: str = "uniform", dtype: str = "float32"
) -> Expr:
    """The numbers that a key stands for: "uniform" in [0, 1), or standard "normal"."""


def threefry_key(seed: int) -> Expr:
    """The key for a seed. Each use of a key gives the next one: see `threefry_generate`."""
    return const([0, 0, 0, seed % (1 << 64), 0, 0, 0, 0, 1 << 63, 0], "uint64")


@operator(threefry.generate, prefix="random.")
def threefry_generate(key: Expr, shape: Sequence[int]) -> Expr:
    """A tuple of the next key and random uint64."""


@operator(threefry.split, prefix="random.")
def threefry_split(key: Expr) -> Expr:
    """A tuple of two keys, whose numbers are independent."""


def _fractions(key: Expr, shape: Sequence[int], dtype: str) -> tuple[Expr, Expr]:
    """The next key, and numbers in [0, 1)."""
    require_choice("dtype", dtype, *rules.PRECISIONS)
    following, words = TupleWrapper(threefry_generate(key, shape), 2)
    bits = rules.PRECISIONS[dtype]
    whole = BUILDERS["right_shift"](words, const(64 - bits, "uint64"))
    return following, whole.astype(dtype) * const(2.0**-bits, dtype)


@operator(prefix="random.", normalize=numbers_as_constants("low", "high"))
def uniform(
    key: Expr,
    shape: Sequence[int],
    dtype: str = "float32",
    low: Expr | float = 0.0,
    high: Expr | float = 1.0,
) -> Expr:
    """A tuple of the next key and numbers from `low` up to `high`."""
    following, fractions = _fractions(key, shape, dtype)
    start, stop = (cast(Expr, bound).astype(dtype) for bound in (low, high))
    return Tuple([following, start + fractions * (stop - start)])


@operator(prefix="random.", normalize=numbers_as_constants("mean", "scale"))
def normal(
    key: Expr,
    shape: Sequence[int],
    dtype: str = "float32",
    mean: Expr | float = 0.0,
    scale: Expr | float = 1.0,
) -> Expr:
    """A tuple of the next key and normally distributed numbers."""
    key, lengths = _fractions(key, shape, dtype)
    key, turns = _fractions(key, shape, dtype)
    radius = BUILDERS["sqrt"](BUILDERS["log"](const(1, dtype) - lengths) * const(-2, dtype))
    center, spread = (cast(Expr, value).astype(dtype) for value in (mean, scale))
    return Tuple([key, center + spread * radius * BUILDERS["cos"](turns * const(math.tau, dtype))])


@operator(prefix="random.")
def multinomial(key: Expr, probs: Expr, num_samples: int) -> Expr:
    """A tuple of the next key and int32 draws, with replacement, from each row of weights."""
    if not all(isinstance(size, int) for size in probs.shape[:-1]):
        raise UnsupportedError("the number of rows of probs has to be fixed")
    weights = probs.astype("float64")
    totals = cumsum(BUILDERS["maximum"](weights, const(0, "float64")), -1)
    key, fractions = _fractions(key, [*probs.shape[:-1], num_samples], "float64")
    return Tuple([key, searchsorted(totals, fractions * largest(totals, -1, True), right=True)])

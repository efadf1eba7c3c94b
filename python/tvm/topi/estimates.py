"""What the cost models assume of sizes that are known only at run time."""

from __future__ import annotations

import attrs

from tvm.ir.arith import simplify
from tvm.ir.scalar import PrimExpr, Size, substitute


@attrs.frozen
class Guess:
    """A value for the variables that count the samples of a batch, and one for all the others."""

    batch: int
    length: int


FEWEST, SMALL, TYPICAL, LARGE = Guess(1, 1), Guess(1, 64), Guess(1, 224), Guess(4, 448)


def estimate(size: Size, guess: Guess = TYPICAL) -> int:
    if isinstance(size, PrimExpr):
        values = {
            v: guess.batch if v.facts.get("is_batch") else guess.length for v in size.variables
        }
        size = simplify(substitute(size, values))
    return max(size, 1) if isinstance(size, int) else guess.length

"""The work of a kernel whose sizes are known only at run time, from the shapes of the inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

# With the number of operands.
OPERATORS: dict[str, tuple[int, Callable[..., int]]] = {
    **{name: (2, getattr(operator, name)) for name in ("add", "sub", "mul", "floordiv")},
    **{name: (2, getattr(operator, name)) for name in ("eq", "ne", "lt", "le")},
    "broadcast": (2, lambda a, b: b if a == 1 else a),
    "floormod": (2, operator.mod),
    "min": (2, min),
    "max": (2, max),
    "select": (3, lambda condition, a, b: a if condition else b),
}


def evaluate(formula: str, shapes: Sequence[Sequence[int]]) -> int:
    """In postfix form: "0:1 4 mul" is four times axis 1 of input 0. It is 0 if it has no value."""
    stack: list[int] = []
    try:
        for word in formula.split():
            if word in OPERATORS:
                count, function = OPERATORS[word]
                stack[-count:] = [function(*stack[-count:])]
            elif ":" in word:
                position, axis = map(int, word.split(":"))
                stack.append(shapes[position][axis])
            else:
                stack.append(int(word))
        return stack.pop()
    except (IndexError, ZeroDivisionError):
        return 0

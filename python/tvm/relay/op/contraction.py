"""Einstein sums. Operands are contracted from left to right, as matrix products."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence

import attrs

from tvm.error import ModelError
from tvm.ir.guards import require
from tvm.relay import op
from tvm.relay.expr import Expr
from tvm.relay.op.registry import fields_of, operator
from tvm.relay.op.sizing import reshaped, sizes_of

_TERM = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"


@attrs.frozen
class _Labelled:
    """A tensor with a label on each axis."""

    value: Expr
    labels: Sequence[str]

    def size(self, label: str) -> object:
        return self.value.shape[self.labels.index(label)]

    def arranged(self, labels: Sequence[str]) -> Expr:
        """The tensor with its axes in this order, and a size of 1 for each label that it lacks."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        value = self.value if order == sorted(order) else op.transpose(self.value, order)
        for axis, label in enumerate(labels):
            if label not in self.labels:
                value = op.expand_dims(value, axis)
        return value

    def summed(self, kept: Container[str]) -> _Labelled:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Labelled(op.sum(self.value, axes), labels) if axes else self

    def diagonal(self) -> _Labelled:
        """The elements at which repeated labels agree."""
        for second, label in enumerate(self.labels):
            if (first := self.labels.index(label)) != second:
                others = [axis for axis in range(self.value.ndim) if axis not in (first, second)]
                x = op.transpose(self.value, [*others, first, second])
                square = reshaped(x, sizes_of(x, 0, -1), sizes_of(x, -2, -1))  # Checks the sizes.
                line = op.sum(op.trilu(op.trilu(square, 0, True), 0, False), -1)
                return _Labelled(line, [*(self.labels[axis] for axis in others), label]).diagonal()
        return self


def _as_matrices(x: Expr, batch: int, rows: int) -> Expr:
    """After `batch` axes, join `rows` axes into one and the rest into another."""
    if (rows, x.ndim) == (1, batch + 2):
        return x
    groups = sizes_of(x, batch, batch + rows), sizes_of(x, batch + rows)
    return reshaped(x, sizes_of(x, 0, batch), *(op.prod(each, keepdims=True) for each in groups))


def _contract(a: _Labelled, b: _Labelled, kept: set[str]) -> _Labelled:
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    shared = [label for label in a.labels if label in b.labels]
    rows, columns = ([label for label in x.labels if label not in shared] for x in (a, b))
    summed = [label for label in shared if label not in kept]
    # Joining axes hides their sizes from the product's check, so join only those known to agree.
    depth = [n for n in summed if isinstance(a.size(n), int) and a.size(n) == b.size(n)]
    depth = depth or [n for n in summed if 1 not in (a.size(n), b.size(n))][-1:]
    batch = [label for label in shared if label not in depth]
    labels = batch + rows + columns
    if not depth:
        return _Labelled(a.arranged(labels) * b.arranged(labels), labels).summed(kept)
    left, right, lead = (
        a.arranged(batch + rows + depth),
        b.arranged(batch + depth + columns),
        len(batch),
    )
    multiply = op.nn.batch_matmul if batch else op.nn.matmul
    y = multiply(
        _as_matrices(left, lead, len(rows)),
        _as_matrices(right, lead, len(depth)),
        transpose_b=False,
    )
    outer = sizes_of(left, lead, lead + len(rows)), sizes_of(right, lead + len(depth))
    return _Labelled(reshaped(y, sizes_of(y, 0, lead), *outer), labels).summed(kept)


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the right, so that they broadcast."""
    head, ellipsis, tail = term.partition("...")
    hidden = rank - len(head + tail)
    require(
        hidden >= 0 if ellipsis else hidden == 0,
        "an operand that suits {}",
        term,
        got=f"{rank} axes",
    )
    return [*head, *(str(n) for n in range(-hidden, 0)), *tail]


@operator()
def einsum(data: Sequence[Expr], equation: str) -> Expr:
    """Sums of products over the axes that an equation such as "ij,jk->ik" labels."""
    return contracted(fields_of(data), equation)


def contracted(inputs: Sequence[Expr], equation: str) -> Expr:
    text = equation.replace(" ", "")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text):
        raise ModelError(f"cannot read the equation {equation!r}")
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    require(len(terms) == len(inputs), "{} operands", len(terms), got=len(inputs))
    operands = [_Labelled(x, _labels(t, x.ndim)) for x, t in zip(inputs, terms, strict=True)]
    seen = {label for operand in operands for label in operand.labels}
    if not arrow:
        right = "..." + "".join(sorted(n for n in seen if n.isalpha() and left.count(n) == 1))
    hidden = sum(not label.isalpha() for label in seen) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + hidden)
    if len(seen.intersection(wanted)) != len(wanted):
        raise ModelError(f"the output of {equation!r} repeats a label, or has one of its own")

    result, *rest = (operand.diagonal() for operand in operands)
    while rest:
        operand, *rest = rest
        result = _contract(result, operand, set(wanted).union(*(later.labels for later in rest)))
    return result.summed(wanted).arranged(wanted)

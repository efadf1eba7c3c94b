"""A GPU thread has no vector arithmetic, so a vector is worked on lane by lane."""

from __future__ import annotations

from tvm.ir.scalar import Apply, PrimExpr, apply, const, if_then_else
from tvm.tir.stmt import load


def is_whole(node: PrimExpr) -> bool:
    """Whether all the lanes of a vector come from one action."""
    match node:
        case Apply("load", (_, index, *mask)):
            return index.lanes == 1 and not mask
        case Apply("reinterpret", (x,)):
            return x.lanes != node.lanes
        case Apply(op):
            return op in ("if_then_else", "checked")
    return True


def lane(node: PrimExpr, number: int) -> PrimExpr:
    """A scalar expression for one lane. A scalar is the same in all."""
    if node.lanes == 1:
        return node
    if is_whole(node):
        return apply("extract", (node,), node.dtype, detail=number)
    if (key := f"lane {number}") not in node.facts:
        assert isinstance(node, Apply)
        node.facts[key] = _lane(node, number)
    known: PrimExpr = node.facts[key]
    return known


def _lane(node: Apply, number: int) -> PrimExpr:
    match node:
        case Apply("splat", (value,)):
            return value
        case Apply("ramp", (base, stride)):
            return base + stride * number
        case Apply("pack", values):
            return values[number]
        case Apply("part", (whole,), first):
            return lane(whole, first + number)
        case Apply("join" | "pick", (a, b), order):
            source = number if order is None else order[number]
            return lane(a, source) if source < a.lanes else lane(b, source - a.lanes)
        case Apply("load", (pointer, index, *mask)):
            value = load(pointer, lane(index, number) + number * (index.lanes == 1), node.dtype)
            zero = const(0, node.dtype)
            return if_then_else(lane(mask[0], number), value, zero) if mask else value
    return apply(node.op, tuple(lane(arg, number) for arg in node.args), node.dtype, 1, node.detail)

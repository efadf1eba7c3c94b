"""Indices have 64 bits here and 32 in TVM, which shows when one becomes an element's value."""

from __future__ import annotations

from tvm.ir.scalar import ASKED_WIDE, INDEX, Apply, PrimExpr, Var, cast


def narrowed(value: PrimExpr) -> PrimExpr:
    """`value` as an int32, if it has 64 bits only because a size or an index does."""
    seen, stack, has_index = set(), [value], False
    while stack:
        node = stack.pop()
        if node.dtype != INDEX or node in seen:
            continue
        seen.add(node)
        if isinstance(node, Var):
            has_index = True
            if ASKED_WIDE in node.facts:
                return value
        elif isinstance(node, Apply):
            if node.op in ("read", "reduce", "field", "extern", "reinterpret") or (
                node.op == "cast" and "int" not in node.args[0].dtype
            ):
                return value
            stack += node.args
        elif not -(1 << 31) <= int(node) < 1 << 31:
            return value
    return cast(value, "int32") if has_index else value

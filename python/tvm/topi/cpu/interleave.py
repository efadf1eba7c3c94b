"""Run several copies of a long computation side by side.

One activation function is a chain of some twenty dependent instructions, which leaves most of a
core idle. The same operations on one wide vector become independent instructions, in step.
"""

from __future__ import annotations

from collections.abc import Sequence

from tvm.ir.scalar import Apply, PrimExpr, apply, splat

_NOT_LANEWISE = ("pick", "splat", "ramp", "load", "if_then_else", "checked")


def _joined(vectors: Sequence[PrimExpr]) -> PrimExpr:
    if len(vectors) == 1:
        return vectors[0]
    halves = _joined(vectors[: len(vectors) // 2]), _joined(vectors[len(vectors) // 2 :])
    return apply("join", halves, halves[0].dtype, 2 * halves[0].lanes)


def side_by_side(vectors: Sequence[PrimExpr]) -> PrimExpr:
    """The vectors end to end, with the operations that they share done at once."""
    # LLVM splits a power of two of lanes into whole registers, and drops those that nobody reads.
    vectors = [*vectors, *[vectors[-1]] * ((1 << (len(vectors) - 1).bit_length()) - len(vectors))]
    done: dict[tuple[PrimExpr, ...], PrimExpr] = {}

    def form(node: PrimExpr) -> object:
        if not isinstance(node, Apply) or node.op in _NOT_LANEWISE:
            return None
        is_lanewise = all(arg.lanes == node.lanes for arg in node.args)
        return (node.op, *(arg.dtype for arg in node.args)) if is_lanewise else None

    def merge(nodes: tuple[PrimExpr, ...]) -> PrimExpr:
        first, lanes = nodes[0], nodes[0].lanes * len(nodes)
        if nodes not in done:
            if isinstance(first, Apply) and first.op == "splat" and len(set(nodes)) == 1:
                done[nodes] = splat(first.args[0], lanes)
            elif isinstance(first, Apply) and form(first) and len(set(map(form, nodes))) == 1:
                columns = zip(
                    *(node.args for node in nodes if isinstance(node, Apply)), strict=True
                )
                done[nodes] = apply(first.op, tuple(map(merge, columns)), first.dtype, lanes)
            else:
                done[nodes] = _joined(nodes)
        return done[nodes]

    return merge(tuple(vectors))

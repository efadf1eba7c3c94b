"""Walk and rewrite loop IR, for passes that users write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.error import UnsupportedError
from tvm.ir import scalar
from tvm.ir.arith import canonical
from tvm.ir.scalar import Operand, PrimExpr, Var
from tvm.tir.nodes import NODES
from tvm.tir.op import as_block
from tvm.tir.stmt import Allocate, Block, Let, Stmt, While, map_expressions, map_statement

Rule = Callable[[Any], Any]
_CLASSES = {**NODES, "Allocate": Allocate, "LetStmt": Let, "While": While}


def substitute(node: Any, vmap: Mapping[Var, Operand]) -> Any:
    """An expression or statements, with variables replaced."""
    if isinstance(node, PrimExpr):
        return canonical(scalar.substitute(node, vmap))
    return map_expressions(as_block(node), lambda expr: substitute(expr, vmap))


def ir_transform(
    stmt: Any, preorder: Rule | None, postorder: Rule | None, only_enable: Sequence[str] = ()
) -> Block:
    """A rule returns a node's replacement, or None. What `preorder` replaces is not entered."""
    names = [name.removeprefix("tir.") for name in only_enable or ()]
    if unknown := [name for name in names if name not in _CLASSES]:
        raise UnsupportedError(f"the loop IR has no node {', '.join(unknown)}")
    kinds = tuple(_CLASSES[name] for name in names) or object

    def applied(rule: Rule | None, node: Any) -> Any:
        return rule(node) if rule and isinstance(node, kinds) else None

    def visit(node: Any) -> Any:
        if (replacement := applied(preorder, node)) is not None:
            return replacement
        if isinstance(node, scalar.Apply):
            node = scalar.rebuild(node, tuple(map(visit, node.args)))
        elif isinstance(node, Stmt):
            new = map_statement(node, visit, block)
            is_same = all(_same(getattr(new, n), getattr(node, n)) for n in node.__match_args__)
            node = node if is_same else new  # Rules recognise nodes that they saw before.
        replacement = applied(postorder, node)
        return node if replacement is None else replacement

    def block(statements: Block) -> Block:
        return as_block(list(map(visit, statements)))

    return block(as_block(stmt))


def _same(a: Any, b: Any) -> bool:
    return a == b if isinstance(a, tuple) else a is b


def post_order_visit(stmt: Any, fvisit: Callable[[Any], object]) -> None:
    def look(node: Any) -> None:
        fvisit(node)

    ir_transform(stmt, None, look)

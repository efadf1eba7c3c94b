"""Remove what is repeated or unused."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from tvm.ir.module import IRModule
from tvm.ir.transform import Pass, module_pass
from tvm.relay.analysis import picked_field, rewrite
from tvm.relay.expr import Call, Constant, Expr, Tuple, TupleGetItem
from tvm.relay.transform.base import graph_pass

MAX_COMPARED_BYTES = 1024


def _identity(node: Expr) -> Hashable:
    match node:
        case Call(name, args, attrs) if not name or node.op.is_pure:
            return (node.op, args, attrs.key)
        case Tuple(fields):
            return fields
        case TupleGetItem(value, index):
            return (value, index)
        case Constant(array) if array.nbytes <= MAX_COMPARED_BYTES:
            return (node.checked_type, array.tobytes())
    return node


def EliminateCommonSubexpr(fskip: Callable[[Expr], bool] | None = None) -> Pass:
    def run(body: Expr) -> Expr:
        seen: dict[Hashable, Expr] = {}
        return rewrite(
            body, lambda n: None if fskip and fskip(n) else seen.setdefault(_identity(n), n)
        )

    return graph_pass("EliminateCommonSubexpr", 2, run)


def DeadCodeElimination(inline_once: bool = False, ignore_impurity: bool = False) -> Pass:
    """A graph holds only what its result needs, except for tuple fields that nothing picks."""
    return graph_pass("DeadCodeElimination", 1, lambda body: rewrite(body, picked_field))


def RemoveUnusedFunctions(entry_functions: Sequence[str] | None = None) -> Pass:
    def run(mod: IRModule, _: object) -> IRModule:
        return IRModule({name: mod[name] for name in entry_functions or ["main"]}, mod.attrs)

    return module_pass(run, 1, "RemoveUnusedFunctions")

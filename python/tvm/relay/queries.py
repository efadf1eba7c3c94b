"""The rest of `relay.analysis`: what users ask about a graph, and the compiler does not."""

from __future__ import annotations

import enum
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tvm.error import ModelError
from tvm.ir import type as types
from tvm.ir.base import dependency_order, structural_hash
from tvm.ir.module import IRModule
from tvm.ir.transform import PassContext
from tvm.relay import adt, transform
from tvm.relay import expr as forms
from tvm.relay.analysis import every_node, free_vars, inner_nodes, post_order, types_in
from tvm.relay.expr import Call, Expr, Function, Var, is_primitive
from tvm.relay.op.registry import Op
from tvm.relay.scopes import all_scopes
from tvm.relay.semantics import flatten
from tvm.relay.transform.fake_quantization import region
from tvm.relay.transform.normal_forms import ATOMS


def all_vars(expr: Expr) -> list[Var]:
    return [node for node in every_node(expr) if isinstance(node, Var)]


def well_formed(expr: Expr) -> bool:
    """Whether each variable is bound once at most, and is not used outside its scope."""
    nodes = [node for node in every_node(expr) if isinstance(node, Expr)]
    counts = Counter(var for node in nodes for var in node.binders if isinstance(var, Var))
    free: dict[Expr, frozenset[Expr]] = {}
    for node in nodes:
        parts = [free.get(part, frozenset()) for part in inner_nodes(node)]
        is_outside = isinstance(node, forms.Let | adt.Match) and not isinstance(
            node.children[0], Function
        )
        inside = frozenset[Expr]([node] if node in counts else []).union(*parts[is_outside:])
        free[node] = inside.difference(node.binders).union(*parts[:is_outside])
    return not free[expr] and max(counts.values(), default=1) == 1


def check_constant(expr: Expr) -> bool:
    """Whether it is a constant, or a tuple of constants."""
    return all(isinstance(leaf, forms.Constant) for leaf in flatten(expr))


def check_basic_block_normal_form(expr: Expr) -> bool:
    """Raises unless branches and functions use only variables from the scopes around them."""
    for scope in all_scopes(expr):
        for node in scope.captured:
            if not isinstance(node, ATOMS):
                raise ModelError(f"two scopes share a node with no variable:\n{node}")
    return True


def all_dtypes(expr: Expr) -> set[str]:
    """The element types of the variables, the constants and the `dtype` attributes in it."""
    calls = (node for node in every_node(expr) if isinstance(node, Call))
    named = {call.attrs.get(key) for call in calls for key in ("dtype", "out_dtype")}
    held = {node.dtype for node in every_node(expr) if isinstance(node, forms.Constant)}
    held |= {kind.dtype for kind in types_in(expr) if isinstance(kind, types.TensorType)}
    return held | set(filter(None, named))


def _multiplications(call: Call) -> int:
    attrs = call.attrs
    if call.name in ("nn.dense", "nn.matmul", "nn.batch_matmul"):
        depth = call.args[0].shape[-1 - attrs.get("transpose_a", False)]
    elif call.name in [f"nn.conv{rank}d{kind}" for rank in "123" for kind in ("", "_transpose")]:
        channels = call.shape[(attrs.out_layout or attrs.data_layout).index("C")]
        depth = math.prod(call.args[1].checked_type.concrete_shape) // max(channels, 1)
    else:
        return 0
    return int(math.prod(call.checked_type.concrete_shape) * depth)


def get_total_mac_number(expr: Expr) -> int:
    """The multiply-adds of its convolutions and matrix products."""
    return sum(_multiplications(node) for node in every_node(expr) if isinstance(node, Call))


def count_layers(expr: Expr, valid_ops: Iterable[str]) -> int:
    """The most calls of these operators on any one path."""
    names, depths = set(valid_ops), dict[Expr, int]()
    for node in dependency_order([expr], inner_nodes):
        below = max((depths[part] for part in inner_nodes(node)), default=0)
        depths[node] = below + (isinstance(node, Call) and node.name in names)
    return depths[expr]


def _left_over(case: adt.Pattern, clause: adt.Pattern, mod: IRModule) -> list[adt.Pattern]:
    """Patterns for the values that fit `case` but not `clause`."""
    if not isinstance(clause, adt.PatternConstructor | adt.PatternTuple):
        return []
    if isinstance(case, adt.PatternWildcard):
        if isinstance(clause, adt.PatternTuple):
            cases: list[adt.Pattern] = [adt.PatternTuple([case] * len(clause.patterns))]
        else:
            makers = mod[clause.constructor.belong_to].constructors
            cases = [adt.PatternConstructor(each, [case] * len(each.inputs)) for each in makers]
        return [rest for each in cases for rest in _left_over(each, clause, mod)]
    assert isinstance(case, adt.PatternConstructor | adt.PatternTuple)
    maker = [case.constructor] if isinstance(case, adt.PatternConstructor) else []
    if isinstance(clause, adt.PatternConstructor) and maker[0].tag != clause.constructor.tag:
        return [case]
    pairs = list(zip(case.patterns, clause.patterns, strict=True))
    rests = [_left_over(mine, theirs, mod) for mine, theirs in pairs]
    if any(rest == [mine] for rest, (mine, _) in zip(rests, pairs, strict=True)):
        return [case]
    # The fields before the one that differs do fit, so that no two results overlap.
    fitting = list(itertools.starmap(_both, pairs))
    return [
        type(case)(*maker, [*fitting[:n], rest, *case.patterns[n + 1 :]])  # type: ignore[call-arg, arg-type]
        for n in range(len(pairs))
        for rest in rests[n]
    ]


def _both(case: adt.Pattern, clause: Any) -> adt.Pattern:
    """The pattern for the values that fit two which overlap."""
    if not hasattr(clause, "patterns"):
        return case
    parts = map(_both, getattr(case, "patterns", itertools.repeat(case)), clause.patterns)
    if isinstance(clause, adt.PatternTuple):
        return adt.PatternTuple(parts)
    return adt.PatternConstructor(clause.constructor, parts)


def unmatched_cases(match: adt.Match, mod: IRModule | None = None) -> list[adt.Pattern]:
    """Patterns for the values that no clause takes. `mod` defines the data types."""
    cases: list[adt.Pattern] = [adt.PatternWildcard()]
    for clause in match.clauses:
        cases = [rest for case in cases for rest in _left_over(case, clause.lhs, mod or IRModule())]
    return cases


_FEATURE_NODES = (
    *(Var, forms.GlobalVar, forms.Constant, forms.Tuple, forms.TupleGetItem, Function, Op, Call),
    *(forms.Let, forms.If, forms.RefCreate, forms.RefRead, forms.RefWrite, adt.Constructor),
    adt.Match,
)
Feature = enum.IntEnum(  # type: ignore[misc]
    "Feature", [*(f"f{kind.__name__}" for kind in _FEATURE_NODES), "fGraph", "fLetRec"], start=0
)


def detect_feature(a: Expr | IRModule, b: Expr | IRModule | None = None) -> set[Any]:
    """The kinds of node in them; `fGraph` if a node is shared, and `fLetRec` for recursion."""
    roots: list[Expr] = []
    for given in (each for each in (a, b) if each is not None):
        roots += given.functions.values() if isinstance(given, IRModule) else [given]
    nodes = [node for root in roots for node in every_node(root)]
    names = {f"f{type(node).__name__}" for node in nodes}
    uses = Counter(part for node in nodes if isinstance(node, Expr) for part in inner_nodes(node))
    if any(count > 1 and not isinstance(node, ATOMS) for node, count in uses.items()):
        names.add("fGraph")
    lets = (
        node for node in nodes if isinstance(node, forms.Let) and isinstance(node.value, Function)
    )
    if any(let.var in free_vars(let.value) for let in lets):
        names.add("fLetRec")
    return {each for each in Feature if each.name in names}


def extract_fused_functions(mod: IRModule) -> dict[int, Function]:
    """The distinct primitive functions that fusion makes of `main`, by structural hash."""
    with PassContext(opt_level=3):
        main = transform.FuseOps()(transform.SimplifyInference()(mod))["main"]
    return {structural_hash(node): node for node in every_node(main) if is_primitive(node)}


def list_fake_quantized_op_freqs(mod: IRModule) -> dict[str, int]:
    """How often each operator lies between `qnn.dequantize` and `qnn.quantize`."""
    ends = (n for n in post_order(mod["main"]) if getattr(n, "name", None) == "qnn.quantize")
    nodes = {node for end in ends for node in region(end.children[0])}
    names = (node.name for node in nodes if isinstance(node, Call) and node.name)
    return dict(Counter(name for name in names if name != "qnn.dequantize"))


def extract_intermdeiate_expr(mod: IRModule, expr_id: int) -> IRModule:
    """A module for the value that `main` prints as %`expr_id`. The spelling is TVM's."""
    nodes: Sequence[Expr] = [
        node
        for node in post_order(mod["main"].body)
        if not isinstance(node, (*ATOMS, forms.Constant))
    ]
    if not 0 <= expr_id < len(nodes):
        raise IndexError(f"main has the values 0 to {len(nodes) - 1}, and no {expr_id}")
    return IRModule.from_expr(nodes[expr_id])

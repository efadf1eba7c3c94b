"""Merge products that read the same input into one wider product, and cut its result up."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from tvm.ir.base import Attrs
from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import post_order, rebuilt
from tvm.relay.expr import Call, Constant, Expr, spanning
from tvm.relay.scopes import scope_of_each_node
from tvm.relay.transform.base import graph_pass, is_for_gpu

Merge = Callable[[Expr, Sequence[Call]], Sequence[Expr]]
PROJECTIONS = 3
_WIDTHS = ("channels", "units")


def _wide_axes(call: Call) -> tuple[int, int]:
    """The axis of the weights, and of the result, along which calls can be laid side by side."""
    attrs, rank = call.attrs, call.args[1].ndim
    if call.name == "nn.conv2d":
        return attrs.kernel_layout.index("O"), (attrs.out_layout or attrs.data_layout).index("C")
    return rank - 1 - attrs.get("transpose_b", True), call.ndim - 1


def _side_by_side(data: Expr, calls: Sequence[Call], biases: Sequence[Expr] = ()) -> list[Expr]:
    in_weight, in_result = _wide_axes(first := calls[0])
    cuts = [0, *itertools.accumulate(call.args[1].shape[in_weight] for call in calls)]
    weights = op.concatenate([call.args[1] for call in calls], in_weight)
    whole: Expr = first.with_attrs(
        [data, weights], **{k: cuts[-1] for k in _WIDTHS if k in first.attrs}
    )
    whole = whole + op.concatenate(biases, 0) if biases else whole
    bounds = itertools.pairwise(cuts)
    return [op.strided_slice(whole, [start], [end], [1], [in_result]) for start, end in bounds]


def _stacked(data: Expr, calls: Sequence[Call]) -> list[Expr]:
    weights = op.stack([call.args[1] for call in calls], 0)
    whole = op.nn.batch_matmul(op.stack([data] * len(calls), 0), weights, calls[0].attrs.out_dtype)
    return [op.squeeze(part, [0]) for part in op.split(whole, len(calls))]


def _kinship(call: Call, is_stacked: bool) -> Hashable:
    """Equal for calls that can merge, and None for one that cannot."""
    data, weight = call.args
    layouts = "".join(str(value) for name, value in call.attrs.items() if "layout" in name)
    is_plain = call.attrs.get("groups", 1) == 1 and not any(map(str.isdigit, layouts))
    if not is_plain or not weight.checked_type.is_static or (is_stacked and data.ndim != 2):
        return None
    wide = None if is_stacked else _wide_axes(call)[0]
    others = Attrs({name: value for name, value in call.attrs.items() if name not in _WIDTHS})
    sizes = tuple(size for axis, size in enumerate(weight.shape) if axis != wide)
    return data, weight.dtype, sizes, others.key


def _combine(name: str, merge: Merge, min_branches: int, body: Expr) -> Expr:
    scopes, families = scope_of_each_node(body), defaultdict(list)
    later: set[Expr] = set()  # Weights among these might depend on a call of their own family.
    for node in post_order(body):
        is_named = isinstance(node, Call) and node.name == name
        is_let_bound = node in scopes and node in scopes[node].lets
        if is_named or is_let_bound or not later.isdisjoint(node.children):
            later.add(node)
        if isinstance(node, Call) and is_named and node.args[1] not in later:
            if key := _kinship(node, merge is _stacked):
                families[scopes[node], key].append(node)
    firsts = {calls[0]: calls for calls in families.values() if len(calls) >= max(min_branches, 2)}
    done: dict[Expr, Expr] = {}
    for node in post_order(body):
        if node in firsts:
            with spanning(node.span):
                done.update(
                    zip(firsts[node], merge(done[node.children[0]], firsts[node]), strict=True)
                )
        elif node not in done:
            done[node] = rebuilt(node, done)
    return done[body]


def _projection(node: Expr) -> tuple[Call, list[Expr]] | None:
    """A product with a constant matrix, and the vector that `node` adds to it, if there is one."""
    match node:
        case Call("nn.dense" | "nn.matmul" | "nn.batch_matmul", (_, Constant() as weight)):
            return (node, []) if weight.ndim == 2 else None
        case Call("add", (Call() as inner, Constant() as bias)) if bias.shape == inner.shape[-1:]:
            return (inner, [bias]) if inner.name != "add" and _projection(inner) else None
    return None


def _merge_projections(body: Expr) -> Expr:
    nodes = list(post_order(body))
    uses = Counter(child for node in nodes for child in node.children)
    found = {node: parts for node in nodes if (parts := _projection(node))}
    biased = {call for call, bias in found.values() if bias and uses[call] == 1}
    families: dict[Hashable, list[Expr]] = defaultdict(list)
    for node, (call, bias) in found.items():
        if bool(bias) == (call in biased):
            families[call.name, len(bias), _kinship(call, False)].append(node)
    firsts = {each[0]: each for each in families.values() if len(each) == PROJECTIONS}
    done: dict[Expr, Expr] = {}
    for node in nodes:
        if family := firsts.get(node):
            calls, biases = [found[x][0] for x in family], [b for x in family for b in found[x][1]]
            with spanning(calls[0].span):
                slices = _side_by_side(done[calls[0].args[0]], calls, biases)
            done.update(zip(family, slices, strict=True))
        elif node not in done:
            done[node] = rebuilt(node, done)
    return done[body]


def MergeProjections() -> Pass:
    """Queries, keys and values from one product. Only a GPU gains: it has fewer kernels to run."""
    return graph_pass(
        "MergeProjections", 2, lambda body: _merge_projections(body) if is_for_gpu() else body
    )


def CombineParallelConv2D(min_num_branches: int = 3) -> Pass:
    run = partial(_combine, "nn.conv2d", _side_by_side, min_num_branches)
    return graph_pass("CombineParallelConv2d", 4, run)


def CombineParallelDense(min_num_branches: int = 3, to_batch: bool = True) -> Pass:
    """Into one `batch_matmul` of equal weights, or else into one wider `dense`."""
    run = partial(_combine, "nn.dense", _stacked if to_batch else _side_by_side, min_num_branches)
    return graph_pass("CombineParallelDense", 4, run)


def CombineParallelBatchMatmul(min_num_branches: int = 3) -> Pass:
    run = partial(_combine, "nn.batch_matmul", _side_by_side, min_num_branches)
    return graph_pass("CombineParallelBatchMatmul", 4, run)

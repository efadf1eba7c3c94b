"""Group operators into primitive functions, each of which becomes one kernel with one result.

A group is built around one *anchor*, an operator that is not injective. First each anchor takes
the operators after it that can be applied to a finished element: its epilogue. Then each remaining
injective operator joins the group that all its users are in, unless that would repeat its work.
Anchors share a group only in attention, and where a depthwise convolution follows a pointwise one.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

from tvm.ir.arith import product, proves, same
from tvm.ir.base import dependency_order
from tvm.ir.scalar import Size, itemsize
from tvm.ir.transform import Pass, PassContext
from tvm.ir.type import TupleType
from tvm.relay.analysis import bind, picked_field, post_order, rebuilt, rewrite
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    is_primitive,
)
from tvm.relay.op.registry import OpPattern
from tvm.relay.semantics import flatten
from tvm.relay.transform.base import graph_pass, is_for_gpu
from tvm.relay.transform.simplify import is_exact, permutation
from tvm.te import tensor as te
from tvm.topi.cpu import depthwise

MIN_EXPANSION = 1 << 17  # Elements in one image.
MAX_OVERLAP = 0.08  # The share of an image's rows that two bands may both have to compute.
MAX_STEPS = 6  # Operators between a product and a softmax that join it.
MAX_GROUP = 32  # Bounds the depth of a kernel's expressions.


def _is_fusable(node: Expr) -> bool:
    """Whether it is a call of an operator, or one of the results of such a call."""
    call = node.tuple_value if isinstance(node, TupleGetItem) else node
    return isinstance(call, Call) and call.name is not None


def _spell_out_tuples(node: Expr) -> Expr | None:
    """Afterwards a call with several results is used only through `TupleGetItem`."""

    def spelled(value: Expr) -> Expr:
        kind, is_opaque = value.checked_type, not isinstance(value, Tuple)
        if isinstance(kind, TupleType) and is_opaque and (_is_fusable(value) or _is_fusable(node)):
            return Tuple(TupleWrapper(value, len(kind.fields)))
        return value

    if isinstance(node, TupleGetItem):
        return picked_field(node)
    children = tuple(map(spelled, node.children))
    return None if children == node.children else node.with_children(children)


def _call(node: Expr) -> Call:
    call = node.tuple_value if isinstance(node, TupleGetItem) else node
    assert isinstance(call, Call)
    return call


def _pattern(node: Expr) -> OpPattern:
    pattern: OpPattern = _call(node).op.pattern
    return pattern


def _size(node: Expr) -> Size:
    return product(node.shape) if is_exact(node) else te.var()


def _is_immediate(node: Expr) -> bool:
    """Whether a value goes into the kernel's code instead of being passed to it."""
    return (isinstance(node, Constant) and node.array.size == 1) or (
        isinstance(node, Call) and node.name == "sizes"
    )


def _is_plain_convolution(node: Expr) -> bool:
    """Whether it is 2-D, channels-last and in float32, on images of a fixed size above zero."""
    if not isinstance(node, Call) or node.name != "nn.conv2d":
        return False
    layouts = {node.attrs.data_layout, node.attrs.out_layout or "NHWC"}
    sizes = (*node.shape[1:], *node.args[0].shape[1:], *node.args[1].shape)
    is_fixed = all(isinstance(size, int) and size for size in sizes) and _is_matrices(node)
    return layouts == {"NHWC"} and is_fixed and {t.dtype for t in (node, *node.args)} == {"float32"}


def _is_matrices(node: Expr) -> bool:
    return is_exact(node) and node.ndim >= 2 and not any(proves(size == 0) for size in node.shape)


def _is_plain_product(node: Expr) -> bool:
    if not isinstance(node, Call) or node.name != "nn.batch_matmul" or node.attrs.transpose_a:
        return False
    dtypes = ("float32", "float16", "bfloat16") if is_for_gpu() else ("float32",)
    return all(_is_matrices(each) and each.dtype in dtypes for each in (node, *node.args))


def _widens(node: Expr) -> bool:
    is_cast = isinstance(node, Call) and node.name == "cast"
    return is_cast and itemsize(node.dtype) > itemsize(node.children[0].dtype)


def _filter_shape(convolution: Expr) -> list[int]:
    """The height, width and depth of the filter for one output channel."""
    call = _call(convolution)
    return [call.args[1].shape[call.attrs.kernel_layout.index(letter)] for letter in "HWI"]


class _Grouping:
    def __init__(self, root: Expr, is_enabled: bool) -> None:
        asked = PassContext.current().config.get("relay.FuseOps.max_depth", MAX_GROUP)
        every, self.limit = list(post_order(root)), min(int(asked), MAX_GROUP)
        computed = filter(_is_fusable, every)
        self.nodes = [node for node in computed if not isinstance(node.checked_type, TupleType)]
        self.position: dict[Expr, int] = {
            node: position for position, node in enumerate(self.nodes)
        }
        others = (node for node in every if not _is_fusable(node) and not isinstance(node, Tuple))
        self.results = set(flatten([root, *(node.children for node in others)]))
        self.users: dict[Expr, list[Expr]] = defaultdict(list)
        for node in self.nodes:
            for source in dict.fromkeys(flatten(_call(node).args)):
                self.users[source].append(node)
        self.exit: dict[Expr, Expr] = {}  # A group is known by its result.
        self.members: dict[Expr, list[Expr]] = {}
        for node in self.nodes if is_enabled else ():
            if before := self._attention_before(node):
                self._start(before + self._with_epilogue(node))
        for node in self.nodes:
            if node not in self.exit and (_pattern(node) > OpPattern.INJECTIVE or not is_enabled):
                self._start(self._with_epilogue(node) if is_enabled else [node])
        for node in self.nodes if is_enabled and not is_for_gpu() else ():
            self._absorb_expansion(node)
        self._repeated: set[Expr] = set()
        for node in reversed(self.nodes):
            if node not in self.exit:
                self._place_producer(node)

    def _start(self, members: list[Expr]) -> None:
        self.members[members[-1]] = members
        self.exit.update(dict.fromkeys(members, members[-1]))

    def _extends_epilogue(self, anchor: Expr, node: Expr, is_only_path: bool) -> bool:
        if (
            node in self.exit
            or not isinstance(node, Call)
            or not node.name
            or not same(_size(node), _size(anchor))
        ):
            return False
        if node.op.pattern <= OpPattern.BROADCAST:
            return True
        keeps_rows = node.name == "transpose" and permutation(node)[-1:] == [node.ndim - 1]
        is_tiled = _pattern(anchor) is OpPattern.OUT_ELEMWISE_FUSABLE
        return is_tiled and (node.op.is_reshape or (keeps_rows and is_only_path))

    def _with_epilogue(self, anchor: Expr) -> list[Expr]:
        """Take users in order, and keep as many as leave just one value visible outside."""
        members, kept = [anchor], 1
        waiting: list[int] = []
        while (
            len(members) < self.limit
            and members[-1] not in self.results
            and _pattern(anchor) < OpPattern.OPAQUE
        ):
            for user in self.users[members[-1]]:
                if self.position[user] not in waiting:
                    heapq.heappush(waiting, self.position[user])
            node = self.nodes[heapq.heappop(waiting)]
            if not self._extends_epilogue(anchor, node, not waiting and kept == len(members)):
                break
            members.append(node)
            kept = kept if waiting else len(members)
        # On a GPU, where memory is the limit, a reader had better widen the values itself.
        is_wasteful = kept > 1 and is_for_gpu() and _widens(last := members[kept - 1])
        return members[: kept - (is_wasteful and last not in self.results)]

    def _only_way(self, name: str, user: Expr) -> list[Expr]:
        """The call of `name` that `user`'s first argument comes from, and the nodes on the way.

        Those have no other users, and leave each element in its row and column.
        """

        def sources(node: Expr) -> Sequence[Expr]:
            followed[node] = ()
            if not isinstance(node, Call) or not node.name or depths[node] > MAX_STEPS:
                return ()
            keeps_matrices = node.op.is_reshape and node.shape[-2:] == node.args[0].shape[-2:]
            found = node.args if keeps_matrices or node.op.pattern <= OpPattern.BROADCAST else ()
            depths.update(dict.fromkeys(found, depths[node] + 1))
            followed[node] = found
            return found

        depths, followed = {user.children[0]: 0}, dict[Expr, Sequence[Expr]]()
        near = list(dependency_order([user.children[0]], sources))
        for start in (node for node in near if isinstance(node, Call) and node.name == name):
            way: list[Expr] = [start]
            for node in near:
                way += [node] * any(source in way for source in followed[node])
            is_inside = all(set(self.users[node]) <= {*way, user} for node in way)
            is_free = all(
                n not in self.results and n not in self.exit and _is_matrices(n) for n in way
            )
            if is_inside and is_free and not any(arg in way for arg in user.children[1:]):
                return way
        return []

    def _attention_before(self, node: Expr) -> list[Expr]:
        """What leads from one product, through a softmax over its rows, to the product `node`."""
        if not _is_plain_product(node) or not (after := self._only_way("nn.softmax", node)):
            return []
        softmax = _call(after[0])
        before = self._only_way("nn.batch_matmul", softmax)
        is_by_rows = softmax.attrs.axis in (-1, softmax.ndim - 1)
        keeps_shape = all(each.shape[-2:] == softmax.shape[-2:] for each in after)
        return (
            before + after
            if before and _is_plain_product(before[0]) and is_by_rows and keeps_shape
            else []
        )

    def _absorb_expansion(self, node: Expr) -> None:
        """Join a depthwise convolution with a pointwise one whose result outgrows the cache."""
        if not _is_plain_convolution(node) or self.users[source := node.children[0]] != [node]:
            return
        first, *rest = self.members.get(source, [source])
        if not _is_plain_convolution(first) or source in self.results or source is node.children[1]:
            return
        (*taps, depth), (*window, inputs) = _filter_shape(node), _filter_shape(first)
        is_depthwise = (
            depth == 1 and node.shape[-1] == source.shape[-1] and max(taps) <= depthwise.MAX_TAPS
        )
        is_pointwise = window == [1, 1] and 1 < inputs == first.children[0].shape[-1]
        is_large = math.prod(source.shape[1:]) >= MIN_EXPANSION and first.shape == source.shape
        attrs = _call(node).attrs
        overlap = (taps[0] - 1) * attrs.dilation[0] + 1 - attrs.strides[0]
        is_large &= overlap <= MAX_OVERLAP * source.shape[1]
        if (
            is_depthwise
            and is_pointwise
            and is_large
            and all(_pattern(each) <= OpPattern.BROADCAST for each in rest)
        ):
            self._start(self.members.pop(source) + self.members[self.exit[node]])

    def _place_producer(self, node: Expr) -> None:
        users = self.users[node]
        groups = {self.exit[user] for user in users}
        if len(groups) == 1 and node not in self.results:
            group = groups.pop()
            is_repeated = any(
                user in self._repeated
                or (
                    _pattern(user) <= OpPattern.INJECTIVE and not proves(_size(user) <= _size(node))
                )
                for user in users
            )
            # Several users that each read at positions of their own would multiply the code.
            is_read_once = len(users) == 1 or all(
                _pattern(user) <= OpPattern.BROADCAST for user in users
            )
            is_worthwhile = not is_repeated or _pattern(node) is OpPattern.INJECTIVE
            if (
                is_read_once
                and is_worthwhile
                and _pattern(group) < OpPattern.OPAQUE
                and len(self.members[group]) < self.limit
            ):
                self.exit[node] = group
                self.members[group].append(node)
                self._repeated.update([node] * is_repeated)
                return
        self._start([node])


def _outline(result: Expr, members: set[Expr], done: dict[Expr, Expr]) -> Expr:
    """A call of a new function that computes `result` from what lies outside `members`."""
    params: dict[Expr, Expr] = {}

    def is_outside(node: Expr) -> bool:
        is_inside = (
            node in members or _is_immediate(node) or isinstance(node.checked_type, TupleType)
        )
        if not is_inside and node not in params:
            params[node] = Var(f"p{len(params)}", node.checked_type)
        return not is_inside

    inside = list(post_order(result, skip=is_outside))
    copies = dict(params)
    for node in inside:
        copies[node] = rebuilt(node, copies)
    function = Function(params.values(), copies[result], attrs={"Primitive": 1})  # type: ignore[arg-type]
    main = max(members, key=lambda node: (_pattern(node) > OpPattern.INJECTIVE, node is result))
    return Call(function, [done.get(source, source) for source in params], span=main.span)


def _inline_functions(node: Expr) -> Expr | None:
    if isinstance(node, Call) and is_primitive(node.op):
        arguments = dict(zip(node.op.params, node.args, strict=True))
        return bind(rewrite(node.op.body, _inline_functions), arguments)
    return None


def _fuse(body: Expr, is_enabled: bool) -> Expr:
    root = rewrite(Tuple([rewrite(body, _inline_functions)]), _spell_out_tuples)
    grouping = _Grouping(root, is_enabled)
    done: dict[Expr, Expr] = {}
    for node in post_order(root):
        if node in grouping.members:
            done[node] = _outline(node, set(grouping.members[node]), done)
        else:
            done[node] = node if _is_fusable(node) else rebuilt(node, done)
    return done[root].children[0]


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """At level 0, each operator gets a function of its own."""

    def run(body: Expr) -> Expr:
        return _fuse(
            body, (PassContext.current().opt_level if fuse_opt_level < 0 else fuse_opt_level) > 0
        )

    return graph_pass("FuseOps", 0, run)


def DefuseOps() -> Pass:
    """Inline every call of a primitive function."""
    return graph_pass("DefuseOps", 0, lambda body: rewrite(body, _inline_functions))

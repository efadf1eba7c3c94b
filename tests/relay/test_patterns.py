"""Dataflow patterns: matching, rewriting and partitioning."""

import pytest
from graph_helpers import assert_close, instance, module, names, outputs, random, weight

from tvm import relay
from tvm.error import TVMError
from tvm.ir import assert_structural_equal
from tvm.relay import nn
from tvm.relay.dataflow_pattern import (
    DFPatternCallback,
    FunctionPattern,
    dominates,
    has_dtype,
    has_shape,
    has_type,
    is_constant,
    is_expr,
    is_if,
    is_let,
    is_op,
    is_tuple,
    is_tuple_get_item,
    is_var,
    rewrite,
    wildcard,
)

X, Y = (relay.var(name, shape=(1, 2, 4, 4)) for name in "xy")
W, ONE, ANY = weight(2, 2, 1, 1), relay.const(1.0), wildcard()
CONV, CONVOLVED = is_op("nn.conv2d")(wildcard(), wildcard()), nn.conv2d(X, W)
ELEMENTWISE = wildcard().has_attr({"TOpPattern": 0})(wildcard())
DIAMOND = dominates(CONV, ELEMENTWISE, wildcard() + wildcard())
FORKED = nn.relu(nn.relu(CONVOLVED)) + relay.tanh(CONVOLVED)


def outline(expr):
    """As `names`, with each function's operators only where it is called."""
    return names(relay.analysis.rewrite(expr, _as_primitive))


def _as_primitive(node):
    return node.with_attr("Primitive", 1) if isinstance(node, relay.Function) else None


def _chain():
    rest = wildcard()
    rest.redirect_to(pattern := is_op("exp")(rest) | is_var("x"))
    return pattern


@pytest.mark.parametrize(("pattern", "found", "missed"), [
    (is_op("add"), relay.op.get("add"), relay.op.get("exp")),
    (is_var("x"), X, Y), (is_constant(), W, X), (is_expr(relay.const(1.0)), ONE, relay.const(1)),
    (ANY + ANY, X + X, X + Y),
    (is_constant() * is_var(), X * ONE, X * Y),
    (is_constant() - is_var(), ONE - X, X - ONE),
    (is_var("x") * is_var("y") / is_constant(), Y * (X / ONE), Y * (ONE / X)),
    (is_var("x") / is_constant() * is_var("y"), X * Y / ONE, X * ONE / Y),
    (is_op("nn.conv2d")(None), CONVOLVED, X + Y),
    (CONV.optional(is_op("nn.relu")), nn.relu(CONVOLVED), relay.exp(CONVOLVED)),
    (CONV.has_attr({"strides": [1, 1], "data_layout": "NCHW"}), CONVOLVED, nn.conv2d(X, W, 2)),
    (is_op("clip")(ANY).has_attr({"a_max": 6}), relay.clip(X, 0, 6.0), relay.clip(X, 0, 5)),
    (ELEMENTWISE, nn.relu(X), nn.softmax(X)),
    (has_dtype("int8"), X.astype("int8"), X), (has_shape([]), relay.sum(X), relay.var("u")),
    (has_type(X.checked_type), CONVOLVED, W),
    (is_tuple([is_var(), is_constant()]), relay.Tuple([X, W]), relay.Tuple([X, W, W])),
    (is_tuple_get_item(wildcard(), 1), relay.split(X, 2, 1)[1], relay.split(X, 2, 1)[0]),
    (is_if(ANY, is_var("x"), is_var()), relay.If(ONE, X, Y), relay.If(ONE, Y, X)),
    (is_let(ANY, is_constant(), ANY), relay.Let(X, W, X), relay.Let(X, W, Y)),
    (FunctionPattern([ANY], ANY + ANY), relay.Function([X], X + X), relay.Function([X], X + Y)),
    (DIAMOND, FORKED, nn.softmax(CONVOLVED) + relay.tanh(CONVOLVED)),
    (DIAMOND, FORKED, nn.relu(CONVOLVED) + nn.relu(nn.conv2d(X, W))),
    (is_op("add")(DIAMOND, wildcard()), FORKED + X, FORKED + CONVOLVED),
    (_chain(), relay.exp(relay.exp(relay.exp(X))), relay.exp(relay.exp(Y))),
], ids=lambda _: "")  # fmt: skip
def test_matching(pattern, found, missed):
    assert (pattern.match(found), pattern.match(missed)) == (True, False)


class Replace(DFPatternCallback):
    def __init__(self, pattern, make, **options):
        super().__init__(**options)
        self.pattern, self.make = pattern, make

    def callback(self, pre, post, node_map):
        return self.make(*node_map[ANY])


def test_rewriting_repeats_and_sees_rewritten_inputs():
    chain = X
    for _ in range(3001):
        chain = -chain
    twice = Replace(is_op("negative")(is_op("negative")(ANY)), lambda x: x)
    assert_structural_equal(twice.rewrite(chain), -X)
    rules = [Replace(is_op("exp")(ANY), relay.negative), twice]
    assert rewrite(rules, relay.Function([X], -relay.exp(X))).body is X


def test_a_rewrite_that_never_settles():
    def grow(**options):
        return Replace(is_op("exp")(ANY), lambda x: relay.exp(-x), **options)

    assert names(rewrite(grow(rewrite_once=True), relay.exp(X))) == "negative exp"
    with pytest.raises(TVMError, match="rewrite_once"):
        rewrite(grow(), relay.exp(X))


def test_types_come_from_the_module():
    mod = module(-X)
    rule = Replace(is_op("exp")(ANY), lambda x: relay.zeros(x.shape, x.dtype), require_type=True)
    assert rewrite(rule, relay.exp(relay.GlobalVar("main")(Y)), mod).attrs.shape == (1, 2, 4, 4)


def test_partition_makes_the_function_that_tvm_does():
    a, b = relay.var("a"), relay.var("b")
    inner = relay.Function([a, b], nn.relu(nn.conv2d(a, b)))
    inner = inner.with_attr("PartitionedFromPattern", "nn.conv2d_nn.relu_").with_attr("K", 1)
    once = is_op("nn.relu")(CONV).partition(-nn.relu(CONVOLVED), {"K": 1})
    assert_structural_equal(once, -inner(X, W))
    assert is_op("nn.relu")(CONV).partition(once) is once


@pytest.mark.parametrize(("pattern", "expr", "expected", "arguments"), [
    (is_op("nn.conv2d")(ANY, is_constant()), CONVOLVED, "[nn.conv2d]", 1),
    (wildcard() * wildcard(), X * X, "[multiply]", 1),
    (is_op("concatenate")(is_tuple(None)), relay.concatenate([X, Y, X], 0), "[concatenate]", 2),
    (DIAMOND, FORKED, "[nn.conv2d nn.relu nn.relu tanh add]", 2),
    (is_op("exp")(is_op("exp")(ANY)), relay.exp(relay.exp(relay.exp(X))), "exp [exp exp]", 1),
    (is_op("nn.relu")(CONV), nn.relu(CONVOLVED) + CONVOLVED, "nn.conv2d nn.relu add", 2),
], ids=lambda _: "")  # fmt: skip
def test_partition_keeps_values(pattern, expr, expected, arguments):
    result = pattern.partition(expr)
    assert (outline(result), len(result.args)) == (expected, arguments)
    inputs = {v.name_hint: random(1, 2, 4, 4) for v in relay.analysis.free_vars(expr)}
    assert_close(outputs(instance(result), **inputs), outputs(instance(expr), **inputs))


def test_many_partitions_are_typed_in_linear_time():
    chain = X
    for _ in range(1500):
        chain = relay.exp(-chain)
    assert is_op("exp")(is_op("negative")(ANY)).partition(chain).checked_type == X.checked_type


def test_merge_composite_follows_the_table():
    table = [
        ("strided", is_op("nn.relu")(CONV), lambda call: call.args[0].attrs.strides[0].value > 1),
        ("conv", CONV),
    ]
    body = nn.relu(nn.conv2d(nn.relu(CONVOLVED), W, 2))
    last = relay.transform.MergeComposite(table)(module(body))["main"].body
    assert outline(last) == "[nn.conv2d] nn.relu [nn.conv2d nn.relu]"
    assert (last.op.attrs["Composite"], last.op.params[0].checked_type) == (
        "strided",
        X.checked_type,
    )

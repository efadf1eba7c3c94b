"""Each pass by the operators that it leaves, and by numbers against the unoptimized graph."""

import numpy as np
import pytest
from graph_helpers import (
    after,
    assert_close,
    assert_optimizing_keeps_values,
    calls,
    instance,
    module,
    names,
    outputs,
    random,
    weight,
)

import tvm
from tvm import relay
from tvm.relay import const, nn, transform

X, Y = (relay.var(name, shape=(4, 6)) for name in "xy")
IMAGE = relay.var("image", shape=(2, 3, 6, 5))
UNSIZED = relay.var("x", shape=(relay.Any(), 6))


def cases(table):
    return pytest.mark.parametrize(("graph", "expected"), table.values(), ids=table)


def conv(x=IMAGE, channels=4, seed=1):
    return nn.conv2d(x, weight(channels, x.shape[1], 3, 3, seed=seed), padding=1)


def batch_norm(x, axis=1, **options):
    statistics = [weight(x.shape[axis], seed=seed) for seed in range(4)]
    return nn.batch_norm(x, *statistics[:3], relay.abs(statistics[3]), axis, **options)[0]


def shared(value, use):
    return use(value)


def test_batch_norm_matches_its_formula():
    gamma, beta, mean, variance = (random(3, seed=seed)[:, None, None] for seed in range(4))
    image = random(*IMAGE.shape)
    expected = (image - mean) / np.sqrt(abs(variance) + np.float32(0.1)) * gamma + beta
    assert_close(outputs(instance(batch_norm(IMAGE, epsilon=0.1)), image=image), [expected])


@cases({
    "batch-norm": (batch_norm(conv()), "nn.conv2d add"),
    "bias-and-batch-norm": (batch_norm(nn.bias_add(conv(), weight(4))), "nn.conv2d add"),
    "plain-batch-norm": (batch_norm(conv(), center=False, scale=False), "nn.conv2d add"),
    "other-axis": (batch_norm(conv(channels=6), 2), "nn.conv2d multiply add"),
    "dense": (batch_norm(nn.dense(X, weight(4, 6)), -1), "nn.dense add"),
    "dense-rows": (nn.dense(X, weight(4, 6)) * weight(4, 1), "nn.dense multiply"),
    "matmul": (nn.matmul(X, weight(6, 6)) * weight(6), "nn.matmul"),
    "scalar": (conv() * const(0.5), "nn.conv2d"),
    "more-axes": (nn.dense(X, weight(4, 6)) * weight(1, 1, 4), "nn.dense multiply"),
    "one-channel": (nn.dense(X, weight(1, 6)) * weight(4), "nn.dense multiply"),
    "zero": (conv() * const(0.0), "nn.conv2d multiply"),
    "overflow": (nn.dense(X * const(0.0), const([[1e30] * 6])) * const(1e10),
                 "multiply nn.dense multiply"),
    "shared": (shared(conv(), lambda y: y * const(2.0) - y), "nn.conv2d multiply subtract"),
    "dropout": (nn.dropout(conv()) * const(3.0), "nn.conv2d"),
    "rounding-trick": (X + const(2.0**23) + const(-(2.0**23)), "add add"),
})  # fmt: skip
def test_scales_fold_into_weights(graph, expected):
    preparing = transform.SimplifyInference(), transform.CanonicalizeOps(), transform.FoldConstant()
    assert names(after(graph, *preparing, transform.FoldScaleAxis())) == expected
    assert_optimizing_keeps_values(graph)


@cases({
    "arithmetic": (X + relay.exp(weight(6)) * weight(6), "add"),
    "tuple": (X + relay.split(weight(12), 2)[1], "add"),
    "product": (X + nn.dense(weight(4, 3), weight(6, 3)), "add"),
    "shape": (X + relay.sum(relay.shape_of(Y)).astype("float32"), "add"),
    "broadcast-view": (nn.dense(X, relay.broadcast_to(weight(1, 6), (5, 6))), "nn.dense"),
    "reversed-view": (X + relay.reverse(relay.transpose(weight(6, 4)), 0), "add"),
    "large-broadcast": (relay.broadcast_to(weight(6), (20_000, 6)), "broadcast_to"),
})  # fmt: skip
def test_constants_fold(graph, expected):
    assert names(after(graph, transform.FoldConstant())) == expected
    assert_optimizing_keeps_values(graph)


def test_a_folded_view_reads_as_a_dense_tensor():
    folded = after(relay.broadcast_to(const([1, 2]), (2, 2)), transform.FoldConstant())
    assert np.from_dlpack(folded.data).strides == (8, 4)
    assert folded.data.numpy().tolist() == [[1, 2], [1, 2]]


@cases({
    "same": (relay.exp(-X) + relay.exp(-X), "negative exp add"),
    "equal-constants": ((X + const(1.0)) * (X + const(1.0)), "add multiply"),
    "signed-zeros": (X * const(0.0) + X * const(-0.0), "multiply multiply add"),
    "other-attributes": (nn.softmax(X, 0) + nn.softmax(X, 1), "nn.softmax nn.softmax add"),
    "other-order": ((X - Y) * (Y - X), "subtract subtract multiply"),
    "fields": (relay.split(X, 2)[0] + relay.split(X, 2)[1], "split add"),
})  # fmt: skip
def test_common_subexpressions(graph, expected):
    assert names(after(graph, transform.EliminateCommonSubexpr())) == expected
    assert_optimizing_keeps_values(graph)


def test_an_unused_field_is_dead():
    graph = relay.TupleGetItem(relay.Tuple([relay.exp(X), -X]), 1)
    assert names(after(graph, transform.DeadCodeElimination())) == "negative"


def padded(width, value=0, mode="constant"):
    return nn.conv2d(nn.pad(IMAGE, width, value, mode), weight(4, 3, 3, 3), padding=(1, 0))


BORDER = [(0, 0), (0, 0), (1, 2), (3, 0)]


@cases({
    "inverse-transposes": (relay.transpose(relay.transpose(X)), ""),
    "transposes": (relay.transpose(relay.transpose(IMAGE, [0, 2, 3, 1]), [1, 0, -1, 2]),
                   "transpose"),
    "unit-transpose": (relay.transpose(relay.expand_dims(X, 0), [1, 0, 2]), "reshape"),
    "reshapes": (relay.reshape(relay.reshape(X, [-1]), [4, 6]), ""),
    "times-one": (const(1.0) * X / const(1.0), ""),
    "times-one-adds-axes": (X * const([[[1.0]]]), "multiply"),
    "one-over": (const(1.0) / X, "divide"),
    "whole-slice": (relay.strided_slice(X.astype("float32"), [0], [99]), ""),
    "reversing-slice": (relay.strided_slice(X, [-1], [-99], [-1]), "strided_slice"),
    "shifting-pad": (nn.pad(X, [(1, -1), (0, 0)]), "nn.pad"),
    "zero-border": (padded(BORDER), "nn.conv2d"),
    "other-border": (padded(BORDER, 1.0), "nn.pad nn.conv2d"),
    "edge-border": (padded(BORDER, 0, "edge"), "nn.pad nn.conv2d"),
    "batch-border": (padded([(1, 0), *BORDER[1:]]), "nn.pad nn.conv2d"),
})  # fmt: skip
def test_simplification(graph, expected):
    assert names(after(graph, transform.SimplifyExpr())) == expected
    assert_optimizing_keeps_values(graph)


def spelled_out_norm(axis=-1, spread_axis=-1, keepdims=True, exponent=2.0, epsilon=1e-5, of=None):
    x = relay.var("x", shape=(6, 6))
    centered = x - relay.mean(of(x) if of else x, axis, keepdims)
    variance = relay.mean(relay.power(centered, const(exponent)), spread_axis, True)
    return centered / relay.sqrt(variance + const(epsilon))


@pytest.mark.parametrize(("options", "is_found"), [
    ({}, True), ({"axis": [1], "epsilon": 0.5}, True), ({"axis": 0}, False),
    ({"spread_axis": 0}, False), ({"axis": None}, False), ({"keepdims": False}, False),
    ({"exponent": 4.0}, False), ({"epsilon": [0.5] * 6}, False), ({"epsilon": [[[0.5]]]}, False),
    ({"of": relay.negative}, False),
], ids=lambda value: "-".join(value) if isinstance(value, dict) else value)  # fmt: skip
def test_layer_norm_is_recognised(options, is_found):
    graph = spelled_out_norm(**options)
    assert (names(after(graph, transform.SimplifyExpr())) == "nn.layer_norm") == is_found
    assert_optimizing_keeps_values(graph)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [-1, 0], ids=["same-axis", "another-axis"])
def test_softmax_is_recognised(name, axis):
    x = relay.var("x", shape=(4, 6))
    terms = relay.exp(gaps := x - relay.max(x, 1, keepdims=True))
    total = relay.sum(terms, axis, keepdims=True)
    graph = terms / total if name == "softmax" else gaps - relay.log(total)
    assert (names(after(graph, transform.SimplifyExpr())) == f"nn.{name}") == (axis == -1)
    assert_optimizing_keeps_values(graph)


BETWEEN_CONVOLUTIONS = {
    "relu": nn.relu,
    "residual": lambda y: conv(y) + y,
    "per-channel": lambda y: y * weight(4, 1, 1),
    "per-column": lambda y: relay.maximum(weight(5), y),
    "gate": lambda y: y * relay.sigmoid(relay.mean(y, [2, 3], keepdims=True)),
    "excluding": lambda y: y - relay.max(y, 1, keepdims=True, exclude=True),
    "concatenate": lambda y: relay.concatenate([y, conv(y)], 1),
    "concatenate-rows": lambda y: relay.concatenate([y, weight(2, 4, 1, 5)], -2),
    "split": lambda y: shared(relay.split(y, 2, 1), lambda parts: parts[0] * parts[1]),
    "slice": lambda y: relay.strided_slice(y, [0, 1, 5], [2, 3, 0], [1, 1, -2]),
    "slice-axes": lambda y: relay.strided_slice(y, [1, 1], [3, 4], axes=[-1, 1]),
    "slice-uneven-lists": lambda y: relay.strided_slice(y, [0, 1], [2, 3, 4], [1, 1, 1, 2]),
    "pad": lambda y: nn.pad(y, [(0, 0), (1, 0), (2, 1), (0, 3)], 1.5),
    "softmax": lambda y: nn.softmax(y, 1),
    "prelu": lambda y: nn.prelu(y, weight(4)),
    "instance-norm": lambda y: nn.instance_norm(y, weight(4), weight(4)),
    "pool": lambda y: nn.max_pool2d(y, (2, 2), (2, 1)),
    "repeat": lambda y: relay.repeat(relay.reverse(y, 3), 2, 2),
}


@pytest.mark.parametrize("between", BETWEEN_CONVOLUTIONS)
def test_layout_changes_only_at_the_edges(between):
    graph = conv(BETWEEN_CONVOLUTIONS[between](conv()))
    result = after(graph, transform.AlterOpLayout(), transform.FoldConstant())
    assert names(result).count("transpose") == 2
    assert {c.attrs.data_layout for c in calls(result) if c.name == "nn.conv2d"} == {"NHWC"}
    assert_optimizing_keeps_values(graph)


@pytest.mark.parametrize("tail", [
    lambda y: relay.Tuple([relay.sum(y, axis) for axis in (None, [0], [1], [2], [1, 3], [])]),
    lambda y: relay.argmax(y, 1).astype("float32"),
    lambda y: y + weight(3, 1, 1, 1, 1),
    lambda y: relay.broadcast_to(relay.mean(y, 1, True), (2, 7, 6, 5)),
    lambda y: relay.split(y, [1, 3], 2).astuple(),
    lambda y: relay.concatenate(relay.split(y, 2, 1), 3),
    lambda y: nn.dense(nn.batch_flatten(y), weight(3, 120)),
    lambda y: nn.softmax(relay.transpose(y, [3, 1, 0, 2]), 0),
])  # fmt: skip
def test_the_users_layout_holds_at_the_output(tail):
    assert_optimizing_keeps_values(tail(conv()))


DENSE = nn.dense(X, weight(6, 6))


@cases({
    "chain": (relay.exp(-X) + Y, "[negative exp add]"),
    "diamond": (shared(relay.exp(X), lambda e: -e * nn.relu(e)), "[exp negative nn.relu multiply]"),
    "epilogue-diamond": (DENSE * relay.sigmoid(DENSE), "[nn.dense sigmoid multiply]"),
    "two-anchors": (nn.softmax(nn.relu(DENSE)), "[nn.dense nn.relu] [nn.softmax]"),
    "shared-result": (relay.Tuple([DENSE, -DENSE]), "[nn.dense] [negative]"),
    "way-around": (DENSE + nn.softmax(DENSE), "[nn.dense] [nn.softmax add]"),
    "into-reduction": (relay.sum(relay.exp(X), 1), "[exp sum]"),
    "repeated-work": (relay.exp(relay.var("z", shape=(6,))) + X, "[exp] [add]"),
})  # fmt: skip
def test_fusion(graph, expected):
    fused = after(graph, transform.FuseOps())
    assert names(fused) == expected
    assert names(after(fused, transform.DefuseOps())) == names(graph)
    assert_optimizing_keeps_values(graph)


def size(x, axis):
    return relay.take(relay.shape_of(x, "int64"), const([axis]))


def test_a_known_shape_makes_a_call_static():
    graph = relay.reshape(X, relay.concatenate([size(X, 1), size(X, 0)], 0))
    result = after(graph, transform.DynamicToStatic())
    assert (names(graph).split()[-1], names(result), result.shape) == (
        "dyn.reshape",
        "reshape",
        (6, 4),
    )


@pytest.mark.parametrize("rows", [
    pytest.param(size(UNSIZED, 0), id="take"),
    pytest.param(relay.split(relay.shape_of(UNSIZED, "int64"), 2)[0], id="split"),
    pytest.param(relay.strided_slice(relay.shape_of(UNSIZED), [0], [1]).astype("int64"), id="cast"),
])  # fmt: skip
def test_shape_arithmetic_disappears(rows):
    graph = relay.reshape(
        UNSIZED, relay.concatenate([rows * const(2, "int64"), const([3], "int64")], 0)
    )
    result = after(graph, transform.SymbolicShapes())
    assert (names(result), str(result.checked_type)) == ("reshape", "Tensor[(x_0 * 2, 3), float32]")
    assert_close(outputs(instance(graph), x=random(5, 6)), [random(5, 6).reshape(10, 3)])


def test_long_shape_arithmetic_is_left_to_kernels():
    graph, expected = size(UNSIZED, 0), 5
    for _ in range(300):
        graph = relay.floor_mod(graph * graph + graph, const(1009, "int64"))
        expected = (expected * expected + expected) % 1009
    assert outputs(instance(graph), x=random(5, 6))[0] == expected


def test_nested_slices_of_an_unknown_size():
    graph = UNSIZED
    for _ in range(20):
        graph = relay.strided_slice(graph, [1], [-1])
    assert_close(outputs(instance(graph), x=random(50, 6)), [random(50, 6)[20:-20]])


def test_optimizing_twice_changes_nothing():
    with tvm.transform.PassContext(opt_level=3):
        once, _ = relay.optimize(module(nn.softmax(UNSIZED + relay.var("y", shape=(4, 6)))))
        tvm.ir.assert_structural_equal(relay.optimize(once)[0], once)

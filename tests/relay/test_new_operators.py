"""Operators that are registered from Python, in the ways that programs for TVM do it."""

import numpy as np
import pytest
from graph_helpers import instance, outputs
from operator_rows import assert_same, floats

import tvm
from tvm import relay, te, topi
from tvm.error import DTypeError, ModelError, ShapeError, UnsupportedError
from tvm.relay.op import op as registration
from tvm.relay.op.op import OpPattern
from tvm.relay.op.strategy import wrap_topi_compute, wrap_topi_schedule
from tvm.te.hybrid import script

X = floats(4, 6)


def define(name, relation, compute=None, pattern=OpPattern.OPAQUE, shape=None, reads_data=False):
    registration.register(name := f"test.{name}")
    op = registration.get(name)
    op.add_type_rel(*([relation] if isinstance(relation, str) else ["Relation", relation]))
    registration.register_pattern(name, pattern)
    if compute:
        registration.register_compute(name, compute)
        registration.register_injective_schedule(name)
    if shape:
        registration.register_shape_func(name, reads_data, shape)
    return lambda *args, **attrs: relay.Call(op, args, tvm.ir.make_node("DictAttrs", **attrs))


def shaped(rule):
    return lambda types, attrs: relay.TensorType(rule(types[0].shape, attrs), types[0].dtype)


def each(rule):
    return lambda attrs, xs, _: [te.compute(xs[0].shape, lambda *i: rule(attrs, *xs, i))]


@script
def repeated_shape(shape, times):
    out = output_tensor((shape.shape[0],), "int64")
    for i in const_range(shape.shape[0]):
        out[i] = shape[i] * int64(times) if i == 0 else shape[i]
    return out


def repeated(attrs, inputs, out_type):
    """As in TVM's own operators, a size that is not a number gets a variable."""
    shape = [n if hasattr(n, "value") else te.var("any_dim", "int32") for n in out_type.shape]
    return [te.compute(shape, lambda i, j: inputs[0][i // attrs.times, j])]


@script
def halves_shapes(shape, cut):
    first, second = output_tensor((2,), "int64"), output_tensor((2,), "int64")
    assert 0 <= cut[0] <= shape[0], "a cut within the rows"
    first[0], second[0] = int64(cut[0]), shape[0] - int64(cut[0])
    first[1], second[1] = shape[1], shape[1]
    return first, second


def halves(attrs, inputs, out_type):
    (x, _), (first, second) = inputs, out_type.fields
    tail = te.compute(second.shape, lambda i, j: x[i + first.shape[0], j])
    return [te.compute(first.shape, lambda i, j: x[i, j]), tail]


def best(attrs, inputs, out_type):
    larger = te.comm_reducer(
        lambda a, b: tuple(tvm.tir.Select(a[0] >= b[0], *pair) for pair in zip(a, b, strict=True)),
        lambda t, u: (te.min_value(t), te.const(-1, u)),
    )
    k = te.reduce_axis((0, inputs[0].shape[1]))
    return te.compute(inputs[0].shape[:1], lambda i: larger((inputs[0][i, k], k), k))


def running(attrs, inputs, out_type):
    (x,), state = inputs, te.placeholder(inputs[0].shape)
    step = te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j])
    return [te.scan(te.compute((1, x.shape[1]), lambda _, j: x[0, j]), step, state)]


def schedule_gram(outs):
    s = te.create_schedule([y.op for y in outs])
    s[outs[0]].vectorize(s[outs[0]].split(outs[0].op.reduce_axis[0], 5)[1])
    return s


@tvm.target.override_native_generic_func("gram_strategy")
def gram_strategy(attrs, inputs, out_type, target):
    raise AssertionError("the version for the CPU comes first")


@gram_strategy.register("cpu")
def gram_strategy_cpu(attrs, inputs, out_type, target):
    strategy, schedule = relay.op.OpStrategy(), wrap_topi_schedule(schedule_gram)
    strategy.add_implementation(wrap_topi_compute(topi.identity), schedule, "wrong", plevel=5)
    strategy.add_implementation(wrap_topi_compute(lambda x: topi.nn.dense(x, x)), schedule)
    return strategy


def _two(first, second):
    return lambda types, _: relay.TupleType([first(types[0]), second(types[0])])


def _some_rows(kind):
    return relay.TensorType([relay.Any(), kind.shape[1]], kind.dtype)


axpy = define("axpy", "Broadcast", lambda a, xs, _: [xs[0] * a.gain + xs[1]], OpPattern.BROADCAST)
square = define("square", "Identity", each(lambda _, x, i: x[i] * x[i]), OpPattern.ELEMWISE)
# This one claims too much: an element depends on its position, and on another element.
ramp = define("ramp", "Identity", each(lambda _, x, i: x[(0, *i[1:])] * i[1]), OpPattern.ELEMWISE)
repeat = define(
    *("repeat", shaped(lambda s, attrs: [s[0] * attrs.times, s[1]]), repeated, OpPattern.INJECTIVE),
    shape=lambda attrs, xs, _: [repeated_shape(xs[0], tvm.runtime.convert(attrs.times))],
)
cut = define(
    *("cut", _two(_some_rows, _some_rows), halves),
    shape=lambda attrs, xs, _: halves_shapes(*xs),
    reads_data=[False, True],
)
argmax = define(
    "argmax",
    _two(lambda t: relay.TensorType(t.shape[:1]), lambda t: relay.TensorType(t.shape[:1], "int32")),
    *(best, OpPattern.ELEMWISE),
)
cumsum = define("cumsum", "Identity", running)
gram = define("gram", shaped(lambda s, _: [s[0], s[0]]), pattern=OpPattern.OUT_ELEMWISE_FUSABLE)
registration.register_strategy("test.gram", gram_strategy)

GRAPHS = {
    "axpy": (lambda x: axpy(x, relay.const(X[0]), gain=2.5, layout="NC"), [X * 2.5 + X[0]]),
    "square": (lambda x: -square(relay.transpose(x)), [-(X.T**2)]),
    "ramp": (lambda x: ramp(relay.nn.dense(x, x)), [np.outer(np.ones(4), X @ X[0] * range(4))]),
    "repeat": (lambda x: relay.abs(repeat(-x, times=3)), [abs(X).repeat(3, 0)]),
    "cut": (lambda x: cut(x, relay.const([1])), [X[:1], X[1:]]),
    "argmax": (lambda x: argmax(-x), [-X.min(1), np.int32(X.argmin(1))]),
    "cumsum": (cumsum, [X.cumsum(0)]),
    "gram": (lambda x: relay.nn.relu(gram(x)), [(X @ X.T).clip(0)]),
}


def run(build, shape=X.shape):
    x = relay.var("x", shape=shape)
    return outputs(instance(relay.Function([x], build(x))), x=X)


@pytest.mark.parametrize("shape", [X.shape, (relay.Any(), 6), (relay.Any(), relay.Any())], ids=str)
@pytest.mark.parametrize("name", GRAPHS)
def test_operator(name, shape):
    build, expected = GRAPHS[name]
    assert_same(run(build, shape), [np.float32(y) if y.dtype == float else y for y in expected])


def test_an_elementwise_operator_joins_a_convolution():
    x, weight = relay.var("x", shape=(1, 3, 5, 5)), floats(4, 3, 1, 1)
    function = relay.Function([x], relay.negative(square(relay.nn.conv2d(x, relay.const(weight)))))
    assert "conv2d_test_square_map_negative" in relay.build(function).bytecode
    expected = -(np.einsum("oc,ncyx->noyx", weight[..., 0, 0], floats(1, 3, 5, 5)) ** 2)
    assert_same(outputs(instance(function), x=floats(1, 3, 5, 5)), [expected])


def test_types_need_only_the_relation():
    flip, n = define("flip", shaped(lambda s, _: s[::-1])), te.var("n")
    assert flip(relay.var("x", shape=(n, 3))).checked_type == relay.TensorType((3, n))
    with pytest.raises(UnsupportedError, match=r"test\.flip.*: it has no kernel"):
        run(flip)


unsized = define("unsized", shaped(lambda s, _: [relay.Any(), s[1]]), repeated)
short = define("short", shaped(lambda s, _: [2, 6]), each(lambda _, x, i: x[i]))
whole = define("whole", "Identity", each(lambda _, x, i: x[i].astype("int8")))
lying = define(
    *("lying", shaped(lambda s, _: [relay.Any(), s[1]]), each(lambda _, x, i: x[i])),
    shape=lambda attrs, xs, _: [repeated_shape(xs[0], 2)],
)


@pytest.mark.parametrize(("build", "error", "message"), [
    (lambda x: unsized(x, times=2), UnsupportedError, "call register_shape_func"),
    (short, ShapeError, r"op test\.short.*\n.*its compute to agree"),
    (whole, DTypeError, "its compute to agree"),
    (lying, ShapeError, r"its compute to agree with its type and shape, \[8, 6\]"),
    (lambda x: cut(x, relay.const([5])), ShapeError, "a cut within the rows"),
    (lambda x: registration.register("add"), ModelError, "already an operator add"),
    (lambda x: registration.register_compute("add", halves), UnsupportedError, "add is built in"),
])  # fmt: skip
def test_a_bad_operator_raises(build, error, message):
    with pytest.raises(error, match=message):
        run(build)

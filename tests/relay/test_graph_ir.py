"""Expressions: their types, text, structural equality and spans."""

import textwrap

import numpy as np
import pytest
from graph_helpers import after, calls, module, weight

import tvm
from tvm import relay, te
from tvm.error import DTypeError, ModelError, ShapeError
from tvm.ir import Attrs, assert_structural_equal, structural_equal, structural_hash
from tvm.relay import analysis, transform
from tvm.relay.expr import spanning

N, M = te.var("n"), te.var("m")


def var(*shape, name="x", dtype="float32"):
    return relay.var(name, shape=shape, dtype=dtype)


def test_a_module_prints_as_relay_does():
    x = var(2, relay.Any())
    parts = relay.split(relay.nn.relu(x) * relay.const(2.0), 2)
    body = relay.Tuple([relay.sum(parts[0], axis=[1]) + weight(1), x])
    assert str(transform.InferType()(module(body))) == textwrap.dedent("""\
        def @main(%x: {x} /* ty={x} */) -> (Tensor[(1), float32], Tensor[(2, ?), float32]) {
          %0 = nn.relu(%x) /* ty=Tensor[(2, ?), float32] */;
          %1 = multiply(%0, 2f /* ty=float32 */) /* ty=Tensor[(2, ?), float32] */;
          %2 = split(%1, indices_or_sections=2) /* ty=({row}, {row}) */;
          %3 = %2.0 /* ty={row} */;
          %4 = sum(%3, axis=[1]) /* ty=Tensor[(1), float32] */;
          %5 = add(%4, meta[relay.Constant][0] /* ty={one} */) /* ty={one} */;
          (%5, %x) /* ty=(Tensor[(1), float32], Tensor[(2, ?), float32]) */
        }
        """).replace("{row}", "Tensor[(1, ?), float32]").replace(
        "{one}", "Tensor[(1), float32]"
    ).replace("{x}", "Tensor[(2, ?), float32]")


def test_a_called_function_prints_once():
    p = var(name="p")
    double = relay.Function([p], p + p).with_attr("Primitive", 1)
    assert str(double(double(var()))) == textwrap.dedent("""\
        free_var %x: float32;
        %0 = fn (%p: float32, Primitive=1) {
          add(%p, %p)
        };
        %1 = %0(%x);
        %0(%1)""")


def test_printed_names_are_distinct():
    fields = [relay.var(name) for name in ["x", "x", "x1", "0", "a b\n", ""]]
    assert str(relay.Tuple(fields)).splitlines()[-1] == "(%x, %x1, %x11, %v0, %a_b_, %v)"


@pytest.mark.parametrize(("value", "dtype", "text"), [
    (1, None, "1"), (1.5, None, "1.5f"), (True, None, "True"), (3, "int64", "3i64"),
    (3, "uint8", "3u8"), (2, "float64", "2f64"), (0.5, "float16", "0.5f16"),
])  # fmt: skip
def test_a_scalar_prints_with_its_type(value, dtype, text):
    assert str(relay.const(value, dtype)) == text


def function(body, *shape, name="x"):
    x, y = var(*shape, name=name), var(*shape, name="y")
    return relay.Function([x, y], body(x, y))


def first(x, y):
    return x


@pytest.mark.parametrize(("a", "b", "equal"), [
    (function(relay.add, 2), function(relay.add, 2, name="renamed"), True),
    (function(relay.add, 2), function(relay.add, 3), False),
    (function(relay.add), function(relay.multiply), False),
    (function(relay.add), function(lambda x, y: y + x), False),
    (function(first, N, N), function(first, M, M), True),
    (function(first, N, N), function(first, N, M), False),
    (function(first, N + 1), function(first, N + 2), False),
    (function(first, relay.Any()), function(first, relay.Any()), True),
    (function(first, relay.Any()), function(first, N), False),
    (function(lambda x, y: -x + -x), function(lambda x, y: (z := -x) + z), False),
    (function(lambda x, y: relay.clip(x, 0.0, 1)),
     function(lambda x, y: relay.clip(x, -0.0, 1)), False),
    (function(lambda x, y: relay.sum(x, [0])), function(lambda x, y: relay.sum(x, (0,))), True),
    (relay.const([1.0, np.nan]), relay.const([1.0, np.nan]), True),
    (relay.const(np.zeros((2, 3))), relay.const(np.zeros((3, 2))), False),
    (relay.const(0), relay.const(0.0), False),
    (module(-var(2)), module(-var(2)), True),
    (var(2), var(2), False),
])  # fmt: skip
def test_structural_equality_and_hash(a, b, equal):
    assert structural_equal(a, b) == structural_equal(b, a) == equal
    assert (structural_hash(a) == structural_hash(b)) == equal


def test_free_variables_match_on_request():
    assert structural_equal(-var(2), -var(2), map_free_vars=True)
    with pytest.raises(ValueError, match="differ in structure"):
        assert_structural_equal(-var(2), -var(2))


@pytest.mark.parametrize(("a", "b", "equal"), [
    ([N + M], [M + N], True), ([N * 2], [N + N], True), ([N - N + 3], [np.int64(3)], True),
    ([N], [M], False), ([N], [3], False), ([N], [relay.Any()], False), ([N], [N, 1], False),
], ids=str)  # fmt: skip
def test_types_and_attributes_compare_symbolic_sizes(a, b, equal):
    a, b = relay.TensorType(a), relay.TensorType(b)
    assert (a == b) is equal
    assert (len({a, b}) == 1) is equal
    assert (Attrs({"shape": a.shape}).key == Attrs({"shape": b.shape}).key) is equal


@pytest.mark.parametrize(("make", "error", "message"), [
    (lambda: var(2) + var(3), ShapeError, r"op add\n.*\n.*float32\[2\] and float32\[3\]"),
    (lambda: var(2) + var(2, dtype="int32"), DTypeError, "op add"),
    (lambda: var(2) + 1, TypeError, "see relay.const"),
    (lambda: relay.var("x", (2, 3)), TypeError, "expected a type, not tuple"),
    (lambda: relay.Call("negative", [var(2)]), TypeError, "see relay.op.get"),
    (lambda: relay.Function([weight(2)], weight(2)), TypeError, "only a variable"),
    (lambda: relay.Let("x", weight(2), weight(2)), TypeError, "only a variable"),
    (lambda: var(2.5), TypeError, "a whole number, not 2.5"),
    (lambda: var(-2), ShapeError, "zero or more"),
    (lambda: -relay.var("x"), ModelError, '"x" has no type'),
    (lambda: -relay.Tuple([var(2)]), DTypeError, "op negative"),
    (lambda: relay.concatenate(var(2), 0), DTypeError, "op concatenate"),
    (lambda: relay.TupleGetItem(var(2), 0), DTypeError, "a tuple with a field 0"),
    (lambda: relay.TupleGetItem(relay.Tuple([var(2)]), 1), DTypeError, "a tuple with a field 1"),
    (lambda: function(first, 2)(var(2), var(3)), ShapeError, "a function call"),
    (lambda: function(first, 2)(var(2)), ShapeError, "a function call"),
    (lambda: relay.Function([], weight(2), relay.TensorType([3])), ShapeError, "result"),
    (lambda: relay.const(2**40), DTypeError, "int32 cannot hold"),
])  # fmt: skip
def test_a_badly_typed_graph_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        transform.InferType()(module(make()))


def test_a_module_makes_functions_of_expressions():
    mod = module(relay.split(var(2), 2))
    mod["other"] = -var(2)
    assert [len(function.params) for function in mod.functions.values()] == [1, 1]


def test_walks_enter_called_functions():
    x, p = var(2), var(2, name="p")
    closure = relay.Function([p], relay.exp(p) + x)
    body = closure(closure(weight(2)))
    assert analysis.free_vars(body) == [x]
    assert analysis.free_vars(relay.bind(body, {x: weight(2)})) == []
    assert analysis.list_op_freqs(module(body)) == {"exp": 1, "add": 1}


def named(name):
    return spanning(relay.Span(relay.SourceName(name), origin="a test"))


def test_an_error_names_the_node():
    with named("head/Add"):
        bad = var(2) + var(3)
    with pytest.raises(ShapeError, match=r'^node "head/Add" \(a test\), op add'):
        relay.build(module(relay.exp(bad)))


def test_spans_survive_every_pass():
    with named("conv"):
        y = relay.nn.conv2d(var(1, 3, 8, 8), weight(4, 3, 3, 3))
    with named("norm"):
        y = relay.nn.batch_norm(y, weight(4), weight(4), weight(4), relay.const(np.ones(4)))[0]
    with named("softmax"):
        y = relay.nn.softmax(y, 1)
    with tvm.transform.PassContext(opt_level=3):
        fused = relay.optimize(module(y))[0]["main"].body
    assert all(call.span for call in calls(fused))
    inside = {c.name: c.span.source_name.name for c in calls(after(fused, transform.DefuseOps()))}
    assert (inside["nn.conv2d"], inside["add"], inside["nn.softmax"]) == ("conv", "norm", "softmax")

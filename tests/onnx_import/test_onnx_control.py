"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import parser
from onnx_models import assert_matches_onnxruntime, compile_model, floats

from tvm import relay
from tvm.error import OpNotImplemented, ShapeError, UnsupportedError


def model(text, opset=17):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')


def feeds(**columns):
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, map(np.asarray, row), strict=True)) for row in rows]


def test_if_captures_values_from_every_level():
    nested = model("""(float[n] x, bool c, bool[1] d) => (float[m] y, float z) {
        e = Exp(x)
        y, z = If(c) <
            then_branch = t () => (float[m] a, float b)
                { a = Concat<axis=0>(e, x)  b = ReduceSum<keepdims=0>(e) },
            else_branch = f () => (float[m] a, float b) <float b0 = {2}> {
                b = Identity(b0)
                a = If(d) <
                    then_branch = tt () => (float[m] r) { r = Mul(e, b) },
                    else_branch = ff () => (float[m] r) { r = Neg(x) }>
            }>
    }""")
    inputs = feeds(
        x=[floats(3), floats(5), floats(0)], c=[True, False, False], d=[[True], [True], [False]]
    )
    assert_matches_onnxruntime(nested, *inputs)


SQUEEZE_IF_ONE = """(float[n, m] x) => (y) <int64[1] one = {1}, int64[1] zero = {0}> {
    size = Shape<end=1>(x)
    c = Equal(size, one)
    y = If(c) <then_branch = t () => (a) { a = Squeeze(x, zero) }, else_branch = f () => (b)
        { b = Identity(x) }>
}"""


def test_a_condition_on_shapes_is_decided_if_it_can_be():
    for x in (floats(1, 3), floats(2, 3)):
        module = compile_model(model(SQUEEZE_IF_ONE), shape={"x": (len(x), -1)})
        module.run(x=x)
        np.testing.assert_array_equal(module.get_output(0).numpy(), x.squeeze(), strict=True)
    with pytest.raises(UnsupportedError, match=r"ONNX If.*ranks"):
        relay.frontend.from_onnx(model(SQUEEZE_IF_ONE))


def test_a_branch_that_cannot_work_fails_only_if_taken():
    module = compile_model(
        model("""(float[2, 3] x, bool c) => (y) <int64[1] zero = {0}> {
        y = If(c) <then_branch = t () => (a) { a = Squeeze(x, zero) }, else_branch = f () => (b)
            { b = Neg(x) }>
    }""")
    )
    with pytest.raises(ShapeError, match=r"(?s)size 1 on axis 0.*Squeeze"):
        module.run(x=floats(2, 3), c=True)
    module.run(c=False)
    np.testing.assert_array_equal(module.get_output(0).numpy(), -floats(2, 3))


def test_unsupported_operators_in_subgraphs_are_listed():
    text = """(bool c) => (y) { y = If(c) <then_branch = t () => (a) { a = Frob() },
        else_branch = f () => (b) { b = Nicate() }> }"""
    with pytest.raises(OpNotImplemented, match="Frob, Nicate"):
        relay.frontend.from_onnx(model(text))


@pytest.mark.parametrize(
    ("count", "condition"), [("n", "c"), ("n", '""'), ('""', "c"), ("five", '""')]
)
def test_loop(count, condition):
    """One value grows, one decides when to stop, and two are stacked."""
    looping = model(f"""(int64 n, bool c, float[2] x, float limit)
        => (float[k] grown, float[2] last, float[t, 2] all, int64[t] turns)
        <int64 five = {{5}}> {{
        step = Abs(x)
        grown, last, all, turns = Loop({count}, {condition}, x, step)
            <body = b (int64 i, bool go, float[k] g, float[2] v)
            => (bool again, float[k] g2, float[2] v2, float[2] item, int64 turn) {{
            g2 = Concat<axis=0>(g, v)
            v2 = Add(v, step)
            total = ReduceSum<keepdims=0>(v2)
            again = Less(total, limit)
            item = Identity(v2)
            turn = Identity(i)
        }}>
    }}""")
    limits = np.float32([9, 9, 1, 9, 9])
    inputs = feeds(n=[3, 99, 99, 0, 4], c=[True] * 4 + [False], x=[floats(2)] * 5, limit=limits)
    assert_matches_onnxruntime(looping, *inputs)


NESTED_LOOPS = """(int64 n, float[3, 3] w, float[3] x) => (float[3] y, float[n, n, 3] all) {
    s = Softmax(w)
    y, all = Loop(n, "", x) <body = outer (int64 i, bool c, float[3] a)
        => (bool c2, float[3] a2, float[n, 3] rows) {
        c2 = Identity(c)
        a2, rows = Loop(n, "", a) <body = inner (int64[1] j, bool d, float[3] b)
            => (bool d2, float[3] b2, float[3] row) {
            d2 = Identity(d)
            k = Cast<to=1>(j)
            p = MatMul(b, s)
            b2 = Add(p, k)
            row = Neg(b2)
        }>
    }>
}"""


def test_nested_loops_compute_what_they_capture_once():
    assert_matches_onnxruntime(
        model(NESTED_LOOPS), *feeds(n=[1, 4], w=[floats(3, 3)] * 2, x=[floats(3)] * 2)
    )
    main = compile_model(model(NESTED_LOOPS)).executable.bytecode.split("\n\n")[0]
    assert "softmax" in main


def test_stacked_values_must_keep_their_shape():
    module = compile_model(
        model("""(int64 n, float[1] x) => (y, all) {
        y, all = Loop(n, "", x) <body = b (int64 i, bool c, float[k] a) => (c, a2, a)
            { a2 = Concat<axis=0>(a, x) }>
    }""")
    )
    with pytest.raises(ShapeError, match=r"(?s)ONNX Loop.*one shape"):
        module.run(n=2, x=floats(1))
    module.run(n=1)
    assert module.get_output(1).shape == (1, 1)


SCAN_BODY = """body = b (float[2] total, float[2] p, float[2] q) => (float[2] next, float[2] item) {
    product = Mul(p, q)
    next = Add(total, product)
    item = Sub(next, q)
}"""


@pytest.mark.parametrize("length", ["3", "n"])
@pytest.mark.parametrize(
    "options",
    ["", "scan_input_directions=[1, 0], scan_output_axes=[-1],", "scan_output_directions=[1],"],
)
def test_scan(options, length):
    scanning = model(f"""(float[2] s, float[{length}, 2] x, float[2, {length}] w)
        => (float[2] y, float[?, ?] all) {{
        y, all = Scan(s, x, w) <num_scan_inputs=2, scan_input_axes=[0, 1], {options} {SCAN_BODY}>
    }}""")
    feed = {"s": floats(2), "x": floats(3, 2), "w": floats(2, 3)}
    assert_matches_onnxruntime(scanning, feed)
    if length == "n":
        with pytest.raises(ShapeError, match="one length"):
            compile_model(scanning).run(**feed | {"w": floats(2, 4)})


def test_scan_with_a_batch():
    text = f"""(float[b, 2] s, float[b, n, 2] x, float[b, n, 2] w)
        => (float[b, 2] y, float[b, n, 2] all) {{
        y, all = Scan("", s, x, w) <num_scan_inputs=2, directions=[0, 1], {SCAN_BODY}>
    }}"""
    feed = {"s": floats(4, 2), "x": floats(4, 3, 2), "w": floats(4, 3, 2, seed=1)}
    assert_matches_onnxruntime(model(text, opset=8), feed)

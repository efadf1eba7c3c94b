"""Quantisation operators and graphs against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_models import (
    Graph,
    Weight,
    bools,
    compile_model,
    fixed_and_unknown,
    floats,
    ints,
    node,
    onnxruntime_results,
    table,
)

from tvm import relay
from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.relay.frontend.onnx import packed

MS = {"domain": "com.microsoft"}


def u8(*shape):
    return ints(*shape, low=0, high=256, dtype="uint8")


def s8(*shape):
    """Seven bits: on AVX2, ONNX Runtime's products of larger ones saturate."""
    return ints(*shape, low=-64, high=64, dtype="int8")


def zero(value, dtype="uint8"):
    return Weight(np.array(value, dtype))


def scales(*shape, size=0.02):
    return Weight((abs(floats(*shape)) + np.float32(0.3)) * np.float32(size))


def results(model, feed):
    """Ours and ONNX Runtime's."""
    if all(each.domain != MS["domain"] for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(MS["domain"], 1))
    module = compile_model(model)
    module.run(**feed)
    for position, expected in enumerate(onnxruntime_results(model, feed)):
        actual = module.get_output(position).numpy()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        yield actual, expected


def assert_nearly_equal(model, feed):
    """Float arithmetic in another order moves a few results that lie beside a tie, by one."""
    for actual, expected in results(model, feed):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())
        else:
            assert abs(actual.astype(int) - expected).max() <= 1
            assert (actual != expected).mean() < 0.02
            assert len(np.unique(expected)) > 3


TIES = (np.arange(-600, 600, dtype="float32") / 4).reshape(2, 6, 100)
X, Y = (0.05, zero(121)), (0.11, zero(97))
EXACT = {
    "quantize-ties": node("QuantizeLinear", TIES, 0.5, zero(127)),
    "quantize-no-zero": node("QuantizeLinear", TIES, 0.3, opset=10),
    "quantize-axis": node("QuantizeLinear", TIES, scales(6, size=1), Weight(s8(6))),
    "quantize-16-bits": node("QuantizeLinear", TIES, 0.001, zero(-5, "int16")),
    "quantize-blocks": node(
        "QuantizeLinear", TIES, scales(2, 3, 100, size=1), u8(2, 3, 100), block_size=2
    ),
    "quantize-uneven-blocks": node(
        "QuantizeLinear",
        TIES,
        scales(2, 6, 4, size=1),
        axis=-1,
        block_size=32,
        output_dtype=TensorProto.INT8,
    ),
    "dequantize": node("DequantizeLinear", u8(3, 50), *X),
    "dequantize-int32": node("DequantizeLinear", ints(3, 5, dtype="int32"), scales(3), axis=0),
    "dequantize-blocks": node(
        "DequantizeLinear", s8(7, 4), scales(3, 4), s8(3, 4), axis=0, block_size=3
    ),
    "dequantize-weights": node("DequantizeLinear", Weight(u8(3, 50)), floats(50), u8(50)),
    "dynamic": node("DynamicQuantizeLinear", floats(3, 5, 64), outputs=3),
    "dynamic-negative": node("DynamicQuantizeLinear", -abs(floats(77)), outputs=3),
    "dynamic-zeros": node("DynamicQuantizeLinear", np.zeros((2, 3), "float32"), outputs=3),
    "matmul": node("MatMulInteger", u8(2, 9, 33), Weight(s8(33, 20)), zero(9), Weight(s8(20))),
    "matmul-inputs": node("MatMulInteger", u8(2, 9, 33), u8(2, 33, 5), u8(), u8(2, 1, 5)),
    "matmul-vector": node("MatMulInteger", s8(33), s8(33, 5)),
    "matmul-empty": node("MatMulInteger", u8(0, 8), Weight(s8(8, 5)), zero(9)),
    "qlinear-matmul": node(
        "QLinearMatMul",
        u8(9, 33),
        *X,
        Weight(s8(33, 20)),
        scales(20, size=0.005),
        Weight(s8(20)),
        *Y,
    ),
    "conv": node(
        "ConvInteger", u8(2, 3, 8, 9), Weight(u8(5, 3, 3, 3)), u8(), zero(7), pads=[1, 2, 0, 1]
    ),
    "conv-1d-same": node(
        "ConvInteger",
        u8(1, 4, 9),
        Weight(u8(6, 2, 4)),
        zero(200),
        auto_pad="SAME_LOWER",
        strides=[2],
        group=2,
    ),
    "qlinear-conv": node(
        "QLinearConv",
        u8(1, 8, 9, 9),
        *X,
        Weight(s8(20, 8, 3, 3)),
        scales(20, size=0.003),
        Weight(np.zeros(20, "int8")),
        *Y,
        Weight(ints(20, low=-9000, high=9000, dtype="int32")),
        pads=[1] * 4,
        strides=[2, 1],
    ),
    "qlinear-depthwise": node(
        "QLinearConv",
        u8(1, 20, 9, 9),
        *X,
        Weight(u8(20, 1, 3, 3)),
        0.004,
        zero(140),
        *Y,
        group=20,
        pads=[1] * 4,
    ),
    "qlinear-conv-3d": node(
        "QLinearConv", u8(1, 2, 4, 4, 5), *X, Weight(s8(3, 2, 2, 2, 2)), 0.01, zero(0, "int8"), *Y
    ),
    "gemm": node(
        "QGemm",
        u8(33, 9),
        *X,
        Weight(s8(20, 33)),
        scales(20, size=0.005),
        Weight(s8(20)),
        Weight(ints(20, dtype="int32")),
        *Y,
        transA=1,
        transB=1,
        alpha=0.5,
        **MS,
    ),
}
A, B = u8(2, 6, 9, 10), u8(6, 1, 10)
ROUNDED = {
    "add": node("QLinearAdd", A, *X, B, 0.0731, zero(0), *Y, **MS),
    "mul": node("QLinearMul", A, *X, B, 0.0131, zero(3), *Y, **MS),
    "sigmoid": node("QLinearSigmoid", A, *X, 1 / 256, zero(0), **MS),
    "leaky-relu": node("QLinearLeakyRelu", A, *X, *Y, alpha=0.21, **MS),
    "softmax": node("QLinearSoftmax", A, *X, 1 / 256, zero(0), axis=1, opset=13, **MS),
    "concat": node("QLinearConcat", *Y, A, *X, u8(2, 3, 9, 10), *Y, axis=1, **MS),
    "where": node("QLinearWhere", bools(9, 10), A, *X, B, *Y, *Y, **MS),
    "global-pool": node("QLinearGlobalAveragePool", A, *X, 0.013, zero(99), channels_last=1, **MS),
    "pool": node(
        "QLinearAveragePool", A, *X, 0.0713, zero(99), kernel_shape=[3, 3], pads=[1] * 4, **MS
    ),
    "gemm-to-float": node("QGemm", u8(9, 33), *X, Weight(s8(33, 20)), 0.01, zero(0, "int8"), **MS),
    "to-float": node(
        "MatMulIntegerToFloat",
        u8(2, 9, 33),
        Weight(s8(33, 20)),
        0.1,
        scales(20),
        u8(),
        None,
        floats(20),
        **MS,
    ),
    "dynamic": node(
        "DynamicQuantizeMatMul", floats(9, 33), Weight(u8(33, 20)), 0.1, zero(120), **MS
    ),
    "4-bits": node(
        "MatMulNBits",
        floats(2, 3, 64),
        Weight(u8(20, 2, 16)),
        scales(40),
        K=64,
        N=20,
        block_size=32,
        bits=4,
        **MS,
    ),
    "4-bits-zeros": node(
        "MatMulNBits",
        floats(1, 40),
        Weight(u8(20, 3, 8)),
        scales(20, 3),
        Weight(u8(20, 2)),
        None,
        Weight(floats(20)),
        K=40,
        N=20,
        block_size=16,
        bits=4,
        **MS,
    ),
    "8-bits-inputs": node(
        "MatMulNBits",
        floats(3, 32),
        u8(5, 2, 16),
        floats(5, 2),
        u8(5, 2),
        K=32,
        N=5,
        block_size=16,
        bits=8,
        **MS,
    ),
    "gather": node(
        "GatherBlockQuantized",
        Weight(u8(10, 24)),
        ints(2, 3, low=0),
        scales(10, 3),
        Weight(u8(10, 2)),
        block_size=16,
        **MS,
    ),
}
ROUNDED["softmax"].attributes["opset"] = 13  # The attribute, not the model's.


@fixed_and_unknown
@table(EXACT)
def test_exact(row, dynamic):
    for actual, expected in results(*row.build(dynamic)):
        np.testing.assert_array_equal(actual, expected)


@fixed_and_unknown
@table(ROUNDED)
def test_rounded(row, dynamic):
    assert_nearly_equal(*row.build(dynamic))


class FakeQuantized(Graph):
    def __init__(self, dtype, dynamic):
        super().__init__(21, dynamic)
        self.dtype = dtype

    def quantize(self, x, scale, offset=3):
        self.parameters = scale, zero(offset + 128 * (self.dtype == "uint8"), self.dtype)
        return self("QuantizeLinear", x, *self.parameters)

    def rounded(self, x, *parameters):
        return self("DequantizeLinear", self.quantize(x, *parameters), *self.parameters)

    def weights(self, *shape, axis=0):
        return self(
            "DequantizeLinear", Weight(s8(*shape)), scales(shape[axis], size=0.002), axis=axis
        )


def residual_block(g):
    x = g.rounded(g.input(floats(1, 8, 10, 10), ["n", 8, "h", "w"] if g.dynamic else None), 0.03)
    bias = g("DequantizeLinear", Weight(ints(8, dtype="int32")), scales(8), axis=0)
    y = g.rounded(g("Conv", x, g.weights(8, 8, 3, 3), bias, pads=[1] * 4), 0.0171, -20)
    y = g.rounded(g("Relu", g("Add", y, x)), 0.0313, -128)
    return g.quantize(g("MaxPool", y, kernel_shape=[2, 2]), 0.0313, -128)


def joined_branches(g):
    x = g.rounded(g.input(floats(1, 8, 6, 6), ["n", 8, 6, 6] if g.dynamic else None), 0.03)
    y = g("Clip", g("Conv", x, g.weights(8, 1, 3, 3), group=8, pads=[1] * 4), 0.0, 0.4)
    y = g.rounded(g("Concat", g.rounded(y, 0.0071), x, axis=1), 0.03)
    return g.quantize(g("Gemm", g("Flatten", y), g.weights(40, 576), floats(40), transB=1), 0.0413)


def attention_scores(g):
    x = g.rounded(g.input(floats(2, 9, 16), ["n", "t", 16] if g.dynamic else None), 0.03)
    y = g.rounded(g("MatMul", x, g("Transpose", g.weights(16, 16))), 0.0113)
    return g.quantize(g("MatMul", y, g("Transpose", x, perm=[0, 2, 1])), 0.0513)


def operators(model):
    mod, _ = relay.optimize(relay.frontend.from_onnx(model)[0])
    calls = []
    relay.analysis.post_order_visit(mod["main"], calls.append)
    return [call for call in calls if isinstance(call, relay.Call) and call.name]


@pytest.mark.parametrize(("dtype", "dynamic"), [("uint8", False), ("int8", False), ("int8", True)])
@pytest.mark.parametrize("build", [residual_block, joined_branches, attention_scores])
def test_fake_quantization_runs_on_integers(build, dtype, dynamic):
    graph = FakeQuantized(dtype, dynamic)
    model = graph.model(build(graph))
    assert_nearly_equal(model, graph.feed)
    heavy = ("conv", "matmul", "dense", "pool", "concatenate")
    calls = [call for call in operators(model) if any(word in call.name for word in heavy)]
    assert len(calls) >= 2
    assert all("int" in call.dtype for call in calls)


@pytest.mark.parametrize(
    ("weights", "shape", "attributes"),
    [
        (s8(192, 20), [20], {}),
        (ints(64, 20, low=-8, high=8, dtype="int4"), [2, 20], {"axis": 0, "block_size": 32}),
        (ints(64, 20, low=0, high=16, dtype="uint4"), [], {}),
    ],
    ids=["int8", "int4-blocks", "uint4"],
)
def test_weights_alone_stay_packed(weights, shape, attributes):
    g, offsets = Graph(), Weight(ints(*shape, low=0, high=5, dtype=weights.dtype))
    matrix = g("DequantizeLinear", Weight(weights), scales(*shape), offsets, **attributes)
    model = g.model(g("MatMul", floats(3, len(weights)), matrix))
    assert_nearly_equal(model, g.feed)
    assert [call.name for call in operators(model)] == ["qnn.packed_dense"]


@pytest.mark.parametrize("axis", [0, 1])
def test_an_embedding_table_stays_quantized(axis):
    g = FakeQuantized("int8", dynamic=True)
    model = g.model(g("Gather", g.weights(30, 20, axis=axis), ints(2, 5)))
    assert_nearly_equal(model, g.feed)
    assert "int8" in [call.dtype for call in operators(model) if call.name == "take"]


def test_weights_without_an_integer_kernel_are_folded():
    g = FakeQuantized("int8", dynamic=False)
    model = g.model(g("Conv", floats(1, 4, 6, 6), g.weights(8, 4, 3, 3)))
    assert_nearly_equal(model, g.feed)
    assert not any("qnn" in call.name for call in operators(model))


def test_a_branch_that_captures_quantized_values():
    g = FakeQuantized("uint8", dynamic=False)
    x, w = g.rounded(floats(5, 32), 0.03), g.weights(32, 20, axis=1)
    branches = {
        name: helper.make_graph(
            [helper.make_node("Gemm", [x, w], [name], alpha=alpha)],
            name,
            [],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None)],
        )
        for name, alpha in (("then_branch", 1.0), ("else_branch", 2.0))
    }
    assert_nearly_equal(g.model(g.quantize(g("If", bools(), **branches), 0.0213)), g.feed)


@pytest.mark.parametrize(("opset", "expected"), [(21, np.nan), (24, 240)])
def test_an_infinity_saturates_from_opset_24(opset, expected):
    row = node("Cast", np.array([np.inf, 1e9], "f"), to=TensorProto.FLOAT8E4M3FNUZ, opset=opset)
    model, feed = row.build()
    module = compile_model(model)
    module.run(**feed)
    np.testing.assert_array_equal(module.get_output(0).numpy().astype("f"), [expected, 240])


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_rounding_to_a_power_of_two(mode):
    x = np.outer(2.0 ** np.arange(-130, 127), [1, 1.001, 1.499, 1.5, 1.999]).astype("float32")
    model, feed = node("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, opset=24).build()
    module = compile_model(model)
    module.run(**feed)
    expected = onnx.numpy_helper.to_float8e8m0(x, round_mode=mode)
    np.testing.assert_array_equal(module.get_output(0).numpy().view("u1"), expected.view("u1"))


@pytest.mark.parametrize("name", packed.FORMATS)
def test_gguf_blocks(name):
    count, size, _ = packed.FORMATS[name]
    model, feed = node(
        "DequantizePacked", u8(6 * size), format=name, shape=[3, 2 * count], opset=29
    ).build()
    module = compile_model(model)
    module.run(**feed)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.testing.assert_array_equal(module.get_output(0).numpy(), expected, strict=True)


BLOCKS = {"K": 32, "N": 5, "block_size": 16, **MS}


@pytest.mark.parametrize(
    ("row", "error", "message"),
    [
        (node("QuantizeLinear", TIES, scales(5)), ShapeError, "broadcast"),
        (node("QuantizeLinear", TIES, scales(2, 4, 100), block_size=2), ShapeError, "each 2 of 6"),
        (node("DequantizeLinear", u8(3), 1.0, zero(0, "int8")), DTypeError, "zero point"),
        (node("MatMulInteger", u8(3, 4), s8(5, 2)), ShapeError, "summed"),
        (
            node("MatMulNBits", floats(3, 32), u8(5, 1, 8), floats(5, 2), **BLOCKS),
            ShapeError,
            "MatMulNBits",
        ),
        (
            node("MatMulNBits", floats(3, 32), u8(5, 2, 6), floats(5, 2), bits=3, **BLOCKS),
            UnsupportedError,
            "bits=3",
        ),
    ],
)
def test_bad_nodes_are_named(row, error, message):
    model, _ = row.build()
    model.opset_import.append(helper.make_opsetid(MS["domain"], 1))
    with pytest.raises(error, match=message):
        compile_model(model)

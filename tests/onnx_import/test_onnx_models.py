"""Whole models, and the arguments of `from_onnx`."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import (
    Feed,
    Graph,
    Weight,
    assert_close,
    assert_matches_onnxruntime,
    fixed_and_unknown,
    floats,
    ints,
    load,
    node,
    onnxruntime_results,
    weight,
)

from tvm import relay
from tvm.relay.frontend.onnx.registry import supported_operators

HIDDEN, HEADS, WORDS = 32, 4, 50


def scaled_weight(g: Graph, fan_in: int, *shape: int) -> Weight:
    return Weight(floats(*shape, seed=len(g.proto.node)) / fan_in**0.5)


def residual_cnn(dynamic: bool) -> tuple[onnx.ModelProto, list[Feed]]:
    """A stem, a basic block, an inverted block with squeeze-excite, a skip and a classifier."""
    g = Graph(opset=17)

    def conv(x: str, inputs: int, outputs: int, size: int, stride: int = 1, group: int = 1) -> str:
        kernel = scaled_weight(g, inputs // group * size**2, outputs, inputs // group, size, size)
        y = g("Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2, group=group)
        statistics = [scaled_weight(g, n, outputs) for n in (1, 4, 9)]
        return g("BatchNormalization", y, *statistics, Weight(1 + abs(floats(outputs))))

    image = g.input(floats(1, 3, 32, 32), ["n", 3, "h", "w"] if dynamic else None)
    stem = g("Relu", conv(image, 3, 16, 5))
    stem = g("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    basic = g("Relu", g("Add", conv(g("Relu", conv(stem, 16, 16, 3)), 16, 16, 3), stem))
    wide = g("HardSwish", conv(g("Clip", conv(basic, 16, 40, 1), 0.0, 6.0), 40, 40, 3, 2, 40))
    gate = g("Sigmoid", conv(g("GlobalAveragePool", wide), 40, 40, 1))
    narrow = conv(g("Mul", wide, gate), 40, 12, 1)
    enlarged = g("Resize", narrow, None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    features = conv(g("Concat", enlarged, basic, axis=1), 28, 10, 3)
    pooled = g("Flatten", g("GlobalAveragePool", features))
    logits = g("Gemm", pooled, scaled_weight(g, 10, 7, 10), weight(7), transB=1)
    others = [{image: floats(2, 3, 20, 44)}] if dynamic else []
    return g.model(logits, features), [g.feed, *others]


def encoder(dynamic: bool) -> tuple[onnx.ModelProto, list[Feed]]:
    """Two layers in the way exporters write them, with shape arithmetic and a padding mask."""
    g = Graph(opset=17)

    def tokens(batch: int, length: int) -> list[np.ndarray]:
        mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
        return [ints(batch, length, low=0, high=WORDS), mask.astype("int64")]

    def linear(x: str, inputs: int = HIDDEN, outputs: int = HIDDEN) -> str:
        y = g("MatMul", x, scaled_weight(g, inputs, inputs, outputs))
        return g("Add", y, scaled_weight(g, 9, outputs))

    def norm(x: str) -> str:
        return g("LayerNormalization", x, weight(HIDDEN), scaled_weight(g, 9, HIDDEN))

    def reshape(x: str, *tail: int) -> str:
        return g("Reshape", x, g("Concat", g("Shape", ids), list(tail), axis=0))

    def by_head(x: str, order: list[int]) -> str:
        return g("Transpose", reshape(linear(x), HEADS, -1), perm=order)

    ids, mask = (g.input(x, ["batch", "length"] if dynamic else None) for x in tokens(2, 9))
    positions = g("Slice", weight(64, HIDDEN), [0], g("Shape", ids, start=1))
    x = norm(g("Add", g("Gather", weight(WORDS, HIDDEN), ids), positions))
    hidden = g("Sub", 1.0, g("Cast", g("Unsqueeze", mask, [1, 2]), to=TensorProto.FLOAT))
    bias = g("Mul", hidden, float(np.finfo("float32").min))
    for _ in range(2):
        scores = g("MatMul", by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1]))
        weights = g("Softmax", g("Add", g("Div", scores, (HIDDEN / HEADS) ** 0.5), bias))
        mixed = g("Transpose", g("MatMul", weights, by_head(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = norm(g("Add", x, linear(reshape(mixed, HIDDEN))))
        wide = linear(x, HIDDEN, 48)
        curve = g("Add", g("Erf", g("Div", wide, 2**0.5)), 1.0)
        x = norm(g("Add", x, linear(g("Mul", g("Mul", wide, curve), 0.5), 48)))
    shapes = [(1, 1), (3, 17)] if dynamic else []
    others = [dict(zip((ids, mask), tokens(*shape), strict=True)) for shape in shapes]
    return g.model(x, g("Tanh", linear(g("Gather", x, 0, axis=1)))), [g.feed, *others]


@fixed_and_unknown
@pytest.mark.parametrize("make", [residual_cnn, encoder])
def test_model(make, dynamic: bool) -> None:
    model, feeds = make(dynamic)
    assert_matches_onnxruntime(model, *feeds)


def test_every_converter_has_a_test_and_a_line_in_the_manual() -> None:
    """The generated table lists those that onnx's node tests cover."""
    here, docs = Path(__file__).parent, Path(__file__).parents[2] / "docs"

    def words(*paths: Path) -> set[str]:
        return {word for path in paths for word in re.findall(r"\w+", path.read_text())}

    names = {name.rpartition(".")[2] for name in supported_operators()}
    assert not names - words(*here.glob("test_*.py"), docs / "onnx-operators.md")
    assert not names - words(*docs.glob("*.md"))


@pytest.mark.parametrize("bound", [False, True], ids=["set-later", "bound-at-build"])
def test_unfrozen_weights_are_parameters_but_sizes_stay_constant(bound: bool) -> None:
    g = Graph()
    rows = g("Reshape", floats(2, 12), g("Concat", [2, 3], [2, 2], axis=0))
    y = g("Conv", g("Resize", rows, None, [1.0, 1.0, 2.0, 2.0]), weight(5, 3, 3, 3))
    model = g.model(g("Reshape", g("ReduceSum", y, [1]), g("Shape", weight(4, 2))))
    mod, params = relay.frontend.from_onnx(model, freeze_params=False)
    assert [value.shape for value in params.values()] == [(5, 3, 3, 3), (4, 2)]
    assert [param.name_hint for param in mod["main"].params] == ["x0", *params]
    module = load(mod, params if bound else None)
    module.run(**g.feed, **({} if bound else params))
    assert_close(module.get_output(0).numpy(), *onnxruntime_results(model, g.feed))


def test_axes_that_a_branch_uses_stay_constants() -> None:
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        test (bool c, float[2] x) => (y) <int64[1] axes = {0}> {
            y = If(c) <
                then_branch = a () => (p) { p = Unsqueeze(x, axes) },
                else_branch = b () => (q) { q = Unsqueeze(x, axes) }
            >
        }""")
    mod, params = relay.frontend.from_onnx(model, freeze_params=False)
    assert (params, mod["main"].body.checked_type.shape) == ({}, (1, 2))


def test_a_part_of_a_split_without_a_name() -> None:
    g, x = Graph(13), floats(4)
    first, _ = g.results("Split", 2, x)
    g.proto.node[0].output[1] = ""
    module = load(*relay.frontend.from_onnx(g.model(first)))
    module.run(**g.feed)
    assert_close(module.get_output(0).numpy(), np.split(x, 2)[0])


@pytest.mark.parametrize("make", [residual_cnn, encoder])
def test_unfrozen_model(make) -> None:
    model, feeds = make(False)
    assert_matches_onnxruntime(model, *feeds, freeze_params=False)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Tensor[(?, ?), float32]"),
        ({"shape": {"x0": (5, 3)}}, "Tensor[(5, 3), float32]"),
        ({"shape": {"x0": (-1, 3)}}, "Tensor[(?, 3), float32]"),
        ({"shape": {"x0": (relay.Any(), None)}}, "Tensor[(?, ?), float32]"),
        ({"dtype": "float64"}, "Tensor[(?, ?), float64]"),
        ({"dtype": np.float16}, "Tensor[(?, ?), float16]"),
        ({"dtype": {"x0": "int32"}}, "Tensor[(?, ?), int32]"),
    ],
)
def test_input_types_can_be_overridden(options: dict, expected: str) -> None:
    model, _ = node("Abs", floats(2, 3)).build(dynamic=True)
    mod, params = relay.frontend.from_onnx(model, **options)
    assert (str(mod["main"].params[0].checked_type), params) == (expected, {})


def test_one_dimension_name_may_stand_for_different_sizes() -> None:
    g = Graph()
    a, b = g.input(floats(2, 3), ["n", "n"]), g.input(floats(5, 3), ["n", "n"])
    assert_matches_onnxruntime(g.model(g("Concat", a, b, axis=0)), g.feed)


def test_outputs_may_be_inputs_constants_or_each_other() -> None:
    g = Graph()
    y = g("Neg", floats(3))
    model = g.model(g("Identity", "x0"), g("Abs", weight(2)), y, g("Identity", y))
    assert_matches_onnxruntime(model, g.feed)


def test_functions_of_the_model_are_expanded() -> None:
    g = Graph()
    model = g.model(g("Cube", g("Cube", floats(5), domain="local"), domain="local"))
    body = [helper.make_node("Mul", ["a", "a"], ["b"]), helper.make_node("Mul", ["a", "b"], ["c"])]
    cube = helper.make_function("local", "Cube", ["a"], ["c"], body, model.opset_import)
    model.functions.append(cube)
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert_matches_onnxruntime(model, g.feed)


def test_a_path_brings_external_data(tmp_path: Path) -> None:
    model, feed = node("MatMul", floats(2, 40), weight(40, 30)).build()
    (expected,) = onnxruntime_results(model, feed)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    module = load(*relay.frontend.from_onnx(tmp_path / "model.onnx"))
    module.run(**feed)
    assert_close(module.get_output(0).numpy(), expected)

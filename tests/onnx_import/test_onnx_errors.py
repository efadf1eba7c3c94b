"""What the importer says about a model that is wrong, or that it cannot compile."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import Graph, Node, assert_close, compile_model, floats, ints, node, weight

from tvm.error import (
    DTypeError,
    InputError,
    ModelError,
    OpAttributeUnImplemented,
    OpNotImplemented,
    ShapeError,
    UnsupportedError,
)
from tvm.relay.frontend import from_onnx

X, IMAGE = floats(2, 3), floats(1, 2, 4, 4)
DOUBLE = [1.0, 1.0, 2.0, 2.0]


def test_unsupported_operators_are_listed_together_before_conversion() -> None:
    g = Graph()
    broken = g("Add", X, floats(5))
    model = g.model(
        g("Frobnicate", g("StringSplit", g("StringSplit", g("Relu", broken, domain="vendor"))))
    )
    with pytest.raises(OpNotImplemented) as caught:
        from_onnx(model)
    listed = "Frobnicate, StringSplit, vendor.Relu"
    assert str(caught.value) == f"unsupported ONNX operators at opset 21: {listed}"


def test_a_shape_error_names_the_node_what_was_expected_and_what_came() -> None:
    with pytest.raises(ShapeError) as caught:
        from_onnx(node("Squeeze", floats(1, 3, 224), [1], opset=13).build()[0])
    assert str(caught.value).splitlines() == [
        'node "Squeeze_0" (ONNX Squeeze, opset 13), op squeeze',
        "  expected: size 1 on axis 1",
        "  got:      float32[1, 3, 224]",
    ]


REFUSALS = {
    ShapeError: {
        "shapes that broadcast": node("Add", X, floats(2)),
        "equal sizes on the axes that are summed": node("MatMul", X, weight(4, 5)),
        "3 input channels": node("Conv", IMAGE, weight(5, 3, 1, 1)),
        "an axis from -2 to 1": node("Split", X, [1, 1], axis=2, outputs=2),
        "as many elements as in shape": node("Reshape", X, [4, 2]),
        "sizes of -1 or more": node("Reshape", X, [-2]),
        "parts that add up to 3": node("Split", X, [1, 1], axis=1, outputs=2),
        "a size for each of 2 outputs": node("Split", X, [1, 1, 1], axis=1, outputs=2),
        "num_outputs=2": node("Split", X, axis=1, num_outputs=3, outputs=2),
        "an index within a size of 2": node("Gather", weight(2), 2),
        "4 scales": node("Resize", IMAGE, None, [2.0, 2.0]),
        "scales above zero": node("Resize", IMAGE, None, [1.0, 1.0, 0.0, 2.0]),
        "an operand that suits ijk": node("Einsum", X, equation="ijk->i"),
    },
    DTypeError: {
        "float32 and int64": node("Add", X, ints(3)),
        "a floating-point type": node("Sqrt", ints(3)),
        "an integer type": node("Gather", X, floats(1)),
    },
    OpAttributeUnImplemented: {
        "the attribute colour is not": node("Relu", X, colour=1),
        "mode='area'": node("Resize", IMAGE, None, DOUBLE, mode="area"),
        "auto_pad='FULL'": node("Conv", IMAGE, weight(1, 2, 1, 1), auto_pad="FULL"),
        "the attribute flavour is not": node("Shrink", X, flavour=1),
        "activations='swish'": node("RNN", *[floats(1, 1, 1)] * 3, activations=["Swish"]),
        "a fractional alpha": node("Gemm", ints(2, 2), ints(2, 2), alpha=0.5),
    },
    UnsupportedError: {
        "only the first 3 of its 5": node(
            "BatchNormalization", X, *[weight(3)] * 4, outputs=5, opset=9
        ),
        "complex64": node("Cast", X, to=TensorProto.COMPLEX64),
        "runtimes disagree": node(
            "AveragePool",
            IMAGE,
            kernel_shape=[2, 2],
            strides=[2, 2],
            dilations=[2, 2],
            ceil_mode=1,
            count_include_pad=1,
        ),
    },
    ModelError: {
        "missing a required": node("Concat", X, X),
        "go together": node("Attention", *[IMAGE] * 3, None, IMAGE, opset=23),
        "no attribute 'reshape'": node("ConstantOfShape", [2], value=1.0),
        "too many": node("Relu", X, X),
        "the input a is missing": node("MatMul", None, X),
        'needs "nowhere"': node("Relu", "nowhere"),
        "exactly one of scales and sizes": node("Resize", IMAGE),
        "cannot read the equation": node("Einsum", X, equation="i2"),
        "not the code of an element type": node("Cast", X, to=999),
    },
}


@pytest.mark.parametrize(
    ("error", "text", "row"),
    [
        pytest.param(error, text, row, id=text)
        for error, rows in REFUSALS.items()
        for text, row in rows.items()
    ],
)
def test_a_refusal_names_the_node_and_the_reason(
    error: type[Exception], text: str, row: Node
) -> None:
    with pytest.raises(error) as caught:
        from_onnx(row.build()[0])
    assert text in str(caught.value)
    assert f'node "{row.op_type}_0"' in str(caught.value)


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"shape": {"image": (2, 3)}}, InputError, 'unknown input "image"; the inputs are: "x0"'),
        ({"dtype": {"image": "int8"}}, InputError, 'unknown input "image"'),
        ({"shape": {"x0": (6,)}}, ShapeError, r'input "x0"\s+expected: 2 axes\s+got: +shape \[6\]'),
        ({"shape": (2, 3)}, InputError, "shape must be a dict"),
        ({"shape": {"x0": 6}}, InputError, "must be a list of sizes"),
        ({"shape": {"x0": ("batch", 3)}}, InputError, "must be a list of sizes"),
        ({"shape": {"x0": X}}, InputError, "must be a list of sizes"),
        ({"opset": "13"}, InputError, "opset must be an integer"),
        ({"dtype": "float8"}, UnsupportedError, "float8"),
        ({"opset": 999}, UnsupportedError, "opset 999 is newer"),
    ],
)
def test_a_wrong_argument(options: dict, error: type[Exception], pattern: str) -> None:
    with pytest.raises(error, match=pattern):
        from_onnx(node("Relu", X).build()[0], **options)


def test_what_is_neither_a_model_nor_a_path() -> None:
    model, _ = node("Relu", X).build()
    for wrong in (model.graph, model.SerializeToString()):
        with pytest.raises(ModelError, match="ModelProto or a path"):
            from_onnx(wrong)


def test_an_input_without_a_rank_needs_a_shape() -> None:
    model, _ = node("Relu", X).build()
    model.graph.input[0].type.tensor_type.ClearField("shape")
    with pytest.raises(InputError, match='input "x0" has no shape'):
        from_onnx(model)


@pytest.mark.parametrize("content", [b"", b"not a model"])
def test_a_file_that_is_no_model(content: bytes, tmp_path: Path) -> None:
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="ONNX model"):
        from_onnx(path)


def test_external_data_that_is_not_there(tmp_path: Path) -> None:
    model, _ = node("MatMul", floats(2, 40), weight(40, 30)).build()
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(ModelError, match='the data of "w0" is in another file'):
        from_onnx(onnx.load(path, load_external_data=False))
    (tmp_path / "weights").unlink()
    with pytest.raises(ModelError, match="is not complete"):
        from_onnx(path)


@pytest.mark.parametrize("index", [2, -3])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_raises_and_leaves_the_model_usable(op_type: str, index: int) -> None:
    data = floats(2)
    module = compile_model(node(op_type, data, np.array([0])).build()[0])
    with pytest.raises(ShapeError, match=rf"(?s){op_type}_0.*within a size of 2\s+got: +{index}"):
        module.run(x0=data, x1=np.array([index]))
    module.run(x0=data, x1=np.array([-1]))
    assert module.get_output(0).numpy().item() == data[-1]


def test_unknown_sizes_are_checked_at_run_time() -> None:
    module = compile_model(node("Add", X, X).build(dynamic=True)[0])
    with pytest.raises(
        ShapeError, match=r"(?s)Add_0.*broadcast.*float32\[2, 3\] and float32\[2, 4\]"
    ):
        module.run(x0=X, x1=floats(2, 4))
    module.run(x0=X, x1=X[:1])
    assert_close(module.get_output(0).numpy(), X + X[:1])

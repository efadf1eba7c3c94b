"""A small ONNX model for the driver's tests, with what NumPy makes of it."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHT = np.arange(12, dtype="float32").reshape(4, 3) - 5
INPUTS = {"x": np.float32([[1, 2, 3, 4], [4, 0, 0, 1]]), "b": np.float32([[1, 2, 3], [4, 5, 6]])}


def expected(x, b):
    return x @ WEIGHT + b


def affine(rows=2, names=("x", "b"), last="Add"):
    """x @ WEIGHT + b. A string for `rows` makes that size dynamic."""
    x, b, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, columns])
        for name, columns in zip((*names, "y"), (4, 3, 3), strict=True)
    )
    nodes = [
        helper.make_node("MatMul", [x.name, "w"], ["product"], name="project"),
        helper.make_node(last, ["product", b.name], ["y"], name="shift"),
    ]
    graph = helper.make_graph(nodes, "affine", [x, b], [y], [numpy_helper.from_array(WEIGHT, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def chain(shape, weights, nodes):
    """From "x" to the last of `nodes`, each a name, an operator, inputs and perhaps attributes."""
    random = np.random.default_rng(0)
    arrays = [
        numpy_helper.from_array(random.normal(0, 0.1, size).astype("float32"), name)
        for name, size in weights.items()
    ]
    made = [
        helper.make_node(op, inputs, [name], name=name, **dict(*more))
        for name, op, inputs, *more in nodes
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    graph = helper.make_graph(made, "chain", [x], [onnx.ValueInfoProto(name=nodes[-1][0])], arrays)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def residual(shape=(1, 16, 12, 12), name="second"):
    """Two convolutions with a way round the second."""
    same = {"pads": [1] * 4}
    nodes = [
        ("first", "Conv", ["x", "v"], same),
        ("bend", "Tanh", ["first"]),
        (name, "Conv", ["bend", "w"], same),
        ("join", "Add", [name, "bend"]),
        ("pool", "GlobalMaxPool", ["join"]),
    ]
    return chain(shape, {"v": (32, 16, 3, 3), "w": (32, 32, 3, 3)}, nodes)


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype("float32")


def save(model, path, **options):
    onnx.save(model, path, format="protobuf", **options)

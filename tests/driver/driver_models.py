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


def save(model, path, **options):
    onnx.save(model, path, format="protobuf", **options)

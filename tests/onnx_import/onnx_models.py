"""Small ONNX models, and the comparison of our results with ONNX Runtime's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import tvm
from tvm import onnx_backend, relay
from tvm.contrib import graph_executor

Feed = Mapping[str, np.ndarray]
MICROSOFT = "com.microsoft"
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -0.5, 1.5, 2.5, 1e-6, -30, 100], "f")

fixed_and_unknown = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "unknown"])


def floats(*shape: int, dtype: str = "float32", seed: int = 0) -> np.ndarray:
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*shape: int, low: int = -9, high: int = 10, dtype: str = "int64") -> np.ndarray:
    return np.asarray(np.random.default_rng([high, *shape]).integers(low, high, shape), dtype)


def bools(*shape: int) -> np.ndarray:
    return np.asarray(floats(*shape, seed=7) > 0)


@attrs.frozen
class Weight:
    """An input that is stored in the model."""

    array: np.ndarray


def weight(*shape: int, seed: int = 1) -> Weight:
    return Weight(floats(*shape, seed=seed))


class Graph:
    """Builds a model node by node. With `dynamic`, the sizes of its inputs are unknown.

    An operand is a value's name, None, an array (a new input), or else an initializer: a `Weight`,
    or Python numbers, which become int64 or float32.
    """

    def __init__(self, opset: int = 21, dynamic: bool = False) -> None:
        self.opset, self.dynamic = opset, dynamic
        self.proto = helper.make_graph([], "test", [], [])
        self.feed: dict[str, np.ndarray] = {}

    def input(self, array: np.ndarray, shape: Sequence[int | str] | None = None) -> str:
        name = f"x{len(self.feed)}"
        if shape is None:
            shape = [f"{name}_{n}" for n in range(array.ndim)] if self.dynamic else array.shape
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.proto.input.append(helper.make_tensor_value_info(name, code, shape))
        self.feed[name] = array
        return name

    def _name(self, operand: Any) -> str:
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, np.ndarray):
            return self.input(operand)
        if isinstance(operand, Weight):
            array = operand.array
        else:
            array = np.array(operand, "int64" if np.size(operand) == 0 else None)
            array = array.astype("float32") if array.dtype == "float64" else array
        name = f"w{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name

    def results(self, op_type: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        name = f"{op_type}_{len(self.proto.node)}"
        outputs = [f"{name}:{n}" for n in range(count)]
        inputs = list(map(self._name, operands))
        self.proto.node.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def __call__(self, op_type: str, *operands: Any, **attributes: Any) -> str:
        return self.results(op_type, 1, *operands, **attributes)[0]

    def model(self, *outputs: str) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", self.opset)]
        if any(each.domain == MICROSOFT for each in self.proto.node):
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        model = helper.make_model(self.proto, opset_imports=opsets, ir_version=10)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model


@attrs.frozen
class Node:
    """One row of a table: a model with a single node."""

    op_type: str
    operands: Sequence[Any]
    attributes: Mapping[str, Any]
    opset: int
    outputs: int

    def build(self, dynamic: bool = False) -> tuple[onnx.ModelProto, Feed]:
        graph = Graph(self.opset, dynamic)
        results = graph.results(self.op_type, self.outputs, *self.operands, **self.attributes)
        return graph.model(*results), graph.feed

    def check(self, dynamic: bool = False) -> None:
        assert_matches_onnxruntime(*self.build(dynamic))


def node(op_type: str, *operands: Any, opset: int = 21, outputs: int = 1, **attrs: Any) -> Node:
    return Node(op_type, operands, attrs, opset, outputs)


def table(rows: Mapping[str, Node]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("row", rows.values(), ids=list(rows))


def load(mod: Any, params: Mapping[str, Any] | None = None) -> graph_executor.GraphModule:
    with tvm.transform.PassContext(opt_level=3):
        library = relay.build(mod, params=params)
    return graph_executor.GraphModule(library["default"](library.default_device))


def compile_model(model: onnx.ModelProto, **options: Any) -> graph_executor.GraphModule:
    return load(*relay.frontend.from_onnx(model, **options))


def assert_close(actual: np.ndarray, expected: np.ndarray) -> None:
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        tolerance = 4e-3 if expected.dtype == "float16" else 2e-5
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def onnxruntime_results(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, dict(feed))


def results(model: onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    return list(onnx_backend.run_model(model, feed))


def assert_matches_reference(model: onnx.ModelProto, feed: Feed) -> None:
    """For what ONNX Runtime lacks."""
    answers = onnx.reference.ReferenceEvaluator(model).run(None, feed)
    for actual, expected in zip(results(model, feed), answers, strict=True):
        assert_close(actual, expected)


def assert_matches_onnxruntime(model: onnx.ModelProto, *feeds: Feed, **options: Any) -> None:
    """Compile once, and compare on each feed."""
    answers = [onnxruntime_results(model, feed) for feed in feeds]
    module = compile_model(model, **options)
    for feed, expected in zip(feeds, answers, strict=True):
        module.run(**feed)
        assert module.get_num_outputs() == len(expected)
        for position, array in enumerate(expected):
            assert_close(module.get_output(position).numpy(), array)

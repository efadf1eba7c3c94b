"""Compile once, and run at any batch size and length: python tutorials/dynamic_shapes.py"""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tvm
from tvm import relay
from tvm.contrib import graph_executor

print("onnx", onnx.__version__)
rng = np.random.default_rng(0)

# Self-attention over a batch of sequences, with a bias for each pair of tokens.
model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
attend (float[batch, length, 16] tokens, float[length, length] bias)
    => (float[batch, length, 16] mixed) {
    keys = Transpose <perm = [0, 2, 1]> (tokens)
    scores = MatMul (tokens, keys)
    biased = Add (scores, bias)
    weights = Softmax (biased)
    mixed = MatMul (weights, tokens)
}
""")

# With no shapes given, the sizes that the model leaves open stay unknown. They print as `?`.
mod, params = relay.frontend.from_onnx(model)
print(mod)
m = graph_executor.GraphModule(relay.build(mod, "llvm", params=params)["default"](tvm.cpu()))


def random_inputs(batch, length):
    shapes = {"tokens": (batch, length, 16), "bias": (length, length)}
    return {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}


# What an operator needs of its sizes is checked in each run.
try:
    m.run(tokens=np.ones((1, 7, 16), "float32"), bias=np.ones((5, 5), "float32"))
except tvm.error.ShapeError as error:
    print("refused:", error)

# The module is still usable, and nothing is compiled again for a new shape.
for batch, length in [(1, 1), (2, 7), (3, 100)]:
    inputs = random_inputs(batch, length)
    m.run(**inputs)
    mixed = m.get_output(0).numpy()
    [expected] = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_allclose(mixed, expected, atol=1e-4)
    print(mixed.shape, "agrees with onnx's reference")

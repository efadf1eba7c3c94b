"""Compile an ONNX model, check it, save it and load it again: python tutorials/from_onnx.py"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tvm
from tvm import relay
from tvm.contrib import graph_executor

print("onnx", onnx.__version__)
rng = np.random.default_rng(0)

# A small classifier stands in for your model. `from_onnx` takes the path of a file too.
model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
classifier (float[batch, 3, 32, 32] image) => (float[batch, 10] scores) {
    convolved = Conv <pads = [1, 1, 1, 1]> (image, filters)
    active = Relu (convolved)
    pooled = GlobalAveragePool (active)
    features = Flatten (pooled)
    logits = MatMul (features, classes)
    scores = Softmax (logits)
}
""")
for name, shape in {"filters": (16, 3, 3, 3), "classes": (16, 10)}.items():
    weight = rng.standard_normal(shape, "float32") / 4
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))

# Import. The shape fixes the batch size, which the model leaves open.
mod, params = relay.frontend.from_onnx(model, {"image": (1, 3, 32, 32)})
print(mod)

# Compile for this machine's CPU, and run.
lib = relay.build(mod, "llvm", params=params)
m = graph_executor.GraphModule(lib["default"](tvm.cpu()))
image = rng.standard_normal((1, 3, 32, 32), "float32")
m.run(image=image)
scores = m.get_output(0).numpy()

[expected] = ReferenceEvaluator(model).run(None, {"image": image})
np.testing.assert_allclose(scores, expected, rtol=1e-4)
print("class", scores.argmax(), "as in onnx's reference")

# A package holds the code and the weights. Loading it needs neither onnx nor the compiler.
with tempfile.TemporaryDirectory() as folder:
    lib.export_library(Path(folder, "classifier.tar"))
    loaded = tvm.runtime.load_module(Path(folder, "classifier.tar"))
m = graph_executor.GraphModule(loaded["default"](tvm.cpu()))
m.run(image=image)
np.testing.assert_array_equal(m.get_output(0).numpy(), scores)
print("the saved model agrees")

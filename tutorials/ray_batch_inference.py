"""Compile once, and run on the actors of Ray Data: python tutorials/ray_batch_inference.py"""

import os
import site
import tempfile
from contextlib import contextmanager
from pathlib import Path

# For `local_ray`: stay on loopback, on Linux too, and report nothing. Ray reads these on import.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import numpy as np
import onnx
import ray
from onnx.reference import ReferenceEvaluator

import tvm
from tvm import relay
from tvm.contrib import graph_executor

print("onnx", onnx.__version__, "ray", ray.__version__)
ACTORS, THREADS = 2, 1
rng = np.random.default_rng(0)

# The batch size stays unknown, because the last batch is shorter than the others.
model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17]>
classifier (float[batch, 64] features) => (float[batch, 10] scores) {
    logits = MatMul (features, classes)
    scores = Softmax (logits)
}
""")
classes = rng.standard_normal((64, 10), "float32") / 8
model.graph.initializer.append(onnx.numpy_helper.from_array(classes, "classes"))
mod, params = relay.frontend.from_onnx(model)
lib = relay.build(mod, f"llvm -num-cores={THREADS}", params=params)


class Classifier:
    """Ray makes one in each actor, from the pickled `lib`, and calls it with batch after batch."""

    def __init__(self, lib):
        os.environ["TVM_NUM_THREADS"] = str(THREADS)  # Before the first instance sizes the pool.
        self.module = graph_executor.GraphModule(lib["default"](tvm.cpu()))

    def __call__(self, batch):
        [scores] = self.module.call(batch["features"])  # The next batch will not overwrite these.
        return {"id": batch["id"], "scores": scores}


@contextmanager
def local_ray():
    """A Ray of this script's own, which talks to no other machine."""
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks cloud metadata servers where it is running, unless
        # it finds this file in the home folder.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=home, PYTHONUSERBASE=site.getuserbase())
        with ray.init(
            "local",
            num_cpus=ACTORS * THREADS + 1,  # One is left for reading.
            object_store_memory=100 << 20,
            include_dashboard=False,
            _temp_dir=home,
        ):
            yield


features = rng.standard_normal((1000, 64), "float32")
with local_ray():
    rows = ray.data.from_items([{"id": i, "features": row} for i, row in enumerate(features)])
    classified = rows.map_batches(
        Classifier,
        fn_constructor_args=[lib],
        batch_size=128,
        num_cpus=THREADS,
        compute=ray.data.ActorPoolStrategy(size=ACTORS),
    ).take_all()

classified.sort(key=lambda row: row["id"])  # Batches come back in any order.
[expected] = ReferenceEvaluator(model).run(None, {"features": features})
np.testing.assert_allclose([row["scores"] for row in classified], expected, rtol=1e-4)
print(len(classified), "rows agree with onnx's reference")

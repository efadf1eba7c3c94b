"""Find a subgraph, replace it, and cut one out: python tutorials/pattern_rewrite.py"""

import numpy as np

import tvm
from tvm import relay
from tvm.relay.dataflow_pattern import DFPatternCallback, is_constant, is_op, rewrite, wildcard

rng = np.random.default_rng(0)


def linear(x, inputs, outputs):
    return relay.nn.dense(x, relay.const(rng.standard_normal((outputs, inputs))))


x = relay.var("x", shape=(4, 8))
network = linear(relay.nn.relu(linear(linear(linear(x, 8, 32), 32, 32), 32, 16)), 16, 2)


# Two linear layers with nothing between them are one: (x A') B' = x (B A)'.
class MergeLinearLayers(DFPatternCallback):
    def __init__(self):
        super().__init__()
        self.data, self.first, self.second = wildcard(), is_constant(), is_constant()
        self.pattern = is_op("nn.dense")(is_op("nn.dense")(self.data, self.first), self.second)

    def callback(self, pre, post, node_map):
        # `node_map` has the nodes that each part of the pattern took.
        first, second = (node_map[part][0].data.numpy() for part in (self.first, self.second))
        return relay.nn.dense(node_map[self.data][0], relay.const(second @ first))


# `rewrite` repeats until nothing changes, so the three leading layers become one.
merged = rewrite(MergeLinearLayers(), network)
print(merged)
assert relay.analysis.list_op_freqs(tvm.IRModule.from_expr(merged))["nn.dense"] == 2

# `MergeComposite` moves each match into a function of its own, under a name.
layer = is_op("nn.dense")(wildcard(), is_constant()).optional(is_op("nn.relu"))
mod = relay.transform.MergeComposite([("tutorial.layer", layer)])(tvm.IRModule.from_expr(merged))
print(mod)
assert mod["main"].body.op.attrs["Composite"] == "tutorial.layer"

data = rng.standard_normal((4, 8)).astype("float32")
before, after = (
    relay.create_executor("graph", each).evaluate()(data).numpy()
    for each in (tvm.IRModule.from_expr(network), mod)
)
tvm.testing.assert_allclose(after, before, atol=1e-5 * abs(before).max())
print("the results agree")

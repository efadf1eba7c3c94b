"""Write a pass, put it in a pipeline, and watch it run: python tutorials/custom_pass.py"""

import numpy as np

import tvm
from tvm import relay
from tvm.ir.instrument import PassTimingInstrument

# A module can be written as text. The weights have no types: `channels` and `kernel_size` and the
# input say what they must be.
mod = relay.parse("""
#[version = "0.0.5"]
def @main(%image: Tensor[(1, 3, 16, 16), float32], %w1, %w2) {
  %0 = nn.conv2d(%image, %w1, channels=8, kernel_size=[3, 3], padding=[1, 1]);
  %1 = nn.conv2d(nn.relu(%0), %w2, channels=4, kernel_size=[1, 1]);
  nn.relu(%1) * (1f + 1f)
}
""")
print(mod)


# A visitor reads a graph. It meets each node once, however often that is used.
class CountOperators(relay.ExprVisitor):
    def __init__(self):
        super().__init__()
        self.counts = {}

    def visit_call(self, call):
        self.counts[call.op.name] = self.counts.get(call.op.name, 0) + 1
        super().visit_call(call)


# A mutator builds a new graph. Nodes never change, so the old one stays valid.
class Capper(relay.ExprMutator):
    def __init__(self, limit):
        super().__init__()
        self.limit = limit

    def visit_call(self, call):
        call = super().visit_call(call)  # The arguments first.
        if call.op == relay.op.get("nn.relu"):
            return relay.clip(call.args[0], 0, self.limit)
        return call


# A function pass applies it to each function of a module, and infers the types again.
@relay.transform.function_pass(opt_level=1)
class CapActivations:
    def __init__(self, limit):
        self.limit = limit

    def transform_function(self, function, mod, context):
        return Capper(self.limit).visit(function)


# `Sequential` runs the passes that the context's level allows. Instruments see each of them.
pipeline = tvm.transform.Sequential([relay.transform.FoldConstant(), CapActivations(6)])
with tvm.transform.PassContext(opt_level=2, instruments=[timer := PassTimingInstrument()]):
    capped = pipeline(mod)
    print(timer.render())
print(capped)

counter = CountOperators()
counter.visit(capped["main"])
assert counter.counts == {"multiply": 1, "clip": 2, "nn.conv2d": 2}

# The result compiles like any module. With ones everywhere, each sum is far above the cap.
ones = [np.ones(param.checked_type.concrete_shape, "float32") for param in capped["main"].params]
result = relay.create_executor("graph", capped).evaluate()(*ones).numpy()
assert (result == 12).all()
print("every output is", result.max())

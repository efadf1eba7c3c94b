"""Add an operator from outside the package: `keep_above`, whose result's size depends on data.

It needs a type relation, a shape function and a compute. All three are Python, and the last two
become native code with the rest of the model.
"""

import numpy as np

import tvm
from tvm import relay, te

relay.op.register("keep_above", "The elements of a vector that exceed a limit.")
OP = relay.op.get("keep_above")
OP.set_num_inputs(1)
# The rank is known when compiling, and the length is not.
OP.add_type_rel("KeepAbove", lambda types, attrs: relay.TensorType([relay.Any()], types[0].dtype))


@te.hybrid.script
def count_above(data, limit):
    shape = output_tensor((1,), "int64")
    shape[0] = int64(0)
    for i in range(data.shape[0]):
        if data[i] > limit:
            shape[0] += int64(1)
    return shape


@te.hybrid.script
def pack_above(data, limit, length):
    out = output_tensor((length,), data.dtype)
    filled = 0
    for i in range(data.shape[0]):
        if data[i] > limit:
            out[filled] = data[i]
            filled += 1
    return out


@relay.op.register_shape_func("keep_above", True)  # True: it reads the data, not just its shape.
def keep_above_shape(attrs, inputs, out_ndims):
    return [count_above(inputs[0], attrs.limit)]


@relay.op.register_compute("keep_above")
def keep_above_compute(attrs, inputs, out_type):
    return [pack_above(inputs[0], attrs.limit, out_type.shape[0])]  # The length found above.


def keep_above(data, limit):
    return relay.Call(OP, [data], tvm.ir.make_node("DictAttrs", limit=limit))


x = relay.var("x", shape=(relay.Any(),))
mod = tvm.IRModule.from_expr(relay.sqrt(keep_above(x, 0.5)))
print(relay.transform.InferType()(mod))

run = relay.create_executor("vm", mod).evaluate()
for length in (0, 5, 1000):
    data = np.random.default_rng(length).standard_normal(length, "float32")
    result = run(data).numpy()
    np.testing.assert_allclose(result, np.sqrt(data[data > 0.5]), rtol=1e-6)
    print(f"{length} elements in, {len(result)} out")

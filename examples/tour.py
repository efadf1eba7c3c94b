"""One small model, from its graph to machine code."""

import numpy as np

import tvm
from tvm import relay
from tvm.contrib import graph_executor


def show(title: str, text: object, lines: int = 16) -> None:
    print(f"\n== {title} ==", *str(text).splitlines()[:lines], sep="\n")


rng = np.random.default_rng(0)
weight, bias = rng.standard_normal((32, 64), np.float32), rng.standard_normal(32, np.float32)
x = relay.var("x", shape=(relay.Any(), 64))
hidden = relay.nn.bias_add(relay.nn.dense(x, relay.const(weight)), relay.const(bias))
mod = tvm.IRModule.from_expr(relay.nn.softmax(relay.nn.relu(hidden)))
show("The graph, with a number of rows that is not known yet", relay.transform.InferType()(mod))

lib = relay.build(mod, "llvm")
show("After the passes: the size has a name, and a function is a kernel", lib.get_source("relay"))
show("The program that calls the kernels", lib.bytecode)
show("The first kernel's loops", lib.get_source("tir"))
show("Its LLVM IR", lib.get_source("ll"))
show("Its assembly", lib.get_source("asm"))

module = graph_executor.GraphModule(lib["default"](tvm.cpu()))
for rows in (1, 50):
    data = rng.standard_normal((rows, 64), np.float32)
    module.run(x=data)
    scores = np.exp(np.maximum(data @ weight.T + bias, 0))
    expected = scores / scores.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(module.get_output(0).numpy(), expected, atol=1e-5)
show("The same code agrees with NumPy at 1 and at 50 rows; its time goes to", module.profile())

"""Compile a PyTorch model, ahead of time and in place: python tutorials/from_pytorch.py"""

import torch
from torch import nn

import tvm
from tvm import relay
from tvm.contrib import graph_executor

print("torch", torch.__version__)
torch.manual_seed(0)

# `eval` matters: batch norm and dropout mean something else in training.
model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(16, 10),
).eval()
images = torch.randn(5, 3, 32, 32)
with torch.no_grad():
    expected = model(images)

# To deploy, export the model. The example has two images, because PyTorch fixes a size of 1.
example = torch.randn(2, 3, 32, 32)
program = torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
mod, params = relay.frontend.from_pytorch(program)

# The result no longer needs PyTorch. Its input has the name of the argument of `forward`.
lib = relay.build(mod, "llvm", params=params)
m = graph_executor.GraphModule(lib["default"](tvm.cpu()))
m.run(input=images.numpy())
torch.testing.assert_close(torch.from_dlpack(m.get_output(0)), expected)
print("torch.export agrees with eager PyTorch")

# To speed up code where it is, name the backend. The first call compiles.
fast = torch.compile(model, backend="relay")
with torch.no_grad():
    torch.testing.assert_close(fast(images), expected)
print("torch.compile agrees with eager PyTorch")

"""Add an operator, and import it from ONNX and PyTorch: python tutorials/new_operator.py

`swiglu` cuts each row in two, and gates one half with the other: (a, b) becomes silu(a) * b.
"""

import onnx
import torch

from tvm import relay, te
from tvm.error import ShapeError
from tvm.ir.guards import require
from tvm.relay import Expr
from tvm.relay.frontend.onnx.registry import converter
from tvm.relay.op.registry import OpPattern, operator

print("onnx", onnx.__version__, "torch", torch.__version__)


# 1. Say what each element is. Sizes may be integers or symbols, and the code is the same.
def compute_swiglu(data):
    *rows, width = data.shape
    require(width % 2 == 0, "an even last size", got=data)

    def element(*index):
        gate, value = data[index], data[(*index[:-1], index[-1] + width // 2)]
        return gate * te.sigmoid(gate) * value

    return te.compute((*rows, width // 2), element)


# 2. Declare the builder. The type, the run-time shape and the kernel all follow from step 1.
@operator(compute_swiglu, OpPattern.INJECTIVE)
def swiglu(data: Expr) -> Expr:
    """Gate the second half of each row with the first: (3, 8) becomes (3, 4)."""


# 3. Convert the ONNX node. Its inputs come by position, and its attributes by keyword.
@converter("SwiGLU", domain="tutorial")
def convert_swiglu(x):
    return swiglu(x)


model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17, "tutorial": 1]>
gated (float[rows, width] x) => (float[rows, half] y) {
    y = tutorial.SwiGLU (x)
}
""")
from_onnx, _ = relay.frontend.from_onnx(model)
print(from_onnx)


# 4. Convert the PyTorch operator, whose eager form is also the reference here.
@torch.library.custom_op("tutorial::swiglu", mutates_args=())
def torch_swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * value


torch_swiglu.register_fake(lambda x: x.new_empty(*x.shape[:-1], x.shape[-1] // 2))


class Gated(torch.nn.Module):
    def forward(self, x):
        return torch_swiglu(x)


x = torch.linspace(-4, 4, 120).reshape(3, 40)
from_pytorch, _ = relay.frontend.from_pytorch(
    torch.export.export(Gated(), (x,)),
    custom_convert_map={"tutorial::swiglu": lambda inputs, input_types: swiglu(inputs[0])},
)

# 5. Check it, with unknown sizes and with fixed ones.
any_size, fixed_size = (
    relay.create_executor("graph", mod).evaluate() for mod in (from_onnx, from_pytorch)
)
for run in (any_size, fixed_size):
    torch.testing.assert_close(torch.from_dlpack(run(x.numpy())), torch_swiglu(x))
print("both imports agree with PyTorch")

try:
    any_size(torch.ones(3, 5).numpy())
except ShapeError as error:
    print("refused:", error)

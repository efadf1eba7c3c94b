"""Converters for ATen's operators. Importing the families below registers them."""

from tvm.relay.frontend.pytorch.aten import (
    activation,
    creation,
    elementwise,
    indexing,
    layers,
    quantization,
    recurrent,
    reduction,
    resize,
    selection,
    shape,
    vision,
    window,
)

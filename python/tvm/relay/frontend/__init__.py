"""Importers. Each returns a module and a dict of parameters."""

from tvm.relay.frontend import common
from tvm.relay.frontend.onnx.importer import from_onnx
from tvm.relay.frontend.pytorch import from_pytorch

__all__ = ["common", "from_onnx", "from_pytorch"]

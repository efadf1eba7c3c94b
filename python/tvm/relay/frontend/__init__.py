"""Importers. Each returns a module and a dict of parameters."""

from tvm.relay.frontend import common
from tvm.relay.frontend.onnx.importer import from_onnx

__all__ = ["common", "from_onnx"]

"""A model file in, a `TVMCModel` out."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tvm.driver.tvmc.errors import concerning, require_contents
from tvm.driver.tvmc.inputs import File, Shapes
from tvm.driver.tvmc.model import TVMCModel
from tvm.driver.tvmc.progress import Progress
from tvm.driver.tvmc.pytorch_files import read_pytorch
from tvm.driver.tvmc.relay_files import read_text
from tvm.error import ModelError, UnsupportedError
from tvm.relay import frontend

# Any other name is read as ONNX: downloaded files often have no suffix, or an odd one.
OTHER_FORMATS = {
    ".h5": "keras",
    ".pdmodel": "paddle",
    ".pt": "pytorch",
    ".pt2": "pytorch",
    ".torchscript": "pytorch",
    ".ckpt": "pytorch",
    ".pth": "pytorch",
    ".zip": "pytorch",
    ".pb": "pb",
    ".relay": "relay",
    ".tflite": "tflite",
}


def read_onnx(path: File) -> onnx.ModelProto:
    with open(path, "rb") as file:
        data = file.read()
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    # A file that ends between two fields still parses. Opsets came with IR version 3.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        raise ModelError("not an ONNX model, or one that is cut short")
    folder, fields = os.path.dirname(path), (t.external_data for t in model.graph.initializer)
    for name in {each.value for data in fields for each in data if each.key == "location"}:
        if os.path.basename(name) == name:  # onnx judges any other location.
            require_contents(os.path.join(folder, name))
    try:
        onnx.load_external_data_for_model(model, os.path.abspath(folder))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"its external data cannot be read: {error}") from error
    return model


def format_of(path: File, model_format: str | None) -> str:
    """One of "onnx", "pytorch" and "relay", for a file that is there to be read."""
    kind = (model_format or OTHER_FORMATS.get(Path(path).suffix.lower(), "onnx")).lower()
    if kind not in ("onnx", "pytorch", "relay"):
        raise UnsupportedError(
            f'the model format "{kind}" is not supported; only onnx, pytorch and relay are'
        )
    require_contents(path)
    return kind


def load_model(
    path: File,
    model_format: str | None = None,
    shape_dict: Shapes = None,
    **options: Any,
) -> TVMCModel:
    """Import a model. `options` go to `from_onnx` or `from_pytorch`."""
    with concerning(path), Progress(f"Importing {path}"):
        match format_of(path, model_format):
            case "relay":
                return TVMCModel(*read_text(path, shape_dict), source=path)
            case "pytorch":
                arguments = read_pytorch(path, shape_dict)
                return TVMCModel(*frontend.from_pytorch(*arguments, **options), source=path)
        return TVMCModel(*frontend.from_onnx(read_onnx(path), shape_dict, **options), source=path)

"""The quantised models that the benchmark times. Each function returns an ONNX file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

import models

CALIBRATION_IMAGES = 8


def _static_resnet18(quant_format: str) -> Path:
    """uint8 activations and int8 weights per channel, the pair that ONNX Runtime runs fastest."""
    path = models.MODELS / f"resnet18-{quant_format.lower()}.onnx"
    if not path.exists():
        from onnxruntime import quantization

        images = iter(np.split(models.image(batch=CALIBRATION_IMAGES)["x"], CALIBRATION_IMAGES))

        class Images(quantization.CalibrationDataReader):
            def get_next(self) -> models.Feeds | None:
                return next(({"x": image} for image in images), None)

        partial_file = path.with_suffix(".partial")
        quantization.quantize_static(
            models.timm_model("resnet18.a1_in1k"),
            partial_file,
            Images(),
            quant_format=quantization.QuantFormat[quant_format],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        partial_file.rename(path)
    return path


def resnet18_qdq() -> Path:
    """Float operators between QuantizeLinear and DequantizeLinear nodes."""
    return _static_resnet18("QDQ")


def resnet18_qoperator() -> Path:
    """QLinearConv and its relatives."""
    return _static_resnet18("QOperator")


def minilm_int8() -> Path:
    """Quantised dynamically: each product finds the range of its input at run time."""
    return models.published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")

"""The rows of the benchmark."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import models
import quantized
from models import Feeds, image, published, timm_model, tokens, torchvision_model


def spectrogram(waveform: np.ndarray) -> np.ndarray:
    """Logarithms of magnitudes: Kokoro takes the angles of numbers that are only rounding noise."""
    frames = np.lib.stride_tricks.sliding_window_view(waveform.ravel(), 512)[::128]
    return np.log(np.abs(np.fft.rfft(frames * np.hanning(512))) + 1e-4)


@dataclass(frozen=True)
class Workload:
    """A model file and one set of inputs. `file` builds or fetches the model on first use.

    With `is_symbolic`, no runtime is told the shapes. A quantised model's error is measured against
    its float `original`. Outputs are compared after `view`.
    """

    file: Callable[[], Path]
    feeds: Callable[[], Feeds]
    is_symbolic: bool = False
    original: Callable[[], Path] | None = None
    view: Callable[[np.ndarray], np.ndarray] = np.asarray
    tolerance: float = 1e-4


RESNET18 = partial(timm_model, "resnet18.a1_in1k")
MINILM = partial(published, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
PIPER = partial(
    published, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
)
KOKORO = partial(published, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")

GROUPS = {
    "headline": {
        "resnet18": Workload(RESNET18, image),
        "resnet50": Workload(partial(timm_model, "resnet50.a1_in1k"), image),
        "mobilenet_v2": Workload(partial(torchvision_model, "mobilenet_v2"), image),
        "efficientnet_b0": Workload(partial(torchvision_model, "efficientnet_b0"), image),
        "vit-base": Workload(models.vit, image),
        "bert-base-128": Workload(
            partial(models.text_encoder, "google-bert/bert-base-uncased", 128), partial(tokens, 128)
        ),
        "minilm-16": Workload(MINILM, partial(tokens, 16)),
        "minilm-8x64": Workload(MINILM, partial(tokens, 64, 8)),
        "minilm-int8-64": Workload(quantized.minilm_int8, partial(tokens, 64), True, MINILM),
        "gpt2-step": Workload(models.gpt2, models.decoding_step, True),
        "whisper-encoder": Workload(models.whisper_encoder, models.mel_spectrogram, True),
        "piper": Workload(PIPER, models.phonemes, True),
        "lstm": Workload(models.lstm, models.sequence),
        "mlp": Workload(models.mlp, models.features),
    },
    "symbolic": {
        **{
            f"minilm-any-{batch}x{length}": Workload(MINILM, partial(tokens, length, batch), True)
            for batch, length in ((1, 7), (1, 16), (1, 128), (8, 64), (2, 300))
        },
        **{
            f"resnet18-any-{batch}x{height}x{width}": Workload(
                partial(RESNET18, True), partial(image, height, batch, width), True
            )
            for batch, height, width in ((1, 224, 224), (4, 128, 128), (1, 301, 467), (1, 64, 96))
        },
    },
    "more": {
        "resnet18-qdq": Workload(quantized.resnet18_qdq, image, original=RESNET18),
        "resnet18-qoperator": Workload(quantized.resnet18_qoperator, image, original=RESNET18),
        "whisper-decoder": Workload(models.whisper_decoder, models.transcript, True),
        "detr": Workload(models.detr, partial(image, 480, 1, 640), True),
        "kokoro": Workload(KOKORO, models.styled_phonemes, True, view=spectrogram, tolerance=0.25),
    },
}
WORKLOADS = {name: row for group in GROUPS.values() for name, row in group.items()}

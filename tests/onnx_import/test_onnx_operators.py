"""Scatters, pools, sampling, spectra and losses, with fixed and with unknown sizes."""

import numpy as np
import pytest
from onnx_models import (
    SPECIAL,
    Weight,
    assert_matches_reference,
    fixed_and_unknown,
    floats,
    ints,
    node,
    results,
    table,
    weight,
)

from tvm.error import ShapeError

X, LINE, IMAGE = floats(3, 5), floats(2, 3, 11), floats(2, 10, 6, 7)
GRID, WIDE = floats(2, 4, 5, 2), floats(2, 4, 5, 2) * 4
BOXES = np.float32([[0, 0, 6, 5], [1.3, 2.2, 4.9, 2.4], [-3, -2, 20, 9], [5, 4, 2, 1]])
OWNERS, LABELS = np.array([1, 0, 1, 0]), ints(2, 11, low=0, high=3)
SIGNAL, PLACES = floats(2, 60, 1), ints(2, 4, low=-5, high=5)
POOL = {"kernel_shape": [3, 2], "strides": [2, 2]}

ROWS = {
    "scatter-opset-10": node("Scatter", X, np.array([[1, -1]]), floats(1, 2), axis=1, opset=10),
    "scatter-add": node("ScatterElements", X, PLACES, floats(2, 4), axis=-1, reduction="add"),
    "scatter-nothing": node("ScatterElements", X, ints(0, 5), floats(0, 5)),
    "cache": node("TensorScatter", IMAGE, floats(2, 10, 2, 7), np.array([4, 0]), opset=24),
    "ring": node(
        "TensorScatter", LINE, floats(2, 3, 4), np.array([9, 2]), axis=2, mode="circular", opset=24
    ),
    "reverse": node("ReverseSequence", LINE, np.array([2, 1, 2])),
    "eye": node("EyeLike", X, k=-1, dtype=7),
    "hardmax-ties": node("Hardmax", ints(4, 6, low=0, high=2).astype("f"), axis=0),
    "hardmax-empty": node("Hardmax", floats(2, 0)),
    "hardmax-opset-11": node("Hardmax", LINE, opset=11),
    "shift": node(
        "BitShift",
        ints(9, low=0, dtype="uint8"),
        ints(9, low=0, high=8, dtype="uint8"),
        direction="LEFT",
    ),
    "shrink": node("Shrink", X, bias=0.2, lambd=0.4, opset=9),
    "mean-variance": node("MeanVarianceNormalization", IMAGE, axes=[0, 2, 3]),
    "det": node("Det", floats(3, 5, 5)),
    "det-singular": node("Det", np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    "nll": node("NegativeLogLikelihoodLoss", LINE, LABELS, weight(3), ignore_index=1),
    "cross-entropy": node(
        "SoftmaxCrossEntropyLoss", LINE * 50, LABELS, reduction="none", outputs=2
    ),
    "batch-norm-training": node(
        "BatchNormalization", IMAGE, *[floats(10)] * 4, training_mode=1, outputs=3
    ),
    "batch-norm-per-position": node(
        "BatchNormalization", LINE, *[abs(floats(3, 11))] * 4, spatial=0, opset=7
    ),
    "group-norm-opset-18": node(
        "GroupNormalization", IMAGE, weight(2), weight(2), num_groups=2, opset=18
    ),
    "max-indices": node(
        "MaxPool", IMAGE.round(), **POOL, pads=[1, 0, 1, 1], ceil_mode=1, outputs=2
    ),
    "max-indices-by-column": node(
        "MaxPool", IMAGE, **POOL, dilations=[1, 2], storage_order=1, outputs=2
    ),
    "unpool": node(
        "MaxUnpool", floats(1, 2, 2), np.array([[[1, 3], [5, 9]]]), kernel_shape=[3], strides=[2]
    ),
    "lp": node("LpPool", IMAGE, **POOL, p=3, pads=[1, 1, 0, 0], ceil_mode=1),
    "lp-same": node("LpPool", IMAGE, **POOL, auto_pad="SAME_LOWER"),
    "lp-global": node("GlobalLpPool", LINE, p=1),
    "average-same": node("AveragePool", IMAGE, **POOL, auto_pad="SAME_UPPER"),
    "col2im": node("Col2Im", floats(2, 12, 8), [5, 6], [2, 3], strides=[2, 1], dilations=[2, 1]),
    "grid": node("GridSample", IMAGE, GRID),
    "grid-opset-16": node(
        "GridSample", IMAGE, WIDE, mode="bicubic", padding_mode="reflection", opset=16
    ),
    "grid-border": node("GridSample", IMAGE, WIDE, padding_mode="border", align_corners=1),
    "grid-nearest": node(
        "GridSample", IMAGE, WIDE, mode="nearest", padding_mode="reflection", align_corners=1
    ),
    "grid-volume": node("GridSample", floats(1, 2, 3, 1, 4), floats(1, 2, 3, 2, 3)),
    "affine": node("AffineGrid", floats(2, 2, 3), [2, 1, 3, 4]),
    "affine-volume": node("AffineGrid", floats(1, 3, 4), [1, 1, 2, 3, 4], align_corners=1),
    "roi": node("RoiAlign", IMAGE, BOXES[:3], OWNERS[:3], output_height=2, output_width=3),
    "roi-opset-10": node(
        "RoiAlign", IMAGE, BOXES, OWNERS, sampling_ratio=2, spatial_scale=0.7, opset=10
    ),
    "roi-max": node("RoiAlign", IMAGE, BOXES[:3], OWNERS[:3], mode="max", output_height=2),
    "roi-pool": node("MaxRoiPool", IMAGE, np.c_[OWNERS, BOXES].astype("f"), pooled_shape=[2, 3]),
    "deform": node(
        "DeformConv",
        IMAGE,
        weight(4, 5, 3, 2),
        floats(2, 24, 3, 6),
        weight(4),
        floats(2, 12, 3, 6),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    "ngrams": node(
        "TfIdfVectorizer",
        ints(2, 4, low=0, high=3),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=1,
        ngram_counts=[0, 1, 5],
        ngram_indexes=[2, 0, 3, 1],
        pool_int64s=[2, 0, 1, 1, 1, 0, 2, 1],
        weights=[0.5, 2.0, 3.0, 7.0],
    ),
    "mel": node("MelWeightMatrix", 20, 128, 16000, 30.0, 7600.0),
    "hann": node("HannWindow", 9, periodic=0),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row, dynamic: bool) -> None:
    row.check(dynamic)


# ONNX Runtime lacks these, or is less accurate than the tolerance.
REFERENCE_ROWS = {
    "mean": node("ScatterND", ints(4, 2), [[1], [-3], [0]], ints(3, 2), reduction="mean", opset=29),
    "expm1": node("Expm1", SPECIAL, opset=29),
    "experts": node(
        "GroupedMatMul",
        X,
        weight(4, 6, 5),
        ints(3, 2, low=0, high=4),
        weight(4, 6),
        transB=1,
        opset=29,
    ),
    "dft-prime": node("DFT", floats(9, 37, 2)),
    "dft-large-prime": node("DFT", floats(9, 262, 2), inverse=1),
    "dft-cut": node("DFT", floats(30, 2, 3, 1), 24, 0, onesided=1),
    "dft-padded": node("DFT", floats(2, 5, 3, 2), 8, inverse=1, opset=17),
    "dft-one-point": node("DFT", floats(2, 1, 2)),
    "dft-to-real": node("DFT", floats(2, 8, 2), 15, inverse=1, onesided=1),
    "stft": node("STFT", SIGNAL, 7, Weight(np.hanning(20).astype("f"))),
    "stft-complex": node("STFT", floats(1, 30, 2), 5, None, 12, onesided=0),
}


@fixed_and_unknown
@table(REFERENCE_ROWS)
@np.errstate(all="ignore")
def test_against_the_reference(row, dynamic: bool) -> None:
    assert_matches_reference(*row.build(dynamic))


def test_a_long_transform() -> None:
    x = floats(1, 3 << 14, 1)
    (y,) = results(*node("DFT", x, onesided=1).build())
    np.testing.assert_allclose(
        y.view("complex64").ravel(), np.fft.rfft(x.ravel().astype("d")), 1e-6
    )


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "cubic"])
def test_wild_coordinates_disturb_only_their_own_pixels(mode: str, padding_mode: str) -> None:
    grid = GRID.copy()
    grid[0, 0, :, 0] = np.nan, np.inf, -np.inf, 1e30, -3e9
    tame, wild = (
        results(*node("GridSample", IMAGE, each, mode=mode, padding_mode=padding_mode).build())[0]
        for each in (GRID, grid)
    )
    np.testing.assert_array_equal(wild[:, :, 1:], tame[:, :, 1:])
    assert np.isnan(wild[0, :, 0, 0]).all()
    assert np.isfinite(wild[0, :, 0, 1:]).all()


ERRORS = {
    "an index within a size of 3.*3": node("ScatterElements", X, np.array([[3]]), floats(1, 1)),
    "a start from 0 to 7.*8": node(
        "TensorScatter", LINE, floats(2, 3, 4), np.array([0, 8]), axis=2, opset=24
    ),
    "a sequence length from 0 to 2.*3": node("ReverseSequence", LINE, np.array([2, 3, 2])),
    "a class from 0 to 2.*-1": node("SoftmaxCrossEntropyLoss", LINE, LABELS - 1),
    "a group from 0 to 3.*4": node(
        "GroupedMatMul", X, weight(4, 5, 6), np.full((3, 1), 4), opset=29
    ),
    "an index within a size of 4.*9": node(
        "MaxUnpool", floats(1, 1, 2), np.array([[[1, 9]]]), kernel_shape=[3]
    ),
    "a batch index from 0 to 1.*2": node("RoiAlign", IMAGE, BOXES, OWNERS + 1),
    "at most 4096 pixels": node("RoiAlign", IMAGE, BOXES * 1e30, OWNERS),
}


@pytest.mark.parametrize("text", ERRORS)
def test_a_bad_value_is_an_error_that_names_the_node(text: str) -> None:
    with pytest.raises(ShapeError, match=f"(?s){ERRORS[text].op_type}_0.*{text}"):
        results(*ERRORS[text].build())

"""Rows for resizing and sampling. For resizing, the NumPy code is that in the onnx package."""

import re

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator
from operator_rows import Fixed, Value, floats, row

X, PACKED, VOLUME = floats(2, 3, 5, 7), floats(1, 2, 5, 7, 4), floats(1, 2, 3, 4, 5)
EDGES = np.uint8([[[0, 255, 255, 0]]])
IMAGES = {"NCHW": X, "NHWC": X.transpose(0, 2, 3, 1).copy(), "NCHW4c": PACKED}


def _onnx_resize(x, axes, sizes, method, mode, roi=None, **attributes):
    method = next(name for name in ("nearest", "linear", "cubic") if name in method)
    attributes |= {"coordinate_transformation_mode": mode, "mode": method, "cubic_coeff_a": -0.5}
    rounding = "round_prefer_ceil" if mode == "align_corners" else "floor"
    inputs = {"x": x, "roi": np.float32(roi or []), "": None, "sizes": np.int64(sizes)}
    node = helper.make_node("Resize", inputs, ["y"], axes=axes, nearest_mode=rounding, **attributes)
    return ReferenceEvaluator(node).run(None, inputs)[0]


def _axes(layout):
    return [n for n, name in enumerate(re.findall(r"\d*\D", layout)) if name in "DHW"]


def _resize(x, size, roi=None, layout="", method="linear", **options):
    mode = options.pop("coordinate_transformation_mode", "half_pixel")
    return _onnx_resize(x, _axes(layout), size, method, mode, roi, **options)


def _upsample(x, *scales, layout, method, align_corners=False):
    axes = _axes(layout)
    sizes = [int(round(x.shape[a] * s, 6) + 0.5) for a, s in zip(axes, scales, strict=True)]
    mode = "align_corners" if align_corners else "asymmetric" if len(axes) == 2 else "half_pixel"
    return _onnx_resize(x, axes, sizes, method, mode)


def _resample(x, axis, size, method="linear", antialias=False):
    return _onnx_resize(x, [axis], [size], method, "half_pixel", antialias=int(antialias))


def _cubic_bytes(x, axes, sizes):
    return _onnx_resize(np.float32(x), axes, sizes, "cubic", "half_pixel").clip(0, 255).astype("u1")


def _upsampling(x, *scales, layout="NCHW", method="nearest_neighbor", **options):
    name = "nn.upsampling" if len(scales) == 2 else "nn.upsampling3d"
    return row(name, _upsample, x, *scales, layout=layout, method=method, **options)


ROWS = [
    *(
        row("image.resize2d", _resize, x, Value([9, 4]), layout=layout, method=method)
        for layout, x in IMAGES.items()
        for method in ("nearest_neighbor", "linear", "cubic")
    ),
    row("image.resize2d", _resize, X, Value([0, 4]), layout="NCHW"),
    row(
        "image.resize2d",
        _resize,
        *(X, Value([4, 6]), Value([0.2, -0.1, 0.9, 1.3])),
        layout="NCHW",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    row("image.resize1d", _resize, X[0], Value([12]), layout="NCW"),
    row("image.resize1d", lambda x, n, **_: _cubic_bytes(x, [2], [n]), EDGES, 8, method="cubic"),
    row(
        "image.resample",
        lambda x, axis, n, **_: _cubic_bytes(x, [axis], [n]),
        *(EDGES, 2, 8),
        method="cubic",
    ),
    row("image.resize3d", _resize, VOLUME, Value([4, 4, 2]), layout="NCDHW"),
    row("image.resample", _resample, X, 0, Value(5), method="nearest_neighbor"),
    row("image.resample", _resample, X, 2, Value(8), method="cubic"),
    row("image.resample", _resample, floats(40, 3), 0, Value(7), antialias=True),
    row("image.resample", _resample, floats(3, 40), 1, Value(9), method="cubic", antialias=True),
    *(
        _upsampling(x, Value(0.5), Value(2.0), layout=layout, method=method)
        for layout, x in IMAGES.items()
        for method in ("nearest_neighbor", "bilinear", "bicubic")
    ),
    _upsampling(X, Value(0.7), 3),
    _upsampling(floats(1, 1, 2, 45), 1, Value(0.7), method="bilinear"),
    _upsampling(X, 2, Value(1.5), method="bilinear", align_corners=True),
    _upsampling(X[:0], Value(2), Value(2)),
    _upsampling(VOLUME, Value(1.5), 2, Value(0.5), layout="NCDHW", method="trilinear"),
    _upsampling(VOLUME, Value(2.0), Value(1.0), Value(3.0), layout="NDHWC"),
    _upsampling(floats(1, 2, 3, 2, 3, 4), Value(2.0), 2, 1, layout="NCDHW4c", method="trilinear"),
]


def _bilinear(image, y, x):
    """image[C, H, W] at fractional positions, with zeros outside."""
    rows, columns = (
        np.maximum(1 - abs(np.arange(size) - np.asarray(at)[..., None]), 0)
        for size, at in zip(image.shape[1:], (y, x), strict=True)
    )
    return np.einsum("chw,...h,...w->c...", image, rows, columns).astype("float32")


def _grid_sample(images, grids):
    places = (grids + 1) / 2 * np.reshape([6, 4], (2, 1, 1))
    return np.stack([_bilinear(im, y, x) for im, (x, y) in zip(images, places, strict=True)])


def _affine_grid(matrices, shape):
    y, x = np.meshgrid(*(np.linspace(-1, 1, size, dtype="f") for size in shape), indexing="ij")
    return np.einsum("nij,jhw->nihw", matrices, [x, y, np.ones_like(x)])


def _deformable(images, offsets, *rest):
    *mask, weight = rest
    taps = np.indices((2, 2, 4, 6)).reshape(4, 4, 4, 6)
    y, x = taps[0] + taps[2] + offsets[:, 0::2], taps[1] + taps[3] + offsets[:, 1::2]
    samples = np.stack(list(map(_bilinear, images, y, x))) * (mask[0][:, None] if mask else 1)
    return np.einsum("ncthw,oct->nohw", samples, weight.reshape(-1, 3, 4))


def _roi_align(images, rois, size, scale, ratio):
    centers = (np.arange(size) + 0.5) / size
    return np.stack(
        [
            _bilinear(images[int(n)], y1 + (y2 - y1) * centers[:, None], x1 + (x2 - x1) * centers)
            for n, x1, y1, x2, y2 in rois
        ]
    )


def _roi_pool(images, rois, size, scale):
    crops = [images[n, :, y1 : y2 + 1, x1 : x2 + 1] for n, x1, y1, x2, y2 in rois.astype(int)]
    return np.stack([crop.reshape(3, size, 2, size, -1).max((2, 4)) for crop in crops])


ROIS, OFFSETS = np.float32([[1, 0, 0, 5, 3], [0, 2, 1, 5, 4]]), floats(2, 8, 4, 6)
WEIGHT = Fixed(floats(5, 3, 2, 2))
ROWS += [
    row("image.grid_sample", _grid_sample, X, floats(2, 2, 3, 4)),
    row("image.affine_grid", _affine_grid, floats(2, 2, 3), Value([3, 5])),
    row("nn.deformable_conv", _deformable, X, OFFSETS, floats(2, 4, 4, 6), WEIGHT),
    row("nn.deformable_conv2d", _deformable, X, OFFSETS, WEIGHT),
    row("vision.roi_align", _roi_align, X, ROIS, 2, 1.0, 1),
    row("vision.roi_pool", _roi_pool, X, ROIS, 2, 1.0),
]

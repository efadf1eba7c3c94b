"""Pooling of regions. Each row of `rois` is an image's index, and then x1, y1, x2, y2."""

from __future__ import annotations

from tvm.relay.expr import Expr
from tvm.relay.op.registry import operator
from tvm.topi.regions import roi_align as _align
from tvm.topi.regions import roi_pool as _pool
from tvm.topi.window import Sizes


@operator(_align, prefix="vision.")
def roi_align(
    data: Expr,
    rois: Expr,
    pooled_size: Sizes,
    spatial_scale: float,
    sample_ratio: int = -1,
    layout: str = "NCHW",
    mode: str = "avg",
    aligned: bool = False,
) -> Expr:
    """The "avg" or "max" of bilinear samples in each bin; `aligned` shifts by half a pixel.

    "max_term" is ONNX's maximum, which is taken over the four weighted pixels of each sample too.
    """


@operator(_pool, prefix="vision.")
def roi_pool(
    data: Expr, rois: Expr, pooled_size: Sizes, spatial_scale: float, layout: str = "NCHW"
) -> Expr:
    """The maximum of the whole pixels in each bin."""

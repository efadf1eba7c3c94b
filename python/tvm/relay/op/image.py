"""Image operators, also known as `relay.image`.

`method` is "nearest_neighbor", "linear" or "cubic", and the coordinate and rounding modes are
ONNX's. `roi` holds the starts and then the ends that "tf_crop_and_resize" crops to, as fractions.
Coordinates follow the ratio of the sizes, unless `scales` gives a ratio for each axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tvm.relay.expr import Expr
from tvm.relay.op.registry import OpPattern, operator
from tvm.topi import filters, sampling
from tvm.topi.image import resample as resample_axis
from tvm.topi.image import resize
from tvm.topi.window import Sizes


@operator(partial(resize, 1), OpPattern.INJECTIVE, prefix="image.")
def resize1d(
    data: Expr,
    size: Sequence[int] | int | Expr,
    roi: Sequence[float] | Expr | None = None,
    layout: str = "NCW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    scales: Sequence[float] | Expr | None = None,
) -> Expr:
    """Resample the width."""


@operator(partial(resize, 2), OpPattern.INJECTIVE, prefix="image.")
def resize2d(
    data: Expr,
    size: Sequence[int] | int | Expr,
    roi: Sequence[float] | Expr | None = None,
    layout: str = "NCHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    scales: Sequence[float] | Expr | None = None,
) -> Expr:
    """Resample the height and the width."""


@operator(partial(resize, 3), OpPattern.INJECTIVE, prefix="image.")
def resize3d(
    data: Expr,
    size: Sequence[int] | int | Expr,
    roi: Sequence[float] | Expr | None = None,
    layout: str = "NCDHW",
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    out_dtype: str | None = None,
    scales: Sequence[float] | Expr | None = None,
) -> Expr:
    """Resample the depth, the height and the width."""


@operator(resample_axis, OpPattern.COMM_REDUCE, prefix="image.")
def resample(
    data: Expr,
    axis: int,
    size: int | Expr,
    scale: float | Expr | None = None,
    roi: Sequence[float] | Expr | None = None,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str = "",
    cubic_alpha: float = -0.5,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0.0,
    antialias: bool = False,
) -> Expr:
    """Resize one axis of any tensor. With `antialias`, shrinking averages all that it covers."""


@operator(sampling.affine_grid, OpPattern.INJECTIVE, prefix="image.")
def affine_grid(data: Expr, target_shape: Sequence[int] | Expr, align_corners: bool = True) -> Expr:
    """The grid for `grid_sample` that the matrices in data[N, rank, rank + 1] give."""


@operator(sampling.grid_sample, OpPattern.COMM_REDUCE, prefix="image.")
def grid_sample(
    data: Expr,
    grid: Expr,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Expr:
    """Sample at grid[N, (x, y, z), ...], where -1 and 1 are the sides of the image.

    `method` is "nearest", "bilinear" or "bicubic". Padding is "zeros", "border" or "reflection".
    """


@operator(filters.crop_and_resize, OpPattern.COMM_REDUCE, prefix="image.")
def crop_and_resize(
    data: Expr,
    boxes: Expr,
    box_indices: Expr,
    crop_size: Sizes,
    layout: str,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    out_dtype: str | None = None,
) -> Expr:
    """Sample each box (y1, x1, y2, x2), where 0 and 1 are the first and the last pixel."""


@operator(filters.dilation2d, OpPattern.COMM_REDUCE, prefix="image.")
def dilation2d(
    data: Expr,
    weight: Expr,
    strides: Sizes = (1, 1),
    padding: Sizes = (0, 0),
    dilations: Sizes = (1, 1),
    data_layout: str = "NCHW",
    kernel_layout: str = "IHW",
    out_dtype: str = "",
) -> Expr:
    """Morphological dilation: the maximum of each window plus `weight`, over zero padding."""

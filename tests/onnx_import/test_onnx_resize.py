"""Resize and Upsample, and the Relay operators behind them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from onnx_models import (
    Graph,
    Node,
    Weight,
    assert_close,
    assert_matches_onnxruntime,
    fixed_and_unknown,
    floats,
    ints,
    load,
    node,
    onnxruntime_results,
    table,
)

from tvm import relay

X = floats(2, 3, 5, 7)
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


def scaled(x: np.ndarray, scales: list[float], how: str = "half_pixel", **options: Any) -> Node:
    factors = Weight(np.array(scales, "f"))
    return node("Resize", x, None, factors, coordinate_transformation_mode=how, **options)


def sized(x: np.ndarray, sizes: list[int], how: str = "half_pixel", **options: Any) -> Node:
    return node("Resize", x, None, None, sizes, coordinate_transformation_mode=how, **options)


ROWS = {
    **{f"linear-{c}": scaled(X, [1, 1, 1.7, 0.6], c, mode="linear") for c in COORDINATES},
    **{f"ties-{r}": scaled(X, [1, 1, 2, 4], "asymmetric", nearest_mode=r) for r in ROUNDINGS},
    "nearest-fraction": scaled(X, [1, 1, 0.7, 2.3]),
    "nearest-sizes": sized(X, [2, 3, 13, 4], "asymmetric", nearest_mode="floor"),
    "nearest-integers": scaled(ints(1, 2, 3, 4, dtype="int32"), [1, 1, 2, 2]),
    "nearest-channels": scaled(X, [1, 2, 2, 2]),
    "nearest-empty": scaled(floats(1, 2, 0, 3), [1, 1, 2, 2], "asymmetric", nearest_mode="floor"),
    "nearest-vector": sized(floats(5), [8]),
    "linear-to-one-pixel": sized(X, [2, 3, 1, 9], "pytorch_half_pixel", mode="linear"),
    "corners-to-one-pixel": sized(X, [2, 3, 1, 9], "align_corners", mode="linear"),
    "linear-channels-last": scaled(X, [1, 2, 1.5, 1], mode="linear"),
    "linear-matrix": scaled(floats(3, 4), [2, 1.5], mode="linear"),
    "linear-3d": scaled(floats(1, 2, 3, 4, 5), [1, 1, 2, 1.5, 0.5], mode="linear"),
    "linear-axes": sized(X, [9, 4], axes=[3, 2], mode="linear"),
    "cubic": scaled(X, [1, 1, 2, 0.8], mode="cubic"),
    "cubic-excludes": sized(
        X, [9, 9], axes=[2, 3], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5
    ),
    "crop": node(
        "Resize",
        X,
        [0.2, -0.1, 0.9, 1.3],
        None,
        [4, 6],
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    "opset-11": node(
        "Resize",
        X,
        Weight(floats(0)),
        Weight(floats(0)),
        [2, 3, 8, 9],
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        opset=11,
    ),
    "opset-10": node("Resize", X, [1, 1, 0.6, 1.5], opset=10),
    "opset-10-linear": node("Resize", X, [1, 1, 0.6, 1.5], mode="linear", opset=10),
    "upsample": node("Upsample", X, [1, 1, 2, 2.5], mode="linear", opset=9),
    "upsample-attribute": node("Upsample", X, scales=[1.0, 1.0, 2.0, 3.0], opset=7),
}


@fixed_and_unknown
@table(ROWS)
def test_node(row: Node, dynamic: bool) -> None:
    row.check(dynamic)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy: str) -> None:
    sized(X, [8, 8], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy).check()


def test_nan_stays_in_its_sample_when_the_batch_size_is_unknown() -> None:
    data = np.stack([X[0], np.full_like(X[0], np.nan)])
    sized(data, [2, 3, 9, 9], mode="linear").check(dynamic=True)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_to_the_size_of_another_input(mode: str) -> None:
    g = Graph(dynamic=True)
    x, skip = g.input(X), g.input(floats(2, 3, 9, 11))
    sizes = g("Concat", g("Shape", x, end=2), g("Shape", skip, start=2), axis=0)
    model = g.model(g("Add", g("Resize", x, None, None, sizes, mode=mode), skip))
    other = {x: floats(1, 17, 4, 4), skip: floats(1, 17, 3, 8)}
    assert_matches_onnxruntime(model, g.feed, other)


@fixed_and_unknown
@pytest.mark.parametrize(
    ("build", "twin"),
    [
        pytest.param(
            lambda x: relay.nn.upsampling(x, 0.5, 2),
            sized(X, [2, 3, 3, 14], "asymmetric", nearest_mode="floor"),
            id="ties-away-from-zero",
        ),
        pytest.param(
            lambda x: relay.nn.upsampling(
                x, 2, relay.const(1.5), method="bilinear", align_corners=True
            ),
            sized(X, [2, 3, 10, 11], "align_corners", mode="linear"),
            id="bilinear",
        ),
        pytest.param(
            lambda x: relay.nn.upsampling3d(x, 2, 1, 2, method="trilinear"),
            scaled(floats(1, 2, 3, 4, 5), [1, 1, 2, 1, 2], mode="linear"),
            id="trilinear",
        ),
        pytest.param(
            lambda x: relay.image.resize2d(x, (4, 9), layout="NHWC"),
            sized(X, [2, 4, 9, 7], mode="linear"),
            id="resize2d",
        ),
    ],
)
def test_relay_operator(
    build: Callable[[relay.Expr], relay.Expr], twin: Node, dynamic: bool
) -> None:
    data = twin.operands[0]
    x = relay.var("x", shape=[relay.Any()] * data.ndim if dynamic else data.shape)
    module = load(relay.Function([x], build(x)))
    module.run(x=data)
    assert_close(module.get_output(0).numpy(), *onnxruntime_results(*twin.build()))


def test_a_resize_whose_result_leaves_the_model_keeps_the_width_last() -> None:
    x = relay.var("x", shape=X.shape)
    features = relay.nn.conv2d(x, relay.const(floats(4, 3, 1, 1)))
    mod, _ = relay.optimize(relay.Function([x], relay.image.resize2d(features, (9, 9))), "llvm")
    (line,) = (line for line in str(mod).splitlines() if "resize2d" in line)
    assert "NHWC" not in line

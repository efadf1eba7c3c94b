"""Products of narrow operands, for each instruction set that this machine can run."""

import platform
import re

import numpy as np
import pytest
from cpu_models import assert_close, convolve, kernels, machine, normal, run, variable

import tvm
from tvm import relay
from tvm.relay.qnn.linear import packed_dense
from tvm.runtime.native import host_features

X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
CPUS = ["cascadelake", "x86-64-v4", "alderlake", "x86-64-v3", "x86-64"]
TARGETS = {
    cpu: X86 + cpu
    for cpu in CPUS
    if platform.machine() == "x86_64"
    and host_features() >= {*tvm.target.Target(X86 + cpu).features}
}
TARGETS["plain"] = machine("avx512")
TARGETS["plain"].features = tuple(f for f in TARGETS["plain"].features if "avx512" not in f)
PAIRS = [
    ("uint8", "int8"),
    ("int8", "uint8"),
    ("uint8", "uint8"),
    ("int8", "int8"),
    ("int16", "int8"),
]
every_target = pytest.mark.parametrize("target", TARGETS)


def extreme(rng, dtype, *shape):
    """Mostly the ends of the range, where an instruction that saturates would go wrong."""
    info = np.iinfo(dtype)
    return np.clip(
        rng.integers(3 * info.min - 255, 3 * info.max, shape), info.min, info.max
    ).astype(dtype)


def build(result, target):
    return relay.build(tvm.IRModule.from_expr(result), TARGETS.get(target, target))


@every_target
@pytest.mark.parametrize("seed", range(len(PAIRS)))
def test_dense(seed, target):
    rng = np.random.default_rng([seed, *target.encode()])
    rows, depth, columns = (int(rng.choice([1, 3, 7, 16, 49, 130])) for _ in range(3))
    x, w = extreme(rng, PAIRS[seed][0], rows, depth), extreme(rng, PAIRS[seed][1], columns, depth)
    lib = build(relay.nn.dense(variable("x", x), relay.const(w), out_dtype="int32"), target)
    np.testing.assert_array_equal(run(lib, x=x), x.astype(int) @ w.T)


@every_target
def test_every_size_from_one_build(target):
    rng = np.random.default_rng(0)
    a, b = (
        relay.var(n, shape=[relay.Any()] * 3, dtype=t) for n, t in zip("ab", PAIRS[0], strict=True)
    )
    lib = build(relay.nn.batch_matmul(a, b, "int32", transpose_b=False), target)
    for rows in [*range(20), 200]:
        depth, columns = rng.integers(0, 80, 2)
        left, right = extreme(rng, "uint8", 2, rows, depth), extreme(rng, "int8", 2, depth, columns)
        np.testing.assert_array_equal(run(lib, a=left, b=right), left.astype(int) @ right)


CONVOLUTIONS = {
    "three-channels": (3, 20, 1, (5, 5), {"strides": 2, "padding": 2}),
    "padded": (8, 33, 1, (3, 3), {"padding": 1}),
    "odd-channels": (13, 16, 1, (2, 3), {"dilation": 2}),
    "odd-groups": (9, 12, 3, (3, 1), {"padding": 1}),
    "multiplier": (2, 6, 2, (3, 3), {}),
    "depthwise": (21, 21, 21, (3, 3), {"padding": 1}),
}


@every_target
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, target):
    inputs, outputs, groups, window, options = CONVOLUTIONS[name]
    turn = list(TARGETS).index(target) + list(CONVOLUTIONS).index(name)
    rng, types = np.random.default_rng(turn), PAIRS[turn % len(PAIRS) * (target != "cascadelake")]
    x, w = (
        extreme(rng, types[0], 2, inputs, 9, 11),
        extreme(rng, types[1], outputs, inputs // groups, *window),
    )
    data = variable("x", x, (0, 2, 3) if turn % 3 == 0 else ())
    y = relay.nn.conv2d(data, relay.const(w), groups=groups, out_dtype="int32", **options)
    np.testing.assert_array_equal(
        run(build(y, target), x=x), convolve(x, w, groups=groups, **options)
    )


@pytest.mark.parametrize(
    ("size", "depth", "taps", "stride"),
    [(25, 33, 3, 1), (24, 112, 3, 1), (12, 448, 3, 1), (31, 64, 5, 2)],
)
def test_winograd_is_exact_at_the_extremes(size, depth, taps, stride):
    rng, target = np.random.default_rng(0), machine("avx2")
    target.features = tuple(feature for feature in target.features if "vnni" not in feature)
    x, w = extreme(rng, "uint8", 2, depth, size, size), extreme(rng, "int8", 48, depth, taps, taps)
    x[0], w[0], w[1] = 255, -128, 127
    options = {"strides": stride, "padding": 1}
    y = relay.nn.conv2d(variable("x", x), relay.const(w), out_dtype="int32", **options)
    lib = build(y, target)
    assert "products" in lib.get_source("tir")
    np.testing.assert_array_equal(run(lib, x=x), convolve(x, w, **options))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (X86 + "cascadelake", r"vpdpbusd\s.*%zmm"),
        (X86 + "alderlake", r"vpdpbusd\s.*%ymm"),
        (X86 + "x86-64-v4", r"vpmaddwd\s.*%zmm"),
        (X86 + "znver3", r"vpmaddwd\s.*%ymm"),
        ("llvm -mtriple=aarch64-linux-gnu", r"(mla|mlal2?)\s+v\d+\.4s"),
    ],
)
def test_each_target_uses_its_own_instruction(target, instruction):
    x, w = relay.var("x", shape=(96, 64), dtype="uint8"), np.ones((192, 64), "int8")
    assembly = build(relay.nn.dense(x, relay.const(w), out_dtype="int32"), target).get_source("asm")
    assert re.search(instruction, assembly)
    assert "vpmaddubsw" not in assembly


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("groups", [1, 6])
def test_16_bit_floats_are_summed_in_float32(dtype, groups):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 1, 6, 9, 9).astype(dtype), normal(rng, 6, 6 // groups, 3, 3).astype(dtype)
    y = relay.nn.conv2d(
        variable("x", x), relay.const(w), padding=1, groups=groups, out_dtype="float32"
    )
    assert_close(run(build(y, "llvm"), x=x), convolve(x, w.astype(float), padding=1, groups=groups))


@pytest.mark.parametrize(
    ("bits", "size", "depth", "rows", "has_zeros"),
    [
        (4, 32, 96, 1, False),
        (4, 16, 40, 19, True),
        (2, 64, 128, None, True),
        (8, 16, 33, 5, False),
        (4, 2, 7, 3, True),
    ],
)
def test_packed_weights_stay_packed(bits, size, depth, rows, has_zeros):
    rng, columns, blocks = np.random.default_rng(0), 70, -(-depth // size)
    packed = rng.integers(0, 256, (columns, blocks, size * bits // 8), "uint8")
    scales = normal(rng, columns, blocks)
    zeros = rng.integers(0, 1 << bits, (columns, blocks) if has_zeros else (), "uint8")
    x = normal(rng, rows or 11, depth)
    data = variable("x", x, () if rows else (0,))
    lib = build(packed_dense(data, *map(relay.const, (packed, scales, zeros)), bits), "llvm")
    fields = (packed[..., None] >> np.arange(0, 8, bits)).reshape(columns, blocks, size) % (
        1 << bits
    )
    weights = (fields - np.asarray(zeros)[..., None]) * scales[..., None]
    assert_close(run(lib, x=x), x @ weights.reshape(columns, -1)[:, :depth].T)
    assert len(kernels(lib)) == 1
    assert size < 16 or "decoded" not in lib.get_source("tir")

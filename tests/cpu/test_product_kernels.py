import re

import numpy as np
import pytest
from cpu_models import MACHINES, assert_close, build, kernels, normal, relu, run, silu, variable

import tvm
from tvm import relay


@pytest.mark.parametrize("seed", range(18))
def test_random_dense_layer(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (int(rng.choice([1, 2, 7, 16, 49, 131, 400])) for _ in range(3))
    x, w, bias = normal(rng, rows, depth), normal(rng, columns, depth) / 8, normal(rng, columns)
    activation, is_constant = [relu, silu][seed % 2], seed % 5 > 0
    y = relay.nn.dense(variable("x", x), relay.const(w) if is_constant else variable("w", w))
    lib = build(activation(y + relay.const(bias)), list(MACHINES)[seed % 3])
    actual = run(lib, x=x, **({} if is_constant else {"w": w}))
    assert_close(actual, activation(x.astype(float) @ w.T + bias))
    assert len(kernels(lib)) == 1


@pytest.mark.parametrize("name", MACHINES)
def test_every_size_from_one_build(name):
    rng = np.random.default_rng(0)
    a, b = (relay.var(each, shape=[relay.Any()] * 3) for each in "ab")
    lib = build(relay.nn.batch_matmul(a, b, transpose_b=False), name)
    for rows in [*range(30), 300]:
        depth, columns = rng.integers(0, 80, 2)
        left, right = normal(rng, 2, rows, depth), normal(rng, 1 + rows % 2, depth, columns)
        assert_close(run(lib, a=left, b=right), left.astype(float) @ right)


@pytest.mark.parametrize("unknown", [(), (0, 1)], ids=["fixed", "unknown"])
@pytest.mark.parametrize(("name", "tokens", "heads", "depth"), [
    ("avx2", 16, 4, 32), ("avx2", 37, 3, 10), ("avx512", 70, 2, 24), ("neon", 1, 5, 7),
])  # fmt: skip
def test_attention_needs_no_kernel_for_its_transposes(name, tokens, heads, depth, unknown):
    rng = np.random.default_rng(0)
    x, w = normal(rng, 2, tokens, 20), normal(rng, 3, 20, heads * depth) / 8
    data = variable("x", x, unknown)
    q, k, v = (
        relay.transpose(
            relay.reshape(relay.nn.matmul(data, relay.const(each)), [0, 0, heads, depth]),
            [0, 2, 1, 3],
        )
        for each in w
    )
    weights = relay.nn.softmax(relay.nn.batch_matmul(q, k) * relay.const(0.3))
    y = relay.nn.batch_matmul(weights, v, transpose_b=False)
    lib = build(relay.reshape(relay.transpose(y, [0, 2, 1, 3]), [0, 0, -3]), name)

    q, k, v = ((x.astype(float) @ each).reshape(2, tokens, heads, depth) for each in w)
    scores = np.exp(np.einsum("bihd,bjhd->bhij", q, k) * 0.3)
    expected = np.einsum("bhij,bjhd->bihd", scores / scores.sum(-1, keepdims=True), v)
    assert_close(run(lib, x=x), expected.reshape(2, tokens, -1))
    assert all("matmul" in kernel or "softmax" in kernel for kernel in kernels(lib))


@pytest.mark.parametrize("unknown", [(), (0, 1, 2)], ids=["fixed", "unknown"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concatenation_with_producers_and_an_epilogue(axis, unknown):
    rng = np.random.default_rng(0)
    x = normal(rng, 30, 40, 21)
    data = variable("x", x, unknown)
    parts = [relu(data), relay.strided_slice(data, [1], [6], axes=[axis]), relay.reverse(data, 2)]
    expected = np.concatenate([relu(x), x.take(range(1, 6), axis), x[:, :, ::-1]], axis)
    assert_close(run(build(silu(relay.concatenate(parts, axis))), x=x), silu(expected))


@pytest.mark.parametrize(("target", "instruction"), [
    ("llvm -mcpu=skylake-avx512", r"vfmadd\w+\s.*%zmm2\d"),
    ("llvm -mcpu=core-avx2", r"vfmadd\w+\s.*%ymm"),
    ("llvm -mtriple=aarch64-linux-gnu", r"fmla\s+v2\d\.4s"),
])  # fmt: skip
def test_tiles_use_the_targets_registers(target, instruction):
    if "mcpu" in target:
        target += " -mtriple=x86_64-linux-gnu"
    y = relay.nn.dense(relay.var("x", shape=(96, 64)), relay.const(np.ones((192, 64), "float32")))
    assert re.search(instruction, relay.build(tvm.IRModule.from_expr(y), target).get_source("asm"))

"""NumPy references, and machines of other shapes whose code this one can still run."""

import itertools

import numpy as np

import tvm
from tvm import relay

# Vector bytes, registers, level 2 bytes, cores. LLVM splits vectors that are too wide for the host.
MACHINES = {
    "avx2": (32, 16, 512 << 10, 2),
    "avx512": (64, 32, 1 << 20, 16),
    "neon": (16, 32, 64 << 10, 3),
}


def machine(name):
    target = tvm.target.Target("llvm")
    target.vector_bytes, target.registers, target.cache_bytes, target.num_cores = MACHINES[name]
    target.has_spare_adders = name == "avx512"
    return target


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def variable(name, value, unknown=()):
    shape = [relay.Any() if axis in unknown else size for axis, size in enumerate(value.shape)]
    return relay.var(name, shape=shape, dtype=value.dtype.name)


def build(result, name="avx2"):
    with tvm.transform.PassContext(opt_level=3):
        return relay.build(tvm.IRModule.from_expr(result), machine(name))


def run(lib, **inputs):
    module = lib["default"](tvm.cpu())
    module.run(**inputs)
    return module.get_output(0).numpy()


def kernels(lib):
    return [step.kernel for step in lib.steps if step.kernel]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 * abs(expected).max(initial=0))


def convolve(x, w, strides=1, padding=0, dilation=1, groups=1):
    """In float64, on x[N, C, ...] and w[O, C / groups, ...]."""
    rank = x.ndim - 2
    strides, dilation = (np.broadcast_to(each, rank) for each in (strides, dilation))
    befores, afters = np.broadcast_to(padding, 2 * rank).reshape(2, rank)
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(befores, afters, strict=True)])
    sizes = (x.shape[2:] - dilation * np.subtract(w.shape[2:], 1) - 1) // strides + 1
    x = x.reshape(x.shape[0], groups, w.shape[1], *x.shape[2:])
    w = w.reshape(groups, -1, *w.shape[1:])
    total = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        window = map(slice, tap * dilation, tap * dilation + sizes * strides - strides + 1, strides)
        total += np.einsum(
            "ngc...,goc->ngo...", x[:, :, :, *window], w[:, :, :, *tap], optimize=True
        )
    return total.reshape(x.shape[0], groups * w.shape[1], *sizes)


def silu(x):
    return x * relay.sigmoid(x) if isinstance(x, relay.Expr) else x / (1 + np.exp(-x))


def relu(x):
    return relay.nn.relu(x) if isinstance(x, relay.Expr) else np.maximum(x, 0)

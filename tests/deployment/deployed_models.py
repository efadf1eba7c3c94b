"""Small models of each family as ONNX files, and running their libraries with the C example."""

import json
import os
import subprocess
from functools import cache

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_array_equal

from tvm import relay

RESNET = """
resnet (float[2, 3, 40, 40] x) => (float[2, 10] y) {
    a = Conv <strides = [2, 2], pads = [2, 2, 2, 2]> (x, stem, bias)
    b = Relu(a)
    c = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (b)
    d = Conv <pads = [1, 1, 1, 1]> (c, square)
    e = Add(c, d)
    f = Relu(e)
    g = Conv(f, wide)
    h = Conv <group = 42, strides = [2, 2]> (g, each)
    i = GlobalAveragePool(h)
    j = Flatten(i)
    y = Gemm <transB = 1> (j, head)
}"""
TRANSFORMER = """
transformer (int64[batch, length] ids) => (float[batch, length, 64] y)
<int64[4] heads = {0, 0, 4, 16}, int64[3] whole = {0, 0, 64}> {
    x = Gather(table, ids)
    qkv = MatMul(x, project)
    q, k, v = Split <axis = 2, num_outputs = 3> (qkv)
    q4 = Reshape(q, heads)
    k4 = Reshape(k, heads)
    v4 = Reshape(v, heads)
    qt = Transpose <perm = [0, 2, 1, 3]> (q4)
    kt = Transpose <perm = [0, 2, 3, 1]> (k4)
    vt = Transpose <perm = [0, 2, 1, 3]> (v4)
    scores = MatMul(qt, kt)
    shares = Softmax(scores)
    mixed = MatMul(shares, vt)
    back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    joined = Reshape(back, whole)
    sum = Add(x, joined)
    normal = LayerNormalization(sum, gain)
    hidden = MatMul(normal, up)
    y = Gelu(hidden)
}"""
LSTM = """
lstm (float[time, 3, 20] x) => (float[time, 2, 3, 34] y, float[2, 3, 34] h) {
    y, h = LSTM <hidden_size = 34, direction = "bidirectional"> (x, w, r, b)
}"""
INTEGER = """
integer (uint8[1, 16, 14, 14] x, uint8[rows, 70] a) => (int32[1, 24, 14, 14] y, int32[rows, 37] z)
<uint8 zero = {121}> {
    y = ConvInteger <pads = [1, 1, 1, 1]> (x, filters, zero)
    z = MatMulInteger(a, matrix, zero)
}"""
LOOP = """
loop (float[rows, 24] x, int64 trips) => (float[rows, 24] y, float[n, rows, 24] all)
<bool always = {1}> {
    y, all = Loop (trips, always, x) <body = step (int64 i, bool go, float[rows, 24] old)
            => (bool on, float[rows, 24] new, float[rows, 24] seen) {
        on = Identity(go)
        product = MatMul(old, w)
        new = Tanh(product)
        seen = Identity(new)
    }>
}"""

_random = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (_random.standard_normal(shape) * scale).astype("float32")


def weights(**shapes):
    return {name: normal(*shape, scale=0.2) for name, shape in shapes.items()}


def whole(dtype, *shape):
    return _random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


# Each has its text, its weights, and sets of inputs.
MODELS = {
    "resnet": (
        RESNET,
        weights(stem=(32, 3, 5, 5), bias=(32,), square=(32, 32, 3, 3), wide=(42, 32, 1, 1))
        | weights(each=(42, 1, 3, 3), head=(10, 42)),
        [[normal(2, 3, 40, 40)]],
    ),
    "transformer": (
        TRANSFORMER,
        weights(table=(50, 64), project=(64, 192), gain=(64,), up=(64, 64)),
        [[_random.integers(0, 50, shape)] for shape in ((1, 1), (1, 7), (3, 67))],
    ),
    "lstm": (
        LSTM,
        weights(w=(2, 136, 20), r=(2, 136, 34), b=(2, 272)),
        [[normal(time, 3, 20)] for time in (1, 9)],
    ),
    "integer": (
        INTEGER,
        # Of one sign: ONNX Runtime's products of mixed signs saturate on some CPUs.
        {"filters": whole("uint8", 24, 16, 3, 3), "matrix": whole("uint8", 70, 37)},
        [[whole("uint8", 1, 16, 14, 14), whole("uint8", rows, 70)] for rows in (1, 45)],
    ),
    "loop": (LOOP, weights(w=(24, 24)), [[normal(5, 24), np.array(trips)] for trips in (1, 6)]),
}


@cache
def model(name):
    text, constants, _ = MODELS[name]
    made = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {text}')
    made.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in constants.items())
    return made


@cache
def built(name, target="llvm -num-cores=4"):
    mod, params = relay.frontend.from_onnx(model(name))
    return relay.build(mod, target, params=params, mod_name=name)


def expected(name, inputs):
    session = onnxruntime.InferenceSession(model(name).SerializeToString())
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_close(result, reference):
    assert result.shape == reference.shape
    if reference.dtype.kind != "f":
        assert_array_equal(result, reference)
    assert np.linalg.norm(result - reference) <= 1e-4 * np.linalg.norm(reference)


def run(command, folder=None, threads=3):
    environment = os.environ | {"TVM_NUM_THREADS": str(threads)}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=60
    )


def printed(command, folder=None, threads=3):
    done = run(command, folder, threads)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def arguments(library, inputs):
    """For the example, with the inputs written beside the library."""
    words = [library]
    for number, array in enumerate(inputs):
        array.tofile(file := library.with_name(f"input{number}.bin"))
        words += ["x".join(map(str, array.shape)), file]
    return words


def assert_runs_from_c(example, library, name, threads=3):
    """Compares with ONNX Runtime, and returns the target that ran."""
    for inputs in MODELS[name][2]:
        command = [*example, "-r", "1", *arguments(library, inputs)]
        lines = printed(command, library.parent, threads).splitlines()
        written = [line.split(" ", 2)[1:] for line in lines if line.startswith("wrote")]
        for (file, shape), reference in zip(written, expected(name, inputs), strict=True):
            result = np.fromfile(library.with_name(file), reference.dtype)
            assert_close(result.reshape(json.loads(shape)), reference)
    return lines[0].removeprefix("target ")

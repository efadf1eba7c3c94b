"""The GPU's templates against PyTorch in float64, at sizes that meet their edges."""

import functools
import itertools
from unittest import mock

import attrs
import ml_dtypes
import numpy as np
import pytest
import torch
from graph_helpers import instance, outputs
from torch.nn import functional

import tvm
from tvm import relay
from tvm.error import ScheduleError
from tvm.topi.cuda import plans

TOLERANCES = {"float32": 2e-6, "float64": 1e-12, "float16": 1e-3, "bfloat16": 8e-3}
DTYPES = pytest.mark.parametrize("dtype", ["float32", "float16"])
SIZES = pytest.mark.parametrize("is_fixed", [True, False], ids=["fixed", "unknown"])
pytestmark = pytest.mark.usefixtures("gpu")


def random(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return values.astype(getattr(ml_dtypes, dtype, dtype))


def check(build, reference, arrays, constants=(), unknown=(), tolerance=None):
    """`unknown` has the axes whose sizes the compiler is not told, for every input."""
    feed = {f"x{n}": array for n, array in enumerate(arrays) if n not in constants}

    def operand(name, array):
        shape = [relay.Any() if axis in unknown else n for axis, n in enumerate(array.shape)]
        return (
            relay.var(name, shape=shape, dtype=array.dtype.name)
            if name in feed
            else relay.Constant(array)
        )

    body = build(*(operand(f"x{n}", array) for n, array in enumerate(arrays)))
    (result,) = outputs(instance(body), **feed)
    expected = reference(*(torch.from_numpy(x.astype("float64")) for x in arrays)).numpy()
    assert result.shape == expected.shape
    error = np.linalg.norm(result.astype("float64") - expected) / np.linalg.norm(expected)
    assert error <= (tolerance or TOLERANCES.get(result.dtype.name, 0))


def check_layer(rows, depth, columns, dtype, constants=(1, 2), **options):
    shapes = (rows, depth), (columns, depth), (columns,), (rows, columns)
    check(
        lambda x, w, b, skip: relay.nn.relu(relay.nn.dense(x, w) + b + skip),
        lambda x, w, b, skip: torch.relu(x @ w.T + b + skip),
        [random(*shape, dtype=dtype, seed=n) for n, shape in enumerate(shapes)],
        constants,
        **options,
    )


def every_shape():
    for kind, shapes in plans.SHAPES.items():
        for shape, split in itertools.product(shapes, (1, 3)):
            name = "-".join(map(str, [kind.__name__, *attrs.astuple(shape), split]))
            yield pytest.param(kind, shape, split, id=name)


def only(is_wanted):
    """Leave the compiler only some of its plans."""
    candidates = plans.candidates

    def chosen(*args):
        return [each for each in candidates(*args) if is_wanted(each)] or pytest.skip(
            "no such plan"
        )

    return mock.patch.object(plans, "candidates", chosen)


@pytest.mark.parametrize(("kind", "shape", "split"), list(every_shape()))
def test_every_tile(kind, shape, split):
    dtype = "float32" if kind.__name__ == "ByThreads" else "float16"
    with only(lambda plan: (plan.product, plan.shape, plan.split) == (kind, shape, split)):
        check_layer(shape.rows + 7, 456, shape.columns + 24, dtype)


@DTYPES
@pytest.mark.parametrize("stages", [2, 3, 4, 6])
def test_every_depth_of_pipeline(stages, dtype):
    with only(lambda plan: (plan.stages, plan.split) == (stages, 1) and plan.shape.rows == 64):
        check_layer(70, 600, 72, dtype)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("constants", [(1, 2), ()], ids=["weights", "inputs"])
@pytest.mark.parametrize("sizes", [(1, 96, 40), (2, 1031, 9), (37, 61, 43), (64, 64, 64)], ids=str)
def test_dense(sizes, constants, dtype):
    check_layer(*sizes, dtype, constants)


@DTYPES
def test_dense_of_unknown_sizes(dtype):
    check_layer(50, 77, 33, dtype, (), unknown=(0, 1))
    check_layer(200, 128, 64, dtype, unknown=(0,))


@DTYPES
@pytest.mark.parametrize("architecture", ["compute_75", "compute_80"])
def test_older_gpus(architecture, dtype):
    with tvm.target.cuda(arch=architecture):
        check_layer(70, 200, 72, dtype)
        check_attention(2, 40, 70, 32, dtype)
        with only(lambda plan: plan.split == 2):
            check_layer(20, 520, 40, dtype)


@pytest.mark.parametrize(("options", "dtype"), [
    ("", "float32"),
    ("-max_shared_memory_per_block=49152", "float16"),
])  # fmt: skip
def test_the_widest_heads_in_little_shared_memory(options, dtype):
    with tvm.target.Target(f"cuda -arch=compute_75 -multiprocessors=1 {options}"):
        check_attention(1, 70, 40, 128, dtype)


def test_lower_limits_for_a_block():
    with tvm.target.cuda(options="-max_num_threads=200"):
        check(relay.nn.softmax, lambda x: x.softmax(-1), [random(2, 9000)])
    refusal = pytest.raises(ScheduleError, match=r"no tile .* 1024 bytes of shared memory")
    with tvm.target.cuda(options="-max_shared_memory_per_block=1024"), refusal:
        check_layer(70, 200, 72, "float32")
    assert tvm.target.cuda(options="-max_num_threads=4096").max_num_threads == 1024


def test_whole_powers_are_exact():
    x, y = np.float64([(3, 1), (19, 3), (9, 0.5), (2, 11), (2, -4), (-21, 3), (5, 0.5)]).T.copy()
    check(lambda *a: relay.power(*a).astype("int64"), lambda a, b: (a**b).trunc(), [x, y])


def test_tf32_only_on_request():
    x, w = relay.var("x", shape=(64, 64)), relay.const(random(64, 64))
    assert (
        "tf32" not in relay.build(relay.Function([x], relay.nn.dense(x, w))).gpu_code.get_source()
    )
    with tvm.target.cuda(options="-tf32"):
        check_layer(70, 200, 72, "float32", tolerance=6e-4)
        with pytest.raises(AssertionError):
            check_layer(70, 200, 72, "float32")


@pytest.mark.parametrize(("a", "b"), [("int8", "int8"), ("uint8", "int8"), ("int16", "int16")])
def test_integers_are_exact(a, b):
    arrays = [(random(n, 200) * 50).astype("int32").astype(t) for n, t in ((45, a), (56, b))]
    check(functools.partial(relay.nn.dense, out_dtype="int32"), lambda x, w: x @ w.T, arrays, [1])


@DTYPES
@pytest.mark.parametrize(
    "shapes", [((3, 20, 40), (3, 40, 24)), ((2, 1, 1, 300), (3, 300, 16))], ids=str
)
def test_batches(shapes, dtype):
    arrays = [random(*shape, dtype=dtype) for shape in shapes]
    check(functools.partial(relay.nn.batch_matmul, transpose_b=False), torch.matmul, arrays)


CONVOLUTIONS = {
    "stem": ((2, 3, 21, 19), (16, 3, 7, 7), 2, 3, 1, 1),
    "three": ((2, 64, 7, 9), (40, 64, 3, 3), 1, 1, 1, 1),
    "pointwise": ((1, 24, 9, 9), (48, 24, 1, 1), 1, 0, 1, 1),
    "strided": ((2, 16, 9, 8), (16, 16, 1, 1), 2, 0, 1, 1),
    "odd-dilated": ((1, 13, 11, 10), (11, 13, 3, 2), 1, 2, 2, 1),
    "groups": ((2, 20, 6, 7), (32, 10, 3, 3), 1, 1, 1, 2),
    "depthwise": ((2, 32, 24, 24), (32, 1, 3, 3), 1, 1, 1, 32),
    "depthwise-7": ((1, 12, 9, 9), (12, 1, 7, 7), 2, 3, 1, 12),
}


@DTYPES
@SIZES
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, is_fixed, dtype):
    image, weight, *options = CONVOLUTIONS[name]
    check(
        lambda x, w: relay.nn.relu(relay.nn.conv2d(x, w, *options)),
        lambda x, w: torch.relu(functional.conv2d(x, w, None, *options)),
        [random(*shape, dtype=dtype) for shape in (image, weight)],
        constants=[1],
        unknown=() if is_fixed else (0, 2, 3),
    )


@DTYPES
@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_convolution(groups, dtype):
    check(
        lambda x, w: relay.nn.conv2d_transpose(x, w, 2, 1, groups=groups, output_padding=1),
        lambda x, w: functional.conv_transpose2d(x, w, None, 2, 1, 1, groups),
        [random(*shape, dtype=dtype) for shape in ((2, 12, 5, 6), (12, 9, 3, 3))],
        constants=[1],
    )


def check_attention(heads, queries, keys, depth, dtype, squares=False, **options):
    """The first 64 keys of each second query are hidden."""
    bias = random(queries, keys)
    bias[::2, : min(64, keys - 1)] = -np.inf

    def attention(product, softmax, q, k, v, bias):
        weights = softmax(product(q, k, True) + bias)
        return product(weights * weights if squares else weights, v, False)

    shapes = (heads, queries, depth), (heads, keys, depth), (heads, keys, depth)
    arrays = [random(*shape, seed=n) / depth**0.25 for n, shape in enumerate(shapes)]
    check(
        functools.partial(
            attention, lambda a, b, t: relay.nn.batch_matmul(a, b, transpose_b=t), relay.nn.softmax
        ),
        functools.partial(
            attention, lambda a, b, t: a @ (b.mT if t else b), lambda x: x.softmax(-1)
        ),
        [each.astype(getattr(ml_dtypes, dtype, dtype)) for each in (*arrays, bias)],
        tolerance=3 * TOLERANCES[dtype],
        **options,
    )


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "sizes",
    [
        (5, 128, 128, 64),
        (1, 33, 201, 40),
        (3, 1, 129, 64),
        (9, 2, 700, 20),
        (1, 70, 9, 128),
        (1, 9, 9, 160),
    ],
    ids=str,
)
def test_attention(sizes, dtype):
    check_attention(*sizes, dtype)


@DTYPES
def test_attention_of_unknown_length(dtype):
    check_attention(2, 70, 70, 32, dtype, unknown=(0, 1))


@DTYPES
def test_attention_with_more_than_a_softmax(dtype):
    check_attention(2, 20, 150, 32, dtype, squares=True)


@DTYPES
@SIZES
@pytest.mark.parametrize("shape", [(70, 5), (9, 768), (3, 1001), (2, 9000), (1, 70000)], ids=str)
def test_rows(shape, is_fixed, dtype):
    arrays = [random(*shape, dtype=dtype), *(random(shape[1], dtype=dtype, seed=n) for n in (1, 2))]
    unknown = () if is_fixed else (0, 1)
    check(
        relay.nn.softmax,
        lambda x: x.softmax(-1),
        arrays[:1],
        unknown=unknown,
        tolerance=2 * TOLERANCES[dtype],
    )
    check(
        relay.nn.layer_norm,
        lambda x, *a: functional.layer_norm(x, shape[1:], *a),
        arrays,
        unknown=unknown,
    )


@SIZES
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1), (0, 1, 2)], ids=str)
def test_sums(axes, is_fixed):
    data, unknown = [random(40, 300, 12) + 1], () if is_fixed else (0, 1, 2)
    check(lambda x: relay.mean(x, axes), lambda x: x.mean(axes), data, unknown=unknown)

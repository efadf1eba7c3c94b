"""What the templates compile to. This needs NVRTC and no GPU."""

import re

import pytest
from graph_helpers import random

import tvm
from tvm import relay, te, tir
from tvm.target.nvidia import nvrtc

MATRIX_INSTRUCTIONS = {"sm_75": "m16n8k8", "sm_80": "m16n8k16", "sm_90": "wgmma.mma_async"}


def layers(batch, dtype):
    """A layer of a transformer, and one of a CNN."""

    def weight(*shape, seed=0):
        return relay.Constant(random(*shape, seed=seed).astype(dtype))

    def heads(seed):
        projected = relay.nn.dense(x, weight(768, 768, seed=seed)) + weight(768, seed=seed)
        return relay.transpose(relay.reshape(projected, (0, 0, 12, 64)), (0, 2, 1, 3))

    x = relay.var("x", shape=(batch, 128, 768), dtype=dtype)
    weights = relay.nn.softmax(relay.nn.batch_matmul(heads(1), heads(2)))
    mixed = relay.nn.batch_matmul(weights, heads(3), transpose_b=False)
    y = relay.reshape(relay.transpose(mixed, (0, 2, 1, 3)), (0, 0, 768)) + x
    y = relay.nn.dense(relay.nn.layer_norm(y, weight(768), weight(768)), weight(3072, 768))
    image = relay.var("image", shape=(batch, 64, 56, 56), dtype=dtype)
    wide = relay.nn.relu(relay.nn.conv2d(image, weight(128, 64, 3, 3), padding=1))
    filtered = relay.nn.conv2d(wide, weight(128, 1, 3, 3), padding=1, groups=128)
    return relay.Function([x, image], relay.Tuple([y * relay.sigmoid(y), filtered]))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("batch", [1, 32])
@pytest.mark.parametrize("name", MATRIX_INSTRUCTIONS)
def test_templates_fit_their_registers(name, batch, dtype):
    code = relay.build(layers(batch, dtype), f"cuda -arch={name}").imported_modules[0]
    architecture = name + "a" * (name == "sm_90")
    for image in code.images:
        assert nvrtc.spilling_kernels(image.source, architecture) == []
        if "wgmma" in image.source:
            assert "serialized" not in nvrtc.run_compiler(image.source, architecture)[1]
    assert sum("batch_matmul" in key for image in code.images for key in image.kernels) <= 1
    if batch > 1:
        assert (MATRIX_INSTRUCTIONS[name] in code.get_source()) == (dtype == "float16")


def test_spills_are_seen():
    sums = "".join(f"float s{n} = x[{n}]; " for n in range(99))
    stores = "".join(f"x[{n}] = s{n}; " for n in range(99))
    source = f'extern "C" __global__ void __launch_bounds__(512, 4) k(volatile float* x) {{ {sums}{stores}}}'  # noqa: E501
    assert nvrtc.spilling_kernels(source, "sm_80") == ["k"]
    assert "(512, 1)" in nvrtc.without_spills(source, "sm_80")


def source_of(schedule, *tensors):
    return tvm.build(schedule, list(tensors), "cuda -arch=sm_80").imported_modules[0].get_source()


def staged(rows, columns, name="a"):
    """A thread for each row, with a copy of its own of the row's squares."""
    a = te.placeholder((rows, columns), name=name)
    b = te.compute(a.shape, lambda i, j: a[i, j] * a[i, j])
    c = te.compute(a.shape, lambda i, j: b[i, j] + 1)
    s = te.create_schedule(c.op)
    s[c].bind(c.op.axis[0], te.thread_axis("threadIdx.x"))
    s[b].compute_at(s[c], c.op.axis[0])
    return s, a, b, c


def test_a_block_of_unknown_size_has_registers_for_the_largest():
    s, a, b, c = staged(te.var("n"), 100)
    for stage in (b, c):
        s[stage].unroll(stage.op.axis[1])
    _, log = nvrtc.run_compiler(source_of(s, a, c), "sm_80")
    assert 1024 * int(re.search(r"Used (\d+) registers", log)[1]) <= 1 << 16


def test_a_threads_own_array_is_not_taken_to_be_aligned():
    def add_one(ins, outs):
        return outs[0].vstore([0], ins[0].vload([0], "float32x4") + tir.const(1.0))

    x = te.placeholder((4,))
    y = te.compute((4,), lambda i: x[i] + 1)
    s, a, _, c = staged(8, 8)
    s[c].tensorize(s[c].split(c.op.axis[1], 4)[1], te.decl_tensor_intrin(y.op, add_one))
    assert "= *(Vector<" not in source_of(s, a, c)


@pytest.mark.parametrize("name", ["mma_in", "wgmma_in"])
def test_a_tensor_may_be_named_like_an_instruction(name):
    s, a, _, c = staged(8, 8, name)
    assert name in source_of(s, a, c)


def test_names_stay_out_of_the_source():
    name = 'a"; */ } #error\n'
    x = relay.var(name, shape=(8,))
    indices = relay.var("i", shape=(3,), dtype="int64")
    library = relay.build(
        relay.Function([x, indices], relay.take(x, indices, mode="raise")), "cuda -arch=sm_80"
    )
    source = library.get_lib().imported_modules[0].get_source()
    assert re.search(r'extern "C" __global__ void .*tvmgen_take_', source)
    assert "#error" not in source

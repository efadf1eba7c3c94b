"""NDArray, devices and DLPack."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tvm
from tvm.error import DeviceError, DTypeError, ShapeError, UnsupportedError
from tvm.runtime.dtype import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_round_trip(shape, dtype):
    source = np.ones(shape, dtype)
    array = tvm.nd.array(source, tvm.cpu())
    assert (array.shape, array.dtype, array.device) == (shape, dtype, tvm.cpu(0))
    assert_array_equal(array.numpy(), source, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(np.arange(6.0).reshape(2, 3).T, id="transposed"),
        pytest.param(np.arange(6.0).astype(">f8"), id="big-endian"),
        pytest.param(np.arange(1 << 19, dtype="float64"), id="huge-pages"),
        pytest.param([[1.0, 2.0]], id="list"),
    ],
)
def test_array_is_row_major_and_aligned(source):
    view = tvm.nd.array(source).view
    assert view.flags.c_contiguous
    assert view.ctypes.data % 64 == 0
    assert_array_equal(view, source)


def test_copies_are_independent():
    source = np.zeros(3)
    array = tvm.nd.array(source)
    source[:] = 1
    array.numpy()[:] = 2
    array.copyto(tvm.cpu()).copyfrom([3, 3, 3])
    assert_array_equal(array.asnumpy(), [0, 0, 0])
    assert array.same_as(array)
    assert not array.same_as(array.copyto(tvm.nd.empty(3, "float64")))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tvm.nd.empty((2, 3)).copyfrom(np.zeros(3)), ShapeError, r"shape \(3,\)"),
        (lambda: tvm.nd.empty(1, "int8").copyfrom([300]), DTypeError, "300"),
        (lambda: tvm.nd.empty((-1, 3)), ShapeError, r"\(-1, 3\)"),
        (lambda: tvm.nd.array([1j]), UnsupportedError, "complex128"),
        (lambda: tvm.nd.array([1.0], tvm.cuda(99)), DeviceError, "NVIDIA driver"),
        (lambda: tvm.nd.from_dlpack(np.zeros((2, 3)).T), ShapeError, "contiguous"),
        (lambda: tvm.nd.from_dlpack([1.0]), TypeError, "a tensor or an unused capsule"),
        (lambda: tvm.nd.array([1.0], "float32"), TypeError, "a device such as .*'float32'"),
        (lambda: tvm.nd.empty(2, "int4").to_dlpack(), UnsupportedError, "int4"),
        (lambda: tvm.device("vulkan"), UnsupportedError, "vulkan"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["cpu", "cpu:0", "llvm", "llvm -mcpu=core-avx2", 1, tvm.cpu()])
def test_device_names(name):
    assert tvm.device(name) == tvm.cpu()
    assert tvm.device(name).exist


@pytest.mark.parametrize("export", [lambda x: x, np.ndarray.__dlpack__], ids=["object", "capsule"])
def test_from_dlpack_shares_memory(export):
    source = np.zeros((2, 3), "float32")
    array = tvm.nd.from_dlpack(export(source))
    source[1, 2] = 5
    assert array.numpy()[1, 2] == 5
    array.copyfrom(np.ones((2, 3)))
    assert_array_equal(source, 1)


def test_exported_memory_outlives_the_array():
    array = tvm.nd.array(np.arange(4.0))
    view, again = np.from_dlpack(array), tvm.nd.from_dlpack(array.to_dlpack())
    array.copyfrom([4, 3, 2, 1])
    del array
    gc.collect()
    assert_array_equal(view, [4, 3, 2, 1])
    assert_array_equal(again.numpy(), [4, 3, 2, 1])


def test_a_device_name_may_have_a_number():
    assert tvm.device("cuda:1") == tvm.cuda(1)


def test_bfloat16_is_shared_with_pytorch():
    import torch

    tensor = torch.tensor([[1.5, -2]], dtype=torch.bfloat16)
    array = tvm.nd.from_dlpack(tensor)
    assert_array_equal(array.numpy(), np.array([[1.5, -2]], "bfloat16"), strict=True)
    torch.from_dlpack(array).mul_(2)
    assert tensor.tolist() == [[3, -4]]

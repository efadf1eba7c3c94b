"""The emulator computes what a GPU would, and catches what a GPU might let pass."""

import ctypes
import struct
from ctypes import byref, c_int, c_uint64, c_void_p

import emulator
import ml_dtypes
import numpy as np
import pytest
from emulator import build

from tvm.error import DeviceError
from tvm.runtime.cuda import driver
from tvm.target.nvidia import instructions, nvrtc
from tvm.target.nvidia.prelude import TYPES

ONE_ARRAY = "float* x"


@pytest.fixture
def machine():
    with emulator.installed() as machine, driver.gpu(0):
        yield machine


def load(body, parameters=ONE_ARRAY, attributes="", architecture="sm_90a"):
    """In `body`, `t` is the thread's number and `s` is shared memory as floats."""
    used = "".join(c if c.isalnum() or c == "_" else " " for c in body).split()
    definitions = "\n".join(instructions.definitions([*used, "shared_memory"], 90))
    source = f"""{TYPES}\n#ifndef TVM_EMULATED\n{definitions}\n#endif
        extern "C" __global__ void {attributes} example({parameters}) {{
          int t = threadIdx.x; float* s = (float*)shared_memory;
          {body}
        }}"""
    module = driver.driver().make("cuModuleLoadData", nvrtc.compile_source(source, architecture))
    return driver.driver().make("cuModuleGetFunction", module, b"example")


def allocate(size):
    return driver.driver().make("cuMemAllocFromPoolAsync", size, driver.gpu(0).pool, None)


def upload(array):
    driver.driver().cuMemcpyHtoD_v2(
        address := allocate(array.nbytes), array.tobytes(), array.nbytes
    )
    return address


def download(address, like):
    driver.driver().cuMemcpyDtoH_v2(
        (result := np.empty_like(like)).ctypes.data, address, like.nbytes
    )
    return result


def launch(kernel, *values, grid=(1, 1, 1), threads=64, shared=256, stream=0, overlaps=False):
    serialization = driver.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute = (c_int * 18)(serialization, 0, 1)
    fields = *grid, threads, 1, 1, shared, stream, ctypes.addressof(attribute), overlaps
    slots = [c_uint64(value) for value in values]
    arguments = (c_void_p * len(slots))(*map(ctypes.addressof, slots))
    driver.driver().cuLaunchKernelEx(struct.pack("7IPPI4x", *fields), kernel, arguments, None)


def run(kernel, *arrays, **options):
    """Returns the first array, as the kernel leaves it."""
    launch(kernel, *(addresses := [upload(array) for array in arrays]), **options)
    return download(addresses[0], arrays[0])


X = np.arange(64, dtype="float32")
COPY = "if (t < 16) copy_async(s + 4 * t, x + 4 * t, true); copy_commit();"


@pytest.mark.parametrize("order", emulator.ORDERS)
@pytest.mark.parametrize(
    ("before", "wait", "after"),
    [
        pytest.param("s[t] = x[t];", "__syncthreads();", "", id="barrier"),
        pytest.param("s[t] = x[t]; __syncwarp();", "__syncthreads();", "", id="between-warps"),
        pytest.param(COPY, "copy_wait<0>();", "__syncthreads();", id="copy"),
        pytest.param(
            f"{COPY} copy_commit(); copy_wait<2>();",
            "copy_wait<1>();",
            "__syncthreads();",
            id="group",
        ),
    ],
)
def test_a_missing_wait_shows(machine, order, before, wait, after):
    machine.order = order
    right, wrong = (load(f"{before} {each} {after} x[t] = s[63 - t];") for each in (wait, ""))
    np.testing.assert_array_equal(run(right, X), X[::-1])
    assert np.isnan(run(wrong, X)).any()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[t + 1] = 0;", "a store of 4 bytes is out of bounds: byte 256 of 256 .* argument 0"),
        ("x[t] = x[t - 1];", "a load of 4 bytes is out of bounds: byte -4 "),
        ("s[t + 1] = 0;", "out of bounds: byte 256 of 256 in shared memory"),
        ("float r[4] = {}; r[t] = 1; x[t] = r[t / 2];", "local array is out of bounds"),
        ("uint4 v = *(uint4*)(x + 2); x[0] = v.y;", "a load of 16 bytes is misaligned by 8"),
        ("*(uint2*)(s + 1) = make_uint2(t, t);", "a store of 8 bytes is misaligned by 4"),
        ("uint4 v; memcpy(&v, x + 61, 16); x[0] = v.x;", "a load of 16 bytes is out of bounds"),
        ("copy_async(s, x + 1, true);", "copy_async of 16 bytes is misaligned"),
        ("copy_async(s, x + 64, true);", "copy_async of 16 bytes is out of bounds"),
        ("if (t % 2) __syncthreads(); else __syncwarp();", "deadlock"),
        ("if (t % 2) __syncwarp(); else x[t] = __shfl_sync(~0u, t, 0);", "threads diverge"),
        ("uint32 r[4]; if (t) load_matrices(r, s);", "needs all 32 lanes"),
    ],
)
def test_faults(machine, body, message):
    with pytest.raises(DeviceError, match=f"{message}.* in kernel example"):
        run(load(body), X)
    np.testing.assert_array_equal(run(load("x[t] += 1;"), X), X + 1)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("__shfl_xor_sync(~0u, x[t], 5)", lambda t: t ^ 5),
        ("__shfl_sync(~0u, (double)t, 11, 8)", lambda t: t // 8 * 8 + 3),
        ("__shfl_up_sync(~0u, (int64)t << 32, 2, 16) >> 32", lambda t: t - 2 * (t % 16 >= 2)),
        ("__shfl_down_sync(~0u, t, 3)", lambda t: t + 3 * (t % 32 < 29)),
        ("__shfl_sync(t & 16 ? 0xFFFF0000 : 0xFFFF, t, 0, 16)", lambda t: t // 16 * 16),
        ("__popc(__ballot_sync(~0u, t < 40))", lambda t: 32 if t < 32 else 8),
        ("max(rintf(rsqrtf(0.25f) * t), 9.f)", lambda t: max(2 * t, 9)),
    ],
)
def test_expressions(machine, expression, expected):
    machine.order = "shuffled"
    assert run(load(f"x[t] = {expression};"), X).tolist() == list(map(expected, range(64)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_rounding(machine, dtype):
    ties = np.arange(1 << 20, dtype="uint32") << 12
    x = np.concatenate([ties, ties + 1]).view("float32")
    bits = f"float_to_{np.dtype(dtype).name}(x[t])"
    back = f"float16_to_float({bits})" if dtype is np.float16 else f"__int_as_float({bits} << 16)"
    result = run(load(f"t += 64 * blockIdx.x; x[t] = {back};"), x, grid=(x.size // 64, 1, 1))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result, x.astype(dtype).astype("float32"))


def operand(dtype, *shape):
    low = 0 if dtype == "uint8" else -8
    values = np.random.default_rng(shape).integers(low, 8, shape) * (30 if low == 0 else 1)
    return values.astype({"tf32": "float32", "bfloat16": ml_dtypes.bfloat16}.get(dtype, dtype))


@pytest.mark.parametrize(
    ("a_type", "b_type", "is_transposed"),
    [
        ("float16", "float16", False),
        ("bfloat16", "bfloat16", True),
        ("tf32", "tf32", False),
        ("int8", "uint8", False),
        ("uint8", "int8", False),
    ],
)
def test_mma(machine, a_type, b_type, is_transposed):
    depth = 32 // operand(a_type, 1).itemsize
    a, b = operand(a_type, 16, depth), operand(b_type, 8, depth)
    load_b = "load_matrices(b, s + 128 + t % 8 * 8 + t / 8 % 2 * 4);"
    body = f"""
        for (int n = t; n < 192; n += 32) s[n] = n < 128 ? left[n] : right[n - 128];
        __syncwarp();
        uint32 a[4], b[4]; {"int" if "int" in a_type else "float"} c[4] = {{1, 1, 1, 1}};
        load_matrices(a, s + t % 16 * 8 + t / 16 * 4);
        {"load_matrices_transposed(b, s + 128 + t % 16 * 4);" if is_transposed else load_b}
        mma_{a_type}_{b_type}(c, a, b);
        for (int n = 0; n < 4; n++) x[(t / 4 + n / 2 * 8) * 8 + t % 4 * 2 + n % 2] = c[n];"""
    kernel = load(body, "float* x, float* left, float* right")
    arrays = np.zeros((16, 8), "float32"), a, b.T if is_transposed else b
    expected = a.astype("float32") @ b.astype("float32").T + 1
    np.testing.assert_array_equal(run(kernel, *arrays, threads=32, shared=768), expected)


def test_wgmma(machine):
    def product(meanwhile):
        body = f"""
            for (int n = t; n < 96 * 8; n += 128) ((uint4*)s)[n ^ n / 8 % 8] = rows[n];
            publish_to_wgmma(); __syncthreads();
            float c[16] = {{}};
            wgmma_begin();
            for (int k = 0; k < 32; k += 8) wgmma_float16_32(c, s + k, s + 64 * 32 + k);
            wgmma_commit(); {meanwhile} wgmma_wait<0>();
            x += (t / 32 * 16 + t % 32 / 4) * 32 + t % 4 * 2;
            for (int n = 0; n < 16; n++) x[n / 2 % 2 * 8 * 32 + n / 4 * 8 + n % 2] = c[n];"""
        arrays = np.zeros((64, 32), "float32"), rows
        return run(load(body, "float* x, uint4* rows"), *arrays, threads=128, shared=rows.nbytes)

    rows = operand("float16", 96, 64)
    a, b = np.split(rows.astype("float32"), [64])
    np.testing.assert_array_equal(product(""), a @ b.T)
    with pytest.raises(DeviceError, match="an operand of wgmma changed"):
        product("s[t] = 0;")


def test_clusters(machine):
    body = """int b = blockIdx.x; s[t] = x[32 * b + t]; cluster_sync();
              x[32 * b + t] = *(float*)cluster_peer(s + t, 1 - b);"""
    right, wrong = (
        load(body + end, ONE_ARRAY, "__cluster_dims__(2, 1, 1)") for end in ("cluster_sync();", "")
    )
    np.testing.assert_array_equal(run(right, X, grid=(2, 1, 1), threads=32), np.roll(X, 32))
    with pytest.raises(DeviceError, match="a block that has exited"):
        run(wrong, X, grid=(2, 1, 1), threads=32)
    with pytest.raises(DeviceError, match="not a whole number of clusters"):
        run(right, X, grid=(3, 1, 1), threads=32)


def test_a_kernel_that_overlaps_waits_for_its_inputs(machine):
    np.testing.assert_array_equal(run(load("wait_for_inputs(); x[t]++;"), X, overlaps=True), X + 1)
    with pytest.raises(DeviceError, match="used before wait_for_inputs"):
        run(load("x[t]++;"), X, overlaps=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": (0, 1, 1)}, "the grid is empty"),
        ({"grid": (1, 65536, 1)}, "the grid is too large"),
        ({"threads": 65}, "exceeds __launch_bounds__"),
        ({"shared": (48 << 10) + 1}, "more shared memory"),
    ],
)
def test_launch_limits(machine, options, message):
    with pytest.raises(DeviceError, match=message):
        run(load("", ONE_ARRAY, "__launch_bounds__(64, 2)"), X, **options)


def test_memory(machine):
    calls, address = driver.driver(), allocate(X.nbytes)
    assert machine.live_bytes == X.nbytes
    assert np.isnan(download(address, X)).all()
    with pytest.raises(DeviceError, match="not inside a live allocation"):
        download(address + 1, X)
    with pytest.raises(DeviceError, match="out of memory"):
        allocate(1 << 40)
    calls.cuMemFreeAsync(address, None)
    assert machine.live_bytes == 0
    with pytest.raises(DeviceError, match="not the start of a live allocation"):
        calls.cuMemFreeAsync(address, None)
    for stray in (address, X.ctypes.data):
        with pytest.raises(DeviceError, match="ILLEGAL_ADDRESS"):
            launch(load("x[t] = 0;"), stray)
    pinned = calls.make("cuMemHostAlloc", 4, driver.CU_MEMHOSTALLOC_DEVICEMAP)
    launch(load("*x = 0; __syncthreads(); atomicAdd(x, 1);", "int* x"), pinned)
    launch(load("atomicAdd(*x, 1);", "int** x"), upload(np.array([pinned])))
    assert c_int.from_address(pinned).value == 128


def test_graphs(machine):
    calls, kernel, address = driver.driver(), load("x[t] += n;", "float* x, int64 n"), upload(X)
    stream = calls.make("cuStreamCreate", driver.CU_STREAM_NON_BLOCKING)
    calls.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
    launch(kernel, address, 5, stream=stream)
    calls.cuStreamEndCapture(stream, byref(graph := c_void_p()))
    executable = calls.make("cuGraphInstantiateWithFlags", graph, 0)
    machine.reset_calls()
    for _ in range(2):
        calls.cuGraphLaunch(executable, None)
    assert machine.calls == {"cuGraphLaunch": 2}
    np.testing.assert_array_equal(download(address, X), X + 10)
    calls.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
    with pytest.raises(DeviceError, match="CAPTURE_UNSUPPORTED"):
        calls.cuStreamSynchronize(stream)
    with pytest.raises(DeviceError, match="CAPTURE_INVALIDATED"):
        calls.cuStreamEndCapture(stream, byref(graph))


def test_machines_nest():
    with emulator.installed(version=80) as outer:
        with (gpu := driver.gpu(0)):
            address = allocate(8)
            with pytest.raises(DeviceError, match="NO_BINARY_FOR_GPU"):
                load("")
            load("", architecture="compute_75")
        with emulator.installed(gpus=0), pytest.raises(DeviceError, match="finds no GPU"):
            driver.gpu(0)
        assert driver.gpu(0).version == 80
        with pytest.raises(DeviceError, match="no current context"):
            driver.driver().cuStreamSynchronize(None)
    with gpu as calls:
        calls.cuMemFreeAsync(address, None)
    assert outer.live_bytes == 0


def test_the_bindings_agree_with_cuda_h():
    facts = [
        f"{name} == {value}"
        for name, value in vars(driver).items()
        if name[:2] == "CU" and name.isupper()
    ]
    for name, parameters in driver.SIGNATURES.items():
        sizes = ", ".join(str(ctypes.sizeof(each)) for each in parameters)
        facts.append(f"__is_same(decltype(sizes({name})), Sizes<{sizes}>)")
    properties = driver.CUmemPoolProps
    facts.append(f"sizeof(CUmemPoolProps) == {ctypes.sizeof(properties)}")
    for field in ("allocType", "handleTypes", "location.type", "location.id"):
        ours = getattr(properties, field.replace(".type", "Type").replace(".id", "Id"))
        facts.append(f"offsetof(CUmemPoolProps, {field}) == {ours.offset}")
    source = """
        #include <cuda.h>
        #include <stddef.h>
        template <size_t...> struct Sizes;
        template <class... T> Sizes<sizeof(T)...> sizes(CUresult (*)(T...));
    """ + "".join(f'static_assert({fact}, "{fact}");\n' for fact in facts)
    build.run_compiler("-fsyntax-only", "-I", build.cuda_headers(), "-x", "c++", "-", source=source)

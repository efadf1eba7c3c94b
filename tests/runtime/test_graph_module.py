"""Setting inputs, running, and reading outputs."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from runtime_models import WEIGHT, difference, expected_layer, instance, layer, output, rows

import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule
from tvm.error import DeviceError, DTypeError, InputError, ShapeError, UnsupportedError
from tvm.runtime.vm import VirtualMachine

A, B = np.float32([5, 7, 9]), np.float32([1, 2, 3])


@pytest.mark.parametrize(
    "set_a",
    [
        pytest.param(lambda m: m.set_input("a", A), id="name"),
        pytest.param(lambda m: m.set_input(0, A), id="position"),
        pytest.param(lambda m: m.set_input(np.int64(0), A), id="numpy-position"),
        pytest.param(lambda m: m.set_input(a=A), id="keyword"),
        pytest.param(lambda m: m.set_input(key="a", value=A), id="key-and-value"),
        pytest.param(lambda m: m.set_input(key=0, value=A), id="position-and-value"),
        pytest.param(lambda m: m.set_input("a", value=A), id="value"),
        pytest.param(lambda m: m["set_input"]("a", tvm.nd.array(A)), id="packed-function"),
        pytest.param(lambda m: m.set_input("a", [5, 7, 9]), id="list"),
        pytest.param(lambda m: m.set_input("a", A.astype(">f8")), id="big-endian-double"),
        pytest.param(lambda m: m.set_input("a", np.repeat(A[::-1], 2)[::-2]), id="strided"),
        pytest.param(lambda m: m.set_input("a", np.frombuffer(A.tobytes(), "f")), id="read-only"),
        pytest.param(lambda m: m.get_input("a").copyfrom(A), id="own-buffer"),
    ],
)
def test_ways_to_set_an_input(set_a):
    module = instance(difference())
    set_a(module)
    assert_array_equal(output(module, b=B), A - B, strict=True)
    assert_array_equal(module.get_output(1, tvm.nd.empty(3)).numpy(), A + B)


@pytest.mark.parametrize(
    "names", [("key", "value"), ("value", "self"), ("self", "key"), ("a/b:0", "1")]
)
def test_awkward_input_names(names):
    inputs = dict(zip(names, (A, B), strict=True))
    for feed in (
        lambda m: m.run(**inputs),
        lambda m: m.set_input(**inputs),
        lambda m: [m.set_input(name, x) for name, x in inputs.items()],
        lambda m: [m.set_input(**{name: x}) for name, x in inputs.items()],
        lambda m: [m.set_input(key=name, value=x) for name, x in inputs.items()],
        lambda m: m.benchmark(tvm.cpu(), end_to_end=True, **inputs),
        lambda m: m.profile(**inputs),
    ):
        module = instance(difference(names))
        feed(module)
        assert_array_equal(output(module), A - B)


def test_a_zero_copy_input_is_read_where_it_is_and_never_written():
    module, a, ones = instance(difference()), np.zeros(3, "float32"), np.ones(3, "float32")
    module.set_input_zero_copy("a", a)
    a += 5
    assert_array_equal(output(module, b=ones), [4, 4, 4])
    assert_array_equal(output(module, a=ones), [0, 0, 0])
    assert_array_equal(a, [5, 5, 5])
    for unfit in (np.zeros(6, "float32")[::2], np.zeros(3), np.zeros(4, "float32")):
        with pytest.raises(ShapeError, match="contiguous, aligned float32"):
            module.set_input_zero_copy("a", unfit)


@pytest.mark.parametrize("count", [3, 3000])
def test_a_call_hands_over_its_outputs(count):
    module, inputs = instance(layer()), [rows(count, 1), rows(2 * count, 2)[::2], rows(1, 3)]
    for (result,), x in zip([module.call(x) for x in inputs], inputs, strict=True):
        assert_array_equal(result, expected_layer(x))


@pytest.mark.parametrize("size", [4096, None])
def test_an_output_is_not_overwritten_while_it_is_read_as_an_input(size):
    x, values = relay.var("x", shape=(size or relay.Any(),)), np.arange(4096, dtype="float32")
    lib = relay.build(relay.Function([x], relay.reverse(x, 0) + relay.const(1.0)))
    module = lib.instantiate(lib.default_device)
    for _ in range(3):
        module.run(x=values)
        first = module.get_output(0)
        with pytest.raises(InputError, match="an output of this module"):
            module.set_input_zero_copy("x", first)
        assert_array_equal(tvm.nd.array(module.call(first)[0]).numpy(), values + 2)
        assert_array_equal(first.numpy(), values[::-1] + 1)


def test_inputs_are_copied():
    module, a = instance(difference()), A.copy()
    module.set_input(a=a, b=B)
    a[:] = 0
    assert_array_equal(output(module), A - B)
    assert_array_equal(output(module, a=module.get_output(0)), A - B - B)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.set_input("c", A), InputError, 'unknown input "c"; the inputs are: "a", "b"'),
        (lambda m: m.set_input(c=A), InputError, 'unknown input "c"'),
        (lambda m: m.set_input(2, A), InputError, 'unknown input "2"'),
        (lambda m: m.set_input("a"), TypeError, "a name and a value"),
        (lambda m: m.set_input({"a": A}), TypeError, "a name and a value"),
        (lambda m: m.run(), InputError, 'never set: "a", "b"'),
        (lambda m: m.run(a=A), InputError, 'never set: "b"'),
        (lambda m: m.run(a=A[:2]), ShapeError, r'(?s)input "a".*float32\[3\].*float32\[2\]'),
        (lambda m: m.run(a=A[None]), ShapeError, r"float32\[1, 3\]"),
        (lambda m: m.run(a=1.0), ShapeError, r"float64\[\]"),
        (lambda m: m.run(a=[1, [2], 3]), InputError, 'input "a" is not an array'),
        (lambda m: m.call([1, [2], 3], B), InputError, 'input "a" is not an array'),
        (lambda m: m.run(a=["1", "2", "3"]), DTypeError, 'input "a"'),
        (lambda m: m.get_input("a", tvm.nd.empty(3)), InputError, 'input "a" was never set'),
        (lambda m: m.get_output(0), InputError, "until a run has succeeded"),
        (lambda m: m.get_output(2), IndexError, "the model has 2"),
        (lambda m: m.get_output("y"), IndexError, "no output 'y'.*from 0 on"),
        (lambda m: m.get_output(-1), IndexError, "no output -1"),
        (lambda m: m.set_output_zero_copy(0, A), DTypeError, "(?s)output 0.*an NDArray"),
        (lambda m: m.benchmark("cpu"), TypeError, "a device such as tvm.cpu"),
        (lambda m: m.benchmark(tvm.cpu(), repeats_to_cooldown=0), ValueError, "at least 1"),
        (lambda m: m.benchmark(tvm.cpu(), repeat=0), ValueError, "at least 1"),
        (lambda m: m.profile(repeat=0), ValueError, "at least 1"),
    ],
)
def test_mistakes_are_named_and_do_no_harm(call, error, message):
    module = instance(difference())
    with pytest.raises(error, match=message):
        call(module)
    with pytest.raises(InputError, match="never set"):
        module.run()
    assert_array_equal(output(module, a=A, b=B), A - B)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int32", 0.5), ("int32", np.nan), ("int32", 1 << 31), ("uint8", -1), ("float32", 1e39)],
)
def test_a_cast_that_changes_a_value_is_refused(dtype, value):
    with pytest.raises(DTypeError, match=rf'(?s)input "a".*{dtype} cannot hold'):
        instance(difference(dtype=dtype)).set_input("a", [0, value, 0])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("int32", [1.0, -2.0, 0.0]), ("uint8", [0, 255, 1]), ("float32", [0.1, np.inf, np.nan])],
)
def test_a_harmless_cast_is_made(dtype, values):
    module = instance(difference(dtype=dtype))
    module.set_input("a", values)
    assert_array_equal(module.get_input("a").numpy(), np.array(values, dtype), strict=True)


def test_making_an_instance_wrongly():
    with pytest.raises(KeyError, match="named 'default'"):
        layer()["main"]
    with pytest.raises(TypeError, match=r'lib\["default"\]\(device\)'):
        GraphModule(layer()["default"])
    with pytest.raises(DeviceError, match="cannot run on cuda"):
        layer()["default"](tvm.cuda())


@pytest.mark.parametrize("make", [GraphModule, VirtualMachine])
def test_what_an_executor_is_made_from(make):
    assert make(difference(), [tvm.cuda(), tvm.cpu()]).device == tvm.cpu()
    for device in ("cpu", tvm.cpu, []):
        with pytest.raises(TypeError, match="a device such as"):
            make(difference(), device)
    a = tvm.te.placeholder((3,))
    b = tvm.te.compute((3,), lambda i: a[i])
    functions = tvm.build(tvm.te.create_schedule(b.op), [a, b], "llvm", name="main")
    with pytest.raises(UnsupportedError, match="not a model"):
        make(functions, tvm.cpu())


def test_a_folded_weight_may_be_passed_again_only_unchanged():
    module = instance(layer())
    module.set_input(w=tvm.nd.array(WEIGHT))
    assert_array_equal(output(module, x=rows(2), w=WEIGHT), expected_layer(rows(2)))
    with pytest.raises(InputError, match='"w" was folded'):
        module.set_input("w", WEIGHT + 1)


def test_description():
    module = instance(layer())
    assert (module.get_num_inputs(), module.get_num_outputs()) == (1, 1)
    assert (module.get_input_index("x"), module.get_input_index("y")) == (0, -1)
    assert module.get_input_info() == ({"x": (-1, 32)}, {"x": "float32"})
    with pytest.raises(InputError, match='"x" has no shape until it is set'):
        module.get_input("x")


def test_one_build_takes_many_sizes():
    module = instance(layer())
    for count in (3, 0, 1, 9000, 17, 3):
        assert_array_equal(output(module, x=rows(count)), expected_layer(rows(count)), strict=True)


def test_outputs_outlive_a_resize_and_their_module():
    module, kept = instance(layer()), []
    for count in (2, 200, 20000):
        module.run(x=rows(count))
        kept.append(module.get_output(0))
    del module
    gc.collect()
    output(instance(layer()), x=rows(20000, seed=1))  # Would reuse memory that was freed.
    for array in kept:
        assert_array_equal(array.numpy(), expected_layer(rows(array.shape[0])))


def test_an_output_outlives_the_compiled_code():
    x = relay.var("x", shape=(3,))
    module = instance(relay.build(relay.Function([x], x + x), "llvm"))
    module.run(x=A)
    result = module.get_output(0)
    del module
    gc.collect()
    assert_array_equal(result.numpy(), A + A)


@pytest.mark.parametrize("warm", [False, True])
def test_a_failed_shape_check_leaves_the_module_usable(warm):
    module = instance(difference(size=None))
    if warm:
        module.run(a=B, b=B)
    with pytest.raises(ShapeError, match=r"(?s)expected.*got"):
        module.run(a=A, b=B[:2])
    with pytest.raises(InputError, match="until a run has succeeded"):
        module.get_output(0)
    assert_array_equal(output(module, b=B), A - B)


@pytest.mark.parametrize("end_to_end", [False, True])
def test_benchmark(end_to_end):
    module = instance(layer())
    times = module.benchmark(tvm.cpu(), repeat=3, number=2, end_to_end=end_to_end, x=rows(4))
    assert len(times.results) == 3
    assert (times.min, times.median, times.max) == tuple(sorted(times.results))
    assert "mean (ms)" in str(times)
    assert_array_equal(module.get_output(0).numpy(), expected_layer(rows(4)))


def test_timing_leaves_a_shared_input_shared():
    module, a = instance(difference()), A.copy()
    module.set_input_zero_copy("a", a)
    module.benchmark(tvm.cpu(), repeat=1, number=1, end_to_end=True, b=B)
    a += 1
    assert_array_equal(output(module), a - B)


def test_timing_does_not_count_as_setting_inputs():
    module = instance(difference())
    module.benchmark(tvm.cpu(), a=A)
    assert len(module.module.time_evaluator("run", tvm.cpu(), repeat=2)().results) == 2
    with pytest.raises(InputError, match="until a run has succeeded"):
        module.get_output(0)
    with pytest.raises(InputError, match='never set: "b"'):
        module.run()


def test_profile_lists_each_kernel():
    profile = instance(layer(8)).profile(repeat=2, x=rows(8))
    [(step, _)] = profile.calls
    assert step.flops == 2 * 8 * WEIGHT.size
    assert step.kernel in str(profile)
    assert step.kernel in profile.table(by_kernel=True)

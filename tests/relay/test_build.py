"""`relay.build`: parameters, outputs, memory, and sizes known only at run time."""

import gc
import re
import weakref

import numpy as np
import pytest
from graph_helpers import assert_close, instance, module, names, outputs, random, weight

import tvm
from tvm import relay, te
from tvm.error import DTypeError, InputError, ModelError, ShapeError, UnsupportedError
from tvm.relay import Any, const, nn

X, W = relay.var("x", shape=(4, 6)), relay.var("w", shape=(5, 6))
DATA = random(4, 6)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize("wrap", [np.asarray, tvm.nd.array, np.asfortranarray, np.float64])
def test_parameters_become_constants(wrap, opt_level):
    model = instance(nn.dense(X, -W), opt_level, {"w": wrap(random(5, 6))})
    assert model.get_num_inputs() == 1
    assert_close(outputs(model, x=DATA), [DATA @ -random(5, 6).T])


def test_the_callers_weights_are_neither_aliased_nor_kept():
    values = random(5, 6)
    model = instance(relay.Tuple([nn.dense(X, W), W]), params={"w": values})
    values[...] = 0
    reference = weakref.ref(values)
    del values
    gc.collect()
    assert reference() is None
    assert_close(outputs(model, x=DATA), [DATA @ random(5, 6).T, random(5, 6)])


def test_a_parameter_reaches_a_function_that_captures_it():
    p = relay.var("p", shape=(4, 6))
    model = instance(relay.Function([p], nn.dense(p, W))(X), params={"w": random(5, 6)})
    assert_close(outputs(model, x=DATA), [DATA @ random(5, 6).T])


TWIN = relay.var("x", shape=(4, 6))
HUGE = relay.broadcast_to(relay.var("x", shape=()), (2**31, 2**31, 4))


@pytest.mark.parametrize(("graph", "params", "error", "message"), [
    (-X, {"z": DATA}, InputError, 'unknown parameter "z"; the function has: x'),
    (-X, {"x": DATA.T}, ShapeError, 'parameter "x"'),
    (-relay.var("x", shape=(), dtype="int32"), {"x": 0.5}, DTypeError, 'parameter "x"'),
    (X + TWIN, {"x": DATA}, ModelError, 'two parameters have the name "x"'),
    (X + TWIN, {}, ModelError, "two inputs have the same name"),
    (relay.Function([X], nn.dense(X, W)), {}, ModelError, '"w" is not a parameter'),
    (relay.var("r", relay.RefType(X.checked_type)), {}, UnsupportedError, "only tensors"),
    (-relay.var("x", shape=(te.var("n") * 2,)), {}, ModelError, "no input has an axis of size n"),
    (relay.reshape(X, relay.var("s", shape=(relay.Any(),))), {}, UnsupportedError, "rank"),
    (HUGE, {}, ShapeError, "fits in memory"),
])  # fmt: skip
def test_what_cannot_be_built_is_named(graph, params, error, message):
    with pytest.raises(error, match=message):
        instance(graph, params=params)


@pytest.mark.parametrize("opt_level", [0, 3])
def test_outputs_of_every_kind(opt_level):
    y, flat = relay.exp(X), relay.reshape(X, [-1])
    view = relay.reshape(y, [6, 4])
    fields = [X, flat, weight(3), const(2.5), view, y, y, relay.Tuple([-view, X])]
    e = np.exp(DATA)
    expected = [DATA, DATA.ravel(), random(3, seed=1), np.array(2.5, "f4"), e.reshape(6, 4), e, e]
    model = instance(relay.Tuple(fields), opt_level)
    for _ in range(2):
        assert_close(outputs(model, x=DATA), [*expected, -e.reshape(6, 4), DATA])
        for index in range(model.get_num_outputs()):  # No output shares memory with anything.
            model.get_output(index).view[...] = 0


def test_a_module_needs_a_main_function():
    with pytest.raises(ModelError, match='"main"'):
        relay.build(tvm.IRModule({"other": -X}))


@pytest.mark.parametrize("build", [relay.build, relay.optimize, relay.vm.compile])
def test_a_module_and_its_parameters_come_apart(build):
    with pytest.raises(TypeError, match=r"not tuple: an importer returns \(mod, params\)"):
        build((module(-X), {}))
    with pytest.raises(TypeError, match="params maps names to arrays"):
        build(module(-X), params=[random(2)])


def test_no_outputs_and_no_inputs():
    assert outputs(instance(relay.Tuple([]))) == []


def test_intermediates_take_turns_in_the_arena():
    y, expected = X, DATA
    for step in range(20):
        y, expected = nn.softmax(y, step % 2), softmax(expected, step % 2)
    model = instance(y)
    assert re.search(r"allocate arena, (\d+) bytes", model.executable.bytecode)[1] == "256"
    assert_close(outputs(model, x=DATA), [expected])


def test_a_view_keeps_its_memory_in_use():
    kept = y = relay.reshape(nn.softmax(X), [6, 4])
    wanted = expected = softmax(DATA).reshape(6, 4)
    for step in range(4):
        y, expected = nn.softmax(y, step % 2), softmax(expected, step % 2)
    assert_close(outputs(instance(y - kept), x=DATA), [expected - wanted])


@pytest.mark.parametrize("opt_level", [0, 3])
def test_one_build_runs_at_many_sizes(opt_level):
    x = relay.var("x", shape=(Any(), Any(), 6))
    y = relay.reshape(nn.softmax(nn.dense(x, weight(5, 6))), [-1, 5])
    model = instance(relay.Tuple([relay.concatenate([y, -y], 0), relay.shape_of(y)]), opt_level)
    for shape in [(2, 3), (1, 1), (0, 4), (40, 50), (3, 0), (2, 3)]:
        data = random(*shape, 6)
        rows = softmax(data @ random(5, 6, seed=1).T).reshape(-1, 5)
        assert_close(outputs(model, x=data), [np.vstack([rows, -rows]), np.int32(rows.shape)])


def test_unknown_sizes_broadcast_either_way():
    x, y = (relay.var(name, shape=(Any(), Any())) for name in "xy")
    model = instance(x - y)
    for shapes in [[(3, 20), (3, 20)], [(1, 20), (3, 1)], [(3, 1), (1, 1)], [(0, 1), (1, 20)]]:
        a, b = (random(*shape, seed=seed) for seed, shape in enumerate(shapes))
        assert_close(outputs(model, x=a, y=b), [a - b])


N = te.var("n")


@pytest.mark.parametrize(("shapes", "body", "good", "bad", "message"), [
    ([(Any(),), (Any(),)], relay.add, [(3,), (3,)], [(3,), (4,)], r"op add[\s\S]*\[3\].*\[4\]"),
    ([(N,), (N,)], relay.add, [(3,), (3,)], [(3,), (1,)], r'input "y"\n.*size 3 on axis 0\n.* 1'),
    ([(N * 2,), (N,)], lambda x, y: x, [(6,), (3,)], [(5,), (3,)], r'input "x"\n.*size 6'),
    ([(2, Any()), (3, Any())], nn.dense, [(2, 5), (3, 5)], [(2, 5), (3, 4)], "op nn.dense"),
    ([(Any(),), ()], lambda x, y: relay.reshape(x, [-1, 2]), [(4,), ()], [(5,), ()], "op reshape"),
    ([(Any(),), ()], lambda x, y: relay.shape_of(relay.squeeze(x, [0])), [(1,), ()], [(2,), ()],
     "op squeeze"),
])  # fmt: skip
def test_a_failed_guard_leaves_the_module_usable(shapes, body, good, bad, message):
    def feeds(sizes):
        return {name: random(*shape) for name, shape in zip("xy", sizes, strict=True)}

    params = [relay.var(name, shape=shape) for name, shape in zip("xy", shapes, strict=True)]
    model = instance(relay.Function(params, body(*params)))
    results = []
    for _ in range(2):
        with pytest.raises(ShapeError, match=message):
            model.run(**feeds(bad))
        results.append(outputs(model, **feeds(good)))
    assert_close(*results)


def test_a_byte_count_that_overflows_is_an_error():
    x = relay.var("x", shape=(Any(),))
    axes = [relay.reshape(x, [-1] + [1] * ones) for ones in range(4)]
    model = instance(axes[0] * axes[1] * axes[2] * axes[3])
    with pytest.raises(ShapeError, match="fits in memory"):
        model.run(x=np.zeros(2**16, "float32"))
    assert_close(outputs(model, x=np.ones(2, "float32")), [np.ones((2, 2, 2, 2), "float32")])


@pytest.mark.parametrize("opt_level", [0, 3])
@pytest.mark.parametrize("declared", [(0, 6), (Any(), 6)], ids=str)
def test_empty_tensors(declared, opt_level):
    x, data = relay.var("x", shape=declared), random(0, 6)
    table = [
        (relay.exp(x), data),
        (relay.sum(x, 0), data.sum(0)),
        (nn.softmax(x, 0), data),
        (relay.concatenate([x, weight(2, 6), weight(0, 6)], 0), random(2, 6, seed=1)),
        (nn.dense(x, weight(5, 6)), random(0, 5)),
        (nn.dense(relay.transpose(x), relay.transpose(x)), data.T @ data),
        (relay.reshape(relay.transpose(relay.expand_dims(x, 0)), [3, -1]), random(3, 0)),
    ]
    graphs, expected = zip(*table, strict=True)
    assert_close(outputs(instance(relay.Tuple(graphs), opt_level), x=data), expected)


@pytest.mark.parametrize("opt_level", [0, 3])
def test_a_very_deep_graph(opt_level):
    def chain():
        y = relay.var("x", shape=(4, 6))
        for _ in range(1000):
            y = relay.transpose(-y) + const(1.0)
        return y

    graph = chain()
    assert len(str(module(graph)).splitlines()) == len(names(graph).split()) + 2 == 3002
    assert tvm.ir.structural_equal(module(graph), module(chain()))
    assert_close(outputs(instance(graph, opt_level), x=DATA), [DATA])


def test_odd_names_never_reach_generated_code():
    name = 'marker"\n{0} %x @main é\\'
    x = relay.var(name, shape=(Any(), te.var(name)))
    with relay.expr.spanning(relay.Span(relay.SourceName(name))):
        model = instance(relay.reshape(relay.exp(x), [5, -1]))
    assert "marker" not in model.executable.get_source("ll")
    assert_close(outputs(model, **{name: random(2, 5)}), [np.exp(random(2, 5)).reshape(5, 2)])
    with pytest.raises(ShapeError, match=re.escape(name)):
        model.run(**{name: DATA})


@pytest.mark.parametrize("target", [
    "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "llvm -mtriple=aarch64-linux-gnu",
])  # fmt: skip
def test_a_model_builds_for_another_machine(target):
    y = nn.conv2d(relay.var("x", shape=(Any(), 16, 14, 14)), weight(24, 16, 3, 3), padding=1)
    y = nn.softmax(nn.dense(nn.batch_flatten(nn.global_avg_pool2d(y)), weight(10, 24)))
    code = relay.build(module(y), target).code
    assert code.architecture in target
    assert {image[:4] for image in (code.support, *code.objects)} == {b"\x7fELF"}

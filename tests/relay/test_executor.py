"""`create_executor`, and what importers ask of `frontend.common`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tvm
from tvm import relay
from tvm.error import InputError, ModelError, ShapeError
from tvm.relay import Function, const, create_executor
from tvm.relay.executor import KINDS, ConstructorValue
from tvm.relay.frontend import common
from tvm.runtime.container import ADT

DATA = np.arange(6, dtype="float32").reshape(2, 3)
X, W = relay.var("x", shape=(relay.Any(), 3)), relay.var("w", shape=(2, 3))
P = relay.Prelude()


def plain(value):
    return list(map(plain, value)) if isinstance(value, list | ADT) else value.numpy().tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_runs_tuples_and_unknown_sizes(kind):
    body = relay.Tuple([relay.shape_of(X), relay.Tuple([relay.sum(X + W)])])
    mod = tvm.IRModule.from_expr(Function([X, W], body))
    call = create_executor(kind, mod, tvm.cpu(), "llvm", {"w": DATA}).evaluate()
    result = call(DATA[:1])
    assert plain(result) == [[1, 3], [21]]
    assert isinstance(result[1], list if kind in ("graph", "aot") else ADT)
    assert plain(call(x=const(DATA))) == [[2, 3], [30]]
    with pytest.raises(InputError, match='no value: "x"'):
        call()


def test_expressions_and_functions_beside_main():
    mod = tvm.IRModule({"main": Function([X, W], X * W), "flip": Function([X], -X)})
    main, flip = map(mod.get_global_var, ("main", "flip"))
    executor = create_executor(mod=mod, params={"w": DATA})
    assert_array_equal(executor.evaluate(main)(DATA).numpy(), DATA**2)
    assert_array_equal(executor.evaluate(flip)(DATA).numpy(), -DATA)
    assert_array_equal(executor.evaluate(main(flip(W), W), {W: DATA}).numpy(), -(DATA**2))
    assert list(map(str, mod.functions)) == ["@main", "@flip"]


def test_parameters_of_one_name():
    a, b = relay.var("x", "int32"), relay.var("x", "int32")
    assert plain(create_executor().evaluate(Function([a, b], a - b))(5, 3)) == 2
    vm = tvm.runtime.vm.VirtualMachine(relay.vm.compile(Function([a, b], a - b)), tvm.cpu())
    assert plain(vm.run(5, 3)) == 2


def test_types_come_from_the_arguments_if_they_have_to():
    x, executor = relay.var("x"), create_executor(mod=P.mod)
    assert_array_equal(executor.evaluate(x + x, {x: DATA}).numpy(), 2 * DATA)
    double = executor.evaluate(Function([x], x + x))
    assert [plain(double(2)), plain(double(x=DATA[0]))] == [4, [0, 2, 4]]
    one = ConstructorValue(P.cons.tag, [DATA[0], ConstructorValue(P.nil.tag, [], P.nil)], P.cons)
    result = executor.evaluate(P.map)(Function([x], -x), one)
    assert (result.constructor, plain(result)) == (P.cons, [[0, -1, -2], []])


def test_a_closure_is_callable():
    a, b = relay.var("a", "int32"), relay.var("b", "int32")
    subtract_from = create_executor().evaluate(Function([a], Function([b], a - b)))
    assert plain(subtract_from(5)(3)) == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: create_executor("jit"), ValueError, "debug, graph, vm, aot"),
        (lambda: create_executor().evaluate(), ModelError, 'no function named "main"'),
        (lambda: create_executor().evaluate(-X), ModelError, '"x" has no value'),
        (lambda: create_executor(mod=P.mod).evaluate(P.hd(P.nil())), ModelError, "declare"),
        (lambda: create_executor(mod=P.mod).evaluate(P.id)(y=1), InputError, "left: x"),
        (lambda: create_executor(mod=P.mod).evaluate(P.id)(ADT(1, [])), InputError, "Constructor"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_types_and_shapes():
    assert common.infer_shape(relay.transpose(X)) == (3, relay.Any())
    assert len(common.infer_shape(relay.split(W, 3, 1)).fields) == 3
    assert common.infer_type(P.hd(P.cons(W, P.nil())), P.mod).checked_type == W.checked_type
    assert "main" not in P.mod


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (relay.take(relay.shape_of(X), const(1)), 3),
        (relay.sum(W), 15),
        (relay.argwhere(const([0, 1, 1])), [[1], [2]]),
        (relay.split(const([1, 2]), 2), [[1], [2]]),
        (relay.If(relay.sum(W) > const(0.0), const(1), const(2)), 1),
        (P.length(P.cons(W, P.nil())), 1),
    ],
)
def test_infer_value(expr, expected):
    params = {"w": tvm.nd.array(DATA), "unused": DATA}
    assert plain(common.infer_value(expr, params, P.mod)) == expected


def test_only_a_dependence_on_inputs_is_a_failure():
    known, unknown = relay.shape_of(W), relay.shape_of(X)
    assert common.try_infer_value(known, on_success=list) == ([2, 3], True)
    assert common.try_infer_value(unknown) == (unknown, False)
    assert common.try_infer_value(unknown, list, lambda: "fallback") == ("fallback", False)
    with pytest.raises(common.NotConstantError, match='"x"'):
        common.infer_value(unknown, {})
    with pytest.raises(ShapeError):
        common.try_infer_value(relay.reshape(const([1, 2, 3]), [2]))
    with pytest.raises(ZeroDivisionError):
        common.try_infer_value(known, on_success=lambda _: 1 / 0)


def test_simulated_values():
    other = relay.var("other", shape=(2, 3))
    noise = common.infer_value_simulated(other + W, {"w": DATA}).numpy() - DATA
    assert 0 <= noise.min() < noise.max() <= 1

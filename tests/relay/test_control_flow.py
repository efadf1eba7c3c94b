"""The functional language, run natively. Expected values come from Python and NumPy."""

import numpy as np
import pytest
from graph_helpers import active_device
from numpy.testing import assert_allclose, assert_array_equal

import tvm
from tvm import relay, te
from tvm.error import DTypeError, ModelError, ShapeError, UnsupportedError
from tvm.relay import Any, Function, If, Let, const, transform
from tvm.relay.loops import while_loop
from tvm.runtime.abi import Context
from tvm.runtime.vm import VirtualMachine

INT = relay.scalar_type("int32")
DATA = np.arange(6, dtype="float32").reshape(2, 3)


def integer(name="n"):
    return relay.var(name, "int32")


def matrix(name="x", shape=None):
    return relay.var(name, shape=shape or (Any(), Any()))


def machine(program):
    """Every run must give back each object that it made."""
    vm = VirtualMachine(relay.vm.compile(program), active_device())

    def run(*args):
        result = vm.run(*args)
        assert vm._context.words[Context.LIVE] == 0
        return (
            [each.numpy() for each in result]
            if isinstance(result, tvm.runtime.container.ADT)
            else result.numpy()
        )

    return run


def recursive(body, *params, result=None):
    """A module whose main calls `f`, which is `body(f, *params)`."""
    f, args = relay.GlobalVar("f"), [relay.Var(p.name_hint, p.type_annotation) for p in params]
    return tvm.IRModule(
        {f: Function(params, body(f, *params), result), "main": Function(args, f(*args))}
    )


def is_zero(n):
    return relay.equal(n, const(0))


def test_only_the_chosen_branch_is_computed():
    x, c = matrix(), relay.var("c", "bool")
    run = machine(Function([x, c], If(c, relay.squeeze(x, [0]), relay.sum(x, axis=0))))
    assert_array_equal(run(DATA, False), DATA.sum(0))
    assert_array_equal(run(DATA[:1], True), DATA[0])
    with pytest.raises(ShapeError, match=r"size 1 on axis 0\n.*\[2, 3\]"):
        run(DATA, True)
    assert_array_equal(run(DATA[:0], False), np.zeros(3))


def test_a_branch_that_cannot_work_is_a_trap():
    x, y, c = matrix(), matrix("y", (2, 3)), relay.var("c", "bool")
    either = Function([x], If(c, relay.squeeze(x, [0]), relay.sum(x, axis=0)))
    run = machine(Function([y, c], either(y)))
    assert_array_equal(run(DATA, False), DATA.sum(0))
    with pytest.raises(ShapeError, match="size 1 on axis 0"):
        run(DATA, True)


def test_branches_of_different_sizes():
    x = matrix(shape=(2, 3))
    body = If(relay.sum(x) > const(0.0), x, relay.concatenate([x, x], 0))
    assert body.checked_type == relay.TensorType((Any(), 3))
    run = machine(Function([x], -body))
    assert_array_equal(run(DATA), -DATA)
    assert_array_equal(run(-DATA), np.concatenate([DATA, DATA]))


def test_a_shared_node_is_computed_once():
    x, c = matrix(), relay.var("c", "bool")
    shared = relay.nn.softmax(x)
    executable = relay.vm.compile(Function([x, c], If(c, shared * x, shared) + shared))
    assert executable.bytecode.count("invoke tvmgen_softmax") == 1


@pytest.mark.parametrize("result", [INT, None], ids=["declared", "inferred"])
def test_recursion_deeper_than_a_thread_s_stack(result):
    def total(f, n):
        return If(is_zero(n), n, f(n - const(1)) + const(2))

    run = machine(recursive(total, integer(), result=result))
    assert [run(n) for n in (0, 1, 500_000)] == [0, 2, 1_000_000]


def test_runaway_recursion_is_an_error():
    run = machine(recursive(lambda f, n: If(is_zero(n), n, f(n) + n), integer()))
    with pytest.raises(ShapeError, match="recursion that ends"):
        run(1)
    assert run(0) == 0


def test_two_calls_in_one_function():
    def fibonacci(f, n):
        return If(n < const(2), n, f(n - const(1)) + f(n - const(2)))

    assert machine(recursive(fibonacci, integer()))(20) == 6765


def test_mutual_tail_calls_take_no_stack():
    even, odd, mod = relay.GlobalVar("even"), relay.GlobalVar("odd"), tvm.IRModule()
    for name, other, answer in ((even, odd, True), (odd, even, False)):
        mod[name] = Function([n := integer()], If(is_zero(n), const(answer), other(n - const(1))))
    mod["main"] = Function([n := integer()], even(n))
    vm = VirtualMachine(relay.vm.compile(mod), active_device())
    assert not vm.run(300_001).numpy()
    assert vm.invoke("odd", 300_001).numpy()
    assert vm._context.words[Context.STACK + 1] <= 4096
    assert vm._context.words[Context.HEAP_BYTES] <= 4096


def test_while_loop_with_a_growing_tensor():
    i, rows, n, x = integer("i"), matrix("rows", (Any(), 3)), integer(), matrix(shape=(1, 3))
    loop = while_loop(
        lambda i, _: i < n,
        [i, rows],
        lambda i, rows: [i + const(1), relay.concatenate([rows, x * i.astype("float32")], 0)],
    )
    run = machine(
        Function([n, x], relay.TupleGetItem(loop(const(0), relay.zeros((0, 3), "float32")), 1))
    )
    for trips in (0, 1, 300):
        assert_array_equal(run(trips, DATA[1:]), np.arange(trips)[:, None] * DATA[1:])


def test_views_in_a_loop_copy_nothing_and_keep_no_chain():
    def turn(f, n, x):
        return If(is_zero(n), x, f(n - const(1), relay.reshape(x, (-1, 2))))

    executable = relay.vm.compile(recursive(turn, integer(), matrix()))
    vm = VirtualMachine(executable, active_device())
    assert_array_equal(vm.run(10_000, DATA).numpy(), DATA.reshape(3, 2))
    assert "reshape" not in "".join(executable.primitive_ops)
    assert vm._context.words[Context.HEAP_BYTES] <= 4096


def test_scope_builder():
    sb, x, n = relay.ScopeBuilder(), matrix(), integer()
    doubled = sb.let("doubled", x + x)
    with sb.if_scope(is_zero(n)):
        sb.ret(doubled)
    with sb.else_scope():
        sb.ret(sb.let(("squared", x.checked_type), doubled * doubled) + x)
    run = machine(Function([x, n], sb.get()))
    assert_array_equal(run(DATA, 0), 2 * DATA)
    assert_array_equal(run(DATA, 1), 4 * DATA**2 + DATA)


def test_scope_builder_mistakes():
    sb = relay.ScopeBuilder()
    with pytest.raises(RuntimeError, match="follow if_scope"), sb.else_scope():
        pass
    with sb.if_scope(const(True)):
        sb.ret(const(1))
    with pytest.raises(RuntimeError, match="else_scope"):
        sb.get()
    with pytest.raises(RuntimeError, match="else_scope"):
        sb.ret(const(2))
    with pytest.raises(RuntimeError, match="else_scope"), sb.if_scope(const(False)):
        pass


@pytest.mark.parametrize("step", [transform.InferType(), transform.Inline()], ids=["", "inline"])
def test_each_call_of_a_function_draws_its_own_numbers(step):
    noise = relay.GlobalVar("noise")
    draw = Function([], relay.random.draw(relay.random.next_key(), [8])).with_attr("Inline", 1)
    mod = step(tvm.IRModule({noise: draw, "main": Function([], noise() - noise())}))
    assert relay.create_executor(mod=mod).evaluate()().numpy().all()


def test_closures_chosen_at_run_time():
    x, a, b, c = matrix(), matrix("a"), matrix("b"), relay.var("c", "bool")
    scale = relay.exp(x)
    chosen = If(c, Function([a], a + x), Function([b], b * scale))
    run = machine(Function([x, c], chosen(chosen(x)) + scale))
    assert_allclose(run(DATA, True), 3 * DATA + np.exp(DATA), rtol=1e-6)
    assert_allclose(run(DATA, False), DATA * np.exp(DATA) ** 2 + np.exp(DATA), rtol=1e-6)


def test_a_counter_in_a_reference():
    n, cell, bump = integer(), relay.Var("cell"), relay.Var("bump")
    sb = relay.ScopeBuilder()
    sb.let(cell, relay.RefCreate(n))
    doubling = relay.RefWrite(cell, relay.RefRead(cell) * const(2))
    sb.let(bump, Function([], doubling))
    before = sb.let("before", relay.RefRead(cell))
    sb.let("_", bump())
    sb.let("_", If(n > const(3), bump(), relay.Tuple([])))
    sb.ret(relay.Tuple([before, relay.RefRead(cell)]))
    function = Function([n], sb.get())
    for program in (function, transform.DeadCodeElimination()(tvm.IRModule.from_expr(function))):
        run = machine(program)
        assert (run(3), run(5)) == ([3, 6], [5, 20])


def test_a_cycle_through_a_reference_is_freed_by_the_next_run():
    n, m, k, cell = integer(), integer("m"), integer("k"), relay.Var("cell")
    factorial = Function([k], If(is_zero(k), const(1), k * relay.RefRead(cell)(k - const(1))))
    body = Let(relay.Var("_"), relay.RefWrite(cell, factorial), relay.RefRead(cell)(n))
    program = Function([n], Let(cell, relay.RefCreate(Function([m], m)), body))
    vm = VirtualMachine(relay.vm.compile(program), active_device())
    sizes = {
        (vm.run(5).numpy().item(), int(vm._context.words[Context.HEAP_BYTES])) for _ in range(5)
    }
    assert [value for value, _ in sizes] == [120]


def test_shadowed_and_reused_variables():
    x, v = matrix(), relay.Var("v")
    shared = x + const(1.0)
    inner = Function([x], shared * shared)
    run = machine(Function([x], Let(v, inner(-x), Let(v, v + shared, v))))
    assert_array_equal(run(DATA), (1 - DATA) ** 2 + DATA + 1)


def test_generic_functions_have_one_copy():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    pair = relay.Var("pair", relay.TupleType([a, b]))
    swap, x, n = relay.GlobalVar("swap"), matrix(), integer()
    swapped = relay.Tuple([relay.TupleGetItem(pair, 1), relay.TupleGetItem(pair, 0)])
    mod = tvm.IRModule({swap: Function([pair], swapped, type_params=[a, b])})
    mod["main"] = Function([x, n], swap(swap(swap(relay.Tuple([x, n])))))
    assert relay.vm.compile(mod).bytecode.count("@swap.0:") == 1
    first, second = machine(mod)(DATA, 7)
    assert first == 7
    assert_array_equal(second, DATA)


def test_declared_sizes_are_checked_at_run_time():
    x, y = matrix(), matrix("y", (2, 3))
    inlined = Function([x], Function([y], -y)(x))
    n, z = integer(), matrix("z", (2, 3))
    called = recursive(lambda f, n, z: If(is_zero(n), -z, f(n - const(1), z)), n, z)
    called["main"] = Function([x], relay.GlobalVar("f")(const(2), x))
    for run in map(machine, (inlined, called)):
        with pytest.raises(ShapeError, match="3"):
            run(DATA.T)
        assert_array_equal(run(DATA), -DATA)


def test_size_variables_of_a_callee():
    size = te.var("size")
    a, b, x, y = (
        relay.var(name, shape=[n]) for name, n in zip("abxy", (size, size, 3, 3), strict=True)
    )
    call = Function([a, b], relay.concatenate([a, b], 0))(x, y)
    assert call.checked_type == relay.TensorType([6])
    assert_array_equal(machine(Function([x, y], call))(*DATA), DATA.ravel())


def test_long_chains_of_lets_and_of_branches():
    sb, n = relay.ScopeBuilder(), integer()
    value = n
    for _ in range(3000):
        value = sb.let("v", value + const(1))
    sb.ret(value)
    assert machine(Function([n], sb.get()))(5) == 3005
    chain = const(-1)
    for case in range(100):
        chain = If(relay.equal(n, const(case)), const(case * case), chain)
    run = machine(Function([n], chain))
    assert [run(case) for case in (0, 42, 100)] == [0, 1764, -1]


X, N = matrix(), integer()


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (If(N, X, X), ShapeError, "a condition\n  expected: bool"),
        (If(N < -N, X, N), ShapeError, "branches of one type"),
        (X(N), DTypeError, "a function"),
        (relay.RefRead(X), ShapeError, "a reference"),
        (Let(relay.Var("v", INT), X, X), ShapeError, 'the variable "v"'),
        (relay.GlobalVar("nowhere")(X), ModelError, "nowhere"),
        (Function([m := integer("m")], m), UnsupportedError, "only tensors"),
    ],
)
def test_ill_typed_programs(body, error, message):
    with pytest.raises(error, match=message):
        relay.build(Function([X, N], body))


def test_one_expression_in_two_modules():
    x, f = integer(), relay.GlobalVar("f")
    main = Function([x], f(x))
    for dtype in ("float32", "int64"):
        mod = tvm.IRModule({f: Function([y := integer("y")], y.astype(dtype)), "main": main})
        assert transform.InferType()(mod)["main"].body.dtype == dtype


def test_printing():
    n, loop = integer(), relay.Var("loop")
    body = If(n < const(9), loop(n + n), n)
    assert str(Let(loop, Function([n], body), loop(const(1)))).splitlines() == [
        "let %loop = fn (%n: int32) {",
        "  %0 = less(%n, 9);",
        "  if (%0) {",
        "    %1 = add(%n, %n);",
        "    %loop(%1)",
        "  } else {",
        "    %n",
        "  }",
        "};",
        "%loop(1)",
    ]


def test_dead_lets_go_and_common_nodes_stay_in_their_branches():
    x, c, d = matrix(), relay.var("c", "bool"), relay.var("d", "bool")
    first, second = (If(each, relay.squeeze(x, [0]), relay.sum(x, axis=0)) for each in (c, d))
    unused = relay.Var("unused")
    mod = tvm.IRModule.from_expr(Function([x, c, d], Let(unused, relay.exp(x), first + second)))
    passes = [
        transform.DeadCodeElimination(),
        transform.EliminateCommonSubexpr(),
        transform.FuseOps(),
    ]
    mod = transform.Sequential(passes)(mod)
    assert "exp" not in str(mod)
    assert_array_equal(machine(mod)(DATA, False, False), 2 * DATA.sum(0))


def test_an_optimized_module_can_be_built():
    def total(f, n, x):
        return If(is_zero(n), x, relay.tile(f(n - const(1), x), (2, 1)))

    optimized, _ = relay.optimize(recursive(total, integer(), matrix()))
    assert_array_equal(machine(optimized)(2, DATA), np.tile(DATA, (4, 1)))


def test_size_variables_in_the_attributes_of_branches_and_callees():
    size, own, c = te.var("size"), te.var("own"), relay.var("c", "bool")
    a, x, y = relay.var("a", shape=[own]), relay.var("x", shape=[size]), matrix("y", [Any()])
    counted = Function([a], If(c, relay.ones([own], "int32"), relay.ones([own * 2], "int32")))
    body = relay.Tuple([counted(y), If(c, relay.zeros([size], "int32"), const([7]))])
    run = machine(Function([x, y, c], body))
    assert [each.tolist() for each in run(DATA[0], DATA[0, :2], True)] == [[1, 1], [0, 0, 0]]
    assert [each.tolist() for each in run(DATA[0], DATA[0, :2], False)] == [[1] * 4, [7]]


V, G = integer("v"), relay.Var("g", relay.FuncType([], INT))


@pytest.mark.parametrize(
    "body",
    [
        Let(V, V + N, V),
        If(is_zero(N), Let(V, N, V), V),
        Function([V], V + V)(N) + V,
        Let(G, Function([], Function([], G()))(), G()),
    ],
)
def test_variables_outside_their_scope(body):
    with pytest.raises(ModelError, match="outside its scope"):
        relay.build(Function([N], body))


def test_functions_nested_deeper_than_python_s_stack():
    n, sb = integer(), relay.ScopeBuilder()
    f, nested, shadowed = sb.let("f", Function([], n)), n, V
    for _ in range(1100):
        f, nested = sb.let("f", Function([], f())), Function([V], nested)(n)
        shadowed = Let(V, V + n, shadowed)
    sb.ret(relay.Tuple([f(), nested, Let(V, n, shadowed)]))
    assert relay.analysis.free_vars(sb.get()) == [n]
    assert machine(Function([n], sb.get()))(2) == [2, 2, 2202]

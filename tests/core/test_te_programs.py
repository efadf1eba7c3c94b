"""Programs as they are written for TVM: reducers, scans, externs, intrinsics and built modules."""

import shutil

import numpy as np
import pytest
from te_helpers import call

import tvm
from tvm import te, tir
from tvm.contrib import cc
from tvm.error import DTypeError, ScheduleError, ShapeError, UnsupportedError

RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 2, (5, 12)).astype("float32")
COUNTS = RNG.integers(-99, 99, X.shape, "int32")


def run(build, *arrays, symbolic=True):
    """The outputs of `build(*placeholders)`, unscheduled. Equal sizes share a variable."""
    sizes = {n: te.var(f"n{n}") if symbolic else n for array in arrays for n in array.shape}
    inputs = [te.placeholder([sizes[n] for n in x.shape], x.dtype) for x in arrays]
    outputs = build(*inputs)
    outputs = [outputs] if isinstance(outputs, te.Tensor) else outputs
    function = tvm.build(te.create_schedule([y.op for y in outputs]), [*inputs, *outputs], "llvm")
    values = {var: n for n, var in sizes.items()} if symbolic else {}
    shapes = [
        [int(tir.stmt_functor.substitute(tir.convert(int(n) if isinstance(n, int) else n), values))
         for n in y.shape]
        for y in outputs
    ]  # fmt: skip
    return call(function, arrays, *zip(shapes, (y.dtype for y in outputs), strict=True))


def argmax(x):
    def combine(a, b):
        return tir.Select(a[1] >= b[1], a[0], b[0]), tir.Select(a[1] >= b[1], a[1], b[1])

    best = te.comm_reducer(combine, lambda t, u: (tir.const(-1, t), te.min_value(u)), "argmax")
    k = te.reduce_axis((0, x.shape[1]), "k")
    return te.compute((x.shape[0],), lambda i: best((k.var, x[i, k]), axis=k))


def along_rows(rule):
    def build(x):
        k = te.reduce_axis((0, x.shape[1]), name="k")
        return te.compute((x.shape[0],), lambda i: rule(x, i, k))

    return build


def each(rule):
    return lambda x: te.compute(x.shape, lambda i, j: rule(x, i, j))


def ragged_sums(x):
    def total(i):
        k = te.reduce_axis((x[i, 0], x.shape[1]))
        return te.sum(x[i, k], axis=k)

    return te.compute(x.shape[:1], total)


def two_states(x):
    total, last = te.placeholder(x.shape), te.placeholder(x.shape)
    inits = [te.compute((1, x.shape[1]), lambda _, j, v=v: x[0, j] * v) for v in (1, 0)]
    updates = [
        te.compute(x.shape, lambda t, j: total[t - 1, j] + x[t, j]),
        te.compute(x.shape, lambda t, j: last[t - 1, j] + total[t - 1, j]),
    ]
    return te.scan(inits, updates, [total, last], inputs=[x])


def halvings(x):
    def code(ins, outs):
        ib = tir.ir_builder.create()
        source, steps, rest = map(ib.buffer_ptr, [*ins, *outs])
        with ib.for_range(0, x.shape[0], kind="parallel") as i, ib.for_range(0, x.shape[1]) as j:
            value = ib.allocate("int32", (1,), name="value", scope="local")
            value[0], steps[i, j] = source[i * x.shape[1] + j], 0
            with ib.while_loop(tir.all(value[0] != 0, tir.indexmod(value[0], 2) == 0)):
                value[0] = tir.floordiv(value[0], 2)
                steps[i, j] += 1
            with ib.if_scope(value[0] < 0):
                rest[i, j] = -value[0]
            with ib.else_scope():
                rest[i, j] = value[0]
        return ib.get()

    return te.extern([x.shape, x.shape], [x], code, dtype=["int32", "float32"])


@tvm.register_func("tests.scaled")
def _scaled(source, out, factor, how):
    tvm.nd.array(getattr(np, how)(source.numpy(), factor)).copyto(out)


def packed(how):
    def code(ins, outs):
        return tir.call_packed("tests.scaled", ins[0], outs[0], 2.5, how)

    return lambda x: te.extern(x.shape, [x], code)


product = te.comm_reducer(lambda a, b: a * b, lambda t: tir.const(1, dtype=t))
STARTS = abs(COUNTS) % 12
TWOS = np.where(COUNTS, COUNTS & -COUNTS, 1)
PROGRAMS = {
    "argmax": (argmax, X, [X.argmax(1).astype("int32"), X.max(1)]),
    "product": (along_rows(lambda x, i, k: product(x[i, k], axis=k)), X, [X.prod(1)]),
    "where": (along_rows(lambda x, i, k: te.sum(x[i][k], k, where=k <= i)), X, [np.tril(X).sum(1)]),
    "init": (along_rows(lambda x, i, k: te.sum(x[i, k], k, init=x[i, 0])), X, [X.sum(1) + X[:, 0]]),
    "max of two": (each(lambda x, i, j: te.max(x[i, j], 1.0)), X, [np.maximum(X, 1)]),
    "index": (each(lambda x, i, j: x[i, j] + j), COUNTS, [COUNTS + np.arange(12, dtype="int32")]),
    "wide index": (each(lambda x, i, j: j.astype("int64")), X, [np.indices(X.shape)[1]]),
    "flag": (each(lambda x, i, j: tir.if_then_else(x[i, j] > 1, 1, 0)), X, [np.int32(X > 1)]),
    "sparse rows": (ragged_sums, STARTS, [np.int32([r[r[0] :].sum() for r in STARTS])]),
    "pair": (each(lambda x, i, j: (x[i, j] + 2, te.rsqrt(x[i, j]))), X, [X + 2, X**-0.5]),
    "libm": (each(lambda x, i, j: tir.call_extern("float32", "cbrtf", x[i, j])), X, [np.cbrt(X)]),
    "atan2": (each(lambda x, i, j: tir.atan2(x[i, j], -1.0)), X, [np.arctan2(X, -1)]),
    "popcount": (
        each(lambda x, i, j: te.popcount(x[i, j])),
        COUNTS, [np.int32(np.bitwise_count(COUNTS.view("uint32")))],
    ),
    "scan": (two_states, X, [X.cumsum(0), X.cumsum(0).cumsum(0) - X.cumsum(0)]),
    "extern": (halvings, COUNTS, [np.int32(np.log2(TWOS)), np.float32(abs(COUNTS) // TWOS)]),
    "packed": (packed("multiply"), X, [X * 2.5]),
}  # fmt: skip


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, symbolic):
    build, data, expected = PROGRAMS[name]
    for result, wanted in zip(run(build, data, symbolic=symbolic), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-6, strict=True)


def reads_the_present(x):
    state = te.placeholder(x.shape)
    step = te.compute(x.shape, lambda t, j: state[t, j] + 1)
    return te.scan(te.compute((1, x.shape[1]), lambda _, j: x[0, j]), step, state)


def allocates_by_data(x):
    ib = tir.ir_builder.create()
    with ib.for_range(0, 4) as i:
        ib.allocate("float32", [i + 1])


@pytest.mark.parametrize(("build", "error", "message"), [
    (lambda x: te.compute(x.shape, lambda i: x[i, 0]), ShapeError, "a function of 2 indices"),
    (each(lambda x, i, j: x[i]), ShapeError, "2 indices"),
    (each(lambda x, i, j: te.sum(x[i, j], [j])), ScheduleError, "made by reduce_axis"),
    (along_rows(lambda x, i, k: x[i, k]), ScheduleError, "outside a reduction"),
    (along_rows(lambda x, i, k: te.sum(x[i, k], k) + 1), ValueError, "the whole body"),
    (each(lambda x, i, j: x[i, j + 1]), ShapeError, "which reaches n12"),
    (reads_the_present, ScheduleError, "not computed yet"),
    (allocates_by_data, UnsupportedError, "does not follow from shapes"),
    (lambda x: te.extern(x.shape, [x], lambda *_: None), DTypeError, "a statement"),
    (lambda x: te.compute(x.shape, lambda *i: x[i] * te.var("gain")), ScheduleError, "gives gain"),
    (packed("no_such_function"), AttributeError, "no_such_function"),
])  # fmt: skip
def test_a_bad_program_raises(build, error, message):
    with pytest.raises(error, match=message):
        run(build, X)


DOT = """
define i32 @add_dot(ptr %out, ptr %a, ptr %b) {
  %x = load <4 x float>, ptr %a, align 4
  %y = load <4 x float>, ptr %b, align 4
  %terms = fmul <4 x float> %x, %y
  %old = load float, ptr %out
  %new = call float @llvm.vector.reduce.fadd(float %old, <4 x float> %terms)
  store float %new, ptr %out
  ret i32 0
}
"""


def gemv(has_reset=True, strided=True):
    a, b, k = (
        te.placeholder((4,), name="a"),
        te.placeholder((3, 4), name="b"),
        te.reduce_axis((0, 4)),
    )
    c = te.compute((3,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    strides = [te.var("s1"), 1] if strided else None
    binds = {b: tir.decl_buffer(b.shape, b.dtype, "B", offset_factor=1, strides=strides)}

    def code(ins, outs):
        (vector, matrix), (out,), ib = ins, outs, tir.ir_builder.create()
        with ib.for_range(0, 3, kind="unroll") as i:
            row = matrix.access_ptr("r", offset=i * matrix.steps[0])
            total = out.access_ptr("rw", offset=i)
            ib.emit(tir.call_extern("int32", "add_dot", total, vector.access_ptr("r"), row))
        reset = out.vstore(0, tir.const(0, "float32x3"))
        return (reset, ib.get()), reset if has_reset else None, ib.get()

    return te.decl_tensor_intrin(c.op, code, binds=binds)


def tensorized(intrinsic, rows=6, depth=12, rule=lambda a, b: a * b):
    a, b, k = te.placeholder((5, depth)), te.placeholder((rows, depth)), te.reduce_axis((0, depth))
    c = te.compute((5, rows), lambda i, j: te.sum(rule(a[i, k], b[j, k]), axis=k), name="C")
    s = te.create_schedule(c.op)
    i, j = c.op.axis
    s[c].tensorize(s[c].tile(j, k, 3, 4)[2], intrinsic)
    s[c].pragma(i, "import_llvm", DOT)
    return tvm.build(s, [a, b, c])


@pytest.mark.parametrize("depth", [4, 12])
@pytest.mark.parametrize("has_reset", [False, True])
def test_tensorize(has_reset, depth):
    a, b = X[:, :depth], RNG.normal(size=(6, depth)).astype("float32")
    (result,) = call(tensorized(gemv(has_reset), depth=depth), [a, b], ((5, 6), "float32"))
    np.testing.assert_allclose(result, a @ b.T, atol=1e-5)


@pytest.mark.parametrize(("build", "message"), [
    (lambda: tensorized(gemv(), rows=7), "a split is uneven"),
    (lambda: tensorized(gemv(strided=False)), "a stride of B is 12, not 4"),
    (lambda: tensorized(gemv(), rule=lambda a, b: a + b), "it computes"),
    (lambda: tensorized(gemv(), rule=lambda a, b: b * a), "not as a block"),
])  # fmt: skip
def test_an_intrinsic_that_does_not_fit_is_refused(build, message):
    with pytest.raises(ScheduleError, match=rf"test_te_programs.py:\d+: .*{message}"):
        build()


def lowered(name, rule, length=None):
    x, gain = te.placeholder((length or te.size_var("n"),), name="x"), te.var("gain", "float32")
    y = te.compute(x.shape, lambda i: rule(x[i], gain), name="y")
    return tvm.lower(te.create_schedule(y.op), [x, gain, y], name=name)


@pytest.mark.parametrize("form", ["built", "f.tar", "f.so", "f.o"])
def test_a_module_of_several_functions(form, tmp_path):
    if form in ("f.so", "f.o") and not shutil.which("cc"):
        pytest.skip("there is no linker")
    parts = [lowered("scale", lambda x, g: x * g), lowered("shift", lambda x, g: x + g)]
    module, path = tvm.build(parts, target="llvm"), tmp_path / form
    assert "fmul" in module.get_source()
    if form == "f.o":
        module.save(path)
        cc.create_shared(path := tmp_path / "linked.so", [tmp_path / form])
    elif form != "built":
        module.export_library(path)
    module = module if form == "built" else tvm.runtime.load_module(path)
    x, y = tvm.nd.array(X[0]), tvm.nd.empty((12,))
    module(x, -1.5, y)
    np.testing.assert_array_equal(y.numpy(), X[0] * -1.5)
    assert len(module.time_evaluator("shift", tvm.cpu(), repeat=2)(x, 2, y).results) == 2
    np.testing.assert_array_equal(y.numpy(), X[0] + 2)
    with pytest.raises(ShapeError, match=r"argument y of shift\n.*shape \[12\]\n.*\[3\]"):
        module["shift"](x, 2, tvm.nd.empty((3,)))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "uint64"])
def test_a_scalar_argument_has_to_fit_its_type(dtype):
    n, limits = te.var("n", dtype), np.iinfo(dtype)
    y, out = te.compute((1,), lambda _: n), tvm.nd.empty(1, dtype)
    function = tvm.build(te.create_schedule(y.op), [n, y], "llvm")
    for value in (limits.min, limits.max):
        function(value, out)
        assert out.numpy().tolist() == [value]
    for value in (limits.min - 1, limits.max + 1):
        with pytest.raises(DTypeError, match=f"{dtype} cannot hold"):
            function(value, out)


def test_a_pass_over_loops():
    loops = []

    def split_by_eight(loop):
        if loop not in loops:
            return None
        outer, inner = te.var("outer"), te.var("inner")
        body = tir.stmt_functor.substitute(loop.body, {loop.loop_var: outer * 8 + inner})
        body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, body)
        return tir.For(outer, 0, loop.extent.value // 8, tir.ForKind.SERIAL, body)

    @tir.transform.prim_func_pass(opt_level=0)
    def vectorize(f, mod, context):
        tir.stmt_functor.post_order_visit(
            f.body, lambda x: isinstance(x, tir.For) and loops.append(x)
        )
        return f.with_body(tir.stmt_functor.ir_transform(f.body, None, split_by_eight, ["tir.For"]))

    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, vectorize)]}):
        module = tvm.build(lowered("main", lambda x, g: x * g, 24))
    assert "fmul contract <8 x float>" in module.get_source()
    module(tvm.nd.array(X[:2].ravel()), 3, y := tvm.nd.empty((24,)))
    np.testing.assert_array_equal(y.numpy(), X[:2].ravel() * 3)

"""A schedule changes the order of the work, and never the result."""

import contextlib
import itertools
import random
import re
import textwrap

import numpy as np
import pytest
from te_helpers import call

import tvm
from tvm import te
from tvm.error import DTypeError, ScheduleError, ShapeError


def matmul(x, rows, columns):
    k = te.reduce_axis((0, columns), "k")
    scaled = te.compute((rows, columns), lambda i, j: x[i, j] * 2 + 1, "scaled")
    y = te.compute((rows, rows), lambda i, j: te.sum(scaled[i, k] * x[j, k], k), "y")
    return y, lambda x: (x * 2 + 1) @ x.T


def centred(x, rows, columns):
    k = te.reduce_axis((0, columns), "k")
    negated = te.compute((rows, columns), lambda i, j: -x[i, j], "negated")
    peak = te.compute(rows, lambda i: te.max(negated[i, k], k), "peak")
    y = te.compute((rows, columns), lambda i, j: negated[i, j] - peak[i], "y")
    return y, lambda x: -x - (-x).max(1, keepdims=True)


def window(x, rows, columns):
    def border(i, j):
        return te.if_then_else(
            (i >= 1) & (i <= rows) & (j >= 1) & (j <= columns), x[i - 1, j - 1], 0
        )

    def expected(x):
        return np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3)).sum((2, 3))

    padded = te.compute((rows + 2, columns + 2), border, "padded")
    a, b = te.reduce_axis((0, 3), "a"), te.reduce_axis((-1, 2), "b")
    y = te.compute((rows, columns), lambda i, j: te.sum(padded[i + a, j + b + 1], [a, b]), "y")
    return y, expected


def shuffled(x, rows, columns):
    flipped = te.compute((columns, rows), lambda j, i: x[rows - 1 - i, j] + j.astype("int32"), "f")
    shifted = te.compute((columns, rows), lambda j, i: te.if_then_else(j > 0, flipped[j - 1, i], 5))
    y = te.compute((rows, columns), lambda i, j: shifted[j, i] + shifted[j // 2, i], "y")

    def expected(x):
        j = np.arange(x.shape[1])
        moved = np.pad(x[::-1] + j, [(0, 0), (1, 0)], constant_values=5)
        return moved[:, j] + moved[:, j // 2]

    return y, expected


def moments(x, rows, columns):
    """Each total of the reducer depends on the other, as in a product of complex numbers."""
    multiply = te.comm_reducer(
        lambda a, b: (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]),
        lambda first, second: (te.const(1, first), te.const(0, second)),
    )
    k = te.reduce_axis((0, columns), "k")
    real, imaginary = te.compute((rows, columns), lambda i, j: (x[i, j] % 3, x[i, j] % 2 + 1))
    a, b = te.compute(rows, lambda i: multiply((real[i, k], imaginary[i, k]), k))

    def expected(x):
        product = np.prod(x % 3 + 1j * (x % 2 + 1), axis=1)
        return product.real - 2 * product.imag

    return te.compute(rows, lambda i: a[i] - 2 * b[i], "y"), expected


def recurrence(x, rows, columns):
    state = te.placeholder((rows, columns), "int32", "state")
    first = te.compute((1, columns), lambda _, j: x[0, j], "first")
    doubled = te.compute((rows, columns), lambda t, j: state[t - 1, j] * 2, "doubled")
    step = te.compute((rows, columns), lambda t, j: doubled[t, columns - 1 - j] + x[t, j], "step")

    def expected(x):
        return np.stack(list(itertools.accumulate(x, lambda last, row: last[::-1] * 2 + row)))

    return te.scan(first, step, state), expected


def random_step(rng, stage):
    position = rng.randrange(len(stage.loops))
    axis = stage.loops[position]
    step = rng.choice(["split", "split", "nparts", "fuse", "reorder", "reorder"])
    if step in ("split", "nparts"):
        stage.split(axis, **{step.replace("split", "factor"): rng.choice([1, 2, 3, 4, 8])})
    elif step == "fuse":
        stage.fuse(*stage.loops[position : position + 2])
    else:
        stage.reorder(*rng.sample(stage.loops, len(stage.loops)))


def random_fixed_loop(rng, stage):
    axis = rng.choice([*stage.loops, stage.loops[-1]])
    return axis if isinstance(axis.length, int) else stage.split(axis, rng.choice([2, 3, 4]))[1]


def random_cache(rng, schedule):
    stage = rng.choice(schedule.stages)
    outputs, step = list(stage.origin_op.outputs), rng.choice(["read", "write", "rfactor"])
    for _ in range(rng.randrange(3)):
        random_step(rng, stage)
    if step == "read":
        schedule.cache_read(rng.choice(stage.op.input_tensors), "local", outputs)
    elif step == "write":
        schedule.cache_write(outputs, "local")
    else:
        schedule.rfactor(outputs[0], rng.choice(stage.loops), rng.choice([0, -1]))


def random_schedule(rng, output):
    """Steps that a stage refuses are passed over."""
    schedule = te.create_schedule(output)
    for _ in range(rng.randrange(3)):
        with contextlib.suppress(ScheduleError):
            random_cache(rng, schedule)
    for stage in reversed(schedule.stages):
        steps = [lambda s: random_step(rng, s)] * rng.randrange(4)
        steps += rng.sample([
            lambda s: s.vectorize(random_fixed_loop(rng, s)),
            lambda s: s.unroll(random_fixed_loop(rng, s)),
            lambda s: s.parallel(rng.choice(s.loops)),
        ], rng.randrange(4))  # fmt: skip
        readers = [
            s for s in schedule.stages if any(t.op is stage.origin_op for t in s.op.input_tensors)
        ]
        if readers:
            host = rng.choice(readers)
            host = host.attached[0] if host.attached and rng.random() < 0.3 else host
            attach = [lambda s, host=host: s.compute_at(host, rng.choice(host.loops))]
            steps += rng.choice([[], [te.Stage.compute_inline], attach, attach])
        for step in steps:
            with contextlib.suppress(ScheduleError):
                step(stage)
    return schedule


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("program", [matmul, centred, window, shuffled, moments, recurrence])
def test_random_schedules(program, symbolic):
    built = 0
    for seed in range(30):
        rng = random.Random(f"{program.__name__} {symbolic} {seed}")
        shapes = [(rng.randint(1, 9), rng.randint(1, 13)) for _ in range(3 if symbolic else 1)]
        x = te.placeholder((te.var("n"), te.var("m")) if symbolic else shapes[0], "int32")
        y, reference = program(x, *x.shape)
        schedule = random_schedule(rng, y)
        try:
            function = tvm.build(schedule, [x, y])
        except ScheduleError as error:
            assert re.search("is read where|no longer has|of fixed length", str(error)), seed  # noqa: PT017
            continue
        built += 1
        for shape in shapes:
            data = np.random.default_rng(seed).integers(-9, 9, shape, "int32")
            expected = reference(data)
            (result,) = call(function, [data], (expected.shape, "int32"))
            np.testing.assert_array_equal(result, expected, f"seed {seed}")
    assert built >= 10


class Softmax:
    """A small program, with names for its parts."""

    def __init__(self, shape=(6, 10)):
        self.x = te.placeholder(shape, "int32", "x")
        self.y, self.reference = centred(self.x, *shape)
        self.schedule = te.create_schedule(self.y)
        self.negated, self.peak, self.out = self.schedule.stages
        (self.i, self.j), (self.row, self.k) = self.out.loops, self.peak.loops

    def build(self):
        return tvm.build(self.schedule, [self.x, self.y])


@pytest.mark.parametrize(("step", "message"), [
    (lambda p: p.out.split(p.i, 0), "positive factor"),
    (lambda p: p.out.split(p.i), "positive factor"),
    (lambda p: p.out.split(p.i, 2, 2), "positive factor"),
    (lambda p: p.out.split(p.k, 2), "k is not a loop of y"),
    (lambda p: (p.out.split(p.i, 2), p.out.unroll(p.i)), "i is not a loop of y"),
    (lambda p: (p.out.unroll(p.i), p.out.split(p.i, 2)), "already unrolled"),
    (lambda p: p.out.fuse(p.j, p.i), "neighbouring"),
    (lambda p: p.out.compute_inline(), "is an output"),
    (lambda p: p.out.bind(p.i, p.j), "not made by thread_axis"),
    (lambda p: p.schedule.rfactor(p.peak.op, p.row), "needs a reduction loop"),
    (lambda p: p.schedule.rfactor(p.peak.op, p.k, 2), "factor_axis is 2"),
    (lambda p: p.schedule.cache_read(p.x, "local", [p.y]), "y does not read x"),
    (lambda p: p.schedule.cache_write(p.x, "local"), "x is not computed"),
    (lambda p: p.peak.fuse(p.row, p.k), "cannot be fused"),
    (lambda p: p.out.reorder(p.i, p.i), "twice"),
    (lambda p: p.peak.parallel(p.k), "race"),
    (lambda p: p.peak.compute_inline(), "cannot be inlined"),
    (lambda p: p.out.compute_at(p.peak, p.row), "peak does not read y"),
    (lambda p: (p.out.vectorize(p.j), p.out.vectorize(p.i)), "already has a vectorized"),
    (lambda p: p.schedule[p.x], "x is not computed"),
    (lambda p: (p.negated.compute_at(p.out, p.i), p.build()), "negated is read where"),
    (lambda p: (p.negated.compute_at(p.peak, p.row), p.build()), "negated is read where"),
    (lambda p: (p.peak.compute_at(p.out, p.i), p.negated.compute_at(p.out, p.j), p.build()),
     r"test_schedules.py:\d+: negated is read where it is not computed: by peak"),
    (lambda p: tvm.build(p.schedule, [p.y]), "x is read where"),
    (lambda p: tvm.build(p.schedule, [p.x, p.x, p.y]), "twice"),
])  # fmt: skip
def test_an_illegal_step_raises(step, message):
    with pytest.raises(ScheduleError, match=message):
        step(Softmax())


def test_a_symbolic_loop_cannot_be_vectorized():
    p = Softmax((6, te.var()))
    with pytest.raises(ScheduleError, match="split j"):
        p.out.vectorize(p.j)


def _vector_outside_reduction(p):
    p.peak.vectorize(p.row)


def _parallel_under_reduction(p):
    p.peak.reorder(p.k, p.row)
    p.peak.parallel(p.row)


def _rows_together(p):
    p.out.parallel(p.i)
    p.negated.compute_at(p.out, p.i)
    p.peak.compute_at(p.out, p.i)


def _split_after_attaching(p):
    p.peak.compute_at(p.out, p.i)
    p.out.split(p.i, 2)


def _attached_to_a_vector(p):
    p.peak.compute_at(p.out, p.out.fuse(p.i))
    p.out.vectorize(p.i)


def _long_vector(p):
    p.out.vectorize(p.j)
    p.peak.unroll(p.k)


def _for_a_gpu(p):
    partial = p.schedule.rfactor(p.peak.op, p.peak.split(p.k, 16)[1])
    thread, (lane,) = te.thread_axis("threadIdx.x"), p.peak.op.reduce_axis
    p.peak.bind(p.row, te.thread_axis("blockIdx.x"))
    p.peak.bind(lane, thread)
    p.schedule[partial].compute_at(p.peak, lane)
    p.peak.set_store_predicate(thread.var.equal(0))
    assert "for threadIdx.x in thread_binding(0, 16)" in str(tvm.lower(p.schedule, [p.x, p.y]))


def _inlining(p):
    te.schedule.AutoInlineInjective(p.schedule)
    assert [stage.is_inlined for stage in p.schedule.stages] == [True, False, False]


def _prefetching(p):
    p.negated.prefetch(p.x, p.negated.loops[0], 2)
    assert "prefetch" in str(tvm.lower(p.schedule, [p.x, p.y]))


@pytest.mark.parametrize("columns", [10, 9000], ids=["stack", "scratch"])
@pytest.mark.parametrize("steps", [
    _vector_outside_reduction, _parallel_under_reduction, _rows_together, _split_after_attaching,
    _attached_to_a_vector, _long_vector, _for_a_gpu, _inlining, _prefetching,
])  # fmt: skip
def test_a_legal_schedule_builds(steps, columns):
    p = Softmax((37, columns))
    steps(p)
    data = np.random.default_rng(0).integers(-(10**6), 10**6, p.x.shape, "int32")
    np.testing.assert_array_equal(
        call(p.build(), [data], (data.shape, "int32"))[0], p.reference(data)
    )


def test_a_guest_can_be_a_host():
    x = te.placeholder(5, "int32")
    a = te.compute(5, lambda i: x[i] + 1)
    b = te.compute(5, lambda i: a[i] * 2)
    c = te.compute(5, lambda i: b[i] - 3)
    s = te.create_schedule(c)
    s[a].compute_at(s[b], b.axis[0])
    s[b].compute_at(s[c], c.axis[0])
    data = np.arange(5, dtype="int32")
    np.testing.assert_array_equal(call(tvm.build(s, [x, c]), [data], (5, "int32"))[0], data * 2 - 1)


def test_two_stages_may_share_a_reduction_axis():
    x, k = te.placeholder((4, 4), "int32"), te.reduce_axis((0, 4), "k")
    rows = te.compute(4, lambda i: te.sum(x[i, k], k))
    peak = te.compute((), lambda: te.max(rows[k], k))
    s, data = te.create_schedule(peak), np.arange(16, dtype="int32").reshape(4, 4)
    assert call(tvm.build(s, [x, peak]), [data], ((), "int32"))[0] == data.sum(1).max()
    s[rows].compute_at(s[peak], k)
    assert call(tvm.build(s, [x, peak]), [data], ((), "int32"))[0] == data.sum(1).max()


def test_a_guest_computes_only_the_region_that_is_read():
    x = te.placeholder(66, name="x")
    doubled = te.compute(66, lambda i: x[i] * 2, "doubled")
    y = te.compute(64, lambda i: doubled[i] + doubled[i + 2], "y")
    s = te.create_schedule(y.op)
    s[doubled].compute_at(s[y], s[y].split(y.op.axis[0], 8)[0])
    assert "doubled = allocate(float32, 10)" in str(tvm.lower(s, [x, y]))


def test_an_argument_may_be_a_guest_only_if_all_of_it_is_read():
    x, data = te.placeholder(6, "int32"), np.arange(6, dtype="int32")
    doubled = te.compute(6, lambda i: x[i] * 2, "doubled")

    def built(length):
        y = te.compute(length, lambda i: doubled[i] + 1)
        s = te.create_schedule(y.op)
        s[doubled].compute_at(s[y], y.op.axis[0])
        return tvm.build(s, [x, doubled, y])

    np.testing.assert_array_equal(call(built(6), [data], *[(6, "int32")] * 2)[0], data * 2)
    with pytest.raises(ScheduleError, match="all of it must be computed"):
        built(5)


def test_a_reduction_whose_range_depends_on_the_output():
    def prefix(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(x[k], k)

    x, data = te.placeholder(6, "int32"), np.arange(6, dtype="int32")
    y = te.compute(6, prefix)
    s = te.create_schedule(y)
    s[y].split(y.axis[0], 4)
    np.testing.assert_array_equal(
        call(tvm.build(s, [x, y]), [data], (6, "int32"))[0], data.cumsum()
    )
    s[y].reorder(*reversed(s[y].loops))
    with pytest.raises(ScheduleError, match="range of k depends on i"):
        tvm.build(s, [x, y])


def test_a_chain_deeper_than_the_stack():
    y = te.placeholder(4)
    for _ in range(1200):
        y = te.compute(4, lambda i, source=y: source[i] + 1)
    assert len(te.create_schedule(y).stages) == 1200


def test_lowered_loops_print():
    x = te.placeholder(10, name="x")
    y = te.compute(10, lambda i: x[i] + 1, "y")
    s = te.create_schedule(y)
    s[y].parallel(s[y].split(y.axis[0], 4)[0])
    assert str(tvm.lower(s, [x, y])) == textwrap.dedent("""\
        def main(x: float32[10], y: float32[10]):
            for i_outer in parallel(0, 3):
                for i_inner in range(0, 4):
                    if ((i_outer * 4) + i_inner) < 10:
                        y[(i_outer * 4) + i_inner] = x[(i_outer * 4) + i_inner] + 1.0
        """)


def ones(*shape, dtype="float32"):
    return tvm.nd.array(np.ones(shape, dtype))


@pytest.mark.parametrize(("values", "error", "message"), [
    ((ones(3), ones(3)), TypeError, "3 arguments"),
    ((np.ones(3), ones(3), 3), TypeError, "an NDArray"),
    ((ones(3), ones(4), 3), ShapeError, "argument y"),
    ((ones(3), ones(3), 4), ShapeError, "argument n"),
    ((ones(), ones(3), 3), ShapeError, "argument x"),
    ((ones(3), ones(3), -3), ShapeError, "argument n"),
    ((ones(3), ones(3, dtype="int32"), 3), DTypeError, "argument y"),
])  # fmt: skip
def test_a_built_function_checks_its_arguments(values, error, message):
    n = te.var("n")
    x = te.placeholder(n, name="x")
    y = te.compute(n, lambda i: x[i], "y")
    with pytest.raises(error, match=message):
        tvm.build(te.create_schedule(y), [x, y, n])(*values)

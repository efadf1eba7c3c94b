"""Schedules and kernels that a user binds to a GPU's threads, against NumPy."""

import numpy as np
import pytest

import tvm
from tvm import relay, te, tir, topi
from tvm.error import DeviceError, ScheduleError, UnsupportedError

pytestmark = pytest.mark.usefixtures("gpu")


def values(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype("float32")


def bind(stage, **loops):
    """Takes `bx=loop` for blockIdx.x, `ty=loop` for threadIdx.y and `vx=loop` for a vthread."""
    for (level, axis), loop in loops.items():
        tag = {"b": f"blockIdx.{axis}", "t": f"threadIdx.{axis}", "v": "vthread"}[level]
        stage.bind(loop, te.thread_axis(tag))


def spread(stage, axis, threads):
    block, thread = stage.split(axis, threads)
    bind(stage, bx=block, tx=thread)
    return block, thread


def check(schedule, tensors, inputs, expected, targets=("cuda", "llvm")):
    """Gives the module for the GPU."""
    modules = {target: tvm.build(schedule, tensors, target) for target in targets}
    for target, module in modules.items():
        arrays = [*inputs, *(np.full_like(each, 77) for each in expected)]
        arrays = [tvm.nd.array(each, tvm.device(target)) for each in arrays]
        module(*arrays)
        for got, wanted in zip(arrays[len(inputs) :], expected, strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-5, err_msg=target)
    return modules["cuda"]


def source(module):
    return module.imported_modules[0].get_source()


def vector_add(n, threads=64):
    a, b = (te.placeholder((n,), name=name) for name in "ab")
    c = te.compute((n,), lambda i: a[i] + b[i], "c")
    s = te.create_schedule(c.op)
    rest, lanes = s[c].split(c.op.axis[0], 4)
    s[c].vectorize(lanes)
    spread(s[c], rest, threads)
    return s, [a, b, c]


@pytest.mark.parametrize(("n", "length"), [(512, 512), (301, 301), (3, 3), (None, 777), (None, 0)])
def test_vector_add(n, length):
    x = values(length)
    check(*vector_add(n or te.var("n")), [x, 2 * x], [3 * x])


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_counts_of_bits(dtype):
    a = te.placeholder((64,), dtype)
    counts = te.compute(a.shape, lambda i: (tir.popcount(a[i]), tir.clz(a[i])))
    spread((s := te.create_schedule(counts[0].op))[counts[0]], counts[0].op.axis[0], 32)
    x = np.arange(-32, 32).astype(dtype)
    words = x.view(f"u{x.itemsize}").tolist()
    expected = [(n.bit_count(), 8 * x.itemsize - n.bit_length()) for n in words]
    check(s, [a, *counts], [x], np.array(expected, dtype).T.copy())


def test_built_module(gpu, tmp_path):
    s, tensors = vector_add(512)
    module = tvm.build(tvm.lower(s, tensors, "add"), target=tvm.target.cuda())
    assert "__global__" in source(module)
    module.export_library(tmp_path / "add.so")
    x, y = tvm.nd.array(values(512), gpu), tvm.nd.empty((512,), "float32", gpu)
    loaded = tvm.runtime.load_module(tmp_path / "add.so")
    assert loaded.time_evaluator("add", gpu, number=2)(x, x, y).mean > 0
    np.testing.assert_equal(y.numpy(), 2 * values(512))
    with pytest.raises(DeviceError, match="argument b of add is on cpu"):
        module(x, tvm.nd.array(values(512)), y)
    assert "threadIdx.x" in source(tvm.build(s, tensors, "nvidia/geforce-rtx-3070"))


def test_every_index_and_several_kernels():
    a = te.placeholder((5, 7, 9), name="a")
    b = te.compute(a.shape, lambda i, j, k: a[i, j, k] * 2, "b")
    c = te.compute(a.shape, lambda i, j, k: b[4 - i, 6 - j, 8 - k] + 1, "c")
    d = te.compute(a.shape, lambda i, j, k: c[i, j, 8 - k] - b[i, j, k], "d")
    s = te.create_schedule(d.op)
    (bz, tz), (by, ty), (bx, tx) = (s[b].split(axis, 4) for axis in b.op.axis)
    bind(s[b], bx=bx, by=by, bz=bz, tx=tx, ty=ty, tz=tz)
    s[d].parallel(d.op.axis[0])
    x = values(5, 7, 9)
    module = check(s, [a, d], [x], [2 * x[::-1, ::-1] + 1 - 2 * x])
    assert source(module).count("__global__") == 3


ARGMAX = te.comm_reducer(
    lambda x, y: tuple(
        tir.Select((x[1] > y[1]) | ((x[1] == y[1]) & (x[0] < y[0])), x[n], y[n]) for n in (0, 1)
    ),
    lambda index, value: (tir.const(-1, index), te.min_value(value)),
)


@pytest.mark.parametrize(
    ("threads", "rows", "tag"),
    [
        (16, 4, "x"),
        (32, 1, "x"),
        (96, 2, "x"),
        (7, 3, "x"),
        (24, 4, "x"),
        (201, 1, "x"),
        (8, 4, "y"),
    ],
)
def test_row_sums(threads, rows, tag):
    a = te.placeholder((te.var("n"), te.var("m")), name="a")
    k = te.reduce_axis((0, a.shape[1]), "k")
    b = te.compute(a.shape[:1], lambda i: te.sum(a[i, k], k, init=tir.const(5.0)), "b")
    s = te.create_schedule(b.op)
    partial = s.rfactor(b, s[b].split(k, threads)[1])
    block, row = s[b].split(s[b].op.axis[0], rows)
    bind(s[b], bx=block, **{"ty" if tag == "x" else "tx": row})
    s[b].bind(s[b].op.reduce_axis[0], thread := te.thread_axis(f"threadIdx.{tag}"))
    s[partial].compute_at(s[b], s[b].op.reduce_axis[0])
    s[b].set_store_predicate(thread.var.equal(0))
    check(s, [a, b], [x := values(5, 250)], [x.sum(1) + 5])


@pytest.mark.parametrize("threads", [32, 50])
def test_argmax(threads):
    a, k = te.placeholder((3, 170), name="a"), te.reduce_axis((0, 170), "k")
    index, peak = te.compute((3,), lambda i: ARGMAX((k.var, a[i, k]), k), "best")
    s = te.create_schedule(index.op)
    bind(s[index], bx=index.op.axis[0], tx=s[index].split(k, threads)[1])
    x = values(3, 170)
    check(s, [a, index, peak], [x], [np.int32(x.argmax(1)), x.max(1)])


def test_sum_over_a_whole_block_of_unknown_size():
    a = te.placeholder((te.var("n"), 3), name="a")
    i, j = (te.reduce_axis((0, n)) for n in a.shape)
    b = te.compute((), lambda: te.sum(a[i, j], [i, j]), "b")
    s = te.create_schedule(b.op)
    bind(s[b], tx=i, ty=j)
    check(s, [a, b], [x := values(45, 3)], [x.sum()])


def test_rows_of_a_sparse_matrix():
    starts, a = te.placeholder((4,), "int32"), te.placeholder((100,))

    def row(i):
        k = te.reduce_axis((starts[i], starts[i + 1]), "k")
        return te.sum(a[k], k)

    b = te.compute((3,), row)
    s = te.create_schedule(b.op)
    block, rows = s[b].split(b.op.axis[0], 2)
    bind(s[b], bx=block, ty=rows, tx=s[b].split(b.op.reduce_axis[0], 16)[1])
    x = values(100)
    check(
        s,
        [starts, a, b],
        [np.int32([0, 70, 70, 100]), x],
        [np.float32([sum(x[:70]), 0, sum(x[70:])])],
    )


@pytest.mark.parametrize("is_argument", [False, True])
def test_reduction_inside_its_reader(is_argument):
    a, k = te.placeholder((3, 90), name="a"), te.reduce_axis((0, 90), "k")
    peak = te.compute((3,), lambda i: te.max(a[i, k], k), "peak")
    b = te.compute(a.shape, lambda i, j: a[i, j] - peak[i], "b")
    s = te.create_schedule(b.op)
    bind(s[b], bx=b.op.axis[0], tx=s[b].split(b.op.axis[1], 64)[1])
    s[peak].compute_at(s[b], b.op.axis[0])
    bind(s[peak], tx=s[peak].split(k, 32)[1])
    x, count = values(3, 90) * np.float32([[1], [2], [3]]), 1 + is_argument
    check(s, [a, *[b, peak][:count]], [x], [x - x.max(1, keepdims=True), x.max(1)][:count])


@pytest.mark.parametrize("scope", ["shared", "shared.dyn", "local"])
@pytest.mark.parametrize("place", ["block", "thread"])
def test_window_with_a_halo(place, scope):
    n = te.var("n")
    a = te.placeholder((n + 2,), name="a")
    b = te.compute((n,), lambda i: a[i] + a[i + 1] + a[i + 2], "b")
    s = te.create_schedule(b.op)
    cache = s.cache_read(a, scope, [b])
    s[cache].compute_at(s[b], spread(s[b], b.op.axis[0], 32)[place == "thread"])
    bind(s[cache], tx=cache.op.axis[0])
    x = values(72)
    for target in ("cuda", "llvm"):
        given, result = (tvm.nd.array(each, tvm.device(target)) for each in (x, x[2:]))
        tvm.build(s, [b, a], target)(result, given)
        np.testing.assert_equal(result.numpy(), x[:-2] + x[1:-1] + x[2:])


def tiled(s, out, operands, rows, columns, depth):
    """Blocks of 16 x 16 results: 2 x 2 virtual threads, 4 x 4 threads, and 2 x 2 results each."""
    local = s.cache_write(out, "local")
    shared = [s.cache_read(each, "shared", [local]) for each in operands]
    registers = [s.cache_read(each, "local", [local]) for each in shared]
    axes, levels = s[out].op.axis, []
    for axis in (axes[rows], axes[columns]):
        block, rest = s[out].split(axis, 16)
        virtual, rest = s[out].split(rest, nparts=2)
        levels.append((block, virtual, *s[out].split(rest, nparts=4)))
    (by, vy, ty, yi), (bx, vx, tx, xi) = levels
    s[out].reorder(by, bx, vy, vx, ty, tx, yi, xi)
    bind(s[out], by=by, bx=bx, vy=vy, vx=vx, ty=ty, tx=tx)
    s[local].compute_at(s[out], tx)
    *window, summed = s[local].op.reduce_axis
    outer, inner = s[local].split(summed, depth)
    s[local].reorder(outer, *window, inner, *s[local].op.axis)
    s[local].unroll(inner)
    for cache, register in zip(shared, registers, strict=True):
        s[cache].compute_at(s[local], [outer, *window][-1])
        s[register].compute_at(s[local], inner)
        rest, lanes = s[cache].split(s[cache].fuse(*cache.op.axis), 4)
        rest, tx = s[cache].split(rest, 4)
        bind(s[cache], tx=tx, ty=s[cache].split(rest, 4)[1])
        s[cache].vectorize(lanes)
    return shared


@pytest.mark.parametrize(
    ("sizes", "is_fixed"), [((32, 32, 16), True), ((21, 35, 19), True), ((21, 35, 19), False)]
)
def test_matrix_product(sizes, is_fixed):
    n, m, depth = sizes if is_fixed else map(te.var, "nmk")
    a, b = te.placeholder((n, depth), name="a"), te.placeholder((depth, m), name="b")
    k = te.reduce_axis((0, depth), "k")
    c = te.compute((n, m), lambda i, j: te.sum(a[i, k] * b[k, j], k), "c")
    tiled(s := te.create_schedule(c.op), c, [a, b], 0, 1, 8)
    x, y = values(sizes[0], sizes[2]), values(sizes[2], sizes[1])
    text = source(check(s, [a, b, c], [x, y], [x @ y]))
    assert text.count("__syncthreads") == 2
    assert str(tvm.lower(s, [a, b, c])).count("allocate(float32, 128, shared)") == 2


def test_convolution():
    a, w = te.placeholder((4, 4, 8, 32), name="a"), te.placeholder((3, 3, 8, 16), name="w")
    padded = topi.nn.pad(a, (1, 1, 0, 0))
    r, q, c = (te.reduce_axis((0, n)) for n in w.shape[:3])
    b = te.compute(
        (4, 4, 16, 32),
        lambda y, x, f, n: te.sum(padded[y + r, x + q, c, n] * w[r, q, c, f], [r, q, c]),
    )
    s = te.create_schedule(b.op)
    s[padded].compute_inline()
    tiled(s, b, [padded, w], 2, 3, 4)
    bind(s[b], bz=s[b].fuse(*s[b].op.axis[:2]))
    x, weights = values(4, 4, 8, 32), values(3, 3, 8, 16)
    whole = np.pad(x, [(1, 1), (1, 1), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(whole, (3, 3), (0, 1))
    check(s, [a, w, b], [x, weights], [np.einsum("yxcnrq,rqcf->yxfn", windows, weights)])


def transposition(tile):
    a = te.placeholder((300, 290), name="a")
    b = te.compute((290, 300), lambda i, j: a[j, i], "b")
    s = te.create_schedule(b.op)
    cache = s.cache_read(a, "shared", [b])
    by, bx, _, tx = s[b].tile(*b.op.axis, tile, tile)
    bind(s[b], by=by, bx=bx, tx=tx)
    s[cache].compute_at(s[b], bx)
    bind(s[cache], tx=cache.op.axis[1])
    s[cache].storage_align(cache.op.axis[0], 32, 1)
    return s, [a, b]


def test_storage_align():
    assert f"allocate(float32, {32 * 33}, shared)" in str(tvm.lower(*transposition(32)))
    check(*transposition(32), [x := values(300, 290)], [x.T])


def test_running_sum():
    a = te.placeholder((te.var("steps"), te.var("n")), name="a")
    state = te.placeholder(a.shape)
    init = te.compute((1, a.shape[1]), lambda _, i: a[0, i])
    update = te.compute(a.shape, lambda t, i: state[t - 1, i] + a[t, i])
    total = te.scan(init, update, state, [a])
    s = te.create_schedule(total.op)
    for stage in (init, update):
        spread(s[stage], stage.op.axis[1], 32)
    check(s, [a, total], [x := values(6, 70)], [x.cumsum(0)])


def test_recurrence_with_env_threads():
    w, state = te.placeholder((12, 12), name="w"), te.placeholder((4, 12))
    k = te.reduce_axis((0, 12), "k")
    init = te.compute((1, 12), lambda *_: 1.0)
    update = te.compute(state.shape, lambda t, i: te.sum(state[t - 1, k] * w[i, k], k))
    powers = te.scan(init, update, state)
    s = te.create_schedule(powers.op)
    block, x, y = map(te.thread_axis, ("blockIdx.x", "threadIdx.x", "threadIdx.y"))
    s[powers].env_threads([block, y, x])
    local = s.cache_write(update, "local")
    row, weights = s.cache_read(state, "shared", [local]), s.cache_read(w, "local", [local])
    s[weights].compute_at(s[powers], x)
    _, thread = spread(s[update], s[update].op.axis[1], 8)
    s[local].compute_at(s[update], thread)
    s[local].bind(s[local].split(s[local].op.reduce_axis[0], 3)[1], y)
    s[row].compute_at(s[update], thread)
    s[row].bind(row.op.axis[1], x)
    s[update].set_store_predicate(y.equal(0))
    m = values(12, 12)
    check(s, [w, powers], [m], [np.stack([np.linalg.matrix_power(m, n).sum(1) for n in range(4)])])


def extern(write, size=128):
    """`write(ib, x, y, launch)`, where `launch()` starts blocks of 64 and gives the two indices."""
    a = te.placeholder((128,), name="a")

    def body(ins, outs):
        ib = tir.ir_builder.create()

        def launch():
            block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
            ib.scope_attr(block, "thread_extent", 2)
            ib.scope_attr(thread, "thread_extent", 64)
            return block, thread

        write(ib, ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]), launch)
        return ib.get()

    b = te.extern((size,), [a], body)
    return te.create_schedule(b.op), [a, b]


def tree_sums(ib, x, y, launch):
    block, thread = launch()
    sums = ib.allocate("float32", 64, scope="shared")
    sums[thread] = x[block * 64 + thread]
    with ib.for_range(0, 6) as level:
        ib.emit(tir.Call(None, "tir.tvm_storage_sync", tvm.runtime.convert(["shared"])))
        with ib.if_scope(thread < 32 >> level):
            sums[thread] += sums[thread + (32 >> level)]
    ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
    with ib.if_scope(thread == 0):
        y[block] = sums[0]


def mirror_without_barriers(ib, x, y, launch):
    tile, own = (ib.allocate("float32", 64, scope=scope) for scope in ("shared", "local"))
    first = ib.let("first", x[0])
    for origin in (x, y):
        with ib.new_scope():
            block, thread = launch()
            own[0] = origin[block * 64 + thread]
            tile[thread] = first
            y[block * 64 + thread] = tile[63 - thread]
            tile[thread] = own[0]
            y[block * 64 + thread] += tile[63 - thread]


def test_extern_kernels():
    x = values(128)
    check(*extern(tree_sums, 2), [x], [x.reshape(2, 64).sum(1)], ["cuda"])
    check(*extern(mirror_without_barriers), [x], [x + 2 * x[0]], ["cuda"])
    with pytest.raises(UnsupportedError, match="need a GPU"):
        tvm.build(*extern(mirror_without_barriers), "llvm")


@te.hybrid.script
def mirrored_rows(a):
    b = output_tensor(a.shape, a.dtype)  # noqa: F821
    for i in bind("blockIdx.x", a.shape[0]):
        row = allocate((40,), a.dtype)  # noqa: F821
        total = 0.0
        for j in bind("threadIdx.x", 40):
            row[j] = a[i, j]
        for j in bind("threadIdx.x", 40):
            total += row[j]
        for j in bind("threadIdx.x", 40):
            b[i, j] += row[39 - j] + total
    return b


def test_hybrid_script():
    b = mirrored_rows(a := te.placeholder((3, 40)))
    x = values(3, 40)
    module = check(te.create_schedule(b.op), [a, b], [x], [x[:, ::-1] + x.sum(1, keepdims=True)])
    assert "threadIdx.x" in source(module)


def test_generic_schedule():
    a = te.placeholder((3, 300))
    b = topi.sum(topi.nn.relu(a) + topi.max(a, 0, keepdims=True), 1)
    x = values(3, 300)
    check(topi.generic.schedule_reduce([b]), [a, b], [x], [(x.clip(0) + x.max(0)).sum(1)])


def test_schedule_of_a_new_operator(gpu):
    def compute(attrs, inputs, out_type):
        (a,), k = inputs, te.reduce_axis((0, 20))
        return [te.compute(a.shape, lambda i, j: te.sum(a[i, k] * a[k, j], k))]

    def schedule(attrs, outs, target):
        s = te.create_schedule(outs[0].op)
        cache = s.cache_read(outs[0].op.input_tensors[0], "shared", outs)
        bind(s[outs[0]], bx=outs[0].op.axis[0], tz=outs[0].op.axis[1])
        s[cache].compute_at(s[outs[0]], outs[0].op.axis[1])
        bind(s[cache], tz=cache.op.axis[1])
        return s

    relay.op.op.register("test.bound_square")
    (op := relay.op.get("test.bound_square")).add_type_rel("Identity")
    relay.op.op.register_compute(op.name, compute)
    relay.op.op.register_schedule(op.name, schedule)
    a, x = relay.var("a", shape=(20, 20)), values(20, 20)
    library = relay.build(tvm.IRModule.from_expr(relay.Call(op, [-a])), "cuda")
    assert "threadIdx.z" in source(library.get_lib())
    module = tvm.contrib.graph_executor.GraphModule(library["default"](gpu))
    module.run(a=x)
    np.testing.assert_equal(module.get_output(0).numpy(), x @ x)


def total_over(**tags):
    a, k = te.placeholder((100,)), te.reduce_axis((0, 100))
    b = te.compute((), lambda: te.sum(a[k], k))
    s = te.create_schedule(b.op)
    bind(s[b], **dict.fromkeys(tags, k))
    return s, [a, b]


def barrier_for_some(ib, x, y, launch):
    _, thread = launch()
    with ib.if_scope(x[thread] > 0):
        ib.emit(tir.tvm_storage_sync("shared"))


def exchange_among_some(ib, x, y, launch):
    _, thread = launch()
    tile = ib.allocate("float32", 64, scope="shared")
    with ib.if_scope(thread < 50):
        tile[thread] = x[thread]
        y[thread] = tile[49 - thread]


def launch_if_positive(ib, x, y, launch):
    with ib.if_scope(x[0] > 0):
        y[launch()[1]] = 1.0


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda: vector_add(8192, 2048), "a block needs 2048 threads"),
        (lambda: transposition(256), "bytes of shared memory"),
        (lambda: total_over(tz=True), "threadIdx.z has 100 values, and at most 64"),
        (lambda: total_over(bx=True), "blocks cannot share a reduction over blockIdx.x"),
        (lambda: total_over(tw=True), "not 'threadIdx.w'"),
        (lambda: extern(barrier_for_some), "only some threads of the block enter"),
        (lambda: extern(exchange_among_some), "cannot wait for each other"),
        (lambda: extern(launch_if_positive), "a branch that depends on a tensor"),
    ],
)
def test_refusals(program, message):
    with pytest.raises(ScheduleError, match=message):
        tvm.build(*program(), "cuda")

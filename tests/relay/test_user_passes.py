"""The passes that users call, and that a build does not: each keeps a program's results."""

import numpy as np
import pytest
from graph_helpers import assert_close, calls, instance, module, names, outputs, random, weight
from random_programs import Writer, interpret

import tvm
from tvm import relay
from tvm.error import UnsupportedError
from tvm.ir import assert_structural_equal
from tvm.relay import analysis, const, nn, qnn, transform
from tvm.relay.testing import count_ops, run_opt_pass

X, ROWS, S = (relay.var("x", shape=shape) for shape in ((1, 4, 6, 6), (5, 4), ()))
W = weight(4, 4, 3, 3)


def results(expr):
    return outputs(instance(expr), x=random(*analysis.free_vars(expr)[0].shape))


def checked(expr, step):
    new = run_opt_pass(expr, step)
    assert_close(results(new), results(expr))
    return new


def _inlining(mod):
    mod = mod.with_functions(mod.functions | {"helper": mod["helper"].with_attr("Inline", 1)})
    return transform.Inline()(mod)


@pytest.mark.parametrize("step", [
    transform.ToANormalForm(), transform.ToBasicBlockNormalForm(), transform.ToGraphNormalForm(),
    transform.LambdaLift(), transform.DeadCodeElimination(inline_once=True),
    transform.FoldConstant(), _inlining,
], ids=["anf", "blocks", "graph", "lift", "dead", "fold", "inline"])  # fmt: skip
def test_random_programs_keep_their_meaning(step):
    for seed in range(12):
        mod = Writer(seed).module(4)
        mod = transform.RemoveUnusedFunctions(["main", "helper"])(mod)
        with np.errstate(over="ignore"):
            mains = (interpret(relay.GlobalVar("main"), each, {}) for each in (step(mod), mod))
            np.testing.assert_equal(*(main(np.int32(3), np.int32([1, -2, 5])) for main in mains))


def test_the_normal_forms():
    shared = -S
    body = relay.If(const(0.0) > S, shared, shared * shared)
    anf = run_opt_pass(body, transform.ToANormalForm())
    expected = relay.parse("""def @main(%x: float32) {
        let %a = 0f; let %b = greater(%a, %x); let %c = negative(%x);
        let %d = if (%b) { %c } else { let %e = multiply(%c, %c); %e }; %d }""")
    assert_structural_equal(anf, expected["main"].body, map_free_vars=True)
    assert_structural_equal(run_opt_pass(anf, transform.ToGraphNormalForm()), body)
    blocks = run_opt_pass(body, transform.ToBasicBlockNormalForm())
    assert (blocks.value, type(blocks.body)) == (shared, relay.If)
    assert analysis.check_basic_block_normal_form(blocks)
    with pytest.raises(tvm.TVMError, match="share"):
        analysis.check_basic_block_normal_form(body)


def test_a_long_chain_goes_through_the_normal_forms():
    chain = S
    for _ in range(3000):
        chain = -chain
    there = run_opt_pass(chain, transform.ToANormalForm())
    assert_structural_equal(run_opt_pass(there, transform.ToGraphNormalForm()), chain)


def test_lifted_and_inlined_functions():
    mod = relay.parse("""
        def @twice(%y: int32, Inline=1) { %y + %y }
        def @main(%x: int32) {
          let %sum = fn (%n: int32) -> int32 { if (%n < 1) { %x } else { %n + %sum(%n - 1) } };
          %sum(@twice(%x))
        }""")
    mod = transform.Sequential([transform.Inline(), transform.LambdaLift()])(mod)
    assert [name.name_hint for name in mod.get_global_vars()] == ["main", "lifted_name0"]
    assert relay.create_executor("vm", mod).evaluate()(2).numpy() == 12


def test_constants_fold_through_lets_branches_and_composites():
    y = relay.var("y")
    body = relay.Let(y, -const(2.0), relay.If(y < const(0.0), S + relay.fast_exp(y * y), -S))
    folded = run_opt_pass(body, transform.FoldConstant())
    assert folded.args[1].data.numpy() == pytest.approx(np.exp(4))


def _network():
    y = nn.bias_add(nn.conv2d(X, W, padding=1), weight(4))
    y = nn.relu(nn.batch_norm(y, weight(4), weight(4), weight(4), const(np.ones(4)))[0])
    y = nn.conv2d(nn.max_pool2d(y + X, 2), weight(4, 1, 3, 3), groups=4)
    return nn.dense(nn.batch_flatten(relay.concatenate([y, -y], 1)), weight(3, 72))


def test_convert_layout_there_and_back():
    new = checked(_network(), transform.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}))
    kernels = [call.attrs.kernel_layout for call in calls(new) if call.name == "nn.conv2d"]
    changes = [c.attrs.dst_layout for c in calls(new) if c.name == "layout_transform"]
    assert (kernels, changes) == (["HWIO", "HWOI"], ["NHWC", "HWIO", "HWOI", "NCHW"])
    back = checked(new, transform.ConvertLayout({"nn.conv2d": ["NCHW", "OIHW"]}))
    assert {call.attrs.get("layout") for call in calls(back)} == {None, "NCHW"}
    with pytest.raises(UnsupportedError, match="NCHW4c"):
        run_opt_pass(new, transform.ConvertLayout({"nn.conv2d": ["NCHW4c", "default"]}))


@pytest.mark.parametrize("tail", [
    lambda y: nn.max_pool2d_grad(y, X, (3, 3), padding=(1, 1)),
    lambda y: nn.avg_pool2d_grad(y, X, (3, 3), padding=(1, 1)),
    lambda y: relay.image.dilation2d(y, weight(4, 2, 2)),
    lambda y: qnn.dequantize(qnn.quantize(y, const(99.0), const(0), 7), const(1.0), const(0), 7),
], ids=["max-gradient", "average-gradient", "dilation", "unused-axis"])  # fmt: skip
def test_convert_layout_of_rarer_operators(tail):
    layouts = dict.fromkeys(["nn.conv2d", "image.dilation2d"], ("NHWC", "default"))
    checked(tail(nn.conv2d(X, W, padding=1)), transform.ConvertLayout(layouts))


def test_convert_layout_refuses_an_operator_with_two_images():
    body = nn.correlation(X, -X, 1, 1, 1, 1, 1, True, "NCHW")
    with pytest.raises(UnsupportedError, match=r"nn\.correlation"):
        run_opt_pass(body, transform.ConvertLayout({"nn.correlation": ["NHWC"]}))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision(dtype):
    body = nn.softmax(_network() * const(0.01))
    new = run_opt_pass(body, transform.ToMixedPrecision(dtype))
    types = {call.name: call.dtype for call in calls(new) if call.name != "nn.batch_norm"}
    assert [types[name] for name in ("nn.conv2d", "nn.relu", "nn.softmax")] == [
        dtype,
        dtype,
        "float32",
    ]
    np.testing.assert_allclose(results(new), results(body), atol=0.03)


def test_mixed_precision_options():
    body, step = nn.lrn(nn.conv2d(X, W)), transform.ToMixedPrecision()
    assert run_opt_pass(body.args[0], step).dtype == "float16"
    with transform.PassContext(config={"relay.ToMixedPrecision.keep_orig_output_dtype": True}):
        assert run_opt_pass(body.args[0], step).dtype == "float32"
    with pytest.warns(UserWarning, match="nn.lrn"):
        run_opt_pass(body, step)
    with pytest.raises(UnsupportedError, match=r"nn\.lrn"):
        run_opt_pass(body, transform.ToMixedPrecision(missing_op_mode=0))


@pytest.mark.parametrize(("step", "branches", "counts"), [
    (transform.CombineParallelConv2D(2),
     [nn.conv2d(X, weight(n, 4, k, k)) for n, k in ((2, 3), (3, 3), (2, 1))], {"nn.conv2d": 2}),
    (transform.CombineParallelConv2D(), [nn.conv2d(X, W), nn.conv2d(X, W)], {"nn.conv2d": 2}),
    (transform.CombineParallelDense(), [nn.dense(ROWS, weight(2, 4, seed=n)) for n in range(3)],
     {"nn.dense": 0, "nn.batch_matmul": 1}),
    (transform.CombineParallelDense(2, to_batch=False),
     [nn.dense(ROWS, weight(n, 4), n) for n in (2, 3)], {"nn.dense": 1}),
    (transform.CombineParallelDense(2), [nn.dense(ROWS, nn.dense(ROWS, weight(4, 4))),
     nn.dense(ROWS, weight(5, 4))], {"nn.dense": 3}),
    (transform.CombineParallelBatchMatmul(2),
     [nn.batch_matmul(X, weight(1, 4, n, 6)) for n in (2, 3)], {"nn.batch_matmul": 1}),
    (transform.FastMath(), [relay.exp(X), nn.softmax(X, 1)], {"fast_exp": 1, "nn.fast_softmax": 1}),
    (transform.ForwardFoldScaleAxis(),
     [nn.conv2d(nn.relu(X * const(np.reshape([1.0, 2, 3, n], (4, 1, 1)))), W) for n in (4, -4)],
     {"multiply": 1}),
    (transform.ForwardFoldScaleAxis(),
     [nn.conv2d(X * weight(4, 1, 1), W, groups=4, channels=16)], {"multiply": 1}),
    (qnn.transform.CanonicalizeOps(), [qnn.simulated_quantize(X, const(0.3), const(1))],
     {"qnn.simulated_quantize": 0, "clip": 1}),
    (transform.DivToMul(), [X / const(4.0), X / const(0.0)], {"multiply": 1, "divide": 1}),
    (transform.FoldExplicitPadding(), [nn.conv2d(nn.pad(X, [(0, 0)] * 2 + [(1, 2)] * 2), W)],
     {"nn.pad": 0}),
], ids=lambda value: getattr(getattr(value, "info", None), "name", ""))  # fmt: skip
def test_operators_after(step, branches, counts):
    found = count_ops(checked(relay.Tuple(branches), step))
    assert {name: found[name] for name in counts} == counts


def _bytes(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape).astype("int8")


Q = relay.var("q", shape=(1, 4, 6, 6), dtype="int8")
REAL = qnn.dequantize(Q, const(0.05), const(3))
OTHER = qnn.dequantize(const(_bytes(1, 4, 6, 6, seed=1)), const(0.02), const(-5))
FILTER = qnn.dequantize(const(_bytes(4, 4, 3, 3)), const([1e-3, 2e-3, 3e-3, 1e-3]), const(0), 0)
CONV = nn.conv2d(REAL, FILTER, padding=1)


@pytest.mark.parametrize(("real", "wanted"), [
    (nn.relu(nn.bias_add(CONV, weight(4))), "qnn.conv2d"),
    (relay.clip(CONV + weight(4, 1, 1) + OTHER, 0, 6), "qnn.conv2d"),
    (nn.dense(nn.batch_flatten(REAL), qnn.dequantize(const(_bytes(3, 144)), const(1e-3), const(0))),
     "qnn.dense"),
    (nn.relu(REAL + OTHER), "qnn.add"), (REAL * OTHER, "qnn.mul"),
    (REAL - OTHER - REAL, "subtract"),
    (relay.concatenate([REAL, OTHER], 1), "qnn.concatenate"), (relay.sigmoid(REAL), "qnn.sigmoid"),
    (nn.max_pool2d(nn.pad(REAL, [(0, 0)] * 2 + [(1, 1)] * 2), 2), "nn.max_pool2d"),
    (nn.global_avg_pool2d(REAL * const(2.0)), "nn.global_avg_pool2d"),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_fake_quantization_becomes_integers(real, wanted):
    body = qnn.quantize(real, const(0.1), const(-2))
    new = run_opt_pass(body, transform.FakeQuantizationToInteger(hard_fail=True))
    assert wanted in count_ops(new)
    assert all("int" in call.dtype for call in calls(new))
    (got,), (expected,) = (outputs(instance(each, 0), q=_bytes(1, 4, 6, 6)) for each in (new, body))
    assert abs(got.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(("scale", "zero", "step", "build", "reference"), [
    (0.5, 0, 0.01, lambda x: relay.clip(x, -0.4, 0.4), lambda x: np.clip(x, -0.4, 0.4)),
    (0.01, 0, 0.1, lambda x: relay.clip(x, 3, 6), lambda x: np.clip(x, 3, 6)),
    (0.01, 0, 0.1, lambda x: relay.clip(x, 3, 6) * const(2.0), lambda x: np.clip(x, 3, 6) * 2),
    (0.1, 200, 0.5, nn.relu, lambda x: np.maximum(x, 0)),
    (0.1, 200, 0.5, lambda x: nn.pad(x, [(1, 1)] * 4), lambda x: np.pad(x, 1)),
    (100.0, 0, 0.01, lambda x: x + const(0.15), lambda x: x + 0.15),
], ids=["coarse-bounds", "far-bounds", "inner-bounds", "relu", "pad", "coarse-sum"])  # fmt: skip
def test_fake_quantization_of_values_between_the_steps(scale, zero, step, build, reference):
    body = qnn.quantize(build(qnn.dequantize(Q, const(scale), const(zero))), const(step), const(0))
    new, q = run_opt_pass(body, transform.FakeQuantizationToInteger()), _bytes(1, 4, 6, 6) // 8
    expected = np.clip(np.round(reference((q.astype(int) - zero) * scale) / step), -128, 127)
    np.testing.assert_allclose(outputs(instance(new, 0), q=q)[0], expected, atol=1)


def test_fake_quantization_leaves_what_it_cannot_convert():
    body = qnn.quantize(relay.sin(REAL), const(0.1), const(0))
    assert analysis.list_fake_quantized_op_freqs(module(body)) == {"sin": 1}
    assert run_opt_pass(body, transform.FakeQuantizationToInteger()) is body
    with pytest.raises(UnsupportedError, match="sin"):
        run_opt_pass(body, transform.FakeQuantizationToInteger(hard_fail=True))
    trained = run_opt_pass(CONV, transform.FakeQuantizationToInteger(use_qat=True))
    assert names(trained) == "qnn.conv2d qnn.dequantize"
    assert_close(*(outputs(instance(each), q=_bytes(1, 4, 6, 6)) for each in (trained, CONV)))


def test_legalize_asks_each_operator():
    hook = "FTVMLegalize"
    relay.op.get("negative").set_attr(
        hook, lambda _, args, types: args[0] * const(-1, types[-1].dtype)
    )
    assert names(checked(relay.exp(-X), transform.Legalize(hook))) == "multiply exp"
    assert "multiply" in str(relay.optimize(module(-X))[0])
    relay.op.get("negative").reset_attr(hook)

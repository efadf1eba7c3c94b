"""What hand-written programs use around their graphs: visitors, analyses, passes and workloads."""

import json
import re

import numpy as np
import pytest
from graph_helpers import assert_close, instance, module, names, outputs, random, weight

import tvm
from tvm import relay, te
from tvm.contrib import graph_executor, graph_runtime
from tvm.contrib.debugger import debug_executor
from tvm.error import InputError, ModelError, PackageError
from tvm.ir import instrument
from tvm.relay import analysis, nn, testing, transform
from tvm.relay.backend import Executor, Runtime
from tvm.relay.prelude import Cons, Nil

X, W = relay.var("x", shape=(2, 4)), relay.var("w", shape=(3, 4))


def test_nodes_read_as_in_tvm():
    image = relay.var("x", shape=(1, 2, 5, 5))
    main = transform.InferType()(module(nn.conv2d(image, weight(3, 2, 1, 1), 2, channels=3)))[
        "main"
    ]
    call = main.body
    assert isinstance(call.op, tvm.ir.op.Op)
    assert call.op == relay.op.get(call.op.name) == tvm.ir.Op.get("nn.conv2d")
    assert (call.attrs.channels.value, call.attrs.get_int_tuple("strides")) == (3, (2, 2))
    assert [size.value for size in main.ret_type.shape] == [1, 3, 3, 3]
    assert (
        (np.ones(1, "float32") * call.shape[1]).dtype
        == (np.float32(1) / call.shape[1]).dtype
        == "float32"
    )
    assert isinstance(main, relay.function.Function)
    assert not relay.ty.is_dynamic(main.checked_type)


def test_the_types_are_also_in_ty():
    for name in set(relay.ty.__all__) - {"is_dynamic"}:
        assert getattr(relay.ty, name) is getattr(relay, name)


@pytest.mark.parametrize(("make", "shape"), [
    (lambda x, w: nn.conv2d(x, w, channels=6, kernel_size=(3, 1), groups=2), (6, 2, 3, 1)),
    (lambda x, w: nn.conv2d(x, w, channels=6, kernel_size=3, data_layout="NHWC",
                            kernel_layout="HWIO"), (3, 3, 8, 6)),
    (lambda x, w: nn.conv2d_transpose(x, w, channels=6, kernel_size=2, groups=2), (4, 3, 2, 2)),
    (lambda x, w: nn.dense(x, w, units=5), (5, 8)), (lambda x, w: nn.matmul(x, w, 5), (8, 5)),
    (nn.bias_add, (4,)), (nn.prelu, (4,)), (lambda x, w: nn.layer_norm(x, w, w), (8,)),
    (lambda x, w: nn.batch_norm(x, w, w, w, w, axis=2)[0], (7,)),
])  # fmt: skip
def test_a_weight_gets_its_type(make, shape):
    batch = te.size_var("n")
    main = testing.run_infer_type(
        make(relay.var("x", shape=(batch, 4, 7, 8)), relay.var("w")).as_function()
    )
    assert main.params[1].type_annotation == relay.TensorType(shape)
    assert main.ret_type.shape[0] is batch


def test_a_weight_that_nothing_describes_is_named():
    with pytest.raises(ModelError, match='"w" has no type'):
        testing.run_infer_type(nn.dense(X, relay.var("w")))


def test_a_weight_keeps_the_type_that_it_got_while_free():
    body = nn.dense(X, relay.var("w"), 3)
    assert body.shape == (2, 3)
    function = body.as_function()
    assert function.checked_type.arg_types[1] == W.checked_type
    assert testing.run_infer_type(function).params[1].type_annotation == W.checked_type


class SwapAdds(relay.ExprMutator):
    def visit_call(self, call):
        new = super().visit_call(call)
        return relay.subtract(*new.args) if call.op.name == "add" else new


def test_visitors_go_deeper_than_the_stack():
    class Count(relay.ExprVisitor):
        calls = 0

        def visit_call(self, call):
            self.calls += 1
            super().visit_call(call)

    chain = X
    for _ in range(5000):
        chain = chain + chain
    (counter := Count()).visit(SwapAdds().visit(relay.Function([X], -chain)))
    assert counter.calls == 5001
    assert [op.name for op in counter.memo_map if isinstance(op, tvm.ir.Op)] == [
        "negative",
        "subtract",
    ]


def test_a_mutator_keeps_what_it_does_not_change():
    for function in relay.Prelude().mod.functions.values():
        assert relay.ExprMutator().visit(function) is function
    with pytest.raises(NotImplementedError, match="visit_var"):
        relay.ExprFunctor().visit(X)


def test_bind_adds_the_variables_of_its_values():
    y = relay.var("y", shape=(3, 4))
    assert relay.bind(relay.Function([W, X], nn.dense(X, W)), {W: -y}).params == (X, y)


def test_questions_about_a_graph():
    y, a, b = relay.var("y"), relay.TypeVar("a"), relay.TypeVar("b")
    let = relay.Let(y, nn.dense(X, W), nn.dense(y, weight(5, 3)).astype("int8"))
    assert (set(analysis.all_vars(let)), analysis.bound_vars(let)) == ({X, W, y}, [y])
    assert [analysis.well_formed(e) for e in (let, let + y, relay.Let(y, X, let))] == [
        True,
        False,
        False,
    ]
    assert analysis.all_dtypes(let) == {"float32", "int8"}
    assert analysis.get_total_mac_number(testing.run_infer_type(let)) == 2 * 4 * 3 + 2 * 3 * 5
    assert analysis.check_constant(relay.Tuple([weight(1)]))
    features = analysis.detect_feature((z := -X) + z)
    assert {each.name for each in features} == {"fVar", "fCall", "fOp", "fGraph"}
    generic = relay.Function([relay.Var("v", a)], X, b, [a])
    assert (analysis.bound_type_vars(generic), analysis.free_type_vars(generic)) == ([a], [b])
    mod = module(nn.softmax(nn.relu(nn.dense(X, W))))
    assert names(analysis.extract_intermdeiate_expr(mod, 1)["main"].body) == "nn.dense nn.relu"
    assert len(analysis.extract_fused_functions(mod)) == 2
    assert analysis.count_layers(mod["main"], ["nn.dense", "nn.softmax"]) == 2


def test_unmatched_cases():
    anything, empty = relay.PatternWildcard(), relay.PatternConstructor(Nil)

    def cons(rest):
        return relay.PatternConstructor(Cons, [anything, rest])

    def left(*patterns):
        match = relay.Match(X, [relay.Clause(each, X) for each in patterns])
        return analysis.unmatched_cases(match, relay.Prelude().mod)

    assert left(empty, cons(empty)) == [cons(cons(anything))]
    assert left(cons(anything), empty) == []
    assert left(*(relay.PatternTuple(pair) for pair in ((empty, anything), (anything, empty)))) == [
        relay.PatternTuple([cons(anything), cons(anything)])
    ]


def test_passes_from_classes():
    @transform.function_pass(opt_level=1, required=["FoldConstant"])
    class Swap:
        def __init__(self, label):
            self.label = label

        def transform_function(self, function, mod, context):
            return SwapAdds().visit(function)

    @tvm.transform.module_pass(opt_level=3)
    class Drop:
        def transform_module(self, mod, context):
            return tvm.IRModule()

    mod = module(X + -relay.const(1.0))
    mod["kept"] = (X + X).as_function().with_attr("SkipOptimization", True)
    result = transform.Sequential([step := Swap("mine"), Drop()])(mod)
    assert (names(result["main"].body), names(result["kept"].body)) == ("subtract", "add")
    assert isinstance(step, transform.FunctionPass)
    assert (step.label, step.info.name, step.info.opt_level) == ("mine", "Swap", 1)


@pytest.mark.parametrize(("name", "level"), [
    ("SimplifyInference", 0), ("SimplifyExpr", 0), ("FuseOps", 0), ("ToMixedPrecision", 0),
    ("DeadCodeElimination", 1), ("FoldConstant", 2), ("DynamicToStatic", 2), ("FastMath", 4),
    ("EliminateCommonSubexpr", 3), ("FoldScaleAxis", 3), ("CanonicalizeOps", 3),
    ("AlterOpLayout", 3),
])  # fmt: skip
def test_passes_have_tvms_levels(name, level):
    assert getattr(transform, name)().info.opt_level == level


def test_a_build_is_the_same_at_levels_2_and_3():
    mod, params = testing.resnet.get_workload(num_layers=8, image_shape=(3, 8, 8))
    with relay.build_config(opt_level=3):
        third = relay.optimize(mod, "llvm", params)[0]
    tvm.ir.assert_structural_equal(relay.optimize(mod, "llvm", params)[0], third)


def test_instruments(capsys):
    @instrument.pass_instrument
    class Veto:
        events = []

        def enter_pass_ctx(self):
            self.events.append("enter")

        def exit_pass_ctx(self):
            self.events.append("exit")

        def should_run(self, mod, info):
            return info.name == "sequential"

    timer, printer = (
        instrument.PassTimingInstrument(),
        instrument.PassPrintingInstrument([], ["InferType"]),
    )
    steps = transform.Sequential([transform.FoldConstant(), transform.InferType()])
    with transform.PassContext(required_pass=["InferType"], instruments=[Veto(), timer, printer]):
        assert names(steps(module(-relay.const(1)))["main"].body) == "negative"
        assert re.fullmatch(r"sequential: \d+us .*100.00%\)\n\tInferType: .*\n", timer.render())
        assert relay.create_executor().evaluate(-relay.const(1)).numpy() == -1
    assert Veto.events == ["enter", "exit"]
    assert capsys.readouterr().out.startswith("Print IR after: InferType\ndef @main")


@pytest.mark.parametrize(("make", "error", "message"), [
    (lambda: transform.PassContext(config={"relay.typo": 1}), AttributeError, "relay.typo"),
    (lambda: transform.PassContext(disabled_pass="FuseOps"), TypeError, "in a list"),
    (lambda: transform.Sequential([transform.InferType]), TypeError, r"InferType\(\)"),
    (lambda: transform.InferType()(X), TypeError, "from_expr"),
    (lambda: transform.function_pass(lambda *_: None)(module(X)), TypeError, "returns a Function"),
    (lambda: Executor("aot"), NotImplementedError, "aot"),
    (lambda: Runtime("cpp", {"system-lib": True}), NotImplementedError, "system-lib"),
    (lambda: tvm.get_global_func("nothing"), ValueError, "nothing"),
])  # fmt: skip
def test_misuse_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_function_is_registered_once():
    tvm.register_func("test.twice")(abs)
    with pytest.raises(ValueError, match="override"):
        tvm.register_func("test.twice", round)
    tvm.register_func("test.twice", round, override=True)
    assert tvm.get_global_func("test.twice")(2.6) == 3


def test_the_older_way_to_build_save_and_run(tmp_path, capsys):
    x, w, mod = random(2, 4), random(3, 4), module(nn.softmax(nn.dense(X, W)))
    options = {"executor": Executor("graph"), "runtime": Runtime("cpp"), "target_host": "llvm"}
    graph, lib, params = relay.build(mod, "llvm", params={"w": w}, **options)
    kernels = [node["attrs"]["func_name"] for node in json.loads(graph)["nodes"][1:]]
    assert kernels == ["tvmgen_default_fused_nn_dense", "tvmgen_default_fused_nn_softmax"]
    lib.export_library(tmp_path / "m.tar")
    loaded = tvm.runtime.load_module(tmp_path / "m.tar")
    expected = np.exp(x @ w.T) / np.exp(x @ w.T).sum(1, keepdims=True)
    for executor in (graph_runtime, debug_executor):
        model = executor.create(graph, loaded, tvm.cpu())
        model.set_input(**params)
        model.load_params(relay.save_param_dict({**params, "unknown": x}))
        assert_close(outputs(model, x=x), [expected])
    assert "softmax" in capsys.readouterr().out
    with pytest.raises(InputError, match="build again"):
        model.set_input(**relay.build(mod, params={"w": -w}).get_params())
    with pytest.raises(PackageError, match="different models"):
        graph_executor.create(graph, relay.build(mod), tvm.cpu())


def test_weights_that_were_bound_may_be_passed_again():
    params = {"w": tvm.nd.array(random(3, 4))}
    main = relay.build_module.bind_params_by_name(nn.dense(X, -W).as_function(), params)
    mod = transform.FoldConstant()(module(main))
    assert [info.name for info in relay.build(mod, params=params).inputs] == ["x"]
    with pytest.raises(InputError, match="unknown parameter"):
        relay.build(mod, params={"w": random(3, 4, seed=1)})


def test_fusion_stops_at_the_depth_that_the_context_gives():
    with transform.PassContext(config={"relay.FuseOps.max_depth": 2}):
        fused = testing.run_opt_pass(relay.exp(-relay.exp(-X)), transform.FuseOps())
    assert names(fused) == "[negative exp] [negative exp]"


def test_weights_that_stay_inputs_are_loaded_and_shared():
    x, w, lib = random(2, 4), random(3, 4), relay.build(nn.dense(X, W).as_function())
    first, second = (graph_executor.create(lib.graph_json, lib.lib, tvm.cpu()) for _ in range(2))
    first.load_params(saved := relay.save_param_dict({"w": w}))
    second.share_params(first, saved)
    assert np.shares_memory(first.get_input("w").view, second.get_input("w").view)
    second.set_input_zero_copy(x=tvm.nd.array(x))
    second.set_output_zero_copy(0, out := tvm.nd.empty((2, 3)))
    assert_close([*outputs(second), out.numpy()], [x @ w.T] * 2)


# The counts of weights, with those of the norms, are those of torchvision and Keras.
@pytest.mark.parametrize(("network", "options", "count"), [
    (testing.mobilenet, {}, 4_253_864), (testing.squeezenet, {}, 1_248_424),
    (testing.squeezenet, {"version": "1.1"}, 1_235_496), (testing.densenet, {}, 8_062_504),
], ids=lambda value: getattr(value, "__name__", ""))  # fmt: skip
def test_a_workload_has_the_usual_size(network, options, count):
    mod, params = network.get_workload(batch_size=2, **options)
    assert mod["main"].ret_type.shape == (2, 1000)
    assert sum(value.view.size for value in params.values()) == count


@pytest.mark.parametrize(("make", "shape"), [
    (lambda: testing.inception_v3.get_net(1, 7, (3, 299, 299), "float32"), (1, 7)),
    (lambda: testing.vgg.get_net(1, (3, 224, 224), 7, "float32", 16, True), (1, 7)),
    (lambda: testing.resnet.get_net(2, 7, 50, (64, 64, 3), "NHWC"), (2, 7)),
    (lambda: testing.dqn.get_workload(2)[0]["main"], (2, 18)),
    (lambda: testing.dcgan.get_workload(1, ngf=4)[0]["main"], (1, 3, 64, 64)),
])  # fmt: skip
def test_a_network_has_a_type(make, shape):
    assert testing.run_infer_type(make()).ret_type.shape == shape


def test_the_perceptron_computes_what_numpy_does():
    mod, params = testing.mlp.get_workload(2)
    data = y = testing.rand("float32", 2, 1, 28, 28).numpy()
    for n in "123":
        y = np.maximum(y, 0).reshape(2, -1) @ params[f"fc{n}_weight"].numpy().T
    (result,) = outputs(instance(mod["main"], params=params), data=data)
    tvm.testing.assert_allclose(result, np.exp(y) / np.exp(y).sum(1, keepdims=True), rtol=1e-4)
    with pytest.raises(AssertionError, match="shapes differ"):
        tvm.testing.assert_allclose(np.ones((1, 2)), np.ones(2))

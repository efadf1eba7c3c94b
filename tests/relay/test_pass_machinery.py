"""Which passes run, and what they may change."""

from types import SimpleNamespace

import pytest
from graph_helpers import module, names

import tvm
from tvm import relay
from tvm.ir.transform import PassContext, Sequential, module_pass
from tvm.relay import transform
from tvm.relay.transform.base import Rules

X = relay.var("x", shape=(2,))


@pytest.mark.parametrize(("options", "expected"), [
    ({}, "02"), ({"opt_level": 0}, "0"), ({"opt_level": 3}, "023"),
    ({"opt_level": 0, "required_pass": ["3"]}, "03"), ({"disabled_pass": ["0"]}, "2"),
    ({"required_pass": ["3"], "disabled_pass": ["3"]}, "02"),
], ids=str)  # fmt: skip
def test_the_context_chooses_passes(options, expected):
    passes = [module_pass(lambda mod, _: mod, level, str(level)) for level in (0, 2, 3)]
    before, after = [], []
    instrument = SimpleNamespace(
        run_before_pass=lambda _, info: before.append(info.name),
        run_after_pass=lambda _, info: after.append(info.name),
    )
    with PassContext(**options, instruments=[instrument]):
        Sequential([passes[0], Sequential(passes[1:])])(module(X))
    assert [name for name in before if name != "sequential"] == list(expected)
    assert sorted(before) == sorted(after)


def test_contexts_nest_and_unwind_on_error():
    with PassContext(opt_level=1):
        with pytest.raises(KeyError), PassContext(opt_level=3):
            raise KeyError
        assert PassContext.current().opt_level == 1
    assert PassContext.current().opt_level == 2


def test_a_pass_leaves_its_input_alone():
    @module_pass(opt_level=9)
    def overwrite(mod, context):
        mod["main"] = (-X).as_function()
        return mod

    mod = module(relay.exp(X))
    assert (names(overwrite(mod)["main"].body), names(mod["main"].body)) == ("negative", "exp")


def test_a_failing_pass_is_named():
    @transform.function_pass(opt_level=0)
    def broken(function, mod, context):
        raise ValueError("no")

    with pytest.raises(ValueError, match="in pass broken"):
        broken(module(X))


def test_the_dump_shows_passes_that_changed_something(monkeypatch, capsys):
    monkeypatch.setenv("TVM_DUMP_IR", "1")
    Sequential([transform.SimplifyExpr(), transform.FoldConstant()])(module(X + -relay.const(1.0)))
    dump = capsys.readouterr().err
    assert dump.startswith("// FoldConstant")
    assert "add(%x, -1f " in dump


def test_unused_functions_are_removed():
    mod = tvm.IRModule({"main": X.as_function(), "spare": X.as_function()})
    assert transform.RemoveUnusedFunctions()(mod).get_global_vars() == [relay.GlobalVar("main")]


def test_rules_that_enable_each_other_take_linear_work():
    rules, offers = Rules(), []

    @rules.on("exp")
    def spell_out(call, _):
        offers.append(call)
        return relay.log(X) if call.args[0] is X else None

    @rules.on("log")
    def drop(call, _):
        return call.args[0]

    chain = X
    for _ in range(200):
        chain = relay.exp(chain)
    assert rules.apply(chain) is X
    assert len(offers) == 200

"""`tvmc tune`. Kernels take made-up times here, so that the search is the same in every run."""

import shutil
from pathlib import Path

import onnxruntime
import pytest
from driver_models import chain, normal, residual, save

from tvm import relay
from tvm.driver import tvmc
from tvm.driver.tvmc.checker import outputs_of
from tvm.driver.tvmc.comparison import compare
from tvm.driver.tvmc.main import main
from tvm.driver.tvmc.records import read_records
from tvm.relay.backend import kernels as kernel_module
from tvm.relay.backend import selection
from tvm.relay.backend.selection import Selection
from tvm.runtime import load_module
from tvm.runtime.graph_module import GraphModule
from tvm.runtime.profiling import Profile

QUICK = "--repeat 1 --min-repeat-ms 0"
CONVOLUTION = {"w": (24, 16, 3, 3)}, [("y", "Conv", ["x", "w"], {"pads": [1] * 4})]
PRODUCT = {"w": (160, 100)}, [("y", "MatMul", ["x", "w"])]


def assert_every_choice_is_right(model, x, target=None):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    (expected,), (mod, _) = session.run(None, {"x": x}), relay.frontend.from_onnx(model)
    with (default := Selection({})).applied():
        usual = relay.build(mod, target)
    assert usual.steps == relay.build(mod, target).steps
    symbols = set()
    for key, choices in default.choices.items():
        for question, answers in choices.offered.items():
            for answer in answers:
                with (chosen := Selection({key: {question: answer}})).applied():
                    (got,) = outputs_of(relay.build(mod, target), {"x": x})
                assert compare("y", got, expected).agrees, (question, answer)
                symbols.add(chosen.symbols[key])
    assert len(symbols) > 3


@pytest.mark.parametrize(
    ("shape", "sizes", "layer"),
    [
        ((1, 16, 19, 14), (1, 16, 19, 14), CONVOLUTION),
        ((50, 160), (50, 160), PRODUCT),
        (("n", 160), (37, 160), PRODUCT),
    ],
)
def test_every_choice_is_right(shape, sizes, layer):
    assert_every_choice_is_right(chain(shape, *layer), normal(*sizes))


def test_a_gpu_takes_its_plan_from_records(gpu):
    mod, _ = relay.frontend.from_onnx(chain((50, 160), *PRODUCT))
    with (default := Selection({})).applied():
        usual = relay.build(mod)
    ((key, choices),) = default.choices.items()
    with (other := Selection({key: {"plan": choices.offered["plan"][0]}})).applied():
        tuned = relay.build(mod)
    assert other.symbols != default.symbols
    assert compare("y", *(outputs_of(x, {"x": normal(50, 160)})[0] for x in (tuned, usual))).agrees


def run(line):
    assert main(line.split()) == 0


def kernels(path):
    return [step.kernel for step in load_module(path).steps if step.kernel]


@pytest.fixture
def other_time(tmp_path, monkeypatch):
    """Sets the time that any kernel but a default one takes. Those take 1."""
    monkeypatch.chdir(tmp_path)
    save(residual(), "m.onnx")
    run("compile m.onnx -o default.tar")
    usual, times = kernels("default.tar"), [1.0]

    def profile(module, repeat):
        steps = (step for step in module.executable.steps if step.kernel)
        return Profile(tuple((x, 1.0 if x.kernel in usual else times[-1]) for x in steps))

    monkeypatch.setattr(GraphModule, "profile", profile)
    return times.append


def test_tune_resume_and_compile(other_time, run_python, capsys):
    other_time(0.5)
    run(f"tune m.onnx -o r.json --trials 2 {QUICK}")
    assert "After 2 new trials on 2 kernels, the model takes 66.7%" in capsys.readouterr().out
    before = read_records("r.json")
    run(f"tune m.onnx -o r.json --trials 2 {QUICK}")
    for key, record in read_records("r.json").items():
        first, second = record.trials
        assert [first] == before[key].trials
        assert first.answers != second.answers
    # In another process, where hashes and addresses differ.
    script = "import sys; from tvm.driver.tvmc.main import main; sys.exit(main())"
    run_python(script, "compile", "m.onnx", "--tuning-records", "r.json")
    assert len(set(kernels("module.tar")) - set(kernels("default.tar"))) == 2
    run("check m.onnx --tuning-records r.json")
    run("compile m.onnx --tuning-records r.json --target-llvm-num-cores 777")
    assert "Warning: r.json: no record applies" in capsys.readouterr().err


def test_a_gain_that_does_not_repeat_is_dropped(other_time, capsys):
    other_time(0.5)
    run(f"tune m.onnx -o r.json --trials 1 --tasks 1 {QUICK}")
    other_time(1.5)
    run(f"tune m.onnx -o again.json --tuning-records r.json --time-budget 0 {QUICK}")
    assert "After 0 new trials on 2 kernels, the model keeps" in capsys.readouterr().out
    run("compile m.onnx --tuning-records again.json")
    assert kernels("module.tar") == kernels("default.tar")


def test_a_faster_kernel_that_is_wrong_is_rejected(other_time, monkeypatch):
    other_time(0.5)
    model = tvmc.load("m.onnx")
    lower, usual = kernel_module._tensor_expression, selection.active

    def wrong(function, inputs):
        """Spoils the tuned forms of the first kernel."""
        result = lower(function, inputs)
        has_tanh = any(call.name == "tanh" for call in kernel_module.operators(function))
        is_hit = has_tanh and list(usual.get().choices.values())[-1].wanted
        return kernel_module.compute(result.shape, lambda *i: result[i] * 2) if is_hit else result

    monkeypatch.setattr(kernel_module, "_tensor_expression", wrong)
    first, second = read_records(tvmc.tune(model, trials=2, repeat=1, min_repeat_ms=0)).values()
    assert ([trial.ratio for trial in first.trials], first.chosen) == ([None], {})
    assert second.chosen == second.trials[0].answers
    package = tvmc.compile(model)
    assert len(set(kernels(package.package_path)) - set(kernels("default.tar"))) == 1


def test_records_of_version_1_still_apply(other_time):
    target = (
        "--target-llvm-mtriple x86_64-linux-gnu --target-llvm-mcpu x86-64 --target-llvm-num-cores 2"
    )
    shutil.copy(Path(__file__).with_name("records-1.json"), "r.json")
    run(f"compile m.onnx {target} --dump-code tir -o plain.tar")
    run(f"compile m.onnx {target} --dump-code tir -o tuned.tar --tuning-records r.json")
    assert Path("plain.tar.tir").read_text() != Path("tuned.tar.tir").read_text()

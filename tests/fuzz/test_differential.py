"""A quick run of the random graphs and programs, and proof that it would notice a fault."""

import os
import signal
from contextlib import closing

import attrs
import numpy as np
import pytest
from differential import Build, GraphTrial, ProgramTrial, trial
from graph_writer import graph_of

import tvm
from fuzz import Seed, Worker, failure_of, main, shrink
from tvm import relay


@pytest.fixture
def target():
    return "cuda" if tvm.target.Target.resolve(None).is_gpu else "llvm"


@pytest.mark.parametrize("seed", range(1, 49))
def test_random_graph(seed, target):
    trial(seed, target).check()


@pytest.mark.parametrize("seed", range(21))
def test_random_program(seed, target):
    ProgramTrial(seed, 3 + seed // 18, Build(target, seed % 4, is_checked=seed % 3 == 0)).check()


ROWS = np.random.default_rng(0).standard_normal((9, 33)).astype("float32")


def test_a_wrong_answer_shrinks_to_its_operator(monkeypatch):
    graph = graph_of(lambda w, x: w.Transpose(w.Relu(w.Tanh(w.Add(x, w.Exp(x))))), ROWS)
    from_onnx = relay.frontend.from_onnx

    def with_a_fault(model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Erf")
        return from_onnx(model)

    monkeypatch.setattr(relay.frontend, "from_onnx", with_a_fault)
    large = GraphTrial(graph, [Build("llvm", 3), Build("llvm", 0)])
    small, failure = shrink(large, failure_of(large), failure_of)
    assert failure.kind == "WrongAnswer"
    assert [node.proto.op_type for node in small.graph.nodes] == ["Tanh"]
    assert [x.shape for x in small.graph.inputs.values()] == [(2, 2)]


def test_a_small_error_is_wrong_but_the_other_side_of_a_step_is_not():
    smooth = graph_of(lambda w, x: w.MatMul(x, w.Transpose(x)), ROWS)
    (name,) = smooth.outputs
    assert smooth.difference(name, smooth.values[name] + np.float32(1e-4)) is None
    assert "wrong" in smooth.difference(name, smooth.values[name] * np.float32(1.001))
    step = graph_of(lambda w, x: w.Floor(w.Exp(w.Log(x))), np.float32([3, 3.5]))
    for first, second in [(2, 3), (3, 3), (3, 2)]:
        difference = step.difference(*step.outputs, np.float32([first, second]))
        assert (difference is None) == (second == 3)


@attrs.frozen
class Killed:
    def check(self):
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_run_outlives_its_worker():
    with closing(Worker("llvm")) as worker:
        assert worker.check(Killed()).kind == "crash"
        assert worker.check(Seed(1, "llvm")) is None


def test_the_command_reports_its_seeds(capsys):
    assert main(["--seed", "1", "--count", "2"]) == 0
    assert "from seed 1 " in (text := capsys.readouterr().out)
    assert "the last 2 clean" in text

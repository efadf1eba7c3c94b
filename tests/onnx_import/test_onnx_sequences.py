"""Sequences and optionals, against ONNX Runtime."""

import io
import warnings

import numpy as np
import onnx
import pytest
import torch
from graph_helpers import active_device
from onnx import parser
from onnx_models import assert_close, floats, onnxruntime_results
from torch.jit._script import script  # PyTorch 2.16 no longer has the public name.

import tvm
from tvm import onnx_backend, relay
from tvm.error import DTypeError, InputError, ShapeError, UnsupportedError
from tvm.runtime.abi import Context
from tvm.runtime.vm import VirtualMachine

ROWS = [floats(2, 3), floats(0, 3), floats(1, 3), floats(4, 3)]


def model(text):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> g {text}')


def arrays(feed):
    return {k: v if isinstance(v, list | None) else np.asarray(v) for k, v in feed.items()}


def assert_same(actual, expected):
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert actual is None
    else:
        assert_close(actual, expected)


def check(graph, *feeds):
    compiled = onnx_backend.prepare(graph)
    for feed in map(arrays, feeds):
        assert_same(compiled.run(feed), onnxruntime_results(graph, feed))
    return compiled


def executable(graph):
    return relay.vm.compile(relay.frontend.from_onnx(graph)[0])


@pytest.mark.parametrize("spelled_out", [False, True])
def test_every_position(spelled_out):
    source = "SequenceConstruct(a, x, a, x)" if spelled_out else "Identity(s)"
    graph = model(f"""(seq(float[n, 3]) s, float[2, 3] a, float[5, 3] x, int32 i)
        => (at, inserted, erased, popped, n) {{
        t = {source}
        at = SequenceAt(t, i)
        inserted = SequenceInsert(t, x, i)
        erased = SequenceErase(t, i)
        popped = SequenceErase(t)
        n = SequenceLength(erased)
    }}""")
    feed = {"s": ROWS, "a": ROWS[0], "x": floats(5, 3)}
    compiled = check(graph, *(feed | {"i": np.int32(i)} for i in range(-4, 4)))
    for i in (4, -5):
        with pytest.raises(ShapeError, match=rf"(?s)ONNX Sequence.*from -4 to 3.*got: +{i}"):
            compiled.run(feed | {"i": i})


@pytest.mark.parametrize("position", [-1, -3])
def test_positions_from_the_end_need_no_length(position):
    graph = model(f"""(seq(float[n, 3]) s) => (y) <int64 i = {{{position}}}> {{
        t = SequenceErase(s)
        y = SequenceAt(t, i)
    }}""")
    compiled = check(graph, {"s": ROWS})
    assert "length of" not in executable(graph).bytecode
    for short, node in (([], "Erase"), (ROWS[:-position], "At")):
        with pytest.raises(ShapeError, match=f"(?s)Sequence{node}.*a shorter one"):
            compiled.run([short])


@pytest.mark.parametrize("position", [-2, -1, 0, 1, 2])
def test_known_positions_leave_no_sequence(position):
    graph = model(f"""(float[n, 3] a, float[m, 3] b) => (y, n) <int64 i = {{{position}}}> {{
        e = SequenceEmpty()
        one = SequenceInsert(e, a)
        two = SequenceInsert(one, b)
        c = Neg(a)
        three = SequenceInsert(two, c, i)
        s = SequenceErase(three, i)
        d = SequenceAt(three, i)
        t = SequenceInsert(s, d)
        y = ConcatFromSequence<axis=0>(t)
        n = SequenceLength(t)
    }}""")
    check(graph, {"a": ROWS[0], "b": ROWS[3]})
    assert "object" not in executable(graph).bytecode


@pytest.mark.parametrize("size", ["6", "n"])
@pytest.mark.parametrize(
    "arguments", ["<axis=1, keepdims=0>(x)", "<axis=-1>(x)", "<axis=1>(x, two)"]
)
def test_a_split_that_is_read_at_known_positions_fuses(size, arguments):
    graph = model(f"""(float[4, {size}] x) => (y) <int64 two = {{2}}> {{
        s = SplitToSequence{arguments}
        a = SequenceAt(s, two)
        g = Sigmoid(a)
        y = Mul(a, g)
    }}""")
    compiled, built = check(graph, {"x": floats(4, 6)}), executable(graph)
    assert len(built.primitive_ops) == 1
    assert "object" not in built.bytecode
    if size == "n":
        with pytest.raises(ShapeError, match="SequenceAt"):
            compiled.run([floats(4, 2)])


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ("int64", [1, 2, 9], [0, -1]),
        ("int32[3]", [np.int32([1, 0, 4])], [[1, 1, 1]]),
        ("int64[k]", [[5], [2, 0, 3]], [[2, 2], [6, -1], [4, 4]]),
    ],
)
def test_split_by_run_time_sizes(declared, good, bad):
    graph = model(f"(float[n, m] x, {declared} p) => (s) {{ s = SplitToSequence<axis=1>(x, p) }}")
    compiled = check(graph, *({"x": floats(2, 5), "p": np.asarray(parts)} for parts in good))
    for parts in bad:
        with pytest.raises(ShapeError, match="SplitToSequence"):
            compiled.run([floats(2, 5), np.asarray(parts)])


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1)])
def test_concatenation(axis, new_axis):
    graph = model(f"""(seq(float[n, m]) s) => (y)
        {{ y = ConcatFromSequence<axis={axis}, new_axis={new_axis}>(s) }}""")
    alike = [floats(2, 3, seed=seed) for seed in range(3)]
    ragged = alike if new_axis else [row.T.copy() if axis else row for row in ROWS]
    compiled = check(graph, {"s": alike[:1]}, {"s": ragged})
    for wrong, message in (([], "an empty sequence"), ([floats(2, 3), floats(3, 2)], "one shape")):
        with pytest.raises(ShapeError, match=f"(?s)ConcatFromSequence.*{message}"):
            compiled.run([wrong])


@pytest.mark.parametrize("spelled_out", [False, True])
def test_map(spelled_out):
    source = "SequenceConstruct(x, x)" if spelled_out else "Identity(s)"
    graph = model(f"""(seq(float[n, 3]) s, seq(float[n, 3]) u, float[1, 3] x) => (y, z) {{
        t = {source}
        e = Exp(x)
        y, z = SequenceMap(t, x, u) <body = b (float[n, 3] p, float[1, 3] q, float[n, 3] r)
            => (float[n, 3] a, int64[2] c)
            {{ m = Mul(p, e)  k = Add(m, q)  a = Sub(k, r)  c = Shape(r) }}>
    }}""")
    feed = {"s": ROWS[2:], "u": [-row for row in ROWS[2:]], "x": floats(1, 3)}
    compiled = check(graph, feed, *[feed | {"s": [], "u": []}] * (not spelled_out))
    with pytest.raises(ShapeError, match="one length"):
        compiled.run(feed | {"u": ROWS})


APPENDING = """(int64 n, float[2] x) => (s) <int64 zero = {0}, int64 back = {-1}> {
    e = SequenceEmpty()
    s = Loop(n, "", e) <body = b (int64 i, bool c, seq(float[2]) t) => (bool c2, seq(float[2]) t2) {
        c2 = Identity(c)
        later = Greater(i, zero)
        item = If(later) <
            then_branch = p () => (float[2] a) { l = SequenceAt(t, back)  a = Add(l, x) },
            else_branch = q () => (float[2] b) { b = Identity(x) }>
        t2 = SequenceInsert(t, item)
    }>
}"""


def test_a_loop_reads_the_sequence_that_it_started_empty():
    check(model(APPENDING), *({"n": n, "x": floats(2)} for n in (0, 1, 5)))


def test_a_long_sequence_is_returned_from_a_saved_model(tmp_path):
    executable(model(APPENDING)).mod.export_library(tmp_path / "m.tar")
    vm = VirtualMachine(tvm.runtime.load_module(tmp_path / "m.tar"), active_device())
    items = vm.run(5000, np.float32([1, 2]))
    assert [item.numpy()[1] for item in items] == list(range(2, 10002, 2))
    assert vm.run(0, floats(2)) == []
    assert vm._context.words[Context.LIVE] == 1


def test_optionals_through_a_branch():
    graph = model("""(optional(float[n]) o, bool c) => (y, has) {
        has = OptionalHasElement(o)
        use = And(has, c)
        y = If(use) <
            then_branch = t () => (optional(float[n]) a)
                { v = OptionalGetElement(o)  w = Neg(v)  a = Optional(w) },
            else_branch = f () => (optional(float[n]) b) { b = Optional<type = float[n]>() }>
    }""")
    compiled = check(graph, *({"o": o, "c": c} for o in (None, floats(3)) for c in (False, True)))
    assert compiled.run({"c": True}) == (None, False)


def test_an_empty_optional_has_no_element():
    graph = model("(optional(seq(float[n, 3])) o) => (y) { y = OptionalGetElement(o) }")
    compiled = check(graph, {"o": ROWS})
    assert compiled.run([[]]).y == []
    with pytest.raises(ShapeError, match=r"(?s)OptionalGetElement.*an empty optional"):
        compiled.run([None])


def test_tensors_of_any_rank_can_be_moved_but_not_read():
    text = "(seq(float[]) s, int64 i) => (y) {{ y = {}(s, i) }}"
    check(model(text.format("SequenceErase")), {"s": [floats(), floats(2), floats(1, 2)], "i": 1})
    with pytest.raises(UnsupportedError, match=r"SequenceAt.*different ranks"):
        relay.frontend.from_onnx(model(text.format("SequenceAt")))
    ranked = onnx_backend.prepare(model(text.format("SequenceAt")), shape={"s": (-1, 3)})
    assert_close(ranked.run([ROWS, 3]).y, ROWS[3])


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Neg(s)", DTypeError, "ONNX Neg"),
        ("y = SequenceLength(x)", DTypeError, "a sequence"),
        ("y = SequenceInsert(s, i)", DTypeError, "a sequence of float32"),
        ("y = SequenceInsert(s, s)", DTypeError, "a tensor"),
        ("t = SequenceConstruct(x)  y = SequenceAt(t, i)", ShapeError, "from -1 to 0"),
        ("t = SequenceEmpty()  y = ConcatFromSequence<axis=0>(t)", ShapeError, "empty"),
    ],
)
def test_invalid_models(body, error, message):
    graph = model(f"(seq(float[2]) s, float[2] x) => (y) <int64 i = {{1}}> {{ {body} }}")
    with pytest.raises(error, match=message):
        relay.frontend.from_onnx(graph)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (floats(2), InputError, "has to be a list"),
        ([None], InputError, "None in place of a tensor"),
        ([[1, 2], [3]], ShapeError, r'"s"\[1\]'),
        ([[0.5, 1]], DTypeError, "int64"),
    ],
)
def test_wrong_arguments(value, error, message):
    compiled = onnx_backend.prepare(model("(seq(int64[2]) s) => (y) { y = Identity(s) }"))
    with pytest.raises(error, match=message):
        compiled.run([value])


class Recurrence(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.Linear(3, 3)

    def forward(self, x):
        state, states = torch.zeros(3), []
        for row in x.unbind(0):
            state = torch.tanh(self.cell(state) + row)
            states.append(state)
        return torch.stack(states, 1)


class Filter(torch.nn.Module):
    def forward(self, x):
        kept = [x[:1]]
        for part in x.split(2):
            if part.sum() > 0:
                kept.append(part * len(kept))
            else:
                kept.insert(0, -part)
        return torch.cat(kept), kept.pop()


class Halving(torch.nn.Module):
    def forward(self, x):
        steps = [x]
        while steps[-1].abs().max() > 0.1:
            steps.append(steps[-1] / 2)
        steps[0] = steps[-1]
        return steps


@pytest.mark.parametrize("module", [Recurrence, Filter, Halving])
def test_scripted_pytorch_models(module):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            script(module()),
            (torch.ones(4, 3),),
            file := io.BytesIO(),
            input_names=["x"],
            dynamic_axes={"x": {0: "n"}},
            dynamo=False,
        )
    check(onnx.load_from_string(file.getvalue()), *({"x": floats(n, 3)} for n in (1, 4, 9)))

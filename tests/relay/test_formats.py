"""Relay text, IR JSON and .params files: what is written is read back, and bad input is refused."""

import copy
import json
import pickle
import random as seeded
import struct
from pathlib import Path

import numpy as np
import pytest
from graph_helpers import assert_close, instance, module, outputs, random, weight
from random_programs import Writer
from test_operators import ROWS

import tvm
from tvm import relay, te
from tvm.error import DiagnosticError, ModelError, ShapeError, TVMError
from tvm.ir import assert_structural_equal, load_json, save_json
from tvm.relay import nn, transform
from tvm.runtime.dtype import DTYPES

SAMPLES = Path(__file__).parent / "samples"
N, M = te.size_var("n"), te.var("n")
X, V = relay.var("x", shape=(1, 4, 6, 6)), relay.var("v", shape=(3,))


def assert_survives(mod, map_free_vars=False):
    typed = transform.InferType()(mod)
    assert_structural_equal(relay.parse(mod.astext()), typed, map_free_vars)
    assert_structural_equal(relay.parse(typed.astext()), typed, map_free_vars)
    assert_structural_equal(load_json(save_json(mod)), mod, map_free_vars)


@pytest.mark.parametrize("seed", range(12))
def test_random_modules_survive(seed):
    mod = transform.RemoveUnusedFunctions()(Writer(seed).module(4))
    assert_survives(mod)
    if seed % 4 == 0:
        assert_survives(relay.optimize(mod)[0], map_free_vars=True)


def test_every_operator_survives():
    for row in ROWS:
        function, _ = row.build(row.modes[-1])
        assert_structural_equal(relay.parse_expr(function.astext()), function)
        assert_structural_equal(load_json(save_json(function)), function)


def _shared_let():
    let = relay.Let(y := relay.var("y"), -V, y * y)
    return let + relay.If(relay.const(True), let, V)


def _dotted():
    pair = relay.var("t", relay.TupleType([V.checked_type] * 2))
    return relay.TupleGetItem(pair, 0) + relay.var("t.0", shape=(3,))


@pytest.mark.parametrize("make", [
    _shared_let, _dotted,
    lambda: relay.Let(relay.var("y"), (z := -V), z + V),
    lambda: relay.Tuple([relay.Tuple([]), relay.Tuple([V])]),
    lambda: relay.concatenate([relay.var(k, shape=(n,)) for k, n in (("a", M), ("b", N))], 0),
    lambda: nn.max_pool1d(relay.var("x", shape=(1, 2, N)), 3, 2),
    lambda: relay.Tuple([relay.const(1, dtype) for dtype in DTYPES]),
    lambda: relay.Tuple(map(relay.const, [np.nan, -np.nan, -np.inf, -0.0, 1e-45, 1e20, -2**31])),
    lambda: relay.const(2**64 - 1, "uint64"),
    lambda: relay.Function([V], -V).with_attr("a b", ['"*/\n', [1.5, None], {"k": -1}]),
    lambda: relay.qnn.quantize(V, relay.const(0.5), relay.const(1)),
])  # fmt: skip
def test_corners_survive(make):
    assert_survives(module(make()).with_attr("note", "x"))


def test_the_prelude_survives():
    assert_survives(relay.Prelude().mod)


def test_input_names_survive():
    names = ["0", "a b", "input:0", "onnx::Conv_1", "gpu_0/data-0", "", "é", "x", "x"]
    mod = module(relay.Tuple([relay.var(name, "int8") for name in names]))
    assert [param.name_hint for param in relay.parse(mod.astext())["main"].params] == names


@pytest.mark.parametrize("step", [
    lambda x: -x,
    lambda x: relay.Let(y := relay.var("y", "float32"), x, -y),
    lambda x: relay.Let(relay.var("y", "float32"), relay.const(1.0), x),
    lambda x: relay.If(relay.const(True), relay.const(1.0), x),
])  # fmt: skip
def test_depth_has_no_limit(step):
    body = relay.const(1.0)
    for _ in range(1100):
        body = step(body)
    assert_structural_equal(relay.parse_expr(body.astext()), body)
    assert_structural_equal(pickle.loads(pickle.dumps(body)), body)


@pytest.mark.parametrize(("call", "text"), [
    (nn.conv2d(X, X), "nn.conv2d(%x, %x, padding=[0, 0, 0, 0])"),
    (nn.conv2d_transpose(X, X, 2, channels=4, kernel_size=6),
     "nn.conv2d_transpose(%x, %x, channels=4, kernel_size=[6, 6], strides=[2, 2], "
     "padding=[0, 0, 0, 0])"),
    (nn.max_pool2d(X), "nn.max_pool2d(%x, pool_size=[1, 1], padding=[0, 0, 0, 0])"),
    (nn.dense(X, X), "nn.dense(%x, %x, units=None)"),
    (nn.batch_matmul(X, X), "nn.batch_matmul(%x, %x, transpose_b=True)"),
    (nn.leaky_relu(X), "nn.leaky_relu(%x, alpha=0.01f)"),
    (relay.clip(X, 0, 6), "clip(%x, a_min=0f, a_max=6f)"),
    (relay.sum(X, 1, True), "sum(%x, axis=[1], keepdims=True)"),
    (relay.reshape(X, V), "dyn.reshape(%x, %v)"),
], ids=lambda value: value if isinstance(value, str) else "")  # fmt: skip
def test_attributes_print_as_in_tvm(call, text):
    assert str(call).splitlines()[-1] == text


def test_text_as_people_write_it():
    mod = tvm.parser.fromtext("""
        #[version = "0.0.5"]
        type Stack[A] { Push(A, Stack[A]), Empty }
        // The sum of a stack /* and more */
        def @total(%s: Stack[int32]) -> int32 {
          match (%s) { Push(%top, %rest) => %top + @total(%rest), _ => 0, }
        }
        def @main(%n: int32) { /* a /* nested */ comment */
          let %cell = ref(1);
          ref_write(%cell, %n * 2 - -1);
          let %down = fn (%k: int32) -> Stack[int32] {
            if (%k <= 0) { Empty() } else if (%k == 2) { %down(%k-1) } else { Push(%k, %down(%k - 1)) }
          };
          %pair = (@total(%down(%n)), ref_read(%cell));
          %pair.0 + %pair.1 * (3 + 7)
        }""")  # noqa: E501
    assert relay.create_executor("vm", mod).evaluate()(4).numpy() == (4 + 3 + 1) + 9 * 10


def test_forms_that_only_tvm_writes():
    mod = relay.parse("""def @main(%x: Tensor[(2i64, 2, 2), float32], %s: Tensor[(1), int64]) {
        %0 = nn.dropout(%x, rate=0.1f);
        %1 = nn.batch_matmul(%0.0, %x);
        %2 = variance(%1, mean(%1, axis=[0], keepdims=True), axis=[0]);
        dyn.reshape(%2, %s, newshape=[])
    }""")
    x = random(2, 2, 2)
    assert_close(outputs(instance(mod["main"]), x=x, s=[-1]), [(x @ x).var(0).ravel()])


def test_a_given_module_and_table_are_used():
    table = {"relay.Constant": [relay.const([1, 2])]}
    text = "def @main() { @hd(Cons(meta[relay.Constant][0], Nil())) }"
    mod = relay.parse(text, init_module=(prelude := relay.Prelude().mod), init_meta_table=table)
    assert relay.create_executor("vm", mod).evaluate()().numpy().tolist() == [1, 2]
    assert "main" not in prelude


@pytest.mark.parametrize(("text", "message"), [
    ('#[version = ^"0.0.4"]', "the version is 0.0.4"),
    ("def @main(%x: float32) {\n  add(%x, ^%y)\n}", "%y is not defined"),
    ("def @main() {\n\n  ^nn.rulu(1f) }", "no operator or constructor nn.rulu"),
    ("def @main() { ^add(1 ) }", "add takes 2 arguments"),
    ("def @main() { add(1 ^2) }", "expected `,` or `\\)`, but found `2`"),
    ("def @main() { ^nn.softmax(1f, axes=1) }", "no attribute axes"),
    ("def @main() { ^cast(1) }", "needs the attribute dtype"),
    ("def @main() { (let %a = 1; %a) + ^%a }", "%a is not defined"),
    ("def @main() { ^@other() }", "no function @other"),
    ("def @main(%x: ^float33) { %x }", "no type float33"),
    ("def @main(%x: ^Tensor[(-1), int8]) { %x }", "zero or more"),
    ("def @main() { meta^[relay.Constant][0] }", "init_meta_table"),
    ("def @main() { ^300i8 }", "300"),
    ("def @main() { 1 ^", "found the end"),
    ("def @f() { 1 }\n^def @f() { 1 }", "defined twice"),
    ("def @main() { 1 } ^/* ", "never ends"),
    ("def @main(%x: " + "(" * 64 + "^(" + ")" * 65 + ") { 1 }", "at most 64 deep"),
    ("def @main() { 1 }\n^#[metadata]\n{", "in the metadata"),
])  # fmt: skip
def test_an_error_has_a_line_and_a_column(text, message):
    before = text.partition("^")[0].split("\n")
    with pytest.raises(DiagnosticError, match=message) as caught:
        relay.parse(text.replace("^", ""), "f.relay")
    assert str(caught.value).startswith(f"f.relay:{len(before)}:{len(before[-1]) + 1}:")
    assert (caught.value.line, caught.value.column) == (len(before), len(before[-1]) + 1)


def test_a_type_error_has_a_line_and_a_column():
    with pytest.raises(ShapeError, match="line 2, column 3"):
        relay.parse("def @main(%x: Tensor[(2), int8], %y: Tensor[(3), int8]) {\n  add(%x, %y) }")


def sample():
    x, w = relay.var("input.1", shape=(N, 2, 4, 4)), relay.var("w", shape=(3, 2, 1, 1))
    y = nn.bias_add(nn.conv2d(x, w), relay.const(np.float32([1, 2, 3])))
    return module(relay.Let(t := relay.var("t"), relay.sum(y, [2, 3]), t * relay.const(0.5)))


def test_files_of_the_first_version_still_load():
    assert_structural_equal(load_json((SAMPLES / "version-1.json").read_text()), sample())
    mod = relay.parse((SAMPLES / "version-0.0.5.relay").read_text())
    params = tvm.runtime.load_param_dict_from_file(SAMPLES / "version-0.params")
    x, w = random(2, 2, 4, 4), np.arange(6, dtype="float32").reshape(3, 2)
    results = outputs(instance(mod["main"], params=params), **{"input.1": x})
    assert_close(results, [(x.sum((2, 3)) @ w.T + np.float32([16, 32, 48])) / 2])


@pytest.mark.parametrize(("name", "load"), [
    ("version-0.0.5.relay", lambda data: relay.parse(data.decode())),
    ("version-1.json", load_json),
    ("version-0.params", relay.load_param_dict),
])  # fmt: skip
def test_damaged_files_raise_our_errors(name, load):
    data, rng, refused = (SAMPLES / name).read_bytes(), seeded.Random(0), 0
    for _ in range(300):
        start = rng.randrange(len(data))
        other = rng.choice([b"", b"0", b"9", b"-1", b"[", b'"', b"\x7f", b"?", b"f"])
        try:
            load(data[:start] + other + data[start + rng.choice([0, 1, 1, 8, 9999]) :])
        except TVMError:
            refused += 1
    assert refused > 100


def test_newer_and_circular_json_is_refused():
    newer = save_json(V).replace('"tvm_relay_version": "1"', '"tvm_relay_version": "2"')
    with pytest.raises(ModelError, match="version 2"):
        load_json(newer)
    with pytest.raises(ModelError, match="damaged"):
        load_json(
            json.dumps({"root": 1, "nodes": [{"type_key": ""}, {"type_key": "Array", "data": [1]}]})
        )


def test_a_field_of_the_wrong_kind_is_refused():
    document = json.loads(save_json(relay.Function([V], V)))
    fields = document["nodes"][document["root"]]["attrs"]
    fields["ret_type"] = fields["body"]
    with pytest.raises(ModelError, match=r"ret_type of a relay\.Function holds a Var"):
        load_json(json.dumps(document))


def test_json_with_tvms_attribute_classes():
    """Numbers in place and numbers of nodes look alike."""

    def node(key, **fields):
        return {"type_key": key, "attrs": {name: str(value) for name, value in fields.items()}}

    nodes = [
        {"type_key": ""},
        node("relay.Call", op=2, args=3, attrs=7, span=0),
        {"type_key": "Op", "repr_str": "repeat"},
        {"type_key": "Array", "data": [9]},
        node("relay.Var", vid=5, type_annotation=0, span=0),
        node("relay.Id", name_hint=6),
        {"type_key": "runtime.String", "repr_str": "x"},
        node("relay.attrs.RepeatAttrs", repeats=8, axis=8),
        node("IntImm", dtype="int32", value=2),
        node("relay.Call", op=10, args=11, attrs=12, span=0),
        {"type_key": "Op", "repr_str": "nn.softmax"},
        {"type_key": "Array", "data": [4]},
        node("relay.attrs.SoftmaxAttrs", axis=8),
    ]
    expected = relay.repeat(nn.softmax(relay.var("x"), 8), 2, 2)
    assert_structural_equal(load_json(json.dumps({"root": 1, "nodes": nodes})), expected, True)


def test_params_have_tvms_layout():
    header = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 1, 1) + b"b" + struct.pack("<Q", 1)
    record = struct.pack("<QQiiiBBHqq", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 1, 1, 1, 2, 2)
    assert relay.save_param_dict({"b": np.array([True, False])}) == header + record + b"\1\0"


def test_params_of_every_type_survive(tmp_path):
    params = {dtype: np.ones((2, 3), dtype).T for dtype in DTYPES}
    params |= {"é": np.float32(3), "": np.zeros((0, 2), "int8"), "big": np.arange(3, dtype=">i4")}
    tvm.runtime.save_param_dict_to_file(params, tmp_path / "p")
    for name, value in tvm.runtime.load_param_dict_from_file(tmp_path / "p").items():
        assert (value.dtype, value.numpy().tolist()) == (
            params[name].dtype.name,
            params[name].tolist(),
        )


def test_modules_copy_and_pickle():
    mod = module(V + weight(3))
    for other in (copy.deepcopy(mod), pickle.loads(pickle.dumps(mod))):
        assert_structural_equal(other, mod)
        other["extra"] = -V
    assert "extra" not in mod

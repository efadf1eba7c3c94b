"""What lies beyond docs/limits.md is refused, within caps on memory and time."""

import json
from pathlib import Path

import numpy as np
import pytest

import tvm
from tvm import relay


def main(body, shape="2"):
    return f"def @main(%x: Tensor[({shape}), float32]) {{ {body} }}"


def built(text):
    return relay.build(relay.parse(text), "llvm")


def repeat(step, count):
    return "%t = %x; " + f"%t = {step}; " * count + "%t"


def graph(nodes):
    """JSON whose root is its last node."""
    return json.dumps({"root": len(nodes), "nodes": [{"type_key": ""}, *nodes]})


def doubled(count):
    """The type whose size is n, squared again and again."""
    nodes = [{"type_key": "runtime.String", "repr_str": "n"}]
    nodes.append({"type_key": "tir.SizeVar", "attrs": {"name": "1"}})
    nodes += [{"type_key": "tir.Mul", "attrs": {"a": n, "b": n}} for n in range(2, count)]
    nodes.append({"type_key": "Array", "data": [count]})
    fields = {"shape": count + 1, "dtype": "float32"}
    return graph([*nodes, {"type_key": "relay.TensorType", "attrs": fields}])


def lists(count, width):
    return graph([{"type_key": "Array", "data": [n] * width} for n in range(count)])


def patterns(count):
    """Each is a pair of the one before."""
    nodes = [{"type_key": "relay.PatternWildcard", "attrs": {}}]
    for n in range(1, 2 * count, 2):
        nodes.append({"type_key": "Array", "data": [n, n]})
        nodes.append({"type_key": "relay.PatternTuple", "attrs": {"patterns": n + 1}})
    return graph(nodes)


parse, load = relay.parse, tvm.ir.load_json
SUMS = " * ".join(f"(n{i} + 1)" for i in range(60))
BEYOND = {
    "rank": (lambda: relay.var("x", shape=[1] * 65), "at most 64 axes"),
    "rank-in-text": (lambda: parse(main("%x", "1, " * 65)), "at most 64 axes"),
    "rank-of-result": (lambda: parse(main(repeat("expand_dims(%t, axis=0)", 64))), "64 axes"),
    "new-axes": (lambda: parse(main(f"expand_dims(%x, axis=0, num_newaxis={10**12})")), "64"),
    "size": (lambda: relay.var("x", shape=[2**63]), "below 2**63"),
    "bytes": (lambda: built(main(f"tile(%x, reps=[{2**43}])")), "fits in memory"),
    "overflow": (lambda: built(main("-1f * %x", f"{2**32}, {2**32}")), "fits in memory"),
    "split": (lambda: parse(main(f"split(%x, indices_or_sections={2**31})", "?")), "100000"),
    "deep-type": (lambda: parse(main(repeat("(%t,)", 5000))), "64 deep"),
    "wide-type": (lambda: parse(main(repeat("(%t, %t)", 60))), "100000 parts"),
    "deep-text": (lambda: parse(main("%x", "(" * 10**5)), "64 deep"),
    "long-formula": (lambda: parse(main("%x", "n" + " * n + 1" * 20_000)), "too deep"),
    "product-of-sums": (lambda: parse(main("%x", SUMS)), "100000 factors"),
    "variables": (lambda: parse(main("%x", "+".join(map("n{}".format, range(10**5))))), "256"),
    "long-name": (lambda: parse(main("%x" + ".a" * 10**6)), "not defined"),
    "long-target": (lambda: tvm.target.Target(f"llvm{' ' * 10**6}{'-' * 10**6}!"), "not supported"),
    "power": (lambda: load(doubled(60)), "100000 factors"),
    "deep-lists": (lambda: load(lists(5000, 1)), "64 deep"),
    "wide-lists": (lambda: load(lists(60, 2)), "1048576 items"),
    "wide-pattern": (lambda: load(patterns(60)), "1048576 items"),
    "deep-json": (lambda: load("[" * 10**6), "too deep"),
}


def refusals():
    from reader_fuzz import capped

    found = {}
    for name, (attempt, _) in BEYOND.items():
        try:
            with capped():
                attempt()
            found[name] = "accepted"
        except tvm.TVMError as error:
            found[name] = str(error)
    return found


@pytest.fixture(scope="module")
def messages(run_python):
    script = "import json, test_stated_limits as t; print(json.dumps(t.refusals()))"
    return json.loads(run_python(script, PYTHONPATH=str(Path(__file__).parent)))


@pytest.mark.parametrize("name", BEYOND)
def test_beyond_a_limit(messages, name):
    assert BEYOND[name][1] in messages[name]


def test_the_highest_rank_runs():
    x = np.arange(6, dtype="float32").reshape(2, *[1] * 62, 3)
    lib = built(main("transpose(%x + 1f, axes=None)", ", ".join(map(str, x.shape))))
    np.testing.assert_array_equal(lib["default"](tvm.cpu()).call(x)[0], (x + 1).T, strict=True)


def test_the_deepest_type_runs():
    lib = built(main(repeat("(%t,)", 62)))  # The tensor and the function are levels too.
    assert lib["default"](tvm.cpu()).call(np.float32([1, 2]))[0].tolist() == [1, 2]

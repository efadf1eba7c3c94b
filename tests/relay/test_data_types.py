"""Algebraic data types and the prelude, against the same computations in Python."""

from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from graph_helpers import active_device

import tvm
from tvm import relay
from tvm.error import DTypeError, InputError, ShapeError, UnsupportedError
from tvm.relay import (
    Clause,
    Function,
    Match,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    const,
)
from tvm.relay.prelude import Prelude, lambda_
from tvm.runtime.container import ADT
from tvm.runtime.vm import VirtualMachine

P = Prelude()
NUMBERS = [3, 1, 4, 1, 5]


def listed(values):
    return reduce(lambda rest, x: P.cons(x, rest), reversed(list(values)), P.nil())


def plain(value):
    """Lists as lists, tuples as tuples and tensors as numbers."""
    if not isinstance(value, ADT):
        return value.numpy().tolist()
    if getattr(value, "constructor", None) not in (P.cons, P.nil):
        return tuple(map(plain, value))
    items = []
    while value.constructor is P.cons:
        items, value = [*items, plain(value[0])], value[1]
    return items


def evaluate(expr, mod=P.mod):
    return plain(relay.create_executor("debug", mod).evaluate(expr))


XS = listed(map(const, NUMBERS))
TREE = P.rose(const(1), listed([P.rose(const(2), P.nil()), P.rose(const(3), P.nil())]))


def doubled():
    return lambda_(lambda x: x + x)


def running():
    return lambda_(lambda total, x: relay.Tuple([total + x, total]))


def countdown():
    return lambda_(
        lambda n: relay.If(n > const(0), P.some(relay.Tuple([n - const(1), n])), P.none())
    )


CASES = {
    "hd": (P.hd(XS), 3),
    "tl": (P.tl(XS), NUMBERS[1:]),
    "nth": (P.nth(XS, const(2)), 4),
    "update": (P.update(XS, const(1), const(9)), [3, 9, 4, 1, 5]),
    "length": (relay.Tuple([P.length(XS), P.length(P.nil())]), (5, 0)),
    "sum": (P.sum(XS), 14),
    "map": (
        P.map(lambda_(lambda x: x.astype("float32") / const(2.0)), XS),
        [x / 2 for x in NUMBERS],
    ),
    "map_generic": (P.map(P.id, XS), NUMBERS),
    "map_constructor": (P.map(P.some, XS), [(x,) for x in NUMBERS]),
    "foldl": (P.foldl(lambda_(lambda a, x: a * const(10) + x), const(0), XS), 31415),
    "foldr": (P.foldr(lambda_(lambda x, a: a * const(10) + x), const(0), XS), 51413),
    "foldr1": (P.foldr1(lambda_(lambda a, b: a - b), XS), 3 - (1 - (4 - (1 - 5)))),
    "concat": (P.concat(XS, P.rev(XS)), NUMBERS + NUMBERS[::-1]),
    "filter": (P.filter(lambda_(lambda x: x > const(1)), XS), [3, 4, 5]),
    "zip": (P.zip(XS, P.tl(XS)), list(pairwise(NUMBERS))),
    "map_accumr": (P.map_accumr(running(), const(0), XS), (14, [11, 10, 6, 5, 0])),
    "map_accuml": (P.map_accuml(running(), const(0), XS), (14, [9, 8, 4, 3, 0])),
    "unfoldr": (P.unfoldr(countdown(), const(3)), [3, 2, 1]),
    "unfoldl": (P.unfoldl(countdown(), const(3)), [1, 2, 3]),
    "compose": (P.compose(doubled(), lambda_(lambda x: x + const(1)))(const(4)), 10),
    "flip": (P.flip(lambda_(lambda a, b: a - b))(const(1), const(5)), 4),
    "iterate": (P.iterate(doubled(), const(10))(const(1)), 1024),
    "tmap": (P.tmap(doubled(), TREE), (2, [(4, []), (6, [])])),
    "size": (P.size(TREE), 3),
}


@pytest.mark.parametrize(("expr", "expected"), CASES.values(), ids=list(CASES))
def test_prelude(expr, expected):
    assert evaluate(expr) == expected


def test_a_long_list_is_built_returned_and_freed():
    n = relay.var("n", "int32")
    call = relay.create_executor("vm", P.mod).evaluate(Function([n], P.unfoldr(countdown(), n)))
    value, length = call(50_000), 0
    while value.tag == P.cons.tag:
        value, length = value[1], length + 1
    assert length == 50_000


def test_lists_of_tensors_of_different_sizes_come_in_and_go_out():
    xs = relay.Var("xs", P.l(relay.TensorType([relay.Any()])))
    mod = Prelude().mod
    mod["main"] = Function([xs], P.map(lambda_(lambda x: relay.concatenate([x, -x], 0)), xs))
    executable = relay.vm.compile(mod)
    vm, empty = VirtualMachine(executable, active_device()), ADT(P.nil.tag, [])
    a, b = np.float32([1, 2]), np.float32([])
    result = vm.run(ADT(P.cons.tag, [a, ADT(P.cons.tag, [b, empty])]))
    assert [plain(result[0]), plain(result[1][0]), len(result[1][1])] == [[1, 2, -1, -2], [], 0]
    for wrong in (
        ADT(P.cons.tag, [a[None], empty]),
        ADT(P.cons.tag, [a]),
        ADT(7, []),
        ADT(0, [empty, a]),
    ):
        with pytest.raises(ShapeError):
            vm.run(wrong)
    with pytest.raises(InputError, match="has to be an ADT"):
        vm.run(a)
    assert vm.run(empty).tag == P.nil.tag
    with pytest.raises(UnsupportedError, match="VirtualMachine"):
        executable.mod["default"](active_device())


def test_nested_patterns_take_the_first_that_fits():
    a, b, c = map(relay.Var, "abc")
    two = PatternConstructor(
        P.cons, [PatternVar(a), PatternConstructor(P.cons, [PatternVar(b), PatternWildcard()])]
    )
    clauses = [
        Clause(PatternTuple([two, PatternWildcard()]), a * b),
        Clause(PatternTuple([PatternWildcard(), PatternConstructor(P.some, [PatternVar(c)])]), c),
        Clause(PatternWildcard(), const(-1)),
    ]
    pairs = [(XS, P.some(const(8))), (listed([const(2)]), P.some(const(8))), (P.nil(), P.none())]
    matches = [Match(relay.Tuple(pair), clauses) for pair in pairs[:2]]
    assert evaluate(relay.Tuple(matches)) == (3, 8)
    pair = relay.Var("pair", matches[0].data.checked_type)
    assert evaluate(relay.Let(pair, relay.Tuple(pairs[2]), Match(pair, clauses))) == -1


def test_a_data_type_of_the_user_s():
    nat = relay.GlobalTypeVar("Nat")
    zero, after = relay.Constructor("Zero", [], nat), relay.Constructor("After", [nat()], nat)
    mod, count = tvm.IRModule(), relay.GlobalVar("count")
    mod[nat] = relay.TypeData(nat, [], [zero, after])
    n, less = relay.Var("n", nat()), relay.Var("less")
    more = Clause(PatternConstructor(after, [PatternVar(less)]), count(less) + const(1))
    mod[count] = Function([n], Match(n, [more, Clause(PatternConstructor(zero), const(0))]))
    assert evaluate(count(after(after(zero()))), mod) == 2
    assert mod.get_type("Nat") == (nat, zero, after)
    assert "type Nat {\n  Zero,\n  After(Nat[]),\n}" in str(mod)
    assert "After(%less) => {" in str(mod)


def test_no_clause_matches():
    with pytest.raises(ShapeError, match="some clause matches"):
        evaluate(P.hd(P.tl(listed([const(1)]))))


def test_ill_typed_data():
    with pytest.raises(ShapeError, match="arguments"):
        evaluate(P.cons(const(1.0), XS))
    with pytest.raises(ShapeError, match="a pattern"):
        evaluate(Match(XS, [Clause(PatternConstructor(P.none), const(0))]))
    with pytest.raises(DTypeError, match="2 fields"):
        evaluate(Match(XS, [Clause(PatternConstructor(P.cons, [PatternWildcard()]), const(0))]))


def test_a_function_cannot_be_returned():
    with pytest.raises(UnsupportedError, match="function cannot leave"):
        evaluate(P.some(Function([x := relay.var("x", "int32")], x)))

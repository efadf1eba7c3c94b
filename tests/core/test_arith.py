"""The algebra of indices, against Python's integers."""

import math
import operator
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tvm import te
from tvm.error import ShapeError
from tvm.ir import arith, scalar
from tvm.ir.guards import collect_guards, require
from tvm.ir.scalar import Apply, Const, Var, const, maximum, minimum, select
from tvm.runtime.abi import ERROR_SIZES

N, M = te.var("n"), te.var("m")
FREE = Var("free")
A, B, C = Var("a", extent=4), Var("b", extent=6), Var("c", extent=N)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if a * b >= 0 else -1)


PYTHON = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "lt", "le", "eq", "ne", "xor")},
    **{"floordiv": operator.floordiv, "floormod": operator.mod, "min": min, "max": max},
    **{"and": operator.and_, "or": operator.or_, "div": truncated},
    "mod": lambda a, b: a - truncated(a, b) * b,
    "select": lambda test, a, b: a if test else b,
}


def value(expr, point):
    match expr:
        case Apply(op, args):
            return PYTHON[op](*(value(arg, point) for arg in args))
        case Var():
            return point[expr]
    return int(expr)


def random_point(rng):
    n = rng.choice([1, 1, 2, 3, 4, 7, 24])
    sizes = {N: n, M: rng.choice([0, 1, 2, 3, 8, 13]), FREE: rng.randint(-30, 30)}
    return sizes | {A: rng.randrange(4), B: rng.randrange(6), C: rng.randrange(n)}


def random_index(rng, depth):
    if depth == 0:
        return rng.choice([N, M, FREE, A, A, B, B, C, const(rng.randint(-9, 12))])
    a, b = random_index(rng, depth - 1), random_index(rng, rng.randrange(depth))
    divisor = rng.choice([2, 3, 4, 4, 6, 8, 12, 24, -2, -3, N, M, N * 2, N + 1, N * M, A + 1])
    return rng.choice([
        lambda: a + b, lambda: a - b, lambda: a * b, lambda: a * divisor + b,
        lambda: a * divisor + b, lambda: a // divisor, lambda: a // divisor, lambda: a % divisor,
        lambda: a % divisor, lambda: a / divisor, lambda: scalar.binary("mod", a, divisor),
        lambda: minimum(a, b), lambda: maximum(a, b), lambda: select(a < b, b, divisor),
        lambda: a // divisor * divisor + a % divisor + b,
    ])()  # fmt: skip


def defined_values(expr, points):
    """The algebra takes a divisor to be non-zero, so other points say nothing."""
    for point in points:
        try:
            yield point, value(expr, point)
        except ZeroDivisionError:
            continue


@pytest.mark.parametrize("seed", range(6))
def test_canonical_form_keeps_the_value(seed):
    rng = random.Random(seed)
    points = [random_point(rng) for _ in range(40)]
    for _ in range(300):
        expr = random_index(rng, rng.randint(1, 4))
        simple = arith.simplify(expr)
        for point, expected in defined_values(expr, points):
            assert value(simple, point) == expected, (expr, simple, point)


@pytest.mark.parametrize("seed", range(4))
def test_what_is_proved_holds(seed):
    rng, proved = random.Random(seed), 0
    points = [random_point(rng) for _ in range(60)]
    for _ in range(300):
        a, b = random_index(rng, rng.randint(1, 3)), random_index(rng, rng.randint(0, 2))
        for claim in (a < b, a <= b, a > b, a >= b, a == b, a != b, a >= 0, a < N):
            if arith.proves(claim):
                proved += 1
                assert all(holds for _, holds in defined_values(claim, points)), claim
    assert proved > 100


@pytest.mark.parametrize(("expr", "expected"), [
    ((A * 6 + B) // 6, A), ((A * 6 + B) % 6, B), ((A * N + C) // N, A), ((A * N + C) % N, C),
    ((M * 12 + B) // 24, M // 2), (M // 2 // 3, M // 6), (M % 12 % 4, M % 4), (N + M - N, M),
    (minimum(A, 4), A), (maximum(N, 0), N), (N * M, M * N), (M // 24 * 6 + M // 4 % 6, M // 4),
    (N.astype("int32").astype("int64"), N), (arith.broadcast_size(N, 1, N), N),
    (arith.broadcast_size(arith.broadcast_size(N, M), N), arith.broadcast_size(M, N)),
], ids=str)  # fmt: skip
def test_equal_sizes_have_one_form(expr, expected):
    assert arith.simplify(expr) is arith.simplify(expected)


@pytest.mark.parametrize(("claim", "provable"), [
    (C < N, True), (A * N + C < 4 * N, True), (M % 4 < 4, True), (N >= 0, True),
    ((A * 6 + B) // 5 <= 4, True), (N > 0, False), (FREE >= 0, False), (A < 3, False),
    (FREE / 4 == FREE // 4, False), ((A * 2**30).astype("int32").astype("int64") >= 0, False),
], ids=str)  # fmt: skip
def test_proofs(claim, provable):
    assert arith.proves(claim) == provable


@pytest.mark.parametrize(
    "shape",
    [(), (5,), (2, 3), (4, 1, 6), (2, 3, 4, 5), (N, 4), (3, N), (N, M), (2, N, 3, M)],
    ids=str,
)
def test_ravel_and_unravel_cancel(shape):
    indices = [Var("i", extent=size) if size != 1 else 0 for size in shape]
    restored = arith.unravel(arith.ravel(indices, shape), shape)
    assert all(map(arith.same, restored, indices))
    position = Var("position", extent=arith.product(shape)) if shape else 0
    assert arith.same(arith.ravel(arith.unravel(position, shape), shape), position)


def test_unravel_matches_numpy():
    shape = (3, 1, 4, 2)
    for position in range(math.prod(shape)):
        assert arith.unravel(position, shape) == list(np.unravel_index(position, shape))


@pytest.mark.parametrize(("index", "line"), [
    (B * 3 + A, (A, 3)), (N * B + 1, (1, N)), (A, (A, 0)), (B // 2, None), (B * B, None),
], ids=str)  # fmt: skip
def test_linear_in(index, line):
    assert arith.linear_in(index, B) == line


@pytest.mark.parametrize(("expr", "expected"), [
    (const(200, "uint8") < 300, True), (const(44, "uint8") == 300, False),
    (const(0, "uint32") > -1, True), (const(127, "int8") + 1, -128), (const(-7) / 2, -3),
    (const(-7) // 2, -4), (const(7) % 0, 0),
], ids=str)  # fmt: skip
def test_constants_fold(expr, expected):
    assert isinstance(expr, Const)
    assert expr.value == expected


@pytest.mark.parametrize("half", [0.5, np.float32(0.5), np.float64(0.5)])
def test_a_fraction_beside_an_integer_is_not_truncated(half):
    assert (N * half).dtype == "float32"


@pytest.mark.parametrize("convert", [bool, int])
def test_python_cannot_read_a_run_time_value(convert):
    with pytest.raises(TypeError, match="not known until run time"):
        convert(N < 3)


def test_threads_agree_on_each_node():
    def build(_):
        return [arith.simplify(N * i + M) for i in range(2000)]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            first, *others = pool.map(build, range(4))
    finally:
        sys.setswitchinterval(interval)
    assert all(all(map(operator.is_, first, other)) for other in others)


def test_a_heavily_shared_expression_prints_in_part():
    expr = N
    for _ in range(60):
        expr = minimum(expr, expr - 1)
    assert "..." in str(expr)


def test_a_condition_is_proved_refused_or_kept():
    with collect_guards() as guards:
        require(N >= 0, "never shown", got=N)
        require(N == 3, "size {}", 3, got=[N, "{}"])
        with pytest.raises(ShapeError, match="expected: below 0\n  got:      n"):
            require(N < 0, "below 0", got=N)
    assert [(guard.expected, guard.got, guard.sizes) for guard in guards] == [
        ("size 3", "[{0}, {{}}]", (N,))
    ]


def test_a_guard_quotes_no_more_sizes_than_the_runtime_has_room_for():
    with collect_guards() as guards:
        require(N == 3, "three", got=[N + i for i in range(3 * ERROR_SIZES)])
    assert len(guards[0].sizes) == ERROR_SIZES


def test_a_split_loop_over_unknown_sizes_needs_no_division():
    shape = [Var("batch", is_size=True), Var("length", is_size=True), 384]
    position = Var("outer", is_size=True) * 64 + Var("lane", extent=64)
    assert arith.same(arith.ravel(arith.unravel(position, shape), shape), position)

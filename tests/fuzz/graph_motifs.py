"""What random graphs are made of: lone operators, and the patterns of our rewrites and templates.

A motif takes a `Writer` and returns a value. `w.usually` picks the pattern, or else a near miss.
"""

import math

import numpy as np
from graph_cases import Invalid

MOTIFS = {}  # With their weights.
FLOAT_FUNCTIONS = """Tanh Sigmoid Erf Exp Log Sqrt Reciprocal Floor Ceil Round Sin Cos Softplus Elu
    HardSigmoid HardSwish LeakyRelu Gelu Softsign Atan Mish IsNaN IsInf""".split()  # noqa: SIM905


def motif(weight):
    return lambda function: MOTIFS.update({function: weight}) or function


def a_divisor(w, number):
    return w.choice([n for n in range(1, number + 1) if number % n == 0] or [1])


def activated(w, x):
    return w.choice([
        *[lambda: x] * 3,
        lambda: w.Relu(x),
        lambda: w.Clip(x, w.scalar(0, x), w.scalar(6, x)),
        lambda: w.Mul(x, w.Sigmoid(x)),
        lambda: w.Add(x, w.partner(x)),
        lambda: w.Mul(x, w.partner(x)),
    ])()  # fmt: skip


@motif(5)
def unary(w):
    if w.chance(0.6):
        return getattr(w, w.choice(FLOAT_FUNCTIONS))(w.pick(range(6), "f"))
    return getattr(w, w.choice(["Neg", "Abs", "Relu", "Sign", "Identity"]))(w.pick(range(6), "fi"))


@motif(8)
def binary(w):
    x = w.pick(range(6))
    names = {
        "f": "Add Add Sub Mul Mul Div Max Min Less Greater Equal",
        "b": "And Or Xor Equal",
    }.get(w.dtype(x).kind, "Add Sub Mul Max Min LessOrEqual Equal BitwiseAnd BitwiseXor BitwiseOr")
    return getattr(w, w.choice(names.split()))(*w.sample([x, w.partner(x)], 2))


@motif(2)
def with_special_constant(w):
    x, op = w.pick(kinds="fiu"), w.choice(["Mul", "Div", "Pow", "Add", "Mod"])
    is_float = w.dtype(x).kind == "f"
    values = [1, 1, 2, 3, 7] + [-3] * (op != "Pow") + [0, 0.5, -1] * is_float
    number = w.scalar(w.choice(values), x).reshape([1] * w.usually(0, 1, 3, 5))
    options = {"fmod": int(is_float or w.chance(0.5))} if op == "Mod" else {}
    if op == "Pow" and not is_float:
        x = w.Clip(x, w.scalar(0, x), w.scalar(5, x))
    return getattr(w, op)(x, number, **options)


@motif(2)
def where(w):
    x = w.pick()
    return w.Where(w.partner(x, "bool"), *w.sample([x, w.partner(x)], 2))


@motif(3)
def cast(w):
    types = "float32 float32 float16 float64 int8 uint8 int16 uint16 int32 uint32 int64 bool"
    return w.cast(w.pick(range(6)), w.choice(types.split()))


@motif(6)
def transpose(w):
    x = w.pick(range(2, 6))
    for _ in range(w.usually(1, 2)):
        x = w.Transpose(x, perm=w.sample(range(rank := len(w.shape(x))), rank))
    return x


@motif(5)
def reshape(w):
    shape = w.shape(x := w.pick())
    axis = w.randrange(len(shape))
    part, rest = a_divisor(w, shape[axis]), math.prod(shape)
    leading = [rest // (rest := rest // a_divisor(w, rest)) for _ in range(w.randint(0, 3)) if rest]
    sizes = lambda **ends: w.Shape(x, **ends)  # noqa: E731
    return w.choice([
        lambda: w.Reshape(x, [*leading, -1]),
        lambda: w.Reshape(x, [*[0] * axis, -1, part, *shape[axis + 1 :]]),
        lambda: w.Reshape(x, w.Concat(sizes(end=axis), [part, -1], sizes(start=axis + 1), axis=0)),
        lambda: w.Reshape(x, w.Gather(sizes(), w.sample(range(len(shape)), len(shape)))),
        lambda: w.Flatten(x, axis=axis),
        lambda: w.Unsqueeze(x, [w.axis(x)]),
        lambda: w.Squeeze(x, [shape.index(1)]) if 1 in shape else w.Reshape(x, [-1]),
    ])()  # fmt: skip


@motif(4)
def strided_slice(w):
    shape = w.shape(x := w.pick())
    axes, cuts = w.sample(range(len(shape)), w.randint(1, min(2, len(shape)))), []
    for axis in axes:
        size, step = shape[axis], w.choice([1, 1, 1, 2, 3, -1, -2])
        start = w.choice([0, 1, w.randint(-size - 1, size // 2)])
        ends = [start, w.usually(2**63 - 1, -1, size, w.randint(0, size))]
        cuts.append([*(ends if step > 0 else [w.choice([-1, size // 2]), -(2**62)]), axis, step])
    return w.Slice(x, *map(list, zip(*cuts, strict=True)))


@motif(4)
def concatenate(w):
    axis, parts = w.axis(x := w.pick()), [x]
    for _ in range(w.randint(1, 3)):
        shape = w.shape(x)
        shape[axis] = w.choice([0, 1, 2, 3, 8, 17])
        same = [y for y in w.made if (w.shape(y), w.dtype(y)) == (w.shape(x), w.dtype(x))]
        parts.append(w.choice([*same, w.weight(shape, x), w.input(w.array(shape, w.dtype(x)))]))
    return w.Concat(*w.sample(parts, len(parts)), axis=axis)


@motif(2)
def split(w):
    size = w.shape(x := w.pick())[axis := w.axis(x)]
    cut = w.choice([size // 2, w.randint(0, size)])
    a, b = w.Split(x, [cut, size - cut], axis=axis, results=2)
    w.made.append(a)
    return w.Mul(w.Sigmoid(a), b) if 2 * cut == size and w.dtype(x).kind == "f" else b


@motif(3)
def pad(w):
    shape, mode = w.shape(x := w.pick()), w.usually("constant", "reflect", "edge", "wrap")
    low = -1 if mode == "constant" else 0
    widths = [w.choice([0, w.randint(low, 3)]) if n > 3 else 0 for n in shape * 2]
    if not all(shape):
        raise Invalid
    return w.Pad(x, widths, w.scalar(w.choice([0, 2]), x), mode=mode)


@motif(2)
def repeat(w):
    shape = w.shape(x := w.pick(range(1, 5)))
    if w.chance(0.5):
        return w.Tile(x, [w.choice([1, 1, 2, 3]) for _ in shape])
    return w.Expand(x, w.Shape(w.partner(x)) if w.chance(0.5) else [2, *shape])


@motif(4)
def index(w):
    shape = w.shape(x := w.pick(range(1, 5)))
    size = shape[axis := w.axis(x)]
    if not all(shape):
        raise Invalid

    def given(array):
        return w.choice([w.input, w.constant])(np.asarray(array))

    def indices(shape):
        return given(w.numbers.integers(-size, size, shape))

    distinct = w.numbers.random(shape).argsort(axis).take(range(w.randint(1, size)), axis)
    rows = given(w.numbers.permutation(shape[0])[: w.randint(1, 3), None])
    w.known.add((rows, 1))
    return w.choice([
        *[lambda: w.Gather(x, indices(w.choice([[], [1], [5], [17], [2, 3]])), axis=axis)] * 3,
        lambda: w.GatherElements(x, indices(distinct.shape), axis=axis),
        lambda: w.GatherND(x, rows),
        lambda: w.ScatterElements(x, given(distinct), w.weight(distinct.shape, x), axis=axis),
        lambda: w.ScatterND(x, rows, w.weight([w.shape(rows)[0], *shape[1:]], x)),
    ])()  # fmt: skip


@motif(6)
def reduce(w):
    rank = len(w.shape(x := w.pick(kinds="fi")))
    axes = w.sample(range(rank), w.choice([1, 1, w.randint(1, rank)]))
    names = "Sum Sum Max Min" + " Mean Mean L2 L1 SumSquare LogSumExp" * (w.dtype(x).kind == "f")
    y = getattr(w, f"Reduce{w.choice(names.split())}")(x, axes, keepdims=(keep := w.chance(0.6)))
    return w.Sub(x, y) if keep and w.chance(0.5) else y


@motif(3)
def order(w):
    size = w.shape(x := w.pick(kinds="fi"))[axis := w.axis(x)]
    flag, count = w.randrange(2), w.randint(1, max(size, 1))
    return w.choice([
        lambda: w.ArgMax(x, axis=axis, keepdims=flag, select_last_index=w.randrange(2)),
        lambda: w.ArgMin(x, axis=axis, keepdims=flag),
        lambda: w.choice(w.TopK(x, [count], axis=axis, largest=flag, results=2)),
        lambda: w.CumSum(x, np.array(axis), exclusive=flag, reverse=w.randrange(2)),
        lambda: w.Trilu(x, np.array(w.randint(-2, 2)), upper=flag),
    ])()  # fmt: skip


@motif(1)
def sized_by_data(w):
    x = w.input(w.array([w.size(), w.randint(1, 9)], "float32"))
    rows = w.input(w.array(w.shape(x)[:1], "bool"))
    return w.Compress(x, rows, axis=0) if w.chance(0.5) else w.NonZero(w.Relu(x))


@motif(3)
def computed_sizes(w):
    """Sizes as values, as exporters write them."""
    size = w.Gather(w.Shape(x := w.pick(range(1, 5))), np.array(axis := w.axis(x)))
    for _ in range(w.randint(0, 3)):
        op = w.choice([w.Add, w.Sub, w.Mul, w.Div, w.Mod, w.Min, w.Max])
        size = op(size, np.array(w.choice([1, 2, 2, 3, 8, -2, -3])))
    vector, step = w.Unsqueeze(size, [0]), w.choice([1, 2, -1, -3])
    return w.choice([
        lambda: w.Slice(x, vector, [2**62 if step > 0 else -(2**62)], [axis], [step]),
        lambda: w.Slice(x, [w.choice([0, -1, 1])], vector, [axis], [step]),
        lambda: w.Range(np.array(w.randint(-1, 3)), size, np.array(step)),
        lambda: w.ConstantOfShape(w.Concat(w.Abs(vector), [2], axis=0)),
        lambda: w.Mul(x, w.cast(size, w.dtype(x))),
        lambda: w.Pad(x, w.Concat([1], w.Abs(vector), axis=0), "", [axis]),
    ])()  # fmt: skip


@motif(2)
def einsum(w):
    sizes = dict(zip("abcd", w.shape(x := w.pick(range(1, 5), "f")), strict=False))
    first, sizes["e"] = "".join(sizes), w.size()
    second = "".join(w.sample(list(sizes), w.randint(1, min(3, len(sizes)))))
    letters = sorted({*first, *second})
    result = "".join(w.sample(letters, w.randint(0, len(letters))))
    other = w.weight([sizes[letter] for letter in second], x)
    return w.Einsum(x, other, equation=f"{first},{second}->{result}")


@motif(2)
def rare_operator(w):
    shape = w.shape(x := w.pick(range(2, 5), "f"))
    axis, count = w.axis(x), w.randint(1, 9)
    lengths = w.numbers.integers(1, max(shape[0], 1) + 1, shape[1])
    return w.choice([
        lambda: w.PRelu(x, w.weight(shape[-1:], x)),
        lambda: w.LpNormalization(x, axis=axis, p=w.choice([1, 2])),
        lambda: w.LRN(x, size=w.choice([1, 3, 5]), alpha=0.5),
        lambda: w.ReduceProd(w.Cos(x), [axis]),
        lambda: w.ReverseSequence(x, w.input(lengths)),
        lambda: w.Hardmax(w.Round(x), axis=axis),
        lambda: w.OneHot(w.ArgMax(x, axis=axis), np.array(count), np.float32([2, 5]), axis=axis),
        lambda: w.Sum(x, w.partner(x), w.partner(x)),
    ])()  # fmt: skip


@motif(2)
def written_out_function(w):
    """As exporters spell GELU, SiLU, a rotation of halves, and algebra that may cancel."""
    x = w.pick(kinds="f")

    def number(value):
        return w.scalar(w.usually(value, 2, -value), x)

    def gelu():
        inner = w.Add(w.Erf(w.Div(x, number(math.sqrt(2)))), number(1))
        return w.Mul(w.Mul(w.usually(x, w.partner(x)), inner), number(0.5))

    def rotation():
        half = w.Div(w.Shape(x, start=-1), [2])
        low, high = w.Slice(x, [0], half, [-1]), w.Slice(x, half, [2**63 - 1], [-1])
        return w.Add(w.Mul(x, w.partner(x)), w.Concat(w.Neg(high), low, axis=-1))

    return w.choice([
        gelu,
        rotation,
        lambda: w.Add(w.Mul(w.Add(x, w.partner(x)), w.partner(x)), w.partner(x)),
        lambda: w.Clip(w.Relu(w.Clip(x, number(-1), number(3))), "", number(1)),
        lambda: w.Neg(w.Sub(number(0), w.Mul(x, number(0)))),
        lambda: w.cast(w.cast(x, w.choice(["float16", "float64", "int8", "bool"])), w.dtype(x)),
    ])()  # fmt: skip


@motif(2)
def integer_arithmetic(w):
    x = w.cast(w.pick(range(5)), w.choice(["int8", "uint8", "int32", "uint32", "int64"]))
    y = w.partner(x)
    divisor = w.Add(w.Abs(w.Mod(y, w.scalar(50, x))), w.scalar(1, x))
    way = w.choice(["LEFT", "RIGHT"])
    return w.choice([
        lambda: w.Div(x, divisor),
        lambda: w.Mod(x, w.Neg(divisor) if w.dtype(x).kind == "i" else divisor, fmod=0),
        lambda: w.Mod(x, divisor, fmod=1),
        lambda: w.BitShift(x, w.Mod(divisor, w.scalar(8, x)), direction=way),
        lambda: w.Where(w.Not(w.Less(x, y)), w.BitwiseNot(x), y),
    ])()  # fmt: skip


@motif(1)
def accumulating_scatter(w):
    shape = w.shape(x := w.pick(range(1, 4), "fi"))
    if not all(shape):
        raise Invalid
    places = w.numbers.integers(-shape[axis := w.axis(x)], shape[axis], shape)
    reduction, updates = w.choice(["add", "max", "min"]), w.weight(shape, x)
    return w.ScatterElements(x, w.input(places), updates, axis=axis, reduction=reduction)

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


def _divisor(w, number):
    return w.choice([n for n in range(1, number + 1) if number % n == 0] or [1])


def _activated(w, x):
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
    part, rest = _divisor(w, shape[axis]), math.prod(shape)
    leading = [rest // (rest := rest // _divisor(w, rest)) for _ in range(w.randint(0, 3)) if rest]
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
def softmax(w):
    axis = w.choice([-1, w.axis(x := w.pick(kinds="f"))])
    if w.chance(0.5):
        return w.choice([w.Softmax, w.LogSoftmax])(x, axis=axis)
    gaps = w.Sub(x, w.usually(w.ReduceMax, w.ReduceMean)(x, [w.usually(axis, 0)]))
    total = w.ReduceSum(terms := w.Exp(gaps), [w.usually(axis, 0)])
    if w.chance(0.5):
        return w.Div(w.usually(terms, x), total)
    return w.Sub(w.usually(gaps, x), w.Log(total))


@motif(2)
def layer_norm(w):
    x = w.pick(kinds="f")
    if w.chance(0.5):
        shape = w.shape(x)[(axis := w.usually(-1, w.axis(x))) :]
        return w.LayerNormalization(x, w.weight(shape, x), w.weight(shape, x), axis=axis)
    centered = w.Sub(x, w.ReduceMean(x, [w.usually(-1, 0)]))
    power = w.Pow(centered, w.scalar(w.usually(2, 4), x))
    squares = w.choice([power, w.Mul(centered, w.usually(centered, x))])
    epsilon = w.scalar(w.usually(1e-3, [1.0], [[[0.5]]]), x)
    deviation = w.Sqrt(w.Add(w.ReduceMean(squares, [w.usually(-1, 0)]), epsilon))
    return _activated(w, w.Div(w.usually(centered, x), deviation))


def _batch_norm(w, x):
    vectors = [w.array(w.shape(x)[1:2], w.dtype(x)) for _ in range(4)]
    return w.BatchNormalization(x, *vectors[:3], abs(vectors[3]) + w.scalar(0.5, x))


@motif(2)
def channel_norm(w):
    shape = w.shape(x := w.pick([3, 4, 4], "f"))
    if w.chance(0.3):
        return _batch_norm(w, x)
    groups = _divisor(w, shape[1])
    rows = w.Reshape(x, w.usually([0, groups, -1], [1, groups, -1], [0, groups, 1, -1]))
    normal = w.InstanceNormalization(rows, w.weight([groups], x), w.weight([groups], x))
    return w.Reshape(normal, w.usually(w.Shape(x), shape, shape[::-1]))


def _dense(w, x, width):
    depth = w.shape(x)[-1]
    y = w.MatMul(x, w.weight([depth, width], x, max(depth, 1) ** -0.5))
    for _ in range(w.choice([0, 1, 1, 2])):
        y = w.usually(w.Add, w.Mul)(y, w.weight(w.usually([width], [], [1, width]), x))
    return y


@motif(8)
def product(w):
    *batch, depth = w.shape(x := w.pick(range(1, 5), w.usually("f", "fi")))
    width, flag = w.size(), w.randrange(2)
    if len(batch) == 1 and w.chance(0.4):
        b = w.weight([width, depth] if flag else [depth, width], x)
        bias = w.weight(w.choice([[width], [*batch, 1], []]), x)
        return _activated(w, w.Gemm(x, b, bias, transB=flag, alpha=w.usually(1.0, 0.5), beta=2.0))
    others = [w.choice([1, n, n]) for n in batch[:-1]]
    swap = [*range(len(others)), len(others) + 1, len(others)]
    return _activated(w, w.choice([
        *[lambda: _dense(w, x, width)] * 3,
        lambda: w.MatMul(x, w.input(w.array([*others, depth, width], w.dtype(x)))),
        lambda: w.MatMul(x, w.Transpose(x, perm=swap)),
        lambda: w.MatMul(w.weight([width, *(batch[-1:] or [depth])], x), x),
        lambda: w.MatMul(x, w.weight([depth], x)),
    ])())  # fmt: skip


@motif(4)
def attention(w):
    batch, length, _ = w.shape(x := w.pick([3], "f"))
    heads, depth = w.choice([1, 2, 3]), w.choice([1, 4, 7, 8, 16, 32, 40, 64])
    memory = x if w.chance(0.6) else w.input(w.array([batch, w.size(), 5], w.dtype(x)))
    q, k, v = (
        w.Transpose(w.Reshape(_dense(w, y, heads * depth), [0, 0, heads, depth]), perm=order)
        for y, order in [(x, [0, 2, 1, 3]), (memory, [0, 2, 3, 1]), (memory, [0, 2, 1, 3])]
    )
    scores, keys = w.MatMul(q, k), w.shape(memory)[1]
    scores = w.choice([w.Mul, w.Div])(scores, w.scalar(w.choice([0.5, 2, -1]), x))
    shape = w.choice([[length, keys], [batch, 1, 1, keys], [heads, length, 1]])
    scores = w.choice([
        lambda: scores,
        lambda: w.Add(scores, w.weight(shape, x)),
        lambda: w.Where(w.input(w.array(shape, "bool")), scores, w.scalar(-1e4, x)),
    ])()  # fmt: skip
    weights = w.usually(w.Softmax, w.LogSoftmax)(scores, axis=w.usually(-1, 2, 1))
    y = w.MatMul(w.usually(weights, w.Neg(weights)), v)
    return w.Reshape(w.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1]) if w.chance(0.7) else y


def _window(w, x, taps=None):
    """Attributes for a window that fits inside the padded image."""
    sizes = w.shape(x)[2:]
    taps = [
        w.usually(n, 1, 2, 3) for n in [taps or w.choice([1, 2, 3, 3, 3, 4, 5, 7])] * len(sizes)
    ]
    taps = [min(n, max(size, 1) + n // 2) for n, size in zip(taps, sizes, strict=True)]
    stride, is_same = w.choice([1, 1, 1, 2, 2, 3]), w.chance(0.7)
    pads = [n // 2 if is_same else w.randrange(n) for n in taps * 2]
    dilations = [w.usually(1, 1, 2) for _ in taps]
    for n, size in enumerate(sizes):
        if (taps[n] - 1) * dilations[n] >= size + sum(pads[n :: len(sizes)]):
            raise Invalid
    strides = [w.usually(stride, 1, 2) for _ in taps]
    window = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
    if w.chance(0.15) and max(dilations) == 1 and min(taps) >= max(strides):
        return window | {"auto_pad": w.choice(["SAME_UPPER", "SAME_LOWER"])}
    return window | {"pads": pads}


def _image(w):
    if w.chance(0.7):
        return w.pick([3, 4, 4, 4, 4, 5], "f")
    sides = [w.randint(4, 30) for _ in range(w.usually(2, 1))]  # Large enough for Winograd.
    return w.input(w.array([w.usually(1, 2), w.choice([3, 16, 24, 32, 64]), *sides], "float32"))


def _convolve(w, x, channels, groups, window):
    shape = [channels, w.shape(x)[1] // groups, *window["kernel_shape"]]
    weight = w.weight(shape, x, max(math.prod(shape[1:]), 1) ** -0.5)
    y = w.Conv(x, weight, *[w.weight([channels], x)] * w.chance(0.6), group=groups, **window)
    return _activated(w, _batch_norm(w, y) if w.chance(0.25) else y)


@motif(9)
def convolution(w):
    shape = w.shape(x := _image(w))
    if w.chance(0.2):
        widths = [w.usually(0, 0, 1) if n < 2 else w.usually(1, 0, 2) for n in range(len(shape))]
        x = w.Pad(x, widths * 2, w.scalar(w.usually(0, 1), x), mode=w.usually("constant", "edge"))
    depth = max(w.shape(x)[1], 1)
    groups = w.choice([1, 1, 1, depth, _divisor(w, depth)])
    channels = groups * (w.size() if groups == 1 else w.choice([1, 1, 2, 5]))
    return _convolve(w, x, channels, groups, _window(w, x))


@motif(2)
def inverted_bottleneck(w):
    x, wide = _image(w), w.choice([8, 24, 33, 96])
    ones = [1] * (len(w.shape(x)) - 2)
    y = _convolve(w, x, wide, 1, w.usually({"kernel_shape": ones}, _window(w, x, 1)))
    return _convolve(w, y, wide * w.usually(1, 2), wide, _window(w, y, w.choice([3, 5])))


@motif(3)
def transposed_convolution(w):
    depth = w.shape(x := _image(w))[1]
    groups, window = w.usually(1, _divisor(w, depth)), _window(w, x)
    weight = w.weight([depth, w.choice([1, 2, 3, 8, 17]), *window["kernel_shape"]], x, 0.2)
    window.pop("auto_pad", None)
    extra = [w.randrange(stride) for stride in window["strides"]]
    return _activated(w, w.ConvTranspose(x, weight, group=groups, output_padding=extra, **window))


@motif(4)
def pool(w):
    x = _image(w)
    if w.chance(0.25):
        mean = w.GlobalAveragePool(x)
        return w.Mul(x, w.Sigmoid(mean)) if w.chance(0.5) else mean
    window = _window(w, x)
    window["ceil_mode"] = w.randrange(2) if "pads" in window else 0
    del window["dilations"]  # With them, a window could hold nothing but padding.
    if w.chance(0.5):
        return w.MaxPool(x, **window)
    return w.AveragePool(x, count_include_pad=w.randrange(2), **window)


@motif(3)
def resize(w):
    shape = w.shape(x := w.pick([4], "f"))
    if w.chance(0.3):
        mode = w.choice(["DCR", "CRD"])
        return (
            w.SpaceToDepth(x, blocksize=2)
            if shape[1] % 4
            else w.DepthToSpace(x, blocksize=2, mode=mode)
        )
    scales = np.float32(
        [1, 1, *(w.choice([2, 2, 1, 4, 0.5 if n % 2 == 0 else 2]) for n in shape[2:])]
    )
    mode, rule = w.choice(["nearest", "linear"]), w.choice(["half_pixel", "asymmetric"])
    if w.chance(0.5):
        mode, rule = w.choice(["linear", "cubic"]), w.choice([rule, "align_corners"])
        sizes = w.Concat(w.Shape(x, end=2), [w.randint(2, 40), w.randint(2, 40)], axis=0)
        return w.Resize(x, "", "", sizes, mode=mode, coordinate_transformation_mode=rule)
    return w.Resize(x, "", scales, mode=mode, coordinate_transformation_mode=rule)


@motif(2)
def recurrent(w):
    steps, batch, depth = w.shape(x := w.pick([3], "f"))
    (op, gates), units = w.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)]), w.choice([1, 5, 16, 33])
    direction = w.choice(["forward", "reverse", "bidirectional"])
    ways, rows = 1 + (direction == "bidirectional"), gates * units
    weights = [w.weight([ways, rows, n], x, 0.5 * max(n, 1) ** -0.5) for n in (depth, units)]
    lengths = w.numbers.integers(1, max(steps, 1) + 1, batch, "int32")
    optional = w.weight([ways, 2 * rows], x), w.input(lengths), w.weight([ways, batch, units], x)
    options = {"linear_before_reset": w.randrange(2)} if op == "GRU" else {}
    operands = x, *weights, *(w.choice([each, ""]) for each in optional)
    return w.choice(
        getattr(w, op)(*operands, hidden_size=units, direction=direction, results=2, **options)
    )


@motif(4)
def quantized(w):
    """An operator between pairs of QuantizeLinear and DequantizeLinear."""
    dtype = w.choice(["uint8", "int8"])

    def rounded(x):
        zero = np.array(w.choice([0, 3, 100]) + 28 * (dtype == "uint8"), dtype)
        scale = np.float32(w.uniform(0.02, 0.1))
        return w.DequantizeLinear(w.QuantizeLinear(x, scale, zero), scale, zero)

    def weight(shape, axis):
        count = w.choice([[], [shape[axis]]])
        scale = np.asarray(w.numbers.uniform(0.001, 0.004, count), "float32")
        zero = np.full(count, w.usually(0, 5), "int8")
        values = w.numbers.integers(-128, 128, shape, "int8")
        return w.DequantizeLinear(values, scale, zero, axis=axis)

    shape, width = w.shape(x := rounded(w.cast(w.pick([2, 3, 4], "f"), "float32"))), w.size()

    def convolve(groups):
        window = _window(w, x)
        kernel = [width if groups == 1 else groups, shape[1] // groups, *window["kernel_shape"]]
        return w.Conv(x, weight(kernel, 0), group=groups, **window)

    y = w.choice([
        *[lambda: w.MatMul(x, weight([shape[-1], width], 1))] * 2,
        *[lambda: convolve(w.usually(1, max(shape[1], 1)))] * 3 * (len(shape) > 2),
        lambda: w.Add(x, rounded(w.partner(x))),
        lambda: w.Concat(x, rounded(x), axis=w.axis(x)),
        lambda: w.Transpose(x),
    ])()  # fmt: skip
    return rounded(_activated(w, y)) if w.chance(0.8) else y


@motif(2)
def integer_product(w):
    """With zero points, and sums that must be exact."""
    shape = w.shape(x := w.pick([2, 3, 4], "f"))
    x, _, zero = w.DynamicQuantizeLinear(w.cast(x, "float32"), results=3)
    if len(shape) > 2 and w.chance(0.5):
        window, op = _window(w, x), w.ConvInteger
        kernel = [w.size(), shape[1], *window["kernel_shape"]]
    else:
        window, op, kernel = {}, w.MatMulInteger, [shape[-1], w.size()]
    weight = w.choice([w.constant, w.input])(w.numbers.integers(0, 256, kernel, "uint8"))
    return op(x, weight, zero, np.uint8(w.choice([0, 128, 7])), **window)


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


@motif(3)
def chain_of_moves(w):
    """These fuse into one index expression, which the algebra has to simplify."""
    for step in w.choices([transpose, reshape, reshape, strided_slice, pad, repeat, split], k=4):
        w.made.append(step(w))
    return w.choice([reduce, binary, concatenate, softmax, product])(w)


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
def other_norm(w):
    shape = w.shape(x := w.pick([3, 4], "f"))
    vectors = [w.weight(shape[1:2], x) for _ in range(2)]
    squares = w.ReduceMean(w.Mul(x, w.usually(x, w.Abs(x))), [w.usually(-1, 1)])
    root = w.Sqrt(w.Add(w.Abs(squares) if w.chance(0.2) else squares, w.scalar(1e-2, x)))
    return _activated(w, w.choice([
        lambda: w.GroupNormalization(x, *vectors, num_groups=_divisor(w, shape[1])),
        lambda: w.Div(x, root),
        lambda: w.Mul(w.Mul(x, w.Reciprocal(root)), w.weight(shape[-1:], x)),
    ])())  # fmt: skip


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
    return w.choice([
        lambda: w.Div(x, divisor),
        lambda: w.Mod(x, w.Neg(divisor) if w.dtype(x).kind == "i" else divisor, fmod=0),
        lambda: w.Mod(x, divisor, fmod=1),
        lambda: w.BitShift(x, w.Mod(divisor, w.scalar(8, x)), direction=w.choice(["LEFT", "RIGHT"])),
        lambda: w.Where(w.Not(w.Less(x, y)), w.BitwiseNot(x), y),
    ])()  # fmt: skip


@motif(2)
def rare_image_operator(w):
    shape = w.shape(x := w.pick([4], "f"))
    grid = w.input(w.array([shape[0], w.randint(1, 9), w.randint(1, 20), 2], w.dtype(x), 0.7))
    window = _window(w, x)
    border = w.choice(["zeros", "border", "reflection"])
    return w.choice([
        lambda: w.GridSample(x, grid, padding_mode=border, align_corners=w.randrange(2)),
        lambda: w.choice(w.MaxPool(x, results=2, **window | {"dilations": [1, 1]})),
        lambda: w.LpPool(x, p=2, **window | {"dilations": [1, 1]}),
        lambda: w.GlobalMaxPool(x),
        lambda: w.CenterCropPad(x, [w.randint(1, 20), w.randint(1, 20)], axes=[2, 3]),
    ])()  # fmt: skip


@motif(1)
def accumulating_scatter(w):
    shape = w.shape(x := w.pick(range(1, 4), "fi"))
    if not all(shape):
        raise Invalid
    places = w.numbers.integers(-shape[axis := w.axis(x)], shape[axis], shape)
    reduction, updates = w.choice(["add", "max", "min"]), w.weight(shape, x)
    return w.ScatterElements(x, w.input(places), updates, axis=axis, reduction=reduction)

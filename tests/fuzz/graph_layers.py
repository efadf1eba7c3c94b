"""The motifs of networks: norms, products, attention, windows and quantised layers."""

import math

import numpy as np
from graph_cases import Invalid
from graph_motifs import (
    a_divisor,
    activated,
    binary,
    concatenate,
    motif,
    pad,
    reduce,
    repeat,
    reshape,
    split,
    strided_slice,
    transpose,
)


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
    return activated(w, w.Div(w.usually(centered, x), deviation))


def _batch_norm(w, x):
    vectors = [w.array(w.shape(x)[1:2], w.dtype(x)) for _ in range(4)]
    return w.BatchNormalization(x, *vectors[:3], abs(vectors[3]) + w.scalar(0.5, x))


@motif(2)
def channel_norm(w):
    shape = w.shape(x := w.pick([3, 4, 4], "f"))
    if w.chance(0.3):
        return _batch_norm(w, x)
    groups = a_divisor(w, shape[1])
    rows = w.Reshape(x, w.usually([0, groups, -1], [1, groups, -1], [0, groups, 1, -1]))
    normal = w.InstanceNormalization(rows, w.weight([groups], x), w.weight([groups], x))
    return w.Reshape(normal, w.usually(w.Shape(x), shape, shape[::-1]))


@motif(2)
def other_norm(w):
    shape = w.shape(x := w.pick([3, 4], "f"))
    vectors = [w.weight(shape[1:2], x) for _ in range(2)]
    squares = w.ReduceMean(w.Mul(x, w.usually(x, w.Abs(x))), [w.usually(-1, 1)])
    root = w.Sqrt(w.Add(w.Abs(squares) if w.chance(0.2) else squares, w.scalar(1e-2, x)))
    return activated(w, w.choice([
        lambda: w.GroupNormalization(x, *vectors, num_groups=a_divisor(w, shape[1])),
        lambda: w.Div(x, root),
        lambda: w.Mul(w.Mul(x, w.Reciprocal(root)), w.weight(shape[-1:], x)),
    ])())  # fmt: skip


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
        return activated(w, w.Gemm(x, b, bias, transB=flag, alpha=w.usually(1.0, 0.5), beta=2.0))
    others = [w.choice([1, n, n]) for n in batch[:-1]]
    swap = [*range(len(others)), len(others) + 1, len(others)]
    return activated(w, w.choice([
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
    return activated(w, _batch_norm(w, y) if w.chance(0.25) else y)


@motif(9)
def convolution(w):
    shape = w.shape(x := _image(w))
    if w.chance(0.2):
        widths = [w.usually(0, 0, 1) if n < 2 else w.usually(1, 0, 2) for n in range(len(shape))]
        x = w.Pad(x, widths * 2, w.scalar(w.usually(0, 1), x), mode=w.usually("constant", "edge"))
    depth = max(w.shape(x)[1], 1)
    groups = w.choice([1, 1, 1, depth, a_divisor(w, depth)])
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
    groups, window = w.usually(1, a_divisor(w, depth)), _window(w, x)
    weight = w.weight([depth, w.choice([1, 2, 3, 8, 17]), *window["kernel_shape"]], x, 0.2)
    window.pop("auto_pad", None)
    extra = [w.randrange(stride) for stride in window["strides"]]
    return activated(w, w.ConvTranspose(x, weight, group=groups, output_padding=extra, **window))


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
    return rounded(activated(w, y)) if w.chance(0.8) else y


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
def chain_of_moves(w):
    """These fuse into one index expression, which the algebra has to simplify."""
    for step in w.choices([transpose, reshape, reshape, strided_slice, pad, repeat, split], k=4):
        w.made.append(step(w))
    return w.choice([reduce, binary, concatenate, softmax, product])(w)

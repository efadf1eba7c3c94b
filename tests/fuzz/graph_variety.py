"""The motifs that few models have: rare operators, and rare attributes of common ones."""

import numpy as np
from graph_cases import MICROSOFT, Invalid
from graph_motifs import activated, motif


@motif(1)
def rare_function(w):
    x = w.pick(range(5), "f")
    small = w.Mul(w.Tanh(x), w.scalar(0.9, x))
    return w.choice([
        lambda: getattr(w, w.choice(["Asin", "Acos", "Atanh", "Tan", "Sinh", "Cosh"]))(small),
        lambda: getattr(w, w.choice(["Selu", "Celu", "Asinh"]))(x),
        lambda: w.Gelu(x, approximate="tanh"),
        lambda: w.Pow(w.Add(w.Abs(x), w.scalar(0.5, x)), w.Tanh(w.partner(x))),
        lambda: getattr(w, w.choice(["Mean", "Max", "Min"]))(x, w.partner(x), small),
        lambda: w.Clip(x, w.input(w.scalar(-0.5, x)), w.input(w.scalar(w.usually(1, -1), x))),
        lambda: w.CastLike(w.Abs(small), w.pick()),
    ])()  # fmt: skip


@motif(2)
def run_time_operand(w):
    """What is usually a constant comes as an input."""
    shape = w.shape(x := w.pick(range(1, 5), "fi"))
    size = shape[axis := w.axis(x)]

    def given(*values):
        w.known.add((name := w.input(np.int64(values)), 0))
        return name

    cut, step = w.randint(0, size), w.choice([1, 2, -1, -3])
    return w.choice([
        lambda: w.Reshape(x, given(*w.sample(shape, len(shape)))),
        lambda: w.Expand(x, given(3, *(n if n != 1 else 2 for n in shape))),
        lambda: w.Tile(x, given(*(w.randint(0, 2) for _ in shape))),
        lambda: w.Slice(x, given(cut), given(w.randint(-size - 2, size)), [axis], given(step)),
        lambda: w.Pad(x, given(w.randint(0, 3), w.randint(0, 3)), "", [axis]),
        lambda: w.choice(w.Split(x, given(cut, size - cut), axis=axis, results=2)),
        lambda: w.choice(w.TopK(x, given(cut), axis=axis, results=2)),
        lambda: w.ReduceSum(x, given(axis)),
        lambda: w.CumSum(x, w.input(np.array(axis))),
        lambda: w.ConstantOfShape(given(*shape)),
    ])()  # fmt: skip


@motif(2)
def rare_move(w):
    x = w.pick(range(1, 5))
    size, rank = w.shape(x)[axis := w.axis(x)], len(w.shape(x))
    if not 0 < size < 20:
        raise Invalid
    exact = w.input(w.values[x])  # A rounding error must not decide a size.
    return w.choice([
        lambda: w.choice(w.Split(x, axis=axis, num_outputs=3, results=3)),
        lambda: w.Unique(w.Round(w.input(w.array(w.shape(x), "float32", 3)))),
        lambda: w.EyeLike(w.Flatten(x, axis=w.randint(0, rank)), k=w.randint(-2, 2)),
        lambda: w.Size(x),
        lambda: w.ReduceSum(x, "", noop_with_empty_axes=w.randrange(2), keepdims=w.randrange(2)),
        lambda: w.NonZero(exact),
    ])()  # fmt: skip


@motif(2)
def rare_resize(w):
    shape = w.shape(x := w.pick([3, 4, 4, 5], "f"))
    rules = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    options = {"coordinate_transformation_mode": w.choice(rules), "mode": "linear"}
    if w.chance(0.4):  # A power of two keeps clear of ties that rounding would decide.
        options = {
            "coordinate_transformation_mode": w.choice(rules[:3]),
            "nearest_mode": w.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
        }
        return w.Resize(
            x, "", np.float32([1, 1, *(w.choice([2, 4]) for _ in shape[2:])]), **options
        )
    sizes = w.Concat(w.Shape(x, end=2), [w.randint(1, 20) for _ in shape[2:]], axis=0)
    return w.Resize(x, "", "", sizes, **options)


@motif(2)
def transformer_operator(w):
    batch, length, _ = w.shape(x := w.pick([3], "f"))
    heads, groups, depth = w.choice([1, 2]), w.choice([1, 2, 3]), w.choice([2, 8, 16, 24, 64])
    keys = w.choice([length, w.size()])

    def tensor(*shape):
        return w.input(w.array(shape, w.dtype(x)))

    def attention():
        q = w.MatMul(x, w.weight([w.shape(x)[2], heads * groups * depth], x, 0.3))
        k, v = (tensor(batch, keys, heads * depth) for _ in range(2))
        mask = [tensor(length, keys)] * w.chance(0.4)
        counts = {"q_num_heads": heads * groups, "kv_num_heads": heads}
        return w.Attention(q, k, v, *mask, is_causal=w.randrange(2), **counts)

    def rotary():
        tables = (tensor(batch, length, depth // 2) for _ in range(2))
        data = tensor(batch, heads, length, depth)
        return w.RotaryEmbedding(data, *tables, interleaved=w.randrange(2))

    vector = w.weight(w.shape(x)[-1:], x)
    return activated(w, w.choice([
        attention,
        attention,
        rotary,
        lambda: w.RMSNormalization(x, vector, epsilon=1e-3),
        lambda: w.BiasGelu(x, vector, domain=MICROSOFT),
        lambda: w.SkipLayerNormalization(x, w.Sin(x), vector, epsilon=1e-2, domain=MICROSOFT),
    ])())  # fmt: skip


@motif(2)
def packed_weights(w):
    depth = w.shape(x := w.cast(w.pick([2, 3], "f"), "float32"))[-1]
    width, bits, block = w.size(), w.choice([4, 4, 8]), w.choice([16, 32, 128])
    if not depth or not width:
        raise Invalid
    blocks = -(-depth // block)
    packed = w.numbers.integers(0, 256, [width, blocks, block * bits // 8], "uint8")
    scales = w.numbers.uniform(0.01, 0.02, [width, blocks]).astype("float32")
    zeros = w.numbers.integers(0, 256, [width, -(-blocks * bits // 8)], "uint8")
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block}
    return w.MatMulNBits(x, packed, scales, *[zeros] * w.chance(0.5), domain=MICROSOFT, **sizes)


@motif(1)
def quantized_by_axis(w):
    size = w.shape(x := w.cast(w.pick(range(1, 5), "f"), "float32"))[axis := w.axis(x)]
    scale = w.numbers.uniform(0.01, 0.1, size).astype("float32")
    zero = w.numbers.integers(0, 9, size).astype(w.choice(["int8", "uint8", "int16", "uint16"]))
    return w.DequantizeLinear(w.QuantizeLinear(x, scale, zero, axis=axis), scale, zero, axis=axis)


@motif(1)
def spectrum(w):
    x = w.pick([2, 3], "f")
    return w.DFT(w.Unsqueeze(x, [-1]), "", np.array(1), onesided=w.randrange(2))

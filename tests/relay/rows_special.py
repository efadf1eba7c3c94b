"""Rows for losses, gradients, sparse matrices, detectors' anchors and random keys."""

import itertools
import math

import numpy as np
from operator_rows import Fixed, floats, row

X, IMAGE = floats(6, 8), floats(2, 4, 7, 9)
ODDS = np.exp(X) / np.exp(X).sum(1, keepdims=True)


def _windows(x, size, strides, padding, dilation=(1, 1), fill=0):
    """[n, c, y, x, row, column]"""
    padded = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)], constant_values=fill)
    spans = [(n - 1) * gap + 1 for n, gap in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]


def _pool_grad(kind):
    def reference(grad, x, size, strides, padding, count_include_pad=False):
        places = _windows(np.arange(x.size).reshape(x.shape), size, strides, padding, fill=x.size)
        if kind == "max":
            values = _windows(x, size, strides, padding, fill=-np.inf)
            shares = values == values.max((4, 5), keepdims=True)
        else:
            counted = (places < x.size) | count_include_pad
            shares = counted / counted.sum((4, 5), keepdims=True)
        totals = np.bincount(places.ravel(), (shares * grad[..., None, None]).ravel(), x.size + 1)
        return totals[:-1].reshape(x.shape).astype("float32")

    return reference


def _weight_grad(grad, x, strides, padding, dilation, groups, kernel_size):
    windows = np.stack(np.split(_windows(x, kernel_size, strides, padding, dilation), groups, 1))
    parts = np.einsum("gncyxij,gnoyx->gocij", windows, np.stack(np.split(grad, groups, 1)))
    return np.concatenate(parts)


def _correlation(a, b, size, reach, stride, step, padding, is_multiply, _):
    a, b = (np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)]) for x in (a, b))
    moves, planes = range(-(reach // step) * step, reach + 1, step), []
    for move in itertools.product(moves, moves):
        other = np.roll(b, np.negative(move), (2, 3))
        terms = (a * other if is_multiply else abs(a - other))[:, :, reach:-reach, reach:-reach]
        planes.append(_windows(terms, (size, size), (stride, stride), (0, 0)).mean((1, 4, 5)))
    return np.stack(planes, 1)


def _dilation(x, weight, strides, padding, dilations):
    windows = _windows(x, weight.shape[1:], strides, padding, dilations)
    return (windows + weight[:, None, None]).max((4, 5))


def _crops(x, boxes, indices, size, _, method, outside):
    def weights(first, last, count, length):
        at = np.linspace(first, last, count)[:, None] * (length - 1)
        near = np.maximum(1 - abs(at - np.arange(length)), 0)
        return near if method == "bilinear" else near.round(), ((at >= 0) & (at <= length - 1))

    crops = []
    for box, n in zip(boxes, indices, strict=True):
        (rows, down), (columns, across) = map(weights, box[:2], box[2:], size, x.shape[2:])
        crops.append(np.where(down & across.T, rows @ x[n] @ columns.T, outside))
    return np.float32(crops)


def _compressed(matrix, block=(1, 1)):
    """The three arrays of compressed sparse rows."""
    tiles = matrix.reshape(-1, block[0], matrix.shape[1] // block[1], block[1]).swapaxes(1, 2)
    is_used = tiles.any((2, 3))
    data = tiles[is_used].ravel() if block == (1, 1) else tiles[is_used]
    return [data, np.int32(np.nonzero(is_used)[1]), np.int32([0, *is_used.sum(1).cumsum()])]


def _sparse(*shape):
    return floats(*shape) * (floats(*shape, seed=1) > 0.8) * (np.arange(shape[0]) != 1)[:, None]


def _sparse_conv(layout, size):
    weight = _sparse(6, 4 * size * size)

    def reference(x, *_):
        image = x if layout == "NCHW" else x.transpose(0, 3, 1, 2)
        order = "cij" if layout == "NCHW" else "ijc"
        filters = weight.reshape(6, *({"c": 4}.get(letter, size) for letter in order))
        windows = _windows(image, (size, size), (1, 1), (size // 2, size // 2))
        return np.einsum(
            f"ncyxij,o{order}->{'noyx' if layout == 'NCHW' else 'nyxo'}", windows, filters
        )

    x = IMAGE if layout == "NCHW" else floats(2, 5, 3, 4)
    return row("nn.sparse_conv2d", reference, x, *_compressed(weight), layout, (size, size))


def _priors(x, sizes, ratios, steps, clip):
    height, width = x.shape[2:]
    step_y, step_x = (
        step if step > 0 else 1 / n for step, n in zip(steps, x.shape[2:], strict=True)
    )
    boxes = [
        np.add([(j + 0.5) * step_x, (i + 0.5) * step_y] * 2, np.array([-w, -h, w, h]) / 2)
        for i, j in np.ndindex(height, width)
        for size, ratio in [*((size, 1) for size in sizes), *((sizes[0], r) for r in ratios[1:])]
        for w, h in [(size * height / width * ratio**0.5, size / ratio**0.5)]
    ]
    return np.float32([np.clip(boxes, 0, 1) if clip else boxes])


def _moved(corners, deltas, pixel=0):
    sides = corners[2:] - corners[:2] + pixel
    centre, new = (corners[:2] + corners[2:]) / 2 + deltas[:2] * sides, np.exp(deltas[2:]) * sides
    return np.concatenate([centre - (new - pixel) / 2, centre + (new - pixel) / 2])


def _detections(odds, moves, anchors, threshold, keep_background=False):
    rows, counts, first = (
        np.full((len(odds), odds.shape[2], 6), -1, "f"),
        [0] * len(odds),
        1 - keep_background,
    )
    for b, n in np.ndindex(rows.shape[:2]):
        score, label = odds[b, first:, n].max(), odds[b, first:, n].argmax()
        if keep_background or score >= threshold:
            box = _moved(anchors[0, n], moves[b, 4 * n : 4 * n + 4] * [0.1, 0.1, 0.2, 0.2])
            rows[b, counts[b]] = [label * (score >= threshold), score, *np.clip(box, 0, 1)]
            counts[b] += 1
    return rows, np.int32(counts)


def _anchors(x, scales, ratios, stride):
    boxes = []
    for (i, j), ratio, scale in itertools.product(np.ndindex(x.shape[2:]), ratios, scales):
        width = round(math.sqrt(stride * stride // ratio))
        half = (np.array([width, int(width * ratio + 0.5)]) * scale - 1) / 2
        centre = np.array([j, i]) * stride + (stride - 1) / 2
        boxes.append([*centre - half, *centre + half])
    return np.float32(boxes)


def _overlap(a, b):
    shared = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + 1, 0).prod()
    return shared / (sum((x[2:] - x[:2] + 1).prod() for x in (a, b)) - shared)


def _proposals(
    odds, moves, info, scales, ratios, stride, threshold, before, after, least, iou_loss
):
    anchors, count, regions = _anchors(odds, scales, ratios, stride), odds.shape[1] // 2, []
    for b, (height, width, scale) in enumerate(info):
        found, kept = [], []
        for anchor, (i, j, k) in zip(anchors, np.ndindex(*odds.shape[2:], count), strict=True):
            deltas, score = moves[b, 4 * k : 4 * k + 4, i, j], odds[b, count + k, i, j]
            box = anchor + deltas if iou_loss else _moved(anchor, deltas, 1)
            box = np.clip(box, 0, [width - 1, height - 1] * 2)
            if is_small := (box[2:] - box[:2] + 1 < least * scale).any():
                box += np.array([-1, -1, 1, 1]) * least * scale / 2
            found.append(
                (-1 if is_small or i >= height // stride or j >= width // stride else score, box)
            )
        for _, box in sorted(found, key=lambda pair: -pair[0])[:before]:
            kept += [box] * all(_overlap(box, other) <= threshold for other in kept)
        regions += [[b, *kept[n % len(kept)]] for n in range(after)]
    return np.float32(regions)


def _threefry(key, count, branch=0):
    """Threefry-4x64-20, after Salmon and others, "Parallel random numbers: as easy as 1, 2, 3"."""
    turns = [(14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32)]
    secret = np.append(key[:4], np.bitwise_xor.reduce(key[:4]) ^ np.uint64(0x1BD11BDAA9FC1A22))
    x = key[4:8] + np.array([[branch, 0, 0, n] for n in range(-(-count // 4))], "uint64")
    for step in range(21):
        if step % 4 == 0:
            x += np.roll(secret, -(step // 4))[:4] + np.uint64([0, 0, 0, step // 4])
        if step < 20:
            sums, odd, turn = x[:, ::2] + x[:, 1::2], x[:, 1::2], np.uint64(turns[step % 8])
            x[:, ::2], x[:, 1::2] = sums, ((odd << turn | odd >> 64 - turn) ^ sums)[:, ::-1]
    return x.ravel()[:count]


def _generated(key, shape):
    following = key + np.uint64(np.arange(10) == 7) * np.uint64(-(-math.prod(shape) // 4))
    return following, _threefry(key, math.prod(shape)).reshape(shape)


def _uniform(key, shape, dtype, low=0, high=1):
    (key, words), bits = _generated(key, shape), np.finfo(dtype).nmant + 1
    return key, (low + (words >> 64 - bits) / 2**bits * (high - low)).astype(dtype)


def _normal(key, shape, dtype, mean, scale):
    key, lengths = _uniform(key, shape, dtype)
    key, turns = _uniform(key, shape, dtype)
    return key, mean + scale * np.sqrt(-2 * np.log(1 - lengths)) * np.cos(math.tau * turns)


def _draws(key, odds, count):
    key, fractions = _uniform(key, (len(odds), count), "float64")
    return key, np.int32((fractions[..., None] >= odds.cumsum(1)[:, None]).sum(2))


KEY = Fixed(np.arange(10, dtype="uint64") << 59)
# The answer for a key and a counter of zeros, which Random123 publishes.
KNOWN = np.uint64([0x09218EBDE6C85537, 0x55941F5266D86105, 0x4BD25E16282434DC, 0xEE29EC846BD2E40B])
MATRIX, WINDOW = _sparse(8, 8), ((3, 2), (2, 2), (1, 1))
CROPS = np.float32([[0, 0, 1, 1], [0.1, 0.9, 0.7, 0.2], [-0.2, 0.3, 0.8, 1.4]]), np.int32([1, 0, 1])
WHOLE = np.float32([[0, 0, 1, 1]]), np.int32([0])
BOXES = np.sort(abs(floats(1, 8, 2, 2)) / 2, 2).reshape(1, 8, 4)
DETECTOR = abs(floats(2, 3, 8)) / 3, floats(2, 32), BOXES
REGIONS = abs(floats(2, 8, 3, 4)), floats(2, 16, 3, 4) / 3, np.float32([[48, 64, 1], [40, 50, 1.5]])
ROWS = [
    row(
        "nn.l2_normalize",
        lambda x, eps, axis: x / np.sqrt(np.maximum((x * x).sum(0), eps)),
        X,
        4.0,
        [0],
    ),
    row("nn.l2_normalize", lambda *_: np.float16([0.6, 0.8]), np.float16([300, 400]), 1e-6),
    row("nn.l2_normalize", lambda x, _: x, np.float16([0, 0]), 1e-12),
    row("nn.cross_entropy_with_logits", lambda *_: np.float16(-1), *np.ones((2, 70_000, 1), "f2")),
    row("nn.cross_entropy", lambda x, t: -(np.log(x) * t).sum(1).mean(), ODDS, abs(X)),
    row("nn.cross_entropy_with_logits", lambda x, t: -(x * t).sum(1).mean(), X, ODDS),
    row("nn.dropout_raw", lambda x: (x, np.ones_like(x)), X),
    row("nn.max_pool2d_grad", _pool_grad("max"), floats(2, 4, 4, 5), IMAGE, *WINDOW),
    *(
        row(
            "nn.avg_pool2d_grad",
            _pool_grad("avg"),
            floats(2, 4, 4, 5),
            IMAGE,
            *WINDOW,
            count_include_pad=flag,
        )
        for flag in (False, True)
    ),
    row(
        "nn.conv2d_backward_weight",
        _weight_grad,
        floats(2, 6, 4, 7),
        IMAGE,
        (2, 1),
        (1, 0),
        (1, 2),
        2,
        kernel_size=(3, 2),
    ),
    row("nn.correlation", _correlation, IMAGE, IMAGE[::-1] + 1, 3, 2, 2, 1, (1, 2), True, "NCHW"),
    row("nn.correlation", _correlation, IMAGE, IMAGE[::-1] + 1, 1, 3, 1, 2, (3, 3), False, "NCHW"),
    row("image.dilation2d", _dilation, IMAGE, floats(4, 2, 3), (1, 2), (1, 1), (2, 1)),
    *(
        row("image.crop_and_resize", _crops, IMAGE, *CROPS, (4, 6), "NCHW", method, 7.0)
        for method in ("bilinear", "nearest_neighbor")
    ),
    *(
        row("image.crop_and_resize", lambda x, *_: x, x, *WHOLE, x.shape[2:], "NCHW", method)
        for x, method in [
            (np.full((1, 1, 2, 2), 2**24 + 1, "int32"), "nearest_neighbor"),
            (floats(1, 1, 2, 2, dtype="float64") * 1e60, "bilinear"),
        ]
    ),
    row("nn.sparse_product", lambda *_: MATRIX @ X.T, *_compressed(MATRIX), X.T.copy()),
    row("nn.sparse_dense", lambda x, _: x @ MATRIX.T, X, _compressed(MATRIX)),
    row("nn.sparse_dense", lambda x, *_: MATRIX @ x.T, X, _compressed(MATRIX, (4, 2)), True),
    row("nn.sparse_dense", lambda x, _: 0 * x, X, _compressed(0 * MATRIX)),
    row("nn.sparse_add", lambda x, _: x + MATRIX[:6], X, _compressed(MATRIX[:6])),
    row("nn.sparse_transpose", lambda _: _compressed(MATRIX.T), _compressed(MATRIX)),
    *(_sparse_conv(layout, size) for layout in ("NHWC", "NCHW") for size in (1, 3)),
    row("vision.multibox_prior", _priors, IMAGE, (0.5, 0.25), (1, 2, 0.5), (-1, -1), clip=False),
    row("vision.multibox_prior", _priors, IMAGE, (0.7,), (1,), (0.2, 0.1), clip=True),
    row("vision.multibox_transform_loc", _detections, *DETECTOR, threshold=0.3),
    row(
        "vision.multibox_transform_loc", _detections, *DETECTOR, threshold=0.3, keep_background=True
    ),
    row("vision.region_anchors", _anchors, IMAGE, (2, 8), (0.5, 1, 2), 16),
    row("vision.proposal", _proposals, *REGIONS, (1, 2), (0.5, 2), 16, 0.5, 30, 8, 12, False),
    row("vision.proposal", _proposals, *REGIONS, (1, 2), (0.5, 2), 16, 0.1, 20, 60, 4, True),
    row(
        "random.threefry_generate",
        lambda key, shape: (_generated(key, shape)[0], KNOWN),
        Fixed(0 * KEY.array),
        [4],
    ),
    row("random.threefry_generate", _generated, KEY, [3, 7]),
    row(
        "random.threefry_split",
        lambda key: [np.append(_threefry(key, 4, n), key[4:]) for n in (1, 2)],
        KEY,
    ),
    row("random.uniform", _uniform, KEY, [5, 3], "float64", -2.0, 3.0),
    row("random.normal", _normal, KEY, [21], "float32", 1.0, 0.5),
    row("random.multinomial", _draws, KEY, Fixed(ODDS), 9),
]

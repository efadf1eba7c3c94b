"""Seeded ONNX graphs. Each node runs as it is added, so that the next can fit what it gave."""

import math
from contextlib import suppress
from random import Random

import graph_control  # noqa: F401 (for its motifs)
import graph_layers  # noqa: F401
import graph_variety  # noqa: F401
import numpy as np
from graph_cases import MAX_ELEMENTS, Graph, Invalid, Node
from graph_motifs import MOTIFS
from onnx import helper

TYPES = ["float32"] * 16 + ["float16"] * 3 + ["float64", "bool"]
TYPES += ["int8", "int16", "int32", "int64", "uint8", "uint32", "uint64"]
SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 130]
# Enough for several blocks, split sums and the largest tiles.
LARGE_SIZES = [1, 1, 2, 3, 8, 64, 72, 127, 128, 200, 256, 257, 384, 520, 1024, 2051]
MAX_INPUT = 150_000


class Writer(Random):
    """A value is its name. `w.Add(a, b)` adds a node, with a constant for an array or a list."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.values, self.inputs, self.constants = [], {}, [], []
        self.made = []  # What later motifs may start from.
        self.known = set()  # Pairs of an input and an axis whose size decides a rank.
        self.usual_type = self.choice(TYPES)
        self.emptiness = 0.25 if self.chance(0.1) else 0.005
        self.sizes = self.usually(SIZES, LARGE_SIZES)

    def __getattr__(self, op):
        def add(*operands, results=1, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            outputs = self.names(results)
            self.add(Node(helper.make_node(op, names, outputs, outputs[0], **attributes)))
            return outputs if results > 1 else outputs[0]

        return add

    def names(self, count):
        return [f"v{len(self.values) + n}" for n in range(count)]

    def add(self, node):
        self.values |= node.results(self.values)
        self.nodes.append(node)

    def shape(self, x):
        return list(self.values[x].shape)

    def dtype(self, x):
        return self.values[x].dtype

    def chance(self, probability):
        return self.random() < probability

    def usually(self, usual, *near_misses):
        return usual if self.chance(0.8) else self.choice(near_misses)

    def size(self):
        return 0 if self.chance(self.emptiness) else self.choice(self.sizes)

    def axis(self, x):
        return self.randrange(-(rank := len(self.shape(x))), rank)

    def array(self, shape, dtype, scale=1.0, extremes=0.0):
        dtype, numbers = np.dtype(dtype), self.numbers
        if np.prod(shape) > MAX_ELEMENTS:
            raise Invalid("too large")
        if dtype.kind == "b":
            return np.asarray(numbers.random(shape) < 0.5)
        if dtype.kind == "f":
            info, x = np.finfo(dtype), numbers.standard_normal(shape) * scale
            # Weights that are sparse, or that a narrow type holds, have kernels of their own.
            x = self.usually(
                x, np.float16(x), np.round(x * 4) / 4, x * (numbers.random(shape) < 0.2)
            )
            special = [0, -0.0, 1, -1, 0.5, 88, -104, info.max, info.min, info.tiny]
            special += [np.inf, -np.inf, np.nan] * self.chance(0.5)
        else:
            info = np.iinfo(dtype)
            x = numbers.integers(max(info.min, -9), 10, shape)
            special = [info.min, info.max, info.min + 1, info.max - 1, 0]
        x = np.asarray(x).astype(dtype)
        if self.chance(extremes):
            odd = numbers.choice(np.array(special, dtype), shape)
            x = np.where(numbers.random(shape) < 0.2, odd, x)
        return x

    def leaf(self, array, names):
        names.append(name := self.names(1)[0])
        self.values[name] = np.asarray(array, None if hasattr(array, "dtype") else "int64")
        return name

    def constant(self, array):
        return self.leaf(array, self.constants)

    def input(self, array):
        return self.leaf(array, self.inputs)

    def scalar(self, value, like):
        return np.array(value).astype(self.dtype(like))

    def weight(self, shape, like, scale=1.0):
        """Mostly a constant."""
        array = self.array(shape, self.dtype(like), scale)
        return self.input(array) if self.chance(0.15) else self.constant(array)

    def fresh(self, rank, dtype):
        shape = [MAX_INPUT + 1]
        while math.prod(filter(None, shape)) > MAX_INPUT:  # A size of 0 may become 1.
            shape = [self.size() for _ in range(rank)]
        return self.input(self.array(shape, dtype, extremes=0.15))

    def pick(self, ranks=range(1, 6), kinds="fiub"):
        """A recent value if one fits, or can be made to, and otherwise a new input."""
        dtype = self.usual_type if np.dtype(self.usual_type).kind in kinds else None
        dtype = dtype or {"f": "float32", "i": "int32", "u": "uint8", "b": "bool"}[kinds[0]]
        fitting = [x for x in self.made if len(self.shape(x)) in ranks]
        if not fitting or self.chance(0.05):
            self.made.append(x := self.fresh(self.choice(ranks), dtype))
            return x
        x = fitting[-1] if self.chance(0.7) else self.choice(fitting)
        return x if self.dtype(x).kind in kinds else self.cast(x, dtype)

    def cast(self, x, dtype):
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def partner(self, x, dtype=None):
        """Something that broadcasts with `x`."""
        shape, dtype = self.shape(x), dtype or self.dtype(x)
        known = [
            y
            for y in self.made
            if self.dtype(y) == dtype
            and all(m == n or 1 in (m, n) for m, n in zip(shape[::-1], self.shape(y)[::-1]))  # noqa: B905
        ]
        if known and self.chance(0.5):
            return self.choice(known)
        shape = [self.choice([1, n if n != 1 else self.usually(1, 3, 17)]) for n in shape]
        shape = self.usually(shape[self.randint(0, len(shape)) :], [2, *shape], self.shape(x))
        array = self.array(shape, dtype, extremes=0.1)
        return self.input(array) if self.chance(0.4) else self.constant(array)

    def graph(self, outputs, unknown, shares_names=False):
        inputs, constants = (
            {x: self.values[x] for x in xs} for xs in (self.inputs, self.constants)
        )
        return Graph(self.nodes, inputs, constants, outputs, unknown, shares_names).pruned()


def graph_of(write, *arrays):
    """`write(w, *inputs)`. In a symbolic build, no size of these inputs is known."""
    w = Writer(0)
    inputs = list(map(w.input, arrays))
    return w.graph([write(w, *inputs)], {(x, n) for x in inputs for n in range(len(w.shape(x)))})


def random_graph(seed):
    w = Writer(seed)
    motifs, results, wanted = (
        w.choices(list(MOTIFS), list(MOTIFS.values()), k=100),
        [],
        w.randint(2, 7),
    )
    for motif in motifs:
        with suppress(Invalid):
            results.append(motif(w))
            w.made.append(results[-1])
        if len(results) == wanted:
            break
    read = {name for node in w.nodes for name in node.inputs}
    outputs = [x for x in results if x not in read or w.chance(0.1)] or results
    # A value from inside a pattern, if it is needed outside too, must survive the rewrite.
    outputs += [w.choice(w.nodes).proto.output[0]] * w.chance(0.3)
    share = w.choice([0.3, 0.6, 1])
    unknown = {(x, n) for x in w.inputs for n in range(len(w.shape(x))) if w.chance(share)}
    return w.graph(list(dict.fromkeys(outputs)), unknown - w.known, w.chance(0.4))

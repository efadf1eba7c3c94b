"""A graph with its inputs, and what ONNX Runtime says that it computes.

The reference runs node by node, so none of ONNX Runtime's own rewrites take part.
"""

from functools import cached_property

import attrs
import numpy as np
import onnx
import onnxruntime
from graph_validity import ARITHMETIC, CHOICES, EXACT, is_defined, is_float
from onnx import helper, numpy_helper

OPSET, MAX_ELEMENTS, MAX_RANK = 23, 300_000, 6
MICROSOFT = "com.microsoft"
# In float32, ONNX Runtime's own error in these grows with their length, so they run in float64.
LONG_SUMS = {f"Reduce{kind}" for kind in ("Sum", "Mean", "L1", "L2", "SumSquare", "LogSumExp")}
LONG_SUMS |= {"Softmax", "LogSoftmax", "MatMul", "Einsum"}
# The error allowed to one operator, and the noise that stands for it.
NOISE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-7}
NOISY_RUNS, RUNS_FOR_A_MEDIAN = (2, 6, 24, 120), 24

_options = onnxruntime.SessionOptions()
_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
_options.intra_op_num_threads, _options.log_severity_level = 1, 4
_options.enable_cpu_mem_arena = False  # It would keep the memory of nodes that were too large.


class Invalid(Exception):
    """A node that has no result, or none that can be relied on."""


def onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _model(nodes, inputs, outputs, constants=()):
    outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "random", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=11)


@attrs.frozen(eq=False, slots=False)
class Node:
    proto: onnx.NodeProto

    @property
    def inputs(self):
        return [name for name in self.proto.input if name]

    def run(self, values):
        feeds = {name: values[name] for name in self.inputs}
        is_widened = self.proto.op_type in LONG_SUMS and values[self.inputs[0]].dtype == "float32"
        if is_widened:
            feeds = {name: x.astype("float64") if is_float(x) else x for name, x in feeds.items()}
        try:
            if "session" not in vars(self):
                inputs = [
                    helper.make_tensor_value_info(name, onnx_type(x.dtype), None)
                    for name, x in feeds.items()
                ]
                model = _model([self.proto], inputs, self.proto.output).SerializeToString()
                vars(self)["session"] = onnxruntime.InferenceSession(model, _options)
            results = self.session.run(None, feeds)
        except Exception as error:  # Its errors have no common base.
            raise Invalid(str(error)) from None
        results = [x.astype("float32") for x in results] if is_widened else results
        return dict(zip(self.proto.output, results, strict=True))

    def results(self, values):
        if not is_defined(self.proto, [values[name] for name in self.inputs]):
            raise Invalid(self.proto.op_type)
        results = self.run(values)
        if any(x.size > MAX_ELEMENTS or x.ndim > MAX_RANK for x in results.values()):
            raise Invalid("too large")
        return results

    def noisy_results(self, values, rng):
        """As another correct implementation might compute them, only further off."""

        def shaken(x, floor=0.0):
            if not is_float(x):
                return x
            size = np.nan_to_num(np.abs(x.astype("float64")), posinf=0) + floor
            noise = NOISE[x.dtype.name] * size * rng.uniform(-1, 1, x.shape)
            tiny = np.finfo(x.dtype).tiny  # Either side may lose subnormal numbers.
            moved = x + noise + (size < tiny) * (x != 0) * tiny * rng.normal()
            cancels = (abs(x) < NOISE[x.dtype.name] * floor) & (rng.random() < 0.25)
            return np.asarray(np.where(cancels, 0, moved), x.dtype)

        op, first = self.proto.op_type, self.proto.input[0]
        if op in ("Equal", "Cast") and is_float(a := values[first]) and rng.random() < 0.5:
            # Noise hardly ever makes two numbers equal, but another rounding can.
            ((name, x),) = self.run(values).items()
            b = values[self.inputs[1]] if op == "Equal" else 0
            if x.dtype == bool:
                is_near = abs(a - b) <= NOISE[a.dtype.name] * min(_peak(a), 10)
                return {name: np.asarray(x | is_near if op == "Equal" else x & ~is_near)}
        if op in CHOICES - {"Sign"} and is_float(values[first]) and rng.random() < 0.5:
            # Of two zeros, either is the larger.
            return {k: np.where(x == 0, -x, x) for k, x in self.run(values).items()}
        if op in EXACT:  # A narrow float may stay wide inside a kernel.
            results = self.run(values)
            return {k: shaken(x) if op == "Cast" else x for k, x in results.items()}
        results = self.run(values | {first: shaken(values[first])})
        if op in ("Add", "Sub") and is_float(a := values[first]) and rng.random() < 0.5:
            # What nearly cancels may cancel exactly.
            limit = np.where(np.isfinite(a), NOISE[a.dtype.name] * abs(a), 0)
            results = {k: np.where(abs(x) < limit, 0, x) for k, x in results.items()}
        if op == "Mul" and is_float(values[first]) and rng.random() < 0.5:
            # Inside a fused multiply-add, a product does not overflow.
            ((name, x),), (a, b) = results.items(), (np.isfinite(values[n]) for n in self.inputs)
            results[name] = np.where(a & b, np.nan_to_num(x), x)
        return {
            name: shaken(x, 0 if op in ARITHMETIC else max(_peak(x), 0.1))
            for name, x in results.items()
        }

    def __reduce__(self):
        return type(self), attrs.astuple(self, recurse=False)


def _peak(x):
    return float(np.abs(x[np.isfinite(x)].astype("float64")).max(initial=0))


@attrs.frozen(eq=False, slots=False)
class Graph:
    """`unknown` has the pairs of an input and an axis whose size a symbolic build leaves open.

    With `shares_names`, the model says which of those are equal.
    """

    nodes: list[Node]
    inputs: dict[str, np.ndarray]
    constants: dict[str, np.ndarray]
    outputs: list[str]
    unknown: frozenset[tuple[str, int]]
    shares_names: bool = False

    def model(self, is_symbolic=False):
        def declared(name, axis):
            size = self.inputs[name].shape[axis]
            if not is_symbolic or (name, axis) not in self.unknown:
                return size
            return f"n{size}" if self.shares_names else f"{name}_{axis}"

        inputs = [
            helper.make_tensor_value_info(
                name, onnx_type(x.dtype), [declared(name, axis) for axis in range(x.ndim)]
            )
            for name, x in self.inputs.items()
        ]
        constants = [numpy_helper.from_array(x, name) for name, x in self.constants.items()]
        return _model([node.proto for node in self.nodes], inputs, self.outputs, constants)

    @cached_property
    def values(self):
        values = self.inputs | self.constants
        for node in self.nodes:
            values |= node.results(values)
        return values

    def _noisy(self, name, count):
        runs = vars(self).setdefault("runs", [])
        for seed in range(len(runs), count):
            values, rng = self.inputs | self.constants, np.random.default_rng(seed)
            for node in self.nodes:
                values |= node.noisy_results(values, rng)
            runs.append({output: values[output] for output in self.outputs})
        return [run[name] for run in runs[:count]]

    def difference(self, name, actual):
        """What is wrong with an output, if anything.

        A float may be off by a rounding error. Beyond that, any element may be off by a few times
        what noise at each operator does to it, which allows for ties, steps and cancellation.
        """
        wanted = self.values[name]
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            return f"{actual.dtype}{actual.shape} in place of {wanted.dtype}{wanted.shape}"
        with np.errstate(all="ignore"):
            wrong = (actual != wanted) & ~(np.isnan(actual) & np.isnan(wanted))
            gap = np.abs(actual.astype("float64") - wanted)
            if is_float(wanted):
                allowed = NOISE[wanted.dtype.name] * np.abs(wanted) + np.finfo(wanted.dtype).tiny
                wrong &= ~(np.isfinite(wanted) & (gap <= allowed))
            places = np.flatnonzero(wrong)
            for count in NOISY_RUNS:  # More runs only ever excuse more.
                if not places.size:
                    return None
                noisy = np.stack([run.flat[places] for run in self._noisy(name, count)])
                right = wanted.flat[places]
                moved = (noisy != right) & ~(np.isnan(noisy) & np.isnan(right))
                spread = np.where(moved, np.abs(noisy.astype("float64") - right), 0).max(0)
                stays = np.isfinite(spread) & ~(moved.any(0) & (gap.flat[places] <= 4 * spread))
                if is_float(wanted) and count >= RUNS_FOR_A_MEDIAN:
                    # Noise leaps over a pole, where any value is right.
                    is_peak = np.median(np.abs(noisy), 0) < np.abs(right) / 2
                    stays &= ~(is_peak & (noisy < 0).any(0) & (noisy > 0).any(0))
                places = places[stays]
        if not places.size:
            return None
        at = tuple(map(int, np.unravel_index(places[0], wanted.shape)))
        return f"{places.size} of {wrong.size} wrong: {actual[at]} at {at} should be {wanted[at]}"

    def pruned(self, **changes):
        """With these changes, and then without what the outputs do not need."""
        graph = attrs.evolve(self, **changes)
        needed, nodes = set(graph.outputs), []
        for node in reversed(graph.nodes):
            if needed & {*node.proto.output}:
                needed.update(node.inputs)
                nodes.insert(0, node)
        inputs, constants = (
            {name: x for name, x in arrays.items() if name in needed}
            for arrays in (graph.inputs, graph.constants)
        )
        unknown = frozenset(pair for pair in graph.unknown if pair[0] in inputs)
        return Graph(nodes, inputs, constants, graph.outputs, unknown, graph.shares_names)

    def resized(self, old, new, only_unknown=False):
        """With `new` elements along the axes that have `old`. None if that is no valid graph."""

        def fit(name, x):
            for axis, size in enumerate(x.shape):
                if size == old and (not only_unknown or (name, axis) in self.unknown):
                    if x.size // max(old, 1) * new > 8 * MAX_ELEMENTS:
                        raise Invalid("too large")
                    x = x.take(np.arange(new), axis, mode="wrap")
            return x

        try:
            inputs, constants = (
                {name: fit(name, x) for name, x in arrays.items()}
                for arrays in (self.inputs, self.constants)
            )
            graph = attrs.evolve(self, inputs=inputs, constants=constants)
            return graph if graph.values else None
        except Invalid:
            return None

    def simpler(self):
        """Graphs that are smaller in one way each, the boldest first."""
        for node in self.nodes:
            yield from (self.pruned(outputs=[n]) for n in node.proto.output if [n] != self.outputs)
        for node in reversed(self.nodes):
            if {*node.proto.output}.isdisjoint(self.outputs):
                given = {name: self.values[name] for name in node.proto.output}
                axes = {(k, n) for k, x in given.items() for n in range(x.ndim) if self.unknown}
                rest = [other for other in self.nodes if other is not node]
                yield self.pruned(
                    nodes=rest, inputs=self.inputs | given, unknown=self.unknown | axes
                )
        yield from (self.pruned(unknown=self.unknown - {pair}) for pair in sorted(self.unknown))
        for size in sorted({n for x in self.inputs.values() for n in x.shape if n > 2})[::-1]:
            yield from filter(None, (self.resized(size, new) for new in {2, size // 2 + 1}))

    def __str__(self):
        shapes = {name: f"{x.dtype}{list(x.shape)}" for name, x in self.values.items()}
        return f"{onnx.printer.to_text(self.model(True))}\n{shapes}"

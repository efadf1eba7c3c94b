"""If and Loop around other motifs. The reference runs their bodies node by node, like the rest."""

from contextlib import contextmanager

import attrs
import numpy as np
from graph_cases import MAX_ELEMENTS, MAX_RANK, Invalid, Node, onnx_type
from graph_motifs import MOTIFS, motif
from onnx import helper


@attrs.frozen(eq=False)
class Body:
    nodes: list[Node]
    params: list[str]
    outputs: list[str]

    @property
    def captured(self):
        own = {*self.params, *(name for node in self.nodes for name in node.proto.output)}
        return [name for node in self.nodes for name in node.inputs if name not in own]

    def run(self, step, values, *args):
        values = values | dict(zip(self.params, args, strict=True))
        for node in self.nodes:
            values |= step(node, values)
        return [values[name] for name in self.outputs]

    def proto(self, w):
        inputs, outputs = (
            [
                helper.make_tensor_value_info(x, onnx_type(w.dtype(x)), [None] * len(w.shape(x)))
                for x in names
            ]
            for names in (self.params, self.outputs)
        )
        return helper.make_graph([node.proto for node in self.nodes], "body", inputs, outputs)


@attrs.frozen(eq=False, slots=False)
class Control(Node):
    """An If with two bodies, or a Loop with one state and one scanned output."""

    bodies: list[Body]

    @property
    def inputs(self):
        return [*super().inputs, *(name for body in self.bodies for name in body.captured)]

    def _run(self, step, values):
        first, *rest = (values[name] for name in self.proto.input)
        if self.proto.op_type == "If":
            return [body.run(step, values) for body in self.bodies][0 if first else 1]
        (goes_on, state), scanned = rest, []
        while goes_on and len(scanned) < first:
            args = np.array(len(scanned)), goes_on, state
            goes_on, state, item = self.bodies[0].run(step, values, *args)
            scanned.append(item)
        if len({item.shape for item in scanned}) != 1 or state.ndim != rest[1].ndim:
            raise Invalid("Loop")
        if len(scanned) * item.size > MAX_ELEMENTS or item.ndim == MAX_RANK:
            raise Invalid("too large")
        return state, np.stack(scanned)

    def results(self, values):
        results = self._run(lambda node, known: node.results(known), values)
        return dict(zip(self.proto.output, results, strict=True))

    def noisy_results(self, values, rng):
        results = self._run(lambda node, known: node.noisy_results(known, rng), values)
        return dict(zip(self.proto.output, results, strict=True))


@contextmanager
def _body(w, *arrays):
    """What is written meanwhile goes into a body, which has a parameter for each array."""
    outer = w.nodes, w.made
    body = Body([], [w.leaf(array, []) for array in arrays], [])
    w.nodes, w.made = body.nodes, [*w.made, *body.params[2:]]
    try:
        yield body
    finally:
        w.nodes, w.made = outer


def _any_motif(w):
    (chosen,) = w.choices(list(MOTIFS), list(MOTIFS.values()))
    return chosen(w)


def _add(w, op, operands, results, **bodies):
    outputs = w.names(results)
    graphs = {name: body.proto(w) for name, body in bodies.items()}
    w.add(
        Control(helper.make_node(op, operands, outputs, outputs[0], **graphs), [*bodies.values()])
    )
    return outputs


@motif(3)
def branch(w):
    size = w.Gather(w.Shape(x := w.pick()), np.array(w.axis(x)))
    condition = w.choice([
        lambda: w.input(w.array([], "bool")),
        lambda: w.constant(w.array([], "bool")),
        lambda: w.Less(size, np.array(w.size())),
    ])()  # fmt: skip
    with _body(w) as first:
        first.outputs.append(w.Identity(y := _any_motif(w)))
    with _body(w) as second:
        shape = [w.usually(n, n // 2, 1) for n in w.shape(y)]
        alike = [z for z in w.made if (w.dtype(z), len(w.shape(z))) == (w.dtype(y), len(shape))]
        second.outputs.append(w.Identity(w.choice([*alike, w.weight(shape, y)])))
    first, second = w.sample([first, second], 2)
    return _add(w, "If", [condition], 1, then_branch=first, else_branch=second)[0]


@motif(3)
def loop(w):
    x, given = w.pick(range(1, 5), "fi"), w.choice([w.input, w.constant])
    with _body(w, np.array(0), np.array(True), w.values[x]) as body:
        turn, goes_on, state = body.params
        y = _any_motif(w)
        fits = (w.dtype(y), w.shape(y)) == (w.dtype(x), w.shape(x))
        following = w.choice([
            *[lambda: y] * 6 * fits,
            lambda: w.Add(state, w.cast(turn, w.dtype(x))),
            lambda: w.Concat(state, x, axis=w.axis(x)),
            lambda: state,
        ])()  # fmt: skip
        goes_on = w.usually(goes_on, w.Less(turn, given(np.array(w.randint(0, 2)))))
        body.outputs.extend(map(w.Identity, (goes_on, following, w.choice([y, y, turn]))))
    operands = given(np.array(w.randint(1, 4))), w.constant(np.array(True)), x
    state, scanned = _add(w, "Loop", [*operands], 2, body=body)
    w.made.append(scanned)
    return w.choice([state, scanned])

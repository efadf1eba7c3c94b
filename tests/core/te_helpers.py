"""Run tensor expressions as compiled code."""

import numpy as np

import tvm
from tvm import te


def call(function, inputs, *outputs):
    """Each of `outputs` is a (shape, dtype). They start out poisoned, so a gap shows."""
    results = [tvm.nd.array(np.full(shape, 77).astype(dtype)) for shape, dtype in outputs]
    function(*map(tvm.nd.array, inputs), *results)
    return [result.numpy() for result in results]


def elementwise(rules, arrays):
    """Placeholders for `arrays`, and a tensor for each rule over their elements."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = [
        te.compute(arrays[0].shape, lambda *i, rule=rule: rule(*(x[i] for x in inputs)))
        for rule in rules
    ]
    return inputs, outputs


def compiled(rules, arrays, lanes=8, target="llvm"):
    """The value of each rule, from one build."""
    inputs, outputs = elementwise(rules, arrays)
    schedule = te.create_schedule(outputs)
    for output in outputs if lanes > 1 else ():
        schedule[output].vectorize(schedule[output].split(output.axis[0], lanes)[1])
    function = tvm.build(schedule, [*inputs, *outputs], target)
    return call(function, arrays, *((output.shape, output.dtype) for output in outputs))

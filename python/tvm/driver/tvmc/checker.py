"""A model file in; whether its compiled form agrees with its framework, and where not, out."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from tvm.driver.tvmc.comparison import Comparison, compare
from tvm.driver.tvmc.compiler import Recipe
from tvm.driver.tvmc.errors import concerning
from tvm.driver.tvmc.frontends import format_of
from tvm.driver.tvmc.inputs import File, Inputs, Shapes, blaming_inputs, gather_inputs
from tvm.driver.tvmc.progress import Progress
from tvm.driver.tvmc.references import Arrays, OnnxReference, Reference, TorchReference
from tvm.error import UnsupportedError
from tvm.runtime.executable import Executable
from tvm.runtime.ndarray import as_numpy
from tvm.runtime.profiling import printable
from tvm.target.target import Target


@attrs.frozen
class Verdict:
    """If an output differs, `node` is the one to blame, and `at_node` says what differs there."""

    framework: str
    outputs: Sequence[Comparison]
    node: str | None = None
    at_node: Sequence[Comparison] = ()

    @property
    def agrees(self) -> bool:
        return all(each.agrees for each in self.outputs)

    def __str__(self) -> str:
        lines = [f"Output {each}" for each in self.outputs]
        lines.append(
            f"The model {'agrees with' if self.agrees else 'differs from'} {self.framework}."
        )
        if self.node:
            lines += [
                f"The first node that differs is {self.node}.",
                *(f"  {x}" for x in self.at_node),
            ]
        elif not self.agrees:
            lines.append("No node can be named: that takes an ONNX model or an exported program.")
        return "\n".join(map(printable, lines))


def outputs_of(executable: Executable, inputs: Arrays) -> list[np.ndarray]:
    module = executable.instantiate(executable.default_device)
    module.run(**inputs)
    return [module.get_output(n).numpy() for n in range(module.get_num_outputs())]


def check_model(
    path: File,
    target: str | Target = "llvm",
    *,
    model_format: str | None = None,
    shape_dict: Shapes = None,
    inputs: Inputs = None,
    fill_mode: str | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Verdict:
    """Compare with ONNX Runtime or PyTorch. `options` are those of `compile` that change the code.

    If an output differs, bisect for a node before which all values agree, and after which not.
    """
    recipe = Recipe.of(target, **options)
    with concerning(path), Progress(f"Checking {path}") as progress:
        if (kind := format_of(path, model_format)) == "relay":
            raise UnsupportedError("Relay text has no framework to be compared with")
        reference: Reference = (OnnxReference if kind == "onnx" else TorchReference)(
            path, shape_dict
        )
        whole = recipe.build(reference.imported(None))
        given = gather_inputs(whole, inputs, fill_mode, path)
        with blaming_inputs(inputs, path):
            results = outputs_of(whole, given)
        given = {info.name: as_numpy(given[info.name]).astype(info.dtype) for info in whole.inputs}

        def compared(got: Sequence[np.ndarray], expected: Arrays) -> list[Comparison]:
            pairs = zip(got, expected.items(), strict=True)
            return [compare(name, ours, theirs, tolerance) for ours, (name, theirs) in pairs]

        verdict = Verdict(reference.framework, compared(results, reference.run(None, given)))
        if verdict.agrees or not reference.nodes:
            return verdict
        found = {len(reference.nodes): [each for each in verdict.outputs if not each.agrees]}

        def differs(count: int) -> bool:
            progress.detail = f"an output differs; trying the first {count} nodes"
            if expected := reference.run(count, given):
                part = recipe.build(reference.imported(count, list(expected)))
                found[count] = [
                    x for x in compared(outputs_of(part, given), expected) if not x.agrees
                ]
            return bool(found.get(count))

        last = bisect.bisect_left(range(1, len(reference.nodes)), True, key=differs)
        return attrs.evolve(verdict, node=reference.nodes[last], at_node=found[last + 1])

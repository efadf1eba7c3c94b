"""Run a PyTorch model through each way into the importer, and compare it with eager PyTorch."""

import warnings

import numpy as np
import torch
from torch.jit._script import script  # From torch 2.16 on, these have no public names.
from torch.jit._trace import trace
from torch.utils import _pytree as pytree

import tvm
from tvm import relay
from tvm.contrib import graph_executor
from tvm.relay.frontend.pytorch.operands import as_array

ROUTES = ("export", "trace", "script", "compile")


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def as_module(model):
    return model if isinstance(model, torch.nn.Module) else Wrapped(model)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def arrays(value):
    """The tensors and numbers in nested results, in order."""
    found = (each for each in pytree.tree_leaves(value) if each is not None)
    return [as_array(x).copy() if isinstance(x, torch.Tensor) else np.asarray(x) for x in found]


def build(mod, params):
    """A function from tensors to a list of arrays."""
    with tvm.transform.PassContext(opt_level=3):
        module = graph_executor.GraphModule(relay.build(mod, params=params)["default"](tvm.cpu()))

    def run(*inputs):
        for position, value in enumerate(arrays(inputs)):
            module.set_input(position, value)
        module.run()
        return [module.get_output(n).numpy() for n in range(module.get_num_outputs())]

    return run


def describe(value, dynamic=False):
    """An entry of `input_infos`. `dynamic` is a flag for all axes, or a list of them."""
    if isinstance(value, list | tuple):
        return type(value)(describe(each, dynamic) for each in value)
    if not isinstance(value, torch.Tensor):
        return ()
    axes = range(value.ndim) if dynamic is True else dynamic or ()
    shape = [relay.Any() if axis in axes else n for axis, n in enumerate(value.shape)]
    return shape, str(value.dtype).removeprefix("torch.")


def capture(route, model, inputs, dynamic=False):
    """What PyTorch itself makes of the model."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        inputs = copies(inputs)
        if route == "script":
            return script(model)
        if route == "trace":
            return trace(model, inputs, strict=False, check_trace=False)
        shapes = torch.export.ShapesCollection()
        for x in pytree.tree_leaves(inputs) if dynamic else ():
            axes = range(x.ndim) if dynamic is True else [n for n in dynamic if n < x.ndim]
            shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        return torch.export.export(as_module(model), inputs, dynamic_shapes=shapes or None)


def copies(inputs):
    return pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs))


def imported(captured, inputs, dynamic=False, **options):
    if isinstance(captured, torch.export.ExportedProgram):
        return relay.frontend.from_pytorch(captured, **options)
    infos = [(f"x{n}", describe(x, dynamic)) for n, x in enumerate(inputs)]
    return relay.frontend.from_pytorch(captured, infos, **options)


def compiled(model, dynamic=False):
    from tvm.relay.frontend.pytorch.backend import compile_graph

    torch.compiler.reset()
    return torch.compile(model, backend=compile_graph, dynamic=bool(dynamic))


def through(route, model, inputs, dynamic=False):
    if route != "compile":
        return build(*imported(capture(route, model, inputs, dynamic), inputs, dynamic))
    function = torch.no_grad()(compiled(model, dynamic))
    return lambda *given: arrays(function(*copies(given)))


def assert_close(actual, expected, tolerance=1e-4):
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        ours, theirs = ours.astype("float64"), theirs.astype("float64")
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)


def assert_matches_eager(route, model, inputs, *others, dynamic=False, tolerance=1e-4):
    """The model is captured for `inputs`, and also run on each of the `others`."""
    run = through(route, model, inputs, dynamic)
    for each in (inputs, *others):
        with torch.no_grad():
            expected = arrays(model(*copies(each)))
        assert_close(run(*each), expected, tolerance)

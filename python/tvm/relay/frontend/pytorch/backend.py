"""`torch.compile(model, backend="relay")`: a graph from Dynamo in, a function of tensors out."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx

from tvm.error import UnsupportedError
from tvm.ir.transform import PassContext
from tvm.ir.type import scalar_type
from tvm.relay.analysis import bind, free_vars
from tvm.relay.build_module import build
from tvm.relay.expr import Constant, Expr, Function, Tuple, Var
from tvm.relay.frontend.pytorch import calls
from tvm.relay.frontend.pytorch.aten.shape import permute
from tvm.relay.frontend.pytorch.dispatch import Dispatcher, type_of
from tvm.relay.frontend.pytorch.folding import Builds
from tvm.relay.frontend.pytorch.graphs import GraphConverter, example_of
from tvm.relay.frontend.pytorch.numbers import Number
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor, View, leaves, mapped

# Makes one of the graph's results from its inputs, and from the outputs of the compiled model.
Recipe = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]
WRITES_AND_GRADIENTS = (
    "the relay backend has no gradients for a graph that writes to its inputs; use torch.no_grad()"
)
NUMBER_TYPES = {torch.SymFloat: "float64", float: "float64", torch.SymBool: "bool", bool: "bool"}


class _Results:
    """Plans the results so that they share memory, and order their axes, as they do in PyTorch."""

    def __init__(self, dispatcher: Dispatcher, inputs: Sequence[Any], results: Any) -> None:
        self.symbols, self.exprs = dispatcher.symbols, list[Expr]()
        self.shapes: list[Sequence[Any] | None] = []
        self._device = dispatcher.device
        self._users = collections.Counter(x.place.storage for x in leaves(results, Tensor))
        self._shared: dict[Storage | View, Recipe] = {
            x.place: partial(_input, n) for n, x in enumerate(inputs) if isinstance(x, Tensor)
        }

    def computed(self, expr: Expr, example: Any = None) -> Recipe:
        position, order = len(self.exprs), list(range(expr.ndim))
        if example is not None and not example.is_contiguous():
            strides = [n if isinstance(n, int) else n.node.hint or 0 for n in example.stride()]
            order.sort(key=lambda axis: -strides[axis] or -math.inf)
        self.exprs.append(expr if order == sorted(order) else permute(expr, order))
        self.shapes.append(None if example is None else [example.shape[axis] for axis in order])
        back = np.argsort(order).tolist()
        if example is not None and example.device != self._device:
            return lambda _, outputs: outputs[position].cpu().permute(back)
        if order == sorted(order):
            return lambda _, outputs: outputs[position]
        return lambda _, outputs: outputs[position].permute(back)

    def _alias(self, place: Storage | View) -> Recipe:
        if place in self._shared:
            return self._shared[place]
        if isinstance(place, View) and place.call is None:
            raise UnsupportedError("a result of as_strided cannot share memory with another tensor")
        if isinstance(place, Storage):
            return self._shared.setdefault(place, self.computed(place.get(), place.example))
        base, (op, args, kwargs, index) = self._alias(place.base), place.call
        recipes = mapped(self.recipe, (args, kwargs))

        def view(*given: Any) -> Any:
            args, kwargs = mapped(lambda recipe: recipe(*given), recipes)
            result = op(base(*given), *args, **kwargs)
            return result if index is None else result[index]

        return view

    def recipe(self, value: Any) -> Recipe:
        if isinstance(value := self.symbols.number(value), Number):
            tensor = self.computed(value.expr)
            return lambda *given: tensor(*given).item()
        if not isinstance(value, Tensor):
            return lambda *_: value
        if value.place.storage in self._shared or self._users[value.place.storage] > 1:
            return self._alias(value.place)
        return self.computed(value.expr, value.example)


def _input(position: int, inputs: Sequence[Any], _: Any) -> Any:
    return inputs[position]


def _is_weight(node: fx.Node, value: Any) -> bool:
    is_buffer = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    is_state = isinstance(value, torch.nn.Parameter) or bool(is_buffer)
    return is_state and type_of(example_of(node)).is_static


class CompiledGraph:
    """Converted at once, so that Dynamo guards on whatever is assumed, and built when called."""

    def __init__(self, module: fx.GraphModule, examples: Sequence[Any], options: Any) -> None:
        self.module, self.options = module, options
        nodes = module.graph.find_nodes(op="placeholder")
        fakes = [example_of(node) for node in nodes]
        tensors = leaves([example_of(node) for node in module.graph.nodes], torch.Tensor)
        self.device = calls.device_of(leaves(fakes, torch.Tensor), tensors)
        self.target = calls.target_for(self.device, options.get("target"))
        fake_mode = tensors[0].fake_mode if tensors else None
        dispatcher = Dispatcher({}, fake_mode, can_specialize=True, device=self.device)
        graphs = GraphConverter(dispatcher, lambda _, tensor: dispatcher.constant(tensor))
        self.params = [
            Var(node.name, type_of(x))
            if isinstance(x, torch.Tensor)
            else Var(node.name, scalar_type(NUMBER_TYPES.get(type(x), "int64")))
            for node, x in zip(nodes, fakes, strict=True)
        ]
        with dispatcher.converting() as scope:
            # Tensors go first, so that a size is known by the tensor that has it.
            order = sorted(range(len(nodes)), key=lambda n: not isinstance(fakes[n], torch.Tensor))
            made = {n: graphs.input(self.params[n], fakes[n], nodes[n].name) for n in order}
            inputs = [made[n] for n in range(len(nodes))]
            given = {n: (x.place, x.expr) for n, x in made.items() if isinstance(x, Tensor)}
            results = graphs.run(module, inputs)
            if any(inputs[n].place is not place for n, (place, _) in given.items()):
                raise UnsupportedError("changing the shape of an input in place is not supported")
            plan = _Results(dispatcher, inputs, results)
            self.writes = {
                n: plan.computed(inputs[n].expr, fakes[n])
                for n, (_, expr) in given.items()
                if inputs[n].expr is not expr
            }
            self.recipes = [plan.recipe(each) for each in results]
            self.body = scope.finished(Tuple(plan.exprs))
        self.shapes = calls.predicted_shapes(fakes, plan.shapes)
        weights = (
            n for n, pair in enumerate(zip(nodes, examples, strict=True)) if _is_weight(*pair)
        )
        self.builds = Builds([n for n in weights if n not in self.writes], self._build)
        outputs = mapped(lambda n: n and example_of(n), module.graph.output_node().args[0])
        self.has_gradient = [getattr(each, "requires_grad", False) for each in outputs]
        switches = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
        if any(fakes[n].requires_grad for n in self.writes) and torch.is_grad_enabled():
            raise UnsupportedError(WRITES_AND_GRADIENTS)
        self.starts_with_gradients = torch.is_grad_enabled()
        kind = self.device.type
        self.autocast = partial(
            torch.autocast, kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        )
        self.grad_mode = switches[-1].args[0] if switches else None

    def _build(self, weights: Mapping[int, np.ndarray]) -> calls.CpuCall | calls.GpuCall:
        body = bind(self.body, {self.params[n]: Constant(array) for n, array in weights.items()})
        used = set(free_vars(body))
        taken = [n for n, param in enumerate(self.params) if param in used]
        function = Function([self.params[n] for n in taken], body)
        with PassContext(opt_level=self.options.get("opt_level", 3)):
            executable = build(function, self.target)
        if self.target.is_gpu:
            return calls.GpuCall(executable, taken, self.device, self.shapes)
        return calls.CpuCall(executable, taken)

    def results(self, inputs: Sequence[Any]) -> list[Any]:
        outputs = self.builds.current(inputs)(inputs)
        if self.writes:
            _require_alone(self.writes, inputs)
        for position, recipe in self.writes.items():
            inputs[position].detach().copy_(recipe(inputs, outputs))
        return [recipe(inputs, outputs) for recipe in self.recipes]

    def __call__(self, *inputs: Any) -> Any:
        if any(self.has_gradient):
            with torch.enable_grad():
                results = _Differentiable.apply(self, *inputs)
        else:
            with torch.no_grad():
                results = self.results(inputs)
        if self.grad_mode is not None:
            torch.set_grad_enabled(self.grad_mode)
        return results


class _Differentiable(torch.autograd.Function):
    """Relay computes the results. Their gradients come from running the graph again in PyTorch."""

    @staticmethod
    def forward(ctx: Any, graph: CompiledGraph, *inputs: Any) -> Any:
        ctx.graph = graph
        # Saving would fail for a tensor from inference mode, which cannot change outside it.
        ctx.others = [x if not torch.is_tensor(x) or x.is_inference() else None for x in inputs]
        ctx.save_for_backward(
            *(x if kept is None else None for x, kept in zip(inputs, ctx.others, strict=True))
        )
        ctx.set_materialize_grads(False)
        # Autograd forbids writing to a view that a custom function returns.
        results = [x.detach() if torch.is_tensor(x) else x for x in graph.results(inputs)]
        pairs = zip(results, graph.has_gradient, strict=True)
        ctx.mark_non_differentiable(*(x for x, has in pairs if torch.is_tensor(x) and not has))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if ctx.graph.writes:
            raise UnsupportedError(WRITES_AND_GRADIENTS)
        keeps_graph, needs = torch.is_grad_enabled(), ctx.needs_input_grad[1:]
        with torch.enable_grad(), ctx.graph.autocast():
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            inputs = [number if x is None else x.view_as(x) for x, number in pairs]
            with torch.set_grad_enabled(ctx.graph.starts_with_gradients):
                results = ctx.graph.module(*inputs)
        used = [n for n, gradient in enumerate(gradients) if gradient is not None]
        found = iter(
            torch.autograd.grad(
                [results[n] for n in used],
                [x for x, is_needed in zip(inputs, needs, strict=True) if is_needed],
                [gradients[n] for n in used],
                create_graph=keeps_graph,
                allow_unused=True,
            )
        )
        return None, *(next(found) if is_needed else None for is_needed in needs)


def _require_alone(positions: Iterable[int], inputs: Sequence[Any]) -> None:
    storages = [x.untyped_storage() if isinstance(x, torch.Tensor) else None for x in inputs]
    users = collections.Counter(map(id, storages))
    if any(users[id(storages[position])] > 1 for position in positions):
        raise UnsupportedError("the graph writes to an input that shares memory with another")


def compile_graph(
    module: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The backend. Its `options` are "target" and "opt_level"."""
    if mode is not None:
        raise UnsupportedError(f'the relay backend has no modes; leave out mode="{mode}"')
    if unknown := set(options or ()) - {"target", "opt_level"}:
        raise UnsupportedError(f'the relay backend has no option "{min(unknown)}"')
    return CompiledGraph(module, examples, options or {}).__call__

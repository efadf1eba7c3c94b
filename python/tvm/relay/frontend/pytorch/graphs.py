"""FX graphs, as torch.export and Dynamo make them, converted node by node."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.base import SourceName, Span
from tvm.relay.expr import Expr
from tvm.relay.frontend.pytorch import control
from tvm.relay.frontend.pytorch.aten.creation import assertion, is_nonzero
from tvm.relay.frontend.pytorch.aten.shape import select
from tvm.relay.frontend.pytorch.containers import List
from tvm.relay.frontend.pytorch.context import usable
from tvm.relay.frontend.pytorch.dispatch import Dispatcher
from tvm.relay.frontend.pytorch.numbers import apply, check, converted, number
from tvm.relay.frontend.pytorch.operands import reshaped, size, sizes
from tvm.relay.frontend.pytorch.symbols import SYMBOLIC, value_at_hand
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor, leaves, mapped

FOREVER = (1 << 63) - 1


def example_of(node: fx.Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _module_path(node: fx.Node) -> str:
    path, _ = [("", None), *node.meta.get("nn_module_stack", {}).values()][-1]
    return ".".join(re.findall(r"\w+", re.sub(r"^L\['\w+'\]|\._modules", "", path)))


def _place(node: fx.Node) -> str:
    """The module, and the last line of the user's own on the way to the operator."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")]
    lines = [":".join(frame) for frame in (own or frames)[-1:]]
    modules = [f"module {path}"] if (path := _module_path(node)) else []
    return ", ".join(modules + lines) or f"node {node.name}"


def _name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target._schema.name)
    return str(getattr(target, "__name__", target))


class GraphConverter:
    """`state(name, tensor)` gives the value for a tensor that a graph's module holds."""

    def __init__(self, dispatcher: Dispatcher, state: Callable[[str, Any], Tensor]) -> None:
        self.dispatcher, self.state = dispatcher, state

    def input(self, expr: Expr, example: Any, name: str) -> Any:
        """Sizes that follow from those of earlier inputs are checked, and then shared."""
        symbols = self.dispatcher.symbols
        if not isinstance(example, torch.Tensor):
            return self.dispatcher.with_example(number(expr), example)
        shape, is_shared = sizes(expr), False
        for axis, declared in enumerate(example.shape):
            if isinstance(declared, int) or symbols.learn(declared, partial(size, expr, axis)):
                continue
            wanted, is_shared = symbols.number(declared), True
            error = ShapeError(f"a size of {declared} on axis {axis}", "another", f'input "{name}"')
            check(apply("equal", shape[axis], wanted), error)
            shape[axis] = wanted
        storage = Storage(reshaped(expr, shape) if is_shared else expr, is_old=True)
        return self.dispatcher.with_example(Tensor(storage), example)

    def run(self, module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[fx.Node, Any] = {}
        supply, misjudged = iter(inputs), set[fx.Node]()
        for node in module.graph.nodes:
            args, kwargs = mapped(partial(_looked_up, values), (node.args, node.kwargs))
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(supply)
                continue
            span = Span(SourceName(_module_path(node) or node.name), origin=_name(node.target))
            if _has_wrong_example(node) or not misjudged.isdisjoint(node.all_input_nodes):
                misjudged.add(node)
            example = None if node in misjudged else example_of(node)
            convert = partial(self._convert, module, node, example, args, kwargs)
            values[node] = self.dispatcher.attempt(
                convert, span, partial(_place, node), partial(_result_after_refusal, node)
            )

    def _convert(
        self, module: fx.GraphModule, node: Any, example: Any, args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        target, dispatcher = node.target, self.dispatcher
        if node.op in ("get_attr", "call_module"):
            found = operator.attrgetter(target)(module)
            if node.op == "get_attr":
                return self.state(target, found) if isinstance(found, torch.Tensor) else found
            if target == "_guards_fn":
                return None
            return dispatcher.record(found, args, kwargs)
        if isinstance(target, torch._ops.OpOverload):
            return dispatcher.call(target, args, kwargs, example)
        if isinstance(target, torch._ops.HigherOrderOperator):
            if (method := getattr(self, f"_on_{target.name()}", None)) is None:
                raise UnsupportedError(_name(target))
            return dispatcher.with_example(method(*args, **kwargs), example)
        if target is operator.getitem and isinstance(args[0], list | tuple):
            return args[0][args[1]]
        if target is torch._check:
            return assertion(dispatcher.symbols.number(args[0]))
        if isinstance(example, SYMBOLIC):
            if target == "item" and isinstance(example, torch.SymFloat) and example.node.has_hint():
                return value_at_hand(example)  # Dynamo passes a Python float as a tensor.
            if dispatcher.symbols.is_known(example.node.expr):
                return example
        if node.op == "call_method":
            target = partial(_call_method, target)
        result = dispatcher.record(target, args, kwargs)
        return dispatcher.with_example(result, example) if _has_new_symbols(node) else result

    def _inner(self, module: fx.GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """What is learnt about symbols inside a branch or a loop holds only there."""
        dispatcher = self.dispatcher
        known = dict(dispatcher.symbols.known)
        try:
            examples = map(example_of, module.graph.find_nodes(op="placeholder"))
            inputs = list(map(dispatcher.with_example, map(_copied, inputs), examples))
            return leaves(mapped(dispatcher.symbols.number, self.run(module, inputs)))
        finally:
            dispatcher.symbols.known = known

    def _truth(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return is_nonzero(value.expr)
        return converted(self.dispatcher.symbols.number(value), "bool")

    def _on_cond(self, condition: Any, first: Any, second: Any, operands: Sequence[Any]) -> Any:
        paths = (partial(self._inner, each, operands) for each in (first, second))
        return list(map(usable, control.branch(self._truth(condition), *paths)))

    def _loop(self, trip: control.Trip, count: Any, starts: Any, values: Any, others: Any) -> Any:
        def invariants() -> list[Expr]:
            return [each.expr for each in leaves(others, Tensor)]

        given = trip, count, starts, values, invariants, self.dispatcher.tentatively
        return list(map(usable, control.loop(*given)))

    def _on_while_loop(self, test: Any, body: Any, carried: Any, others: Sequence[Any]) -> Any:
        def goes_on(values: Sequence[Any]) -> Any:
            return self._truth(self._inner(test, [*values, *others])[0])

        def trip(_: Any, values: Sequence[Any]) -> Any:
            following = self._inner(body, [*values, *others])
            return goes_on(following), following

        initial = mapped(self.dispatcher.symbols.number, list(carried))
        return self._loop(trip, FOREVER, goes_on(initial), initial, others)

    def _on_scan(self, body: Any, initial: Any, scanned: Any, others: Sequence[Any]) -> Any:
        count = len(leaves(body.graph.output_node().args)) - len(initial)
        stacks = [List(()) for _ in range(count)]

        def trip(index: Any, values: Sequence[Any]) -> Any:
            rows = (Tensor(Storage(select(each.expr, 0, index))) for each in scanned)
            results = self._inner(body, [*values, *rows, *others])
            for stack, row in zip(stacks, results[len(initial) :], strict=True):
                stack.append(row)
            return True, results[: len(initial)]

        last = self._loop(trip, size(scanned[0].expr, 0), True, initial, [scanned, others])
        return [*last, *(Tensor(Storage(each.stacked())) for each in stacks)]

    def _on_map_impl(self, body: Any, mapped_over: Any, others: Sequence[Any]) -> Any:
        return self._on_scan(body, [], mapped_over, others)

    def _on_wrap_with_set_grad_enabled(self, _: bool, module: Any, *operands: Any) -> Any:
        return self.run(module, operands)

    def _on_wrap(self, module: Any, *operands: Any, **_: Any) -> Any:
        return self.run(module, operands)

    _on_tag_activation_checkpoint = _on_wrap

    def _on_invoke_subgraph(self, module: Any, _: str, *operands: Any) -> Any:
        return self._inner(module, operands)

    def _on_autograd_function_apply(self, forward: Any, _: Any, *operands: Any, **__: Any) -> Any:
        wanted = len(forward.graph.find_nodes(op="placeholder"))
        return self.run(forward, [*[None] * (wanted - len(operands)), *operands])[0]

    def _on_wrap_with_autocast(
        self, device: str, dtype: Any, is_enabled: bool, caches: Any, module: Any, *operands: Any
    ) -> Any:
        if is_enabled and device in ("cpu", self.dispatcher.device.type):
            raise UnsupportedError("autocast is not supported; call run_decompositions() first")
        return self.run(module, operands)


def _looked_up(values: Mapping[fx.Node, Any], argument: Any) -> Any:
    return values[argument] if isinstance(argument, fx.Node) else argument


def _call_method(name: str, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _copied(value: Any) -> Any:
    return Tensor(value.place) if isinstance(value, Tensor) else value


def _has_wrong_example(node: fx.Node) -> bool:
    """PyTorch 2.11 records an LSTM's last states with an axis too many."""
    return node.target is torch.ops.aten.lstm.input and example_of(node)[1].ndim > 3


def _has_new_symbols(node: fx.Node) -> bool:
    """Later nodes name sizes that depend on data by the symbols in this node's example."""
    return bool(node.meta.get("unbacked_bindings")) or isinstance(example_of(node), SYMBOLIC)


def _result_after_refusal(node: fx.Node) -> Any:
    return example_of(node) if node.users else ()

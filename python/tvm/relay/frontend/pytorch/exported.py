"""A program from `torch.export` in, a Relay module out."""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from tvm.error import InputError, ShapeError, UnsupportedError
from tvm.ir.module import IRModule
from tvm.ir.type import TensorType, compatible, scalar_type
from tvm.relay.frontend.pytorch.dispatch import Dispatcher, type_of
from tvm.relay.frontend.pytorch.graphs import GraphConverter, example_of
from tvm.relay.frontend.pytorch.interface import STATEFUL, Interface, checked_infos, described_type
from tvm.relay.frontend.pytorch.numbers import check
from tvm.relay.frontend.pytorch.operands import HOST
from tvm.relay.frontend.pytorch.symbols import Symbols
from tvm.relay.frontend.pytorch.tensors import leaves
from tvm.relay.semantics import blaming
from tvm.runtime.ndarray import NDArray

STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def _is_input(spec: Any, node: Any) -> bool:
    """Export fixes the value of any other argument."""
    is_variable = isinstance(example_of(node), torch.Tensor | torch.SymInt)
    return spec.kind is InputKind.USER_INPUT and is_variable


def input_names(program: Any) -> list[str]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(program.graph_signature.input_specs, nodes, strict=True)
    return [node.name for spec, node in pairs if _is_input(spec, node)]


def _input_type(example: Any, info: Any) -> TensorType:
    """`info` may fix some of the dynamic dimensions."""
    own = type_of(example) if isinstance(example, torch.Tensor) else scalar_type("int64")
    if info is None:
        return own
    if (given := described_type(info, own.dtype)) is None:
        raise InputError("an exported program takes each tensor as an input of its own")
    if not compatible(own, given):
        raise ShapeError(f"{own}, as it was exported", str(given))
    pairs = zip(own.shape, given.shape, strict=True)
    return TensorType([a if isinstance(a, int) else b for a, b in pairs], own.dtype)


def _ranges(program: Any) -> Iterable[Any]:
    """PyTorch assumes sizes of 2 or more while it traces, and then lets 0 and 1 pass."""
    for size, bounds in program.range_constraints.items():
        if bounds.lower > 2:
            yield sympy.Ge(size, bounds.lower, evaluate=False)
        if bounds.upper.is_Integer and bounds.upper < 1 << 62:
            yield sympy.Le(size, bounds.upper, evaluate=False)


def _saved_guards(program: Any, nodes: Sequence[Any]) -> list[Any]:
    """A program that was saved has its guards only as Python source, about the arguments in `L`."""
    kinds = (spec.kind for spec in program.graph_signature.input_specs)
    given = [example_of(n) for n, kind in zip(nodes, kinds, strict=True) if kind not in STATE]
    sources = getattr(program, "_guards_code", None)
    if not sources or all(type_of(x).is_static for x in leaves(given, torch.Tensor)):
        return []
    args, kwargs = program.call_spec.in_spec.unflatten(given)
    names = program.module_call_graph[0].signature.forward_arg_names or ()
    named = {**dict(zip(names, args, strict=False)), **kwargs}
    starred: dict[str, dict[int, Any]] = {}
    for name, value in named.items():  # Those of `*inputs` are named inputs_0, inputs_1, ...
        if match := re.fullmatch(r"(\w+)_(\d+)", name):
            starred.setdefault(match[1], {})[int(match[2])] = value
    known = {"args": args, "flat_args": given, **starred, **named}
    arguments = collections.defaultdict(lambda: kwargs, known)  # Whatever `**kwargs` was called.
    scope = {**SYMPY_INTERP, "min": torch.sym_min, "max": torch.sym_max, "L": arguments}
    try:
        tests = [eval(_symbolic(ast.parse(each, mode="eval").body), scope) for each in sources]
    except (LookupError, NameError, TypeError) as error:
        raise UnsupportedError(f"a guard of the program cannot be read: {error!r}") from error
    return [test.node.expr for test in tests if isinstance(test, torch.SymBool)]


def _symbolic(node: ast.expr) -> str:
    """Source without Python's `and`, `or` and `not`, which would ask a symbol for its value."""
    match node:
        case ast.BoolOp(operator, values):
            sign = " & " if isinstance(operator, ast.And) else " | "
            return sign.join(f"({_symbolic(value)})" for value in values)
        case ast.UnaryOp(ast.Not(), operand):
            return f"torch.sym_not({_symbolic(operand)})"
    return ast.unparse(node)


def _require(conditions: Iterable[Any], symbols: Symbols) -> None:
    """The graph is only the model's for the sizes that it was exported for."""
    for condition in conditions:
        # A test against the largest integer holds for any tensor, and would itself overflow.
        is_moot = any(abs(n) >= 1 << 62 for n in condition.atoms(sympy.Integer))
        if symbols.is_known(condition) and not is_moot:
            error = ShapeError(f"sizes with {condition}, as exported", "others", "the inputs")
            check(symbols.evaluate(condition), error)


def _dispatcher(program: Any, custom: Mapping[str, Callable[..., Any]]) -> Dispatcher:
    examples = leaves([example_of(node) for node in program.graph.nodes], torch.Tensor)
    modes = (each.fake_mode for each in examples if hasattr(each, "fake_mode"))
    gpus = (each.device for each in examples if each.device.type == "cuda")
    return Dispatcher(custom, next(modes, None), device=next(gpus, HOST))


def import_exported(
    program: Any, infos: Any, custom: Mapping[str, Callable[..., Any]], has_plain_names: bool
) -> tuple[IRModule, dict[str, NDArray]]:
    signature, nodes = program.graph_signature, program.graph.find_nodes(op="placeholder")
    specs = list(zip(signature.input_specs, nodes, strict=True))
    inputs = [node for spec, node in specs if _is_input(spec, node)]
    named = [(n.name, None) for n in inputs] if infos is None else checked_infos(infos, len(inputs))
    dispatcher = _dispatcher(program, custom)
    interface = Interface(dispatcher, has_plain_names)
    graphs, shapes = GraphConverter(dispatcher, interface.weight), dispatcher.fake_mode.shape_env
    state = {**program.state_dict, **program.constants}
    with dispatcher.converting():
        values = {}
        for node, (name, info) in zip(inputs, named, strict=True):
            with blaming(f'input "{name}"'):
                var = interface.input(name, _input_type(example_of(node), info))
                values[node] = graphs.input(var, example_of(node), name)
        for spec, node in specs:
            if spec.kind in STATE:
                values[node] = interface.weight(spec.target, state[spec.target])
            elif spec.kind is not InputKind.USER_INPUT:
                raise UnsupportedError(f"the program has an input of the kind {spec.kind.name}")
        guards = [guard.expr for guard in shapes.guards] if shapes else []
        open_guards = (
            each
            for each in guards or _saved_guards(program, [node for _, node in specs])
            if shapes._maybe_evaluate_static(each, axioms=()) is None
        )
        _require([*_ranges(program), *open_guards], dispatcher.symbols)

        given = [values.get(node, getattr(spec.arg, "value", None)) for spec, node in specs]
        results = []
        for spec, result in zip(
            signature.output_specs, graphs.run(program.graph_module, given), strict=True
        ):
            if spec.kind is OutputKind.USER_OUTPUT:
                results += [] if result is None else [result]
            elif spec.kind is not OutputKind.USER_INPUT_MUTATION and not dispatcher.refusals:
                raise UnsupportedError(STATEFUL.format(spec.target))
        if shapes:  # Decompositions may have assumed more.
            _require((guard.expr for guard in shapes.guards[len(guards) :]), dispatcher.symbols)
        main = interface.function(results[0] if len(results) == 1 else results)
    return interface.module(main)

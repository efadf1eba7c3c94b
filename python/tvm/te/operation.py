"""The operations that programs declare, with TVM's signatures."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs

from tvm.error import DTypeError, ScheduleError, ShapeError
from tvm.ir import type as types
from tvm.ir.arith import proves, same, simplify
from tvm.ir.guards import Guard, collect_guards, pass_on, require
from tvm.ir.scalar import Apply, Operand, PrimExpr, Size, Var
from tvm.te import tensor as core
from tvm.te.indices import narrowed
from tvm.te.tensor import Axis, Computed, Extern, Scan, Tensor, bundle, dependencies, reads
from tvm.tir import op
from tvm.tir.buffer import DeclaredBuffer, decl_buffer
from tvm.tir.builder import Builder
from tvm.tir.nodes import node_class, variable
from tvm.tir.stmt import Block, Buffer
from tvm.tir.stmt_functor import substitute

_tag: ContextVar[str] = ContextVar("tag", default="")


def var(name: str = "tindex", dtype: str = "int32", span: Any = None) -> Var:
    """A value that is given at run time. An int32 or an int64 is a size, and is never negative."""
    return variable(name, dtype, is_size=True)


def size_var(name: str = "size", dtype: str = "int32", span: Any = None) -> Var:
    return var(name, dtype)


def const(value: Any, dtype: str | None = None, span: Any = None) -> PrimExpr:
    return op.const(value, dtype)


def _range(begin: Size, end: Size | None = None) -> core.Range:
    return core.Range(0, begin) if end is None else core.Range(begin, simplify(end - begin))


Range = node_class("Range", _range, lambda node: isinstance(node, core.Range))
Range.from_min_extent = core.Range


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "", span: Any = None) -> Axis:
    """An index from `dom[0]` up to `dom[1]`, for a reduction to run over."""
    if isinstance(dom, core.Range):
        dom = dom.min, dom.min + dom.extent
    return core.reduce_axis(dom, name)


def as_shape(shape: Any) -> list[Size]:
    """Each `Any` becomes a size of its own."""
    given = shape if isinstance(shape, Iterable) else [shape]
    sizes = [var("any_dim") if isinstance(n, types.Any) else simplify(n) for n in given]
    if any(proves(size < 0) for size in sizes):
        raise ShapeError("sizes of zero or more", str(sizes), "a tensor")
    if any(isinstance(size, PrimExpr) and not size.pure for size in sizes):
        raise ShapeError("sizes that are not read from a tensor", str(sizes), "a tensor")
    return sizes


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    return core.placeholder(as_shape(shape), dtype, name)


@contextmanager
def kept_guards() -> Iterator[list[Guard]]:
    """Collects guards for `Tensor.guards`, without hiding them from whoever collects outside."""
    with collect_guards() as guards:
        yield guards
    pass_on(guards)


def _results(tensor: Tensor) -> Any:
    return tensor if tensor.num_outputs == 1 else tensor.outputs


def _body(result: Any, name: str) -> PrimExpr:
    values = op.convert(list(result) if isinstance(result, Sequence) else [result])
    picked = [value for value in values if isinstance(value, Apply) and value.op == "field"]
    if not picked:
        return bundle(list(map(narrowed, values)))
    whole: Any = picked[0].args[0]
    expected = [(whole, position) for position in range(len(whole.detail.lhs))]
    if len(picked) < len(values) or [(each.args[0], each.detail) for each in picked] != expected:
        raise ScheduleError(f"{name} has to return all the results of one reduction, in order")
    return picked[0].args[0]


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element is `fcompute(*indices)`, or one for each value in a tuple."""
    sizes, spec = as_shape(shape), inspect.getfullargspec(fcompute)
    names = [*spec.args[inspect.ismethod(fcompute) :], *(varargs_names or ())]
    if not spec.varargs and not 0 <= len(names) - len(sizes) <= len(spec.defaults or ()):
        raise ShapeError(f"a function of {len(sizes)} indices", f"one of {len(names)}", name)
    tensor = core.compute(sizes, lambda *i: _body(fcompute(*i), name), name, tag or _tag.get())
    for axis, label in zip(tensor.axis, names, strict=False):
        axis.name = label
    strays = tensor.body.variables - {*tensor.axis, *tensor.reduce_axis}
    if unbound := [each for each in strays if isinstance(each, Axis)]:
        raise ScheduleError(f"{name} uses the axis {unbound[0]} outside a reduction over it")
    return _results(_with_attributes(tensor, attrs))


def _with_attributes(tensor: Computed, given: Mapping[str, Any] | None) -> Computed:
    return attrs.evolve(tensor, attrs=dict(given)) if given else tensor


class tag_scope:
    """Gives its tag to each `compute` inside: in a `with` statement, or as a decorator."""

    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __enter__(self) -> None:
        self._token = _tag.set(self.tag)

    def __exit__(self, *_: object) -> None:
        _tag.reset(self._token)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def tagged(*args: Any, **named: Any) -> Any:
            with tag_scope(self.tag):
                return function(*args, **named)

        return tagged


def _tensors(given: Tensor | Sequence[Tensor] | None) -> list[Tensor]:
    return [given] if isinstance(given, Tensor) else list(given or ())


def routine(
    name: str,
    inputs: Mapping[DeclaredBuffer, Tensor],
    outputs: Sequence[DeclaredBuffer],
    body: Block,
    tag: str = "",
) -> Extern:
    """The operation that runs `body`, with its buffers bound to those of tensors."""

    def write(k: Builder, sources: Sequence[Buffer], *results: Buffer) -> None:
        values: dict[Any, Operand] = {}
        for declared, actual in zip([*inputs, *outputs], [*sources, *results], strict=True):
            values[declared.data] = actual.data
            compact = decl_buffer(actual.shape).steps
            for size, value in zip((declared.elem_offset, *declared.strides), (0, *compact)):  # noqa: B905
                if isinstance(size, Var):
                    values[size] = value
                elif not same(size, value):
                    raise ScheduleError(f"{declared.name} is not row-major, as all tensors are")
        k.emit(*substitute(body, values))

    kinds = [(tuple(each.shape), each.dtype) for each in outputs]
    return Extern(*kinds[0], name, tuple(inputs.values()), write, kinds, tag)


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: str | Sequence[str] | None = None,
    in_buffers: Any = None,
    out_buffers: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Tensors that the statements `fcompute(input_buffers, output_buffers)` fill."""
    is_several = isinstance(shape, Sequence) and any(isinstance(s, Sequence) for s in shape)
    shapes = list(map(as_shape, shape if is_several else [shape]))
    if strangers := [each for each in inputs if not isinstance(each, Tensor)]:
        raise DTypeError("tensors as inputs", repr(strangers[0]), name)
    ins, outs = ([x] if isinstance(x, DeclaredBuffer) else x for x in (in_buffers, out_buffers))
    ins = ins or [decl_buffer(each.shape, each.dtype, each.name) for each in inputs]
    if outs is None:
        if dtype is None and len({each.dtype for each in inputs}) != 1:
            raise DTypeError("a dtype, or inputs of one type", "neither", name)
        dtypes = dtype or inputs[0].dtype
        pairs = zip(shapes, [dtypes] * len(shapes) if isinstance(dtypes, str) else dtypes)  # noqa: B905
        outs = [decl_buffer(*pair, name) for pair in pairs]
    if (len(ins), len(outs)) != (len(inputs), len(shapes)):
        expected = f"buffers for {len(inputs)} inputs and {len(shapes)} outputs"
        raise ShapeError(expected, f"{len(ins)} and {len(outs)}", name)
    body = op.as_block(fcompute(ins, outs))
    whole = routine(name, dict(zip(ins, inputs, strict=True)), outs, body, tag or _tag.get())
    return whole if whole.num_outputs == 1 else list(whole.outputs)


def scan(
    init: Tensor | Sequence[Tensor],
    update: Tensor | Sequence[Tensor],
    state_placeholder: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor] | None = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A state starts with `init`. Each later row is from `update`, which reads earlier ones."""
    inits, updates, states = map(_tensors, (init, update, state_placeholder))
    if not states or not len(inits) == len(updates) == len(states):
        raise ScheduleError(f"{name} needs an init and an update for each state")
    for first, step, state in zip(inits, updates, states, strict=True):
        if not first.dtype == step.dtype == state.dtype:
            raise DTypeError(state.dtype, f"{first.dtype} and {step.dtype}", name)
        rows = [inits[0].shape[:1], states[0].shape[:1], states[0].shape[:1]]
        for tensor, length in zip((first, step, state), rows, strict=True):
            wanted = [*length, *state.shape[1:]]
            if not 0 < tensor.ndim == len(wanted) or not all(map(same, tensor.shape, wanted)):
                raise ShapeError(f"shape {wanted}", repr(tensor), name)
    recurrent = set(states)
    for tensor in dependencies(updates):
        if tensor in updates or not recurrent.isdisjoint(tensor.input_tensors):
            recurrent.add(tensor)
            _check_step(tensor.op, states)
    if any(each in recurrent for each in dependencies(inits)):
        raise ScheduleError(f"the init of {name} depends on its state")
    for position, first in enumerate(inits):  # Each is written into the memory of one state.
        if not isinstance(first, Computed) or first in inits[:position]:
            inits[position] = core.compute(first.shape, first, "init")
    start, stop = inits[0].shape[0], states[0].shape[0]
    with kept_guards() as guards:
        require(start <= stop, "a scan of at least {} steps", start, got=stop)
    kinds = [(state.shape, state.dtype) for state in states]
    whole = Scan(
        *(*kinds[0], name, (*inits, *updates)),
        write=None,  # Its stages have loops of their own.
        results=kinds,
        tag=tag or _tag.get(),
        scan_axis=Axis(f"{name}_idx", stop - start, start, is_reduction=True),
        init=tuple(inits),
        update=tuple(updates),
        state_placeholder=tuple(states),
    )
    whole.guards.extend(guards)
    return whole if whole.num_outputs == 1 else list(whole.outputs)


def _check_step(tensor: Tensor, states: Sequence[Tensor]) -> None:
    if not isinstance(tensor, Computed):
        raise ScheduleError(f"{tensor.name} is part of a scan's step, so it must be a te.compute")
    for read in reads(tensor.body):
        if read.detail in states and any(proves(read.args[0] >= t) for t in tensor.axis[:1]):
            raise ScheduleError(f"{tensor.name} reads {read}, which is not computed yet")

"""`tvm.lower` and `tvm.build`: a schedule as a loop function, and as one that Python can call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from tvm.error import ScheduleError, ShapeError
from tvm.ir.arith import proves, simplify
from tvm.ir.guards import Guard, collect_guards, require
from tvm.ir.intrinsics import checked
from tvm.ir.module import IRModule
from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    PrimExpr,
    Var,
    applications,
    as_expr,
    cast,
    const,
    is_float,
    substitute,
)
from tvm.ir.transform import PassContext
from tvm.runtime.abi import Context
from tvm.runtime.built import SCALAR, FunctionModule
from tvm.runtime.executable import Entry, Step, TensorInfo
from tvm.target.code import CodeGenerator
from tvm.target.nvidia.blocks import for_blocks
from tvm.target.target import Target
from tvm.te.lower import Lowering
from tvm.te.schedule import Schedule, create_schedule
from tvm.te.tensor import Computed, Tensor, reads
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Block, Buffer, Evaluate, Let, PrimFunc, free_variables
from tvm.tir.threads import for_one_thread

Argument = Tensor | Var | Buffer


def _require_in_bounds(tensor: Computed) -> None:
    """Refuse a read that is certain to happen, and to miss its tensor."""
    axes = (*tensor.axis, *tensor.reduce_axis)
    if any(not as_expr(a.start + a.length).variables.isdisjoint(axes) for a in axes):
        return
    choices = (n for n in applications(tensor.body) if n.op in ("select", "if_then_else"))
    guarded = {read for choice in choices for read in reads(choice)}
    for read in (each for each in reads(tensor.body) if each not in guarded):
        for index, size in zip(read.args, read.detail.shape, strict=True):
            for ends in ([a.start for a in axes], [a.start + a.length - 1 for a in axes]):
                corner = substitute(index, dict(zip(axes, ends, strict=True)))
                if proves((corner < 0) | (corner >= size)) and all(a.length != 0 for a in axes):
                    got = f"{read}, which reaches {simplify(corner)}"
                    raise ShapeError(f"reads within {read.detail}", got, f"tensor {tensor.name}")


def lower_schedule(schedule: Schedule, args: Sequence[Argument], name: str) -> PrimFunc:
    if strangers := [arg for arg in args if not isinstance(arg, Tensor | Var)]:
        raise ScheduleError(f"an argument of {name} is a tensor or a variable, not {strangers[0]}")
    given: dict[Any, Any] = {a: Var(a.name, HANDLE) if isinstance(a, Tensor) else a for a in args}
    if len(given) < len(args):
        raise ScheduleError(f"the arguments of {name} name a tensor or a size twice")
    buffers = {t: Buffer(v, t.dtype, t.shape) for t, v in given.items() if isinstance(t, Tensor)}
    for op in {tensor.op for tensor in schedule.outputs}:
        if isinstance(op, Computed):
            _require_in_bounds(op)
    Lowering(k := Builder(), schedule, buffers).run()
    found = {
        "guards": [guard for tensor in schedule.tensors for guard in tensor.guards],
        "imports": [text for stage in schedule.stages for text in stage.imports],
    }
    buffer_map = {given[tensor]: buffer for tensor, buffer in buffers.items()}
    return PrimFunc(name, tuple(given.values()), k.finish(), buffer_map=buffer_map, attrs=found)


def create_prim_func(ops: Sequence[Argument], index_dtype_override: Any = None) -> PrimFunc:
    """The plain loops that compute the tensors among `ops` from the placeholders among them."""
    outputs = [each for each in ops if isinstance(each, Tensor) and type(each) is not Tensor]
    return lower_schedule(create_schedule(outputs), ops, "main")


def lower(
    inp: Schedule | PrimFunc | IRModule,
    args: Sequence[Argument] | None = None,
    name: str = "main",
    binds: Mapping[Tensor, Buffer] | None = None,
    simple_mode: bool = False,
) -> IRModule:
    """The loops of a schedule, after the passes in the option "tir.add_lower_pass".

    `binds` only lets a buffer stand for its tensor among `args`: every array is row-major.
    """
    if isinstance(inp, Schedule):
        if args is None:
            raise ScheduleError("lowering a schedule needs the list of its arguments")
        tensors: dict[Any, Tensor] = {buffer: tensor for tensor, buffer in (binds or {}).items()}
        inp = lower_schedule(inp, [tensors.get(arg, arg) for arg in args], name)
    if not isinstance(inp, PrimFunc | IRModule):
        raise TypeError(f"expected a schedule, a PrimFunc or an IRModule, not {type(inp).__name__}")
    mod = inp if isinstance(inp, IRModule) else IRModule({name: inp})
    if mod.attrs.get("has_lower_passes"):
        return mod
    added = PassContext.current().config.get("tir.add_lower_pass", ())
    for _, step in sorted(added, key=lambda pair: pair[0]):
        mod = step(mod).with_attr("has_lower_passes", True)
    return mod


def for_target(block: Block, target: Target) -> Block:
    """Give a user's bound loops their meaning on `target`."""
    return for_blocks(block) if target.is_gpu else for_one_thread(block)


class _Entry(Builder):
    """Reads a function's arguments from words of memory, checks their shapes, and calls it.

    A scalar takes a word. A tensor takes one for its address, and then one for each size.
    """

    def __init__(self, function: PrimFunc, name: str, steps: list[Step]) -> None:
        super().__init__()
        self.function, self.name, self.steps = function, name, steps
        self.frame, self.given = Var("frame", HANDLE), set[Var]()
        self._checks: list[tuple[Guard, str]] = []
        position = 0
        for param in function.params:
            position += self._read(param, position)

    def _bind(self, var: Var, value: PrimExpr, where: str) -> None:
        self.emit(Let(var, cast(value, var.dtype)))
        self.given.add(var)
        if var.is_size:  # Not through `require`, which takes that for granted.
            expected = "a size of zero or more (a tir.Var may be negative)"
            self._checks.append((Guard(value >= 0, expected, "{0}", (value,)), where))

    def _read(self, param: Var, position: int) -> int:
        where = f"argument {param.name} of {self.name}"
        word = Buffer(self.frame, "float64" if is_float(param.dtype) else INDEX)[position]
        buffer = self.function.buffer_map.get(param)
        declared = [param] if buffer is None else [param, *buffer.shape]
        given = [word, *(Buffer(self.frame, INDEX)[position + n] for n in range(1, len(declared)))]
        given = [self.let(value) for value in given]
        with collect_guards() as guards:
            for size, value in zip(declared, given, strict=True):
                if isinstance(size, Var) and size not in self.given:
                    self._bind(size, value, where)
                elif buffer is None:
                    require(value == size, "{}, as in the shapes", size, got=value)
                else:
                    require(value == size, "shape {}", buffer.shape, got=given[1:])
        self._checks += [(guard, where) for guard in guards]
        return len(declared)

    def _step(self, where: str) -> None:
        self.steps.append(Step(where))
        self.store(Buffer(CONTEXT, INDEX), Context.ERROR_STEP, len(self.steps) - 1)

    def functions(self, symbol: str, code: CodeGenerator) -> list[PrimFunc]:
        body = for_target(self.function.body, code.target)
        self._checks += [(guard, self.name) for guard in self.function.attrs.get("guards", ())]
        for guard, where in self._checks:
            with self.if_(~guard.condition):
                self.emit(
                    Evaluate(checked(const(0), False, guard.expected, guard.got, *guard.sizes))
                )
                self._step(where)
                self.return_(const(1, "int32"))
        params = (CONTEXT, *(var for var in free_variables(body) if var is not CONTEXT))
        self._step(self.name)
        kernel, is_gpu = PrimFunc(f"{symbol}.kernel", params, body), code.target.is_gpu
        needed = {*params, *free_variables(self.finish())} - {CONTEXT, self.frame, *self.given}
        if unknown := [var.name for var in sorted(needed, key=lambda var: var.serial)]:
            raise ScheduleError(f"no argument of {self.name} gives {', '.join(unknown)}")
        self.call(code.add_kernel(kernel, self.name, False) if is_gpu else kernel.name, *params)
        self.return_(const(0, "int32"))
        checks = self.finish()
        k = Builder()
        k.call("tvm_begin", CONTEXT)
        k.call(f"{symbol}.checked", CONTEXT, self.frame)
        k.return_(k.call("tvm_end", CONTEXT))
        return [
            *[kernel] * (not is_gpu),
            PrimFunc(f"{symbol}.checked", (CONTEXT, self.frame), checks),
            PrimFunc(symbol, (CONTEXT, self.frame), k.finish()),
        ]


def _description(function: PrimFunc, symbol: str) -> Entry:
    inputs, parameters = [], []
    for param in function.params:
        buffer = function.buffer_map.get(param)
        shape = [int(n) if isinstance(n, int) else None for n in (buffer.shape if buffer else ())]
        inputs.append(TensorInfo(param.name, buffer.dtype if buffer else param.dtype, shape))
        parameters.append((param.name, None if buffer else SCALAR))
    return Entry(symbol, tuple(inputs), (), parameters, [])


def _imported(source: str) -> str:
    return Path(source).read_text() if source.endswith(".ll") else source


def build(
    inputs: Any,
    args: Sequence[Argument] | None = None,
    target: str | Target | None = None,
    target_host: Any = None,
    runtime: Any = None,
    name: str = "default_function",
    binds: Mapping[Tensor, Buffer] | None = None,
) -> FunctionModule:
    """Compile a schedule, or what `lower` made of one or of several.

    The result takes an NDArray for each tensor, outputs included, and a number for each variable.
    """
    if isinstance(inputs, Mapping):
        ((target, inputs),) = inputs.items()
    machine, functions = Target.resolve(target, target_host), dict[str, PrimFunc]()
    for each in inputs if isinstance(inputs, list | tuple) else [inputs]:
        for key, function in lower(each, args, name, binds).functions.items():
            if not isinstance(function, PrimFunc):
                raise TypeError("tvm.build compiles loops; for a graph, use relay.build")
            if (label := function.attrs.get("global_symbol", key)) in functions:
                raise ScheduleError(f"two functions have the name {label}")
            functions[label] = function
    if not functions:
        raise ScheduleError("there is no function to build")
    steps: list[Step] = []
    native, entries = [], {}
    imports = (text for each in functions.values() for text in each.attrs.get("imports", ()))
    with CodeGenerator(machine) as code:
        for number, (label, function) in enumerate(functions.items()):
            symbol = f"tvm_function{number}"
            native += _Entry(function, label, steps).functions(symbol, code)
            entries[label] = _description(function, symbol)
        code.add_host(native)
        sources = code.sources()
        for text in map(_imported, imports):
            code.add_text(text)
        host_code, gpu_code = code.machine_code(), code.gpu_code()
    listing = "\n\n".join(attrs.evolve(f, name=label).script() for label, f in functions.items())
    return FunctionModule(
        name=next(iter(functions)),
        target=str(machine),
        entries=entries,
        folded={},
        steps=tuple(steps),
        bytecode="",
        code=host_code,
        gpu_code=gpu_code,
        constants=np.empty(0, np.uint8),
        sources={"tir": lambda: listing, **sources, "s": sources["asm"]},
    )

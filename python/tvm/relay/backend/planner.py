"""A fused function with symbolic shapes in; a program and its constants out."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from tvm.error import ModelError, UnsupportedError
from tvm.ir import scalar
from tvm.ir.arith import product
from tvm.ir.guards import collect_guards, require
from tvm.ir.scalar import HANDLE, Size, itemsize
from tvm.ir.type import TensorType
from tvm.relay.analysis import post_order
from tvm.relay.backend.kernels import Kernel, KernelCompiler, operators
from tvm.relay.backend.memory import Arena, ConstantPool, Region, require_addressable
from tvm.relay.backend.program import (
    Address,
    Allocate,
    Check,
    Copy,
    Instruction,
    Invoke,
    LoadInput,
    Program,
)
from tvm.relay.expr import Call, Constant, Expr, Function, Var
from tvm.relay.op.registry import OpPattern
from tvm.relay.semantics import blaming, flatten, location
from tvm.runtime.executable import Step, TensorInfo
from tvm.te.evaluate import evaluate
from tvm.te.tensor import Tensor, dependencies, placeholder


def _bytes(tensor: Expr | Tensor) -> Size:
    return product([*tensor.shape, itemsize(tensor.dtype)])


def _info(name: str, tensor: Expr) -> TensorInfo:
    if not isinstance(tensor.checked_type, TensorType):
        raise UnsupportedError(f'"{name}" has the type {tensor.checked_type}, and must be a tensor')
    shape: Iterable[Any] = [size if isinstance(size, int) else None for size in tensor.shape]
    return TensorInfo(name, tensor.dtype, shape)


def _is_view(call: Call) -> bool:
    return len(call.args) == 1 and all(inner.op.is_reshape for inner in operators(call.op))


def _where(call: Call) -> str:
    """The operator to blame if the kernel fails: one that indexes, or else the main one."""

    def suspicion(inner: Call) -> tuple[bool, bool]:
        indexes = str(inner.name).startswith(("take", "gather"))
        return indexes, inner.op.pattern > OpPattern.INJECTIVE

    return location(max(operators(call.op), key=suspicion))


def _check_sizes(calls: list[Call]) -> list[Check]:
    checks: list[Check] = []
    for call in {call.checked_type: call for call in reversed(calls)}.values():
        with collect_guards() as guards, blaming(_where(call)):
            require_addressable(call)
        checks += [Check(guard, Step(_where(call))) for guard in guards]
    return checks


def _derive(tensor: Tensor, arrays: dict[Tensor, np.ndarray], where: str) -> np.ndarray:
    with blaming(where):
        return evaluate(tensor, arrays)


class Planner:
    def __init__(self, function: Function, compiler: KernelCompiler) -> None:
        self.function, self.compiler = function, compiler
        self.constants, self._arena = ConstantPool(), Arena()
        self._addresses: dict[Expr, Address] = {}
        self._owners: dict[Expr, Expr] = {}  # A view shares the memory of its owner.

    def _owner(self, node: Expr) -> Expr:
        return self._owners.get(node, node)

    def _address(self, node: Expr) -> Address:
        owner = self._owner(node)
        if isinstance(owner, Constant):
            return self.constants.add(
                owner, placeholder(owner.shape, owner.dtype), lambda: owner.array
            )
        return self._addresses[owner]

    def program(self) -> Program:
        inputs = tuple(_info(param.name_hint, param) for param in self.function.params)
        if len({info.name for info in inputs}) < len(inputs):
            raise ModelError(f"two inputs have the same name: {', '.join(i.name for i in inputs)}")
        instructions, calls = self._read_inputs(), []
        for node in post_order(self.function.body):
            if isinstance(node, Var) and node not in self._addresses:
                raise ModelError(
                    f'the variable "{node.name_hint}" is not a parameter of the function'
                )
            if isinstance(node, Call) and _is_view(node):
                self._owners[node] = self._owner(node.args[0])
            elif isinstance(node, Call):
                calls.append((node, self.compiler.kernel(node)))
        instructions += _check_sizes([call for call, _ in calls])
        results, copies = flatten(self.function.body), []
        for position, result in enumerate(results):
            address, owner = Address(scalar.Var(f"output{position}", HANDLE)), self._owner(result)
            instructions.append(
                Allocate(
                    address.base, _bytes(result), Step(f"output {position}"), position, result.shape
                )
            )
            if isinstance(owner, Call) and owner not in self._addresses:
                self._addresses[owner] = address
            else:
                copies.append(Copy(address, self._address(owner), _bytes(result)))
        body = self._invoke_all(calls)
        offsets, size = self._arena.layout()
        arena: list[Instruction] = (
            [*offsets, Allocate(self._arena.base, size, Step("intermediate tensors"))]
            if offsets
            else []
        )
        outputs = tuple(
            _info(f"output_{position}", result) for position, result in enumerate(results)
        )
        return Program(inputs, outputs, [*instructions, *arena, *body, *copies])

    def _read_inputs(self) -> list[Instruction]:
        """Load sizes and check every guard, so that a bad shape fails before any kernel runs."""
        loads: list[Instruction] = []
        checks: list[Instruction] = []
        bound: set[scalar.Var] = set()
        for position, param in enumerate(self.function.params):
            self._addresses[param] = Address(scalar.Var(f"input{position}", HANDLE))
            loads.append(LoadInput(self._addresses[param].base, position))
            for axis, size in enumerate(param.shape):
                if isinstance(size, scalar.Var) and size not in bound:
                    bound.add(size)
                    loads.append(LoadInput(size, position, axis))
                elif not isinstance(size, int):
                    loads.append(LoadInput(actual := scalar.Var("size"), position, axis))
                    with collect_guards() as guards:
                        require(actual == size, "size {} on axis {}", size, axis, got=actual)
                    checks += [Check(guard, Step(f'input "{param.name_hint}"')) for guard in guards]
        for param in self.function.params:
            for size in param.shape:
                if missing := sorted(var.name for var in scalar.as_expr(size).variables - bound):
                    raise ModelError(
                        f'input "{param.name_hint}" has the size {size}, '
                        f"but no input has an axis of size {missing[0]}"
                    )
        checks += [Check(guard, Step(where)) for guard, where in self.function.attrs["guards"]]
        return loads + checks

    def _invoke_all(self, calls: list[tuple[Call, Kernel]]) -> list[Invoke]:
        last_use = {self._owner(arg): call for call, _ in calls for arg in call.args}
        regions: dict[Expr, Region] = {}
        body = []
        for call, kernel in calls:
            if call not in self._addresses:
                regions[call] = self._arena.take(_bytes(call))
                self._addresses[call] = regions[call].address
            body.append(self._invoke(call, kernel))
            for owner in map(self._owner, call.args):
                if last_use[owner] is call and owner in regions:
                    self._arena.release(regions.pop(owner))
        return body

    def _invoke(self, call: Call, kernel: Kernel) -> Invoke:
        args, where = dict(zip(kernel.inputs, call.args, strict=True)), _where(call)
        addresses = [self._addresses[call]]
        for tensor in kernel.lowered.tensors:
            if tensor in args:
                addresses.append(self._address(args[tensor]))
                continue
            sources = {leaf: args[leaf] for leaf in dependencies([tensor]) if leaf in args}
            arrays = {leaf: x.array for leaf, x in sources.items() if isinstance(x, Constant)}
            addresses.append(
                self.constants.add(
                    (tensor, *sources.values()), tensor, partial(_derive, tensor, arrays, where)
                )
            )
        traffic = sum(map(_bytes, kernel.lowered.tensors), _bytes(call))
        step = Step(where, kernel.name, kernel.flops, traffic if isinstance(traffic, int) else 0)
        return Invoke(addresses, kernel.lowered.sizes, step)

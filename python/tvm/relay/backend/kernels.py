"""Primitive functions in, compiled kernels out. Each distinct kernel is compiled once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import attrs

from tvm.error import UnsupportedError
from tvm.ir.arith import product
from tvm.ir.base import structure_key
from tvm.ir.scalar import Size, Var
from tvm.ir.transform import PassContext
from tvm.relay.analysis import post_order
from tvm.relay.backend import selection
from tvm.relay.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem
from tvm.relay.semantics import attribute_value, blaming, location, placeholders
from tvm.target.code import CodeGenerator
from tvm.te.tensor import Computed, Tensor, compute, dependencies
from tvm.topi.choices import Choices
from tvm.topi.cpu import dispatch as cpu
from tvm.topi.cpu.weights import Traits, traits_of
from tvm.topi.creation import filled
from tvm.topi.cuda import dispatch as cuda
from tvm.topi.kernel import LoweredKernel


@attrs.frozen(eq=False)
class Kernel:
    """`inputs` has a placeholder for each parameter of the primitive function."""

    name: str
    inputs: Sequence[Tensor]
    lowered: LoweredKernel
    flops: Size


def checks_bounds() -> bool:
    return bool(PassContext.current().config.get("tir.instrument_bound_checkers"))


def operators(function: Function) -> list[Call]:
    return [node for node in post_order(function.body) if isinstance(node, Call)]


def _tensor_expression(function: Function, inputs: Sequence[Tensor]) -> Tensor:
    values: dict[Expr, Any] = dict(zip(function.params, inputs, strict=True))
    for node in post_order(function.body, skip=values.__contains__):
        match node:
            case Constant(array):
                values[node] = filled(array.shape, array.item(), node.dtype)
            case Tuple(fields):
                values[node] = [values[field] for field in fields]
            case TupleGetItem(whole, index):
                values[node] = values[whole][index]
            case Call(_, args, given):
                operands = [
                    attribute_value(x) if node.op.takes_value(i) else values[x]
                    for i, x in enumerate(args)
                ]
                with blaming(location(node)):
                    if any(operand is None for operand in operands):
                        raise UnsupportedError(
                            "its shape depends on the values in a tensor, not only on input sizes"
                        )
                    values[node] = node.op.compute(*operands, **given)
    result: Tensor = values[function.body]
    return compute(result.shape, lambda *i: result[i], "copy") if result in inputs else result


def _flops(output: Tensor) -> Size:
    total: Size = 0
    for tensor in dependencies([output]):
        if isinstance(tensor, Computed) and tensor.combiner:
            lengths = [axis.length for axis in (*tensor.axis, *tensor.reduce_axis)]
            total += product([*lengths, len(tensor.input_tensors)])
    return total


class KernelCompiler:
    def __init__(self, code: CodeGenerator) -> None:
        self.target, self._code = code.target, code
        self._kernels: dict[Hashable, tuple[Kernel, list[Var]]] = {}
        self._traits = cache(lambda each: Traits() if code.target.is_gpu else traits_of(each.array))

    def kernel(self, call: Call) -> tuple[Kernel, dict[Var, Var]]:
        """Also the call's own variable for each of the kernel's: calls that differ only in their
        size variables share a kernel.
        """
        traits = tuple(
            self._traits(arg) if isinstance(arg, Constant) else None for arg in call.args
        )
        structure, sizes = structure_key(call.op)
        if (key := (structure, traits)) not in self._kernels:
            with blaming(str(call.span or "a kernel")):
                self._kernels[key] = self._selected(call.op, traits, key), sizes
        kernel, original = self._kernels[key]
        return kernel, dict(zip(original, sizes, strict=True))

    def _selected(self, function: Function, traits: Sequence[Traits | None], key: object) -> Kernel:
        """With the choices that tuning has made for it, if any."""
        if (chosen := selection.active.get()) is None:
            return self._lower(function, traits)
        name = selection.kernel_key(self.target, key)
        chosen.choices[name] = Choices(chosen.wanted.get(name, {}))
        with chosen.choices[name].deciding():
            kernel = self._lower(function, traits)
        chosen.symbols[name] = kernel.name
        return kernel

    def _lower(self, function: Function, traits: Sequence[Traits | None]) -> Kernel:
        inputs = [placeholders(param.checked_type, set()) for param in function.params]
        constants = {tensor: known for tensor, known in zip(inputs, traits, strict=True) if known}
        output = _tensor_expression(function, inputs)
        back_end = cuda if self.target.is_gpu else cpu
        lowered = back_end.lower_kernel(output, inputs, constants, self.target)
        if checks_bounds():
            if self.target.is_gpu:
                raise UnsupportedError("tir.instrument_bound_checkers is for the CPU only")
            lowered = lowered.checked(output)
        label = "_".join(str(call.name).removeprefix("nn.") for call in operators(function))
        name = self._code.add_kernel(lowered.function, label, distinct_buffers=True)
        return Kernel(name, inputs, lowered, _flops(output))

    def distinct(self) -> list[Kernel]:
        return list({kernel.name: kernel for kernel, _ in self._kernels.values()}.values())

"""A fused tensor expression in, a CPU kernel out: by a template where one fits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tvm.ir.arith import product, proves, same, simplify
from tvm.ir.scalar import HANDLE, PrimExpr, Size, Var
from tvm.target.target import Target
from tvm.te.tensor import Computed, Tensor, dependencies
from tvm.tir.stmt import Buffer
from tvm.topi.checks import replaced
from tvm.topi.convolution import Convolution, TransposedConvolution
from tvm.topi.cpu import (
    attention,
    contraction,
    depthwise,
    expansion,
    pairing,
    patches,
    phases,
    problems,
    recurrent,
    winograd,
)
from tvm.topi.cpu.epilogue import Epilogue
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.pieces import write_side_by_side
from tvm.topi.cpu.weights import Traits
from tvm.topi.kernel import LoweredKernel
from tvm.topi.matmul import MatrixProduct
from tvm.topi.normalization import Softmax
from tvm.topi.recurrent import Recurrence
from tvm.topi.shape import Concatenation

# For each type of result, the types that the templates take it from.
OPERANDS = {"float32": ("float32", "float16", "bfloat16"), "int32": ("int8", "uint8", "int16")}
MIN_LONE_SUM = 16


def _concatenate(k: Kernel, joined: Concatenation, epilogue: Epilogue) -> None:
    """Copy each part by itself, so that no element has to ask which part it is in."""
    if joined.axis == epilogue.anchor.ndim - 1:
        write_side_by_side(k, joined.parts, epilogue.store)
        return
    start: Size = 0

    def store(indices: Sequence[Size], value: PrimExpr, mask: PrimExpr | None) -> None:
        epilogue.store(replaced(indices, joined.axis, indices[joined.axis] + start), value, mask)

    for part in joined.parts:
        write_side_by_side(k, [part], store)
        start = simplify(start + part.shape[joined.axis])


def _has_template_types(tensor: Computed) -> bool:
    if isinstance(tensor.structure, Concatenation):
        return tensor.dtype in (*OPERANDS["float32"], *OPERANDS["int32"])
    return all(each.dtype in OPERANDS.get(tensor.dtype, ()) for each in tensor.input_tensors)


def _anchors(output: Tensor) -> list[Computed]:
    """The tensors that a template can compute, producers first."""
    return [
        tensor
        for tensor in dependencies([output])
        if isinstance(tensor, Computed)
        and isinstance(
            tensor.structure, MatrixProduct | Convolution | TransposedConvolution | Concatenation
        )
        and _has_template_types(tensor)
        and not any(proves(axis.length == 0) for axis in (*tensor.axis, *tensor.reduce_axis))
    ]


def _is_a_few_sums(epilogue: Epilogue) -> bool:
    """With a single column, a tile's lanes would idle. The generic schedule sums along them."""
    anchor = epilogue.anchor
    is_long = proves(anchor.reduce_axis[-1].length >= MIN_LONE_SUM)
    return type(epilogue) is Epilogue and proves(anchor.shape[-1] == 1) and is_long


def _reads_b_once(k: Kernel, operands: MatrixProduct, epilogue: Epilogue) -> bool:
    """Each matrix meets one row, so packing it at run time would cost more than the product."""
    anchor, b = epilogue.anchor, operands.b
    is_lone = same(product(anchor.shape[:-1]), product(b.shape[:-2]))
    is_plain = type(epilogue) is Epilogue and b.dtype == "float32"
    return is_lone and is_plain and not k.is_constant(b)


def _write_template(k: Kernel, anchors: list[Computed], epilogue: Epilogue) -> None:
    shape = epilogue.anchor.shape
    match [anchor.structure for anchor in anchors]:
        case [Convolution(), Convolution() as conv]:
            expansion.expand_then_filter(k, anchors[0], conv, epilogue)
        case [Convolution() as conv] if depthwise.applies(conv):
            depthwise.convolution(k, conv, epilogue)
        case [Convolution() | MatrixProduct()] if _is_a_few_sums(epilogue):
            k.compute(epilogue.output, epilogue.out.memory)
        case [MatrixProduct() as operands] if _reads_b_once(k, operands, epilogue):
            k.compute(epilogue.output, epilogue.out.memory)
        case [Convolution() as conv]:
            paired = pairing.choose(k, conv, shape)
            options = patches.choose(
                k, conv, shape, paired.cycles if paired and paired.pays else None
            )
            for option in k.cheapest(options, lambda each: each.cycles(each.tiling.rows)):
                if option.plan:
                    winograd.convolution(k, option.plan, option.tiling, epilogue)
                elif paired and pairing.is_used(paired):
                    pairing.contract(k, paired, epilogue)
                else:
                    problem = problems.convolution_problem(k, conv, shape)
                    contraction.contract(k, problem, epilogue)
        case [TransposedConvolution() as transposed]:
            for part in phases.parts(k, transposed, epilogue):
                _write_template(k, [part.anchor], part)
        case [MatrixProduct() as operands]:
            if (paired := pairing.choose(k, operands, shape)) and pairing.is_used(paired):
                pairing.contract(k, paired, epilogue)
            else:
                contraction.contract(k, problems.matrix_problem(k, operands, shape), epilogue)
        case [MatrixProduct(), MatrixProduct() as second]:
            between = dependencies([second.a])
            (softmax,) = (
                t for t in between if isinstance(t, Computed) and isinstance(t.structure, Softmax)
            )
            attention.attend(k, anchors[0], softmax, epilogue)
        case [joined]:
            _concatenate(k, joined, epilogue)
        case _:
            raise AssertionError("fusion made a group that no template takes")


def lower_kernel(
    output: Tensor,
    inputs: Sequence[Tensor],
    constants: Mapping[Tensor, Traits],
    target: Target,
) -> LoweredKernel:
    k = Kernel(target, inputs, constants)
    k.bind_views(output)
    out = Buffer(Var("out", HANDLE), output.dtype, output.shape)
    if isinstance(output, Recurrence):
        recurrent.recur(k, output, out)
    elif anchors := _anchors(output):
        _write_template(k, anchors, Epilogue(k, anchors[-1], output, Strided.of(out)))
    else:
        k.compute(output, out)
    return k.lowered(out)

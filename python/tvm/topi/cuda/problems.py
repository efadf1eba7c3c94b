"""Matrix products and convolutions in one form, with operands that a tile can be copied from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from tvm.ir.arith import ceil_div, product, proves, simplify, unravel
from tvm.ir.scalar import PrimExpr, Size, all_of, const, if_then_else
from tvm.target.nvidia.gpu import Gpu
from tvm.te.tensor import Computed, Tensor, compute
from tvm.topi.convolution import Convolution, TransposedConvolution
from tvm.topi.cuda.kernel import Indices, Kernel, lanes_of
from tvm.topi.elementwise import broadcast_indices, cast
from tvm.topi.estimates import estimate
from tvm.topi.matmul import MatrixProduct
from tvm.topi.shape import view
from tvm.topi.window import WindowAxis, window_over, within

BYTES = ("int8", "uint8")
MIN_SIZE = 8  # Of the columns and of the sum. Below it, a tile would be mostly padding.


@attrs.frozen
class Problem:
    """For each batch index, a[rows, depth] times b[columns, depth] transposed.

    `a` and `b` give a chunk, from a batch index, a row and a multiple of its lanes. `result` gives
    the anchor's indices. `operands` names the instruction for tensor cores, if they can be used.
    """

    batch: Indices
    rows: Size
    columns: Size
    depth: Size
    a: Callable[[Indices, Size, Size], PrimExpr]
    b: Callable[[Indices, Size, Size], PrimExpr]
    result: Callable[[Indices, Size, Size], Indices]
    dtypes: tuple[str, str]
    operands: str
    has_constant_b: bool
    epilogue_work: int = 0


def tensor_core_operands(a: str, b: str, total: str, gpu: Gpu) -> str:
    if total == "float32" and a == b:
        if a == "float16" or (a == "bfloat16" and gpu.version >= 80):
            return f"{a}_{b}"
        return "tf32_tf32" * (a == "float32" and gpu.allows_tf32)
    return f"{a}_{b}" * (total == "int32" and a in BYTES and b in BYTES and gpu.version >= 80)


def is_contraction(tensor: Tensor) -> bool:
    if not isinstance(tensor, Computed) or tensor.dtype not in ("float32", "float64", "int32"):
        return False
    if not isinstance(tensor.structure, MatrixProduct | Convolution | TransposedConvolution):
        return False
    depth = product(axis.length for axis in tensor.reduce_axis)
    columns = tensor.shape[-1] // getattr(tensor.structure, "groups", 1)
    is_deep = estimate(depth) >= MIN_SIZE and not proves(product(tensor.shape) == 0)
    return is_deep and (estimate(columns) >= MIN_SIZE or estimate(depth) >= 32 * MIN_SIZE)


def _whole_chunks(size: Size, dtype: str) -> Size:
    return simplify(ceil_div(size, lanes_of(dtype)) * lanes_of(dtype))


def _padded(shape: Sequence[Size], dtype: str, element: Callable[..., PrimExpr]) -> Tensor:
    """A tensor with zeros up to a whole chunk at the end of each row."""

    def padded(*i: Size) -> PrimExpr:
        return if_then_else(
            proves(i[-1] < shape[-1]) or i[-1] < shape[-1], element(*i), const(0, dtype)
        )

    return compute([*shape[:-1], _whole_chunks(shape[-1], dtype)], padded, "operand")


def by_columns(b: Tensor) -> Tensor:
    """Each column of the matrices as a row of whole chunks."""
    *batch, depth, columns = b.shape
    return _padded([*batch, columns, depth], b.dtype, lambda *i: b[*i[:-2], i[-1], i[-2]])


def _chunk(k: Kernel, tensor: Tensor, indices: Indices) -> PrimExpr:
    return k.vector(tensor, indices, lanes_of(tensor.dtype), None)


def _matrices(k: Kernel, a: Tensor, b: Tensor, shape: Indices, operands: str) -> Problem:
    """When all of A meets the same matrix, its leading axes are just more rows."""
    leading = shape[:-1]
    cut = 0 if all(size == 1 for size in b.shape[:-2]) else len(leading) - 1
    rows, columns = (
        k.in_memory(_padded([*a.shape[:-1], b.shape[-2]], a.dtype, a)),
        k.in_memory(by_columns(b)),
    )

    def indices(batch: Indices, row: Size) -> Indices:
        return [*batch, *unravel(row, leading[cut:])]

    def matrix(batch: Indices) -> Indices:
        return broadcast_indices(b.shape[:-2], batch, leading[:cut]) if cut else [0] * (b.ndim - 2)

    return Problem(
        *(leading[:cut], product(leading[cut:]), shape[-1], rows.shape[-1]),
        lambda i, row, r: _chunk(
            k, rows, [*broadcast_indices(a.shape[:-1], indices(i, row), leading), r]
        ),
        lambda i, column, r: _chunk(k, columns, [*matrix(i), column, r]),
        lambda i, row, column: [*indices(i, row), column],
        *((a.dtype, b.dtype), operands, k.is_constant(columns)),
    )


def _unfolded(
    data: Tensor, weight: Tensor, window: Sequence[WindowAxis], width: Size
) -> tuple[Tensor, Tensor, list[WindowAxis]]:
    """So few channels would leave most of a chunk empty, so a row of taps counts as channels."""
    *taps, last, depth, outputs = weight.shape

    def element(*i: Size) -> PrimExpr:
        x = window[-1].source(i[-2], i[-1] // depth)
        return if_then_else(within([x], data.shape[-2:-1]), data[*i[:-2], x, i[-1] % depth], 0)

    image = compute([*data.shape[:-2], width, last * depth], element, "unfolded")
    return image, view(weight, [*taps, 1, last * depth, outputs]), [*window[:-1], WindowAxis(1)]


def _convolution(
    k: Kernel,
    conv: Convolution | TransposedConvolution,
    data: Tensor,
    weight: Tensor,
    shape: Indices,
    operands: str,
) -> Problem:
    """A row is an output pixel. Its window is read straight from the image, a chunk at a time."""
    window, groups, is_transposed = (
        conv.window,
        conv.groups,
        isinstance(conv, TransposedConvolution),
    )
    if groups == 1 and not is_transposed and proves(data.shape[-1] < lanes_of(data.dtype)):
        data, weight, window = _unfolded(data, weight, window, shape[-2])
    taps, depth, columns = (
        weight.shape[:-2],
        simplify(weight.shape[-2] // groups) if is_transposed else weight.shape[-2],
        simplify(shape[-1] // groups),
    )

    def one_weight(group: Size, column: Size, *i: Size) -> PrimExpr:
        if is_transposed:
            return weight[*i[:-1], group * depth + i[-1], column]
        return weight[*i, group * columns + column]

    filters = _padded([groups, columns, *taps, depth], weight.dtype, one_weight)
    sums = filters.shape[2:]
    filters = k.in_memory(view(filters, [groups, columns, product(sums)]))
    image = k.in_memory(
        _padded(
            [*data.shape[:-1], groups, depth],
            data.dtype,
            lambda *i: data[*i[:-2], i[-2] * depth + i[-1]],
        )
    )

    def pixels(batch: Indices, row: Size, r: Size) -> PrimExpr:
        (n, *pixel), (*tap, channel) = unravel(row, shape[:-1]), unravel(r, sums)
        if is_transposed:
            point, exists = window_over(window, pixel, tap, data.shape[1:-1])
        else:
            point = list(map(WindowAxis.source, window, pixel, tap))
            sides = zip(window, point, data.shape[1:-1], strict=True)
            exists = all_of(
                *(within([x], [n]) for axis, x, n in sides if axis.before or axis.after)
            )
        return if_then_else(
            exists, _chunk(k, image, [n, *point, *batch, channel]), const(0, data.dtype)
        )

    return Problem(
        *([groups], product(shape[:-1]), columns, product(sums), pixels),
        lambda batch, column, r: _chunk(k, filters, [*batch, column, r]),
        lambda batch, row, column: [*unravel(row, shape[:-1]), batch[0] * columns + column],
        *((data.dtype, weight.dtype), operands, k.is_constant(filters)),
    )


def problem_of(k: Kernel, anchor: Computed) -> Problem:
    given = anchor.structure
    a, b = (given.a, given.b) if isinstance(given, MatrixProduct) else (given.data, given.weight)
    if not (operands := tensor_core_operands(a.dtype, b.dtype, anchor.dtype, k.gpu)):
        a, b = cast(a, anchor.dtype), cast(b, anchor.dtype)
    if isinstance(given, MatrixProduct):
        return _matrices(k, a, b, anchor.shape, operands)
    return _convolution(k, given, a, b, anchor.shape, operands)

"""Matrix products and convolutions, both restated as rows of A in memory times a matrix B."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import attrs

from tvm.ir.arith import linear_in, product, proves, same, simplify
from tvm.ir.scalar import Size, itemsize
from tvm.te.tensor import Axis, Shape, Tensor, compute
from tvm.tir.stmt import Buffer
from tvm.topi.convolution import Convolution
from tvm.topi.cpu import arithmetic as arithmetics
from tvm.topi.cpu.arithmetic import Arithmetic, in_steps, words
from tvm.topi.cpu.kernel import Kernel, Strided
from tvm.topi.cpu.tile import PLAIN
from tvm.topi.cpu.transposition import streaming_axis
from tvm.topi.elementwise import broadcast_indices, cast
from tvm.topi.matmul import MatrixProduct
from tvm.topi.shape import transpose, view
from tvm.topi.slicing import pad_constant
from tvm.topi.window import WindowAxis

Indices = Sequence[Size]
FEW_CHANNELS = 5  # Too few to transpose by vectors.


@attrs.frozen
class Problem:
    """For each batch index and group, A[rows, depth] times b[depth, columns].

    The result's indices are those of the batch and the row, and then the groups' columns in turn.
    `b` is encoded for `arithmetic`, and the last axis of the depth counts its steps.
    """

    batch: Indices
    rows: Indices
    a: Buffer
    a_position: Callable[[Indices, Indices], Size]  # Of batch and row indices, and depth indices.
    b: Tensor  # Axes that broadcast to the batch, then the group, the depth and the column.
    depth_rank: int
    group_stride: Size = 0  # In A.
    arithmetic: Arithmetic = PLAIN

    @property
    def groups(self) -> Size:
        return self.b.shape[-2 - self.depth_rank]

    @property
    def depth(self) -> Indices:
        *outer, lines = self.b.shape[-1 - self.depth_rank : -1]
        return [*outer, simplify(lines // self.arithmetic.lines)]

    def depth_loops(self) -> list[tuple[Size, Size]]:
        """The (extent, stride) of each summed axis, joined with the next if A is contiguous."""
        axes = [Axis("r", extent) for extent in self.depth]
        position = self.a_position([0] * len([*self.batch, *self.rows]), axes)
        loops: list[tuple[Size, Size]] = []
        for axis in (axis for axis in axes if axis.length != 1):
            line = linear_in(position, axis)
            assert line is not None
            joins = loops and same(loops[-1][1], axis.length * line[1])
            loops.append((simplify(axis.length * (loops.pop()[0] if joins else 1)), line[1]))
        return loops or [(1, 0)]


def _rows(k: Kernel, a: Tensor, arithmetic: Arithmetic, linear_axes: int = 1) -> Strided:
    """`a` in the type that is multiplied, and with a last axis that holds whole steps."""
    a, group = cast(a, arithmetic.a_dtype), arithmetic.group
    padded = in_steps(a, -1, group)
    if (
        padded is a
        or not isinstance(depth := padded.shape[-1], int)
        or depth * itemsize(a.dtype) > 8
    ):
        return k.strided(padded, linear_axes)
    # So short an axis is copied as one word, which leaves the axis before it to the vector lanes.
    memory = k.materialize(view(words(a, -1, depth), a.shape[:-1]))
    return Strided.of(Buffer(memory.data, a.dtype, padded.shape))


def _planes(k: Kernel, image: Tensor) -> Strided:
    """Channel by channel, as it lies. A tile reads single elements, so it needs no other order."""
    planes = k.strided(
        transpose(image, [0, image.ndim - 1, *range(1, image.ndim - 1)]), image.ndim - 1
    )
    return Strided(planes.memory, lambda i: planes.position([i[0], i[-1], *i[1:-1]]))


def matrix_problem(k: Kernel, operands: MatrixProduct, shape: Shape) -> Problem:
    """When all of A meets the same matrix, its leading axes are just more rows."""
    b, leading = operands.b, shape[:-1]
    split = 0 if all(size == 1 for size in b.shape[:-2]) else len(leading) - 1
    arithmetic = arithmetics.choose(k, operands.a, b, product(leading[split:]))
    a, b = _rows(k, operands.a, arithmetic), arithmetic.encode(b)
    b = view(b, [*b.shape[: -2 if split else 0], 1, *b.shape[-2:]])

    def a_position(row: Indices, depth: Indices) -> Size:
        start = broadcast_indices(operands.a.shape[:-1], row, leading)
        return a.position([*start, depth[0] * arithmetic.group])

    return Problem(leading[:split], leading[split:], a.memory, a_position, b, 1, 0, arithmetic)


def convolution_problem(k: Kernel, conv: Convolution, shape: Shape) -> Problem:
    """A row is an output pixel, and reads its window straight from the padded input."""
    arithmetic = arithmetics.choose(k, conv.data, conv.weight, product(shape[:-1]))
    *taps, depth, outputs = conv.weight.shape
    image = conv.padded
    if conv.groups != 1 and not same(depth % arithmetic.group, 0):
        # A group's last step reads on into the next, where it meets weights of zero.
        image = pad_constant(image, [*[(0, 0)] * (image.ndim - 1), (0, -depth % arithmetic.group)])
    if (
        arithmetic.group == conv.groups == 1
        and proves(image.shape[-1] < FEW_CHANNELS)
        and streaming_axis(k, image)
    ):
        data = _planes(k, cast(image, arithmetic.a_dtype))
    else:
        data = _rows(k, image, arithmetic, linear_axes=len(conv.window) + 1)
    columns = simplify(outputs // conv.groups)
    b = compute(
        [conv.groups, *taps, depth, columns],
        lambda g, *i: conv.weight[*i[:-1], g * columns + i[-1]],
    )

    def a_position(pixel: Indices, tap: Indices) -> Size:
        point = map(WindowAxis.source, conv.window, pixel[1:], tap)
        padded = (x + axis.before for x, axis in zip(point, conv.window, strict=True))
        return data.position([pixel[0], *padded, tap[-1] * arithmetic.group])

    lines = arithmetic.encode(b)
    return Problem([], shape[:-1], data.memory, a_position, lines, len(taps) + 1, depth, arithmetic)

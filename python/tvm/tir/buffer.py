"""Buffers that a program declares, for `te.extern` and for tensor intrinsics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.arith import product, simplify
from tvm.ir.scalar import HANDLE, INDEX, PrimExpr, Size, Var, as_expr, cast, split_lanes
from tvm.tir.stmt import Block, Buffer, Store


@attrs.frozen(eq=False)
class DeclaredBuffer(Buffer):
    """Without `strides`, it is row-major. Strides and the offset count elements."""

    name: str = "buffer"
    strides: tuple[Size, ...] = ()
    elem_offset: Size = 0

    @property
    def steps(self) -> tuple[Size, ...]:
        """The strides, declared or not."""
        return self.strides or tuple(product(self.shape[n + 1 :]) for n in range(len(self.shape)))

    def position(self, indices: Size | Sequence[Size]) -> Size:
        if not isinstance(indices, Sequence):
            step = self.steps[0] if len(self.shape) == 1 else 1
            return simplify(self.elem_offset + cast(indices, INDEX) * step)
        if len(indices) != len(self.shape):
            if len(indices) == 1:
                return self.position(indices[0])
            raise ShapeError(f"{len(self.shape)} indices", str(len(indices)), f"buffer {self.name}")
        terms = (cast(i, INDEX) * step for i, step in zip(indices, self.steps, strict=True))
        return simplify(sum(terms, start=as_expr(self.elem_offset)))

    def access_ptr(
        self,
        access_mask: int | str,
        ptr_type: str = HANDLE,
        content_lanes: int = 1,
        offset: Size = 0,
        extent: Size | None = None,
    ) -> PrimExpr:
        """The address of the element `offset` places after the first."""
        return Buffer(self.data, self.dtype).address(self.elem_offset + offset)

    def vload(self, begin: Size | Sequence[Size], dtype: str | None = None) -> PrimExpr:
        """Consecutive elements, as many as a `dtype` such as "float32x8" has lanes."""
        element, lanes = split_lanes(dtype or self.dtype)
        if element != self.dtype:
            raise UnsupportedError(f"{self.name} holds {self.dtype}: load that, and reinterpret")
        return self.vector(begin, lanes)

    def vstore(self, begin: Size | Sequence[Size], value: Any) -> Block:
        return (Store(self.data, as_expr(self.position(begin), INDEX), cast(value, self.dtype)),)


def decl_buffer(
    shape: Size | Sequence[Size],
    dtype: str | None = None,
    name: str = "buffer",
    data: Var | None = None,
    strides: Sequence[Size] | None = None,
    elem_offset: Size | None = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
    span: Any = None,
) -> DeclaredBuffer:
    """Strides may be variables. Code never relies on alignment, so none is asked for."""
    if buffer_type or axis_separators:
        raise UnsupportedError("a buffer can have neither a buffer_type nor axis_separators")
    sizes = tuple(map(simplify, shape if isinstance(shape, Sequence) else [shape]))
    if strides and len(strides) != len(sizes):
        raise ShapeError(f"{len(sizes)} strides", str(len(strides)), f"buffer {name}")
    return DeclaredBuffer(
        Var(name, HANDLE) if data is None else data,
        split_lanes(dtype or "float32")[0],
        sizes,
        name,
        tuple(map(simplify, strides or ())),
        0 if elem_offset is None else simplify(elem_offset),
    )

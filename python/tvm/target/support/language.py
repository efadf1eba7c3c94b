"""How the native runtime's functions are declared, and how they reach their context."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from tvm.ir.scalar import (
    HANDLE,
    INDEX,
    Operand,
    PrimExpr,
    Var,
    cast,
    const,
)
from tvm.runtime.abi import (
    DRIVER_CALLS,
    Cuda,
)
from tvm.tir.builder import Builder
from tvm.tir.stmt import CONTEXT, Buffer, PrimFunc

context = Buffer(CONTEXT, INDEX)
SOURCES: dict[str, list[Callable[[], PrimFunc]]] = defaultdict(list)  # By module.


def native(*params: str, result: str = "int32") -> Callable[[Callable[..., None]], None]:
    """Declare a C function by its parameter types. "context" is the running model's context."""

    def declare(write: Callable[..., None]) -> None:
        def build() -> PrimFunc:
            k = Builder()
            variables = [CONTEXT if kind == "context" else Var("arg", kind) for kind in params]
            write(k, *(var for var in variables if var is not CONTEXT))
            return PrimFunc(write.__name__, tuple(variables), k.finish(), result)

        SOURCES[write.__module__].append(build)

    return declare


def words_at(k: Builder, address: PrimExpr) -> Buffer:
    return Buffer(k.let(cast(address, HANDLE)), INDEX)


def call_driver(k: Builder, name: str, *args: Operand) -> PrimExpr:
    return k.call(k.let(cast(context[Cuda.CALLS + DRIVER_CALLS.index(name)], HANDLE)), *args)


def c_int(value: int) -> PrimExpr:
    return const(value, "int32")

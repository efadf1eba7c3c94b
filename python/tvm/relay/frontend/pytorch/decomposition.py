"""PyTorch's own definitions of operators in terms of others, and a way to follow them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from tvm.relay.frontend.pytorch.aten.spelled_out import DECOMPOSITIONS
from tvm.relay.frontend.pytorch.numbers import Number
from tvm.relay.frontend.pytorch.tensors import Tensor, mapped

if TYPE_CHECKING:
    from tvm.relay.frontend.pytorch.dispatch import Dispatcher

# These ask about a tensor without reading it, so its example has the answer.
QUERIES = {
    f"aten::{name}"
    for name in (
        *("size", "stride", "numel", "dim", "storage_offset", "is_contiguous", "is_same_size"),
        *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset", "sym_is_contiguous"),
        *("is_non_overlapping_and_dense", "is_strides_like_format", "is_pinned"),
    )
} | {"prim::device", "prim::layout"}


def in_dispatcher(op: Any) -> bool:
    """TorchScript has operators of its own, on numbers and lists."""
    return bool(torch._C._dispatch_has_kernel(op.name()))


def is_random(op: Any) -> bool:
    """The tag is also on operators that are only random in training, and they decompose."""
    is_optional = any(
        each.name in ("dropout_p", "train", "training") for each in op._schema.arguments
    )
    return (
        torch.Tag.nondeterministic_seeded in op.tags and not is_optional and not op._can_decompose()
    )


def _lstm(*args: Any) -> list[torch.Tensor]:
    """PyTorch 2.11 gives the last states an axis too many."""
    output, *states = torch.ops.aten.lstm.input.decompose(*args)
    return [output, *(each.flatten(0, -3) for each in states)]


def find_decomposition(op: Any) -> Callable[..., Any] | None:
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if not in_dispatcher(op):
        return None
    if own := DECOMPOSITIONS.get(op._schema.name):
        defaults = [each.default_value for each in op._schema.arguments if not each.kwarg_only]
        names = [each.name for each in op._schema.arguments]
        return lambda *args, **kwargs: own(
            *args, *map(kwargs.get, names[len(args) :], defaults[len(args) :])
        )
    if op is torch.ops.aten.lstm.input:
        return _lstm
    if composite in op.py_kernels or op.has_kernel_for_dispatch_key(composite):
        return op.decompose  # type: ignore[no-any-return]
    return decomposition_table.get(op) or getattr(op, "impl_aten", None)


@functools.cache
def functional_variant(op: Any) -> Any:
    """`add` for `add_` and for `add.out`, if there is such an operator."""

    def inputs(schema: Any) -> list[str]:
        return [str(each.type) for each in schema.arguments if not each.is_out]

    namespace, name = op._schema.name.split("::")
    name = name.replace("__i", "__", 1) if name.endswith("__") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, namespace), name, None)
    overloads = (getattr(packet, each) for each in packet.overloads()) if packet else ()
    return next(
        (
            each
            for each in overloads
            if not each._schema.is_mutable
            and inputs(each._schema) == inputs(op._schema)
            and in_dispatcher(each)
        ),
        None,
    )


class Recorder(TorchDispatchMode):
    """Runs PyTorch code on fake tensors, and converts each operator that the code calls."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher
        self._tensors: dict[int, tuple[Any, Tensor]] = {}  # The fake is kept, and so is its id.

    def _faked(self, value: Any) -> Any:
        if not isinstance(value, Tensor | Number):
            return value
        fake = self.dispatcher.example_of(value)
        if isinstance(value, Tensor):
            if self._tensors.get(id(fake), (fake, value))[1] is not value:
                with torch.utils._python_dispatch._disable_current_modes():
                    fake = fake.detach()  # Two tensors may have one example.
            self._tensors[id(fake)] = fake, value
        return fake

    def _restored(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._tensors:
            self._tensors[id(value)] = value, self.dispatcher.constant(value)
        return self._tensors[id(value)][1]

    def run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        args, kwargs = mapped(self._faked, (args, kwargs))
        with self:
            result = function(*args, **kwargs)
        return mapped(self._restored, result)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func._schema.name in QUERIES:
            return func(*args, **kwargs or {})
        args, kwargs = mapped(self._restored, (args, kwargs or {}))
        return mapped(self._faked, self.dispatcher.call(func, args, kwargs))

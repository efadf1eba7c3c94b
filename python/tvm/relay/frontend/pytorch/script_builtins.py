"""The operators that TorchScript has on numbers, lists and dicts, and its questions to tensors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import torch

from tvm.error import ShapeError, UnsupportedError
from tvm.ir.scalar import is_float
from tvm.relay.frontend.pytorch import control
from tvm.relay.frontend.pytorch.aten.creation import is_nonzero
from tvm.relay.frontend.pytorch.aten.elementwise import COMPARISONS
from tvm.relay.frontend.pytorch.aten.shape import unbind
from tvm.relay.frontend.pytorch.containers import Chain, Dict, List, Maybe
from tvm.relay.frontend.pytorch.context import Message
from tvm.relay.frontend.pytorch.numbers import (
    Number,
    apply,
    as_expr,
    check,
    choose,
    converted,
    fixed,
    kind_of,
    number,
)
from tvm.relay.frontend.pytorch.operands import (
    HOST,
    chosen_type,
    count,
    default_float,
    reshaped,
    size,
    sizes,
    torch_type,
    vector,
)
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor, leaves

F = TypeVar("F", bound=Callable[..., Any])
BUILTINS: dict[str, Callable[..., Any]] = {}
QUESTIONS: dict[str, Callable[..., Any]] = {}  # These come before the dispatcher's own.
# TorchScript numbers the element types.
DTYPES = {
    **{0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64},
    **{5: torch.float16, 6: torch.float32, 7: torch.float64, 8: torch.complex32},
    **{9: torch.complex64, 10: torch.complex128, 11: torch.bool, 12: torch.qint8},
    **{13: torch.quint8, 14: torch.qint32, 15: torch.bfloat16},
    **{23: torch.float8_e5m2, 24: torch.float8_e4m3fn, 25: torch.float8_e5m2fnuz},
    **{26: torch.float8_e4m3fnuz, 27: torch.uint16, 28: torch.uint32, 29: torch.uint64},
    **{44: torch.float8_e8m0fnu},
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


def type_by_code(code: int) -> torch.dtype:
    if code not in DTYPES:
        raise UnsupportedError(f"the element type with the code {code} is not supported")
    return DTYPES[code]


def builtin(*names: str, table: dict[str, Any] = BUILTINS) -> Callable[[F], F]:
    def register(function: F) -> F:
        table.update({name if "::" in name else f"aten::{name}": function for name in names})
        return function

    return register


question = partial(builtin, table=QUESTIONS)

# Tensors


@question("size", "sym_size", "prim::shape")
def _size(x: Tensor, dim: Any = None) -> Any:
    return List(tuple(sizes(x.expr))) if dim is None else size(x.expr, fixed(dim, "an axis"))


@question("prim::dtype")
def _dtype(x: Tensor) -> int:
    name = x.quantization.dtype if x.quantization else x.expr.dtype
    return CODES[torch_type("q" * bool(x.quantization) + name)]


@question("is_same_size")
def _is_same_size(a: Tensor, b: Tensor) -> Any:
    return _equal(_size(a), _size(b))


question("dim")(lambda x: x.expr.ndim)
question("numel", "sym_numel")(lambda x: count(x.expr))
question("is_floating_point")(lambda x: is_float(x.expr.dtype) and not x.quantization)
question("prim::is_quantized")(lambda x: bool(x.quantization))
question("prim::device")(lambda x: HOST)
question("prim::layout")(lambda x: 0)
question("prim::is_cpu")(lambda x: True)
question("prim::data", "cpu", "cuda", "requires_grad_", "detach_")(lambda x, *_: x)
question(
    *("is_complex", "prim::requires_grad", "is_grad_enabled", "is_autocast_enabled"),
    *(f"prim::is_{kind}" for kind in ("cuda", "xpu", "mps", "meta", "nested", "sparse", "mkldnn")),
    "is_autocast_cpu_enabled",
)(lambda *_: False)
question("warn", "set_grad_enabled", "prim::Print")(lambda *_: None)


def _as_number(kind: str | None, value: Any) -> Any:
    if isinstance(value, Tensor):
        value = is_nonzero(value.expr) if kind == "bool" else number(value.expr)
    return value if kind is None else converted(value, kind)


for _name, _kind in {"Int": "int64", "Float": "float64", "Bool": "bool", "Scalar": None}.items():
    question(_name, f"{_name}Implicit")(partial(_as_number, _kind))


@question("prim::NumToTensor")
def _as_tensor(value: Any) -> Tensor:
    return Tensor(Storage(as_expr(value), True))


@builtin("tensor", "as_tensor")
def _tensor(data: Any, dtype: int | None, *_: Any) -> Tensor:
    wanted, shape, level = None if dtype is None else type_by_code(dtype), [], data
    if isinstance(data, Tensor):
        expr = as_expr(data.expr, chosen_type(wanted, data.expr.dtype))
        return data if expr is data.expr else Tensor(Storage(expr))
    while isinstance(level, List):
        shape.append(len(level.items()))
        level = next(iter(level.items()), 0.0)
    kind = default_float() if is_float(kind_of(level)) else kind_of(level)
    return Tensor(
        Storage(reshaped(vector(leaves(plain(data)), chosen_type(wanted, kind)), shape), True)
    )


@builtin("prim::tolist")
def _to_list(x: Tensor, *_: Any) -> Any:
    def rows(expr: Any) -> Any:
        return List(tuple(map(rows, unbind(expr, 0)))) if expr.ndim else number(expr)

    return rows(x.expr)


def plain(value: Any) -> Any:
    """With Python's own lists and dicts."""
    if isinstance(value, Dict):
        return {key: plain(each) for key, each in value.get().items()}
    return list(map(plain, value.items())) if isinstance(value, List) else value


# Numbers


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | int | float)


def _arithmetic(name: str, *values: Any) -> Any:
    return apply(name, *values) if all(map(_is_number, values)) else NotImplemented


for _name, _operator in {
    **COMPARISONS,
    **{"sub": "subtract", "div": "divide", "floordiv": "floor_divide", "remainder": "floor_mod"},
    **{"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor"},
    **{"__lshift__": "left_shift", "__rshift__": "right_shift", "__not__": "logical_not"},
    **{"prim::abs": "abs", "round": "nearbyint", "floor": "floor", "ceil": "ceil"},
    **{name: name for name in ("sqrt", "exp", "sin", "cos", "tanh", "isnan", "isinf")},
}.items():
    builtin(_name)(partial(_arithmetic, _operator))
builtin("neg")(operator.neg)
builtin("__derive_index")(lambda index, start, step: start + index * step)


@builtin("pow")
def _power(base: Any, exponent: Any) -> Any:
    """Even two integers give a float."""
    return apply("power", converted(base, "float64"), exponent)


@builtin("log")
def _logarithm(value: Any, base: Any = None) -> Any:
    return apply("log", value) if base is None else apply("log", value) / apply("log", base)


@builtin("__range_length")
def _range_length(start: Any, stop: Any, step: Any) -> Any:
    check(apply("not_equal", step, 0), ShapeError("a step other than 0", "0"))
    return apply("maximum", -((start - stop) // step), 0)


@builtin("eq")
def _equal(a: Any, b: Any) -> Any:
    if isinstance(a, List) and isinstance(b, List):
        first, second = a.items(), b.items()
        return reduce(operator.and_, map(_equal, first, second), len(first) == len(second))
    if isinstance(a, Tensor):
        raise UnsupportedError("comparing lists of tensors is not supported")
    return apply("equal", a, b) if _is_number(a) and _is_number(b) else a == b


builtin("ne")(lambda a, b: apply("logical_not", _equal(a, b)))


def _extreme(name: str, *values: Any) -> Any:
    if not isinstance(values[0], List) or len(values) == 1:
        return reduce(partial(apply, name), values[0].items() if len(values) == 1 else values)
    return NotImplemented


builtin("prim::max")(partial(_extreme, "maximum"))
builtin("prim::min")(partial(_extreme, "minimum"))
builtin("sum")(lambda values: sum(values.items()))
builtin("all")(lambda values: reduce(operator.and_, _truths(values), True))
builtin("any")(lambda values: reduce(operator.or_, _truths(values), False))


def _truths(values: List) -> list[Any]:
    return [_as_number("bool", each) for each in values.items()]


@builtin("__is__")
def _is(a: Any, b: Any) -> Any:
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        return apply("logical_not", (a if isinstance(a, Maybe) else b).is_present)
    return a is b


builtin("__isnot__")(lambda a, b: apply("logical_not", _is(a, b)))


@builtin("prim::unchecked_cast", "prim::unchecked_unwrap_optional", "_unwrap_optional")
def _unwrapped(value: Any) -> Any:
    return value.value if isinstance(value, Maybe) else value


# Strings, which only messages are likely to need


@builtin("str")
def _text(value: Any) -> str:
    text = "a tensor" if isinstance(value, Tensor) else str(value := plain(value))
    return Message(text) if leaves(value, Tensor | Number | Maybe | Message) else text


@builtin("format")
def _format(template: str, *values: Any) -> str:
    first, *pieces = template.split("{}")
    texts = itertools.chain(map(_text, values), itertools.repeat(""))
    return reduce(operator.add, (next(texts) + piece for piece in pieces), first)


# Lists and dicts


@builtin("add")
def _add(a: Any, b: Any) -> Any:
    return List(a.items() + b.items()) if isinstance(a, List) else a + b


@builtin("mul")
def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, List) or isinstance(b, List):
        values, times = (a, b) if isinstance(a, List) else (b, a)
        return List(values.items() * fixed(times, "the length of the list"))
    return a * b


@builtin("len")
def length(value: Any) -> Any:
    if isinstance(value, Tensor):
        return size(value.expr, 0)
    content = value if isinstance(value, str) else value.get()
    return content.length if isinstance(content, Chain) else len(content)


def _position(index: Any, total: int) -> Any:
    check((index >= -total) & (index < total), ShapeError(f"an index below {total}", str(index)))
    return choose(index < 0, index + total, index)


def _picked(items: Sequence[Any], index: Any) -> Any:
    """By halves, where only the running program knows the index."""
    if not isinstance(index, Number) or len(items) == 1:
        return items[index if isinstance(index, int) else 0]
    half = len(items) // 2
    low, high = partial(_picked, items[:half], index), partial(_picked, items[half:], index - half)
    return control.branch(index < half, lambda: [low()], lambda: [high()])[0]


@builtin("__getitem__", "prim::TupleIndex", "select")
def item(container: Any, key: Any) -> Any:
    content = container.get() if isinstance(container, List | Dict) else container
    if isinstance(content, Chain):
        found = content.at(key)
        if isinstance(found, Tensor):
            found.place.storage.may_be([container, *container.members])
        return found
    if not isinstance(content, dict):
        check(bool(content), ShapeError("a list with elements", "an empty one"))
        return _picked(content, _position(key, len(content)))
    check(fixed(key, "a key") in content, ShapeError(f"one of the keys {list(content)}", str(key)))
    return content[key]


@builtin("_set_item")
def _set_item(container: Any, key: Any, value: Any) -> Any:
    if isinstance(container, Dict):
        container.write({**container.get(), fixed(key, "a key"): value})
        return container
    place = _position(key, len(items := container.items()))
    container.write(
        tuple(
            control.branch(apply("equal", place, n), lambda: [value], lambda old=old: [old])[0]  # type: ignore[misc]
            for n, old in enumerate(items)
        )
    )
    return container


@builtin("append")
def _append(values: List, value: Any) -> List:
    values.append(value)
    return values


@builtin("extend", "add_")
def _extend(values: List, more: List) -> List:
    return reduce(_append, more.items(), values)


def _as_in_python(method: str, container: Any, *args: Any) -> Any:
    if not isinstance(container, List | Dict):
        return NotImplemented
    content: Any = list(container.items()) if isinstance(container, List) else dict(container.get())
    given = [each.get() if method == "update" else each for each in args]
    result = getattr(content, method)(*fixed(given[:1], "a key or a position"), *given[1:])
    container.write(tuple(content) if isinstance(container, List) else content)
    return result


for _name in ("insert", "pop", "clear", "reverse", "update", "setdefault"):
    builtin(_name)(partial(_as_in_python, _name))
builtin("Delete")(partial(_as_in_python, "pop"))
builtin("keys")(lambda mapping: List(tuple(mapping.get())))
builtin("values")(lambda mapping: List(tuple(mapping.get().values())))
builtin("items")(lambda mapping: List(tuple(mapping.get().items())))
builtin("dict")(lambda x=None: Dict(dict(x.get() if x else {})))


@builtin("get")
def _get(mapping: Dict, key: Any, default: Any = None) -> Any:
    return mapping.get().get(fixed(key, "a key"), default)


@builtin("list", "copy")
def _copy(container: Any) -> Any:
    if not isinstance(container, List):
        return Dict(container.get()) if isinstance(container, Dict) else NotImplemented
    (copy := List(container.get())).hold(container.members)
    return copy


@builtin("slice", "prim::TupleSlice")
def _slice(values: Any, *bounds: Any) -> Any:
    cut = slice(*fixed(bounds, "the bounds of a slice of a list"))
    return List(values.items()[cut]) if isinstance(values, List) else values[cut]


@builtin("__contains__")
def _contains(container: Any, value: Any) -> Any:
    if isinstance(container, str):
        return value in container
    items = container.items() if isinstance(container, List) else container.get()
    return reduce(operator.or_, (_equal(each, value) for each in items), False)

"""A call of an ATen operator in, tensors out. All three ways into the importer meet here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from tvm.error import InputError, OpNotImplemented, ShapeError, TVMError, UnsupportedError
from tvm.ir.base import Span
from tvm.ir.type import Any as AnySize
from tvm.ir.type import TensorType
from tvm.relay.expr import Constant, Expr, TupleWrapper, Var, spanning
from tvm.relay.frontend.pytorch import context
from tvm.relay.frontend.pytorch.aten import quantization
from tvm.relay.frontend.pytorch.context import Scope, Unknown, refined, setting, usable
from tvm.relay.frontend.pytorch.decomposition import (
    QUERIES,
    Recorder,
    find_decomposition,
    functional_variant,
    is_random,
)
from tvm.relay.frontend.pytorch.numbers import Number, as_expr
from tvm.relay.frontend.pytorch.operands import (
    HOST,
    as_array,
    element_type,
    reshaped,
    size,
    sizes,
    torch_type,
)
from tvm.relay.frontend.pytorch.registry import Converter, find_converter
from tvm.relay.frontend.pytorch.symbols import SYMBOLIC, Symbols
from tvm.relay.frontend.pytorch.tensors import Storage, Tensor, View, keeps_order, leaves, mapped
from tvm.relay.semantics import blaming
from tvm.relay.transform.shapes import ShapeAnalysis

MAX_PLACES = 3  # That are listed for one unsupported operator.
MAX_REENTRIES = 3  # A decomposition may call its own operator, with simpler arguments.
_NO_DATA = "data is not allocated"  # From an operator that reads a fake tensor's memory.
_NEEDS_DATA = (
    GuardOnDataDependentSymNode,
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
    NotImplementedError,
)


def type_of(example: Any) -> TensorType:
    shape = [n if isinstance(n, int) else AnySize() for n in example.shape]
    if example.layout != torch.strided:
        raise UnsupportedError(f"tensors in the layout {example.layout} are not supported")
    return TensorType(shape, element_type(example.dtype))


def _summary(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class Dispatcher:
    """Values are `Tensor`s, `Number`s, PyTorch's symbolic numbers, and plain Python ones."""

    def __init__(
        self,
        custom: Mapping[str, Callable[..., Any]],
        fake_mode: Any = None,
        can_specialize: bool = False,
        device: torch.device = HOST,
    ) -> None:
        self.device = device  # Of the examples, on which PyTorch's choice of operators depends.
        self.custom, self.symbols = custom, Symbols(can_specialize)
        self.fake_mode = fake_mode or fake_tensor.FakeTensorMode(shape_env=ShapeEnv())
        self.refusals: dict[str, dict[str, None]] = {}  # Where each was met.
        self.has_stand_ins = False  # Whether some examples have made-up strides.
        self._stand_in_sizes: dict[Any, Any] = {}
        self._decomposing: list[Any] = []
        self._is_tentative = self._assumes_large = False

    @contextmanager
    def converting(self) -> Iterator[Scope]:
        """Without autograd, operators such as `linear` reach a dispatch mode whole."""
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode())
            stack.enter_context(enable_python_dispatcher())
            if self.fake_mode.shape_env:
                stack.enter_context(self.fake_mode.shape_env.ignore_fresh_unbacked_symbols())
            stack.enter_context(setting(context.analysis, ShapeAnalysis()))
            try:
                yield stack.enter_context(setting(context.scope, Scope(is_nested=False)))
            except TVMError:
                if not self.refusals:  # Otherwise it may come of a made-up result.
                    raise
        if self.refusals:
            lines = (
                f"\n  {what}\n    at " + "\n    at ".join(list(places)[:MAX_PLACES])
                for what, places in self.refusals.items()
            )
            raise OpNotImplemented("unsupported PyTorch operators:" + "".join(lines))

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Inside, a refusal is an error at once, and the caller may try another way."""
        outer, self._is_tentative = self._is_tentative, True
        try:
            yield
        finally:
            self._is_tentative = outer

    def attempt(
        self, convert: Callable[[], Any], span: Span, place: Callable[[], str], example: Any
    ) -> Any:
        """Convert one node. After a refusal, go on with a made-up result to find the others."""
        try:
            with spanning(span), blaming(str(span)):
                try:
                    return convert()
                except UnsupportedError as error:
                    if self._is_tentative or isinstance(error, OpNotImplemented):
                        raise
                    reason = str(error).removeprefix(f"{span}, ")
        except TVMError:
            raise
        except (RuntimeError, ValueError, LookupError, TypeError, ArithmeticError) as error:
            raise ShapeError("arguments that PyTorch accepts", _summary(error), place()) from error
        what = span.origin if reason == span.origin else f"{span.origin}: {reason}"
        self.refusals.setdefault(what, {})[place()] = None
        if (example := example()) is None:
            raise OpNotImplemented(what)
        return self.made_up(example)

    def made_up(self, example: Any) -> Any:
        def value(each: Any) -> Any:
            if not isinstance(each, torch.Tensor):
                return each
            dtype = torch.float32 if each.is_complex() else each.dtype
            kind = TensorType(type_of(each.real).shape, element_type(dtype))
            return self.with_example(Tensor(Storage(Var("refused", kind))), each)

        return mapped(value, example)

    def constant(self, real: torch.Tensor, expr: Expr | None = None) -> Tensor:
        """A tensor that the program comes with. `expr` may be a variable that stands for it."""
        place = HOST if self.device == HOST else real.device
        if isinstance(real, fake_tensor.FakeTensor):
            if real.constant is None:
                raise UnsupportedError("it uses a tensor that has no data")
            real = real.constant
        with _disable_current_modes():
            if real.is_quantized:
                return quantization.constant(real)
            expr = expr or Constant(as_array(real).copy())
        with self.fake_mode:
            example = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device=place)
        tensor = Tensor(Storage(expr, real.is_contiguous(), is_old=True))
        self.with_example(tensor, example)
        return tensor

    def _symbol(self, value: Number, is_size: bool = False) -> Any:
        shapes, kind = self.fake_mode.shape_env, value.expr.dtype
        if kind == "int64":
            symbol = shapes.create_unbacked_symint()
        else:
            symbol = getattr(shapes, f"create_unbacked_sym{kind.removesuffix('64')}")()
        if is_size:
            torch._check(symbol >= 0)
        self.symbols.learn(symbol, lambda: value)
        return symbol

    def example_of(self, value: Tensor | Number) -> Any:
        """A stand-in has a symbol for each size that is not fixed, and equal sizes share one."""
        if isinstance(value, Number):
            return self._symbol(value)
        if value.example is not None:
            return value.example
        self.has_stand_ins, expr, shape = True, value.expr, []
        resolved = expr if expr.checked_type.is_static else context.analysis.get().resolve(expr)
        for axis, key in enumerate(resolved.shape):
            if not isinstance(key, int) and key not in self._stand_in_sizes:
                self._stand_in_sizes[key] = self._symbol(size(expr, axis), is_size=True)
            shape.append(self._stand_in_sizes.get(key, key))
        with _disable_current_modes(), self.fake_mode:
            return torch.empty(shape, dtype=torch_type(expr.dtype), device=self.device)

    def forget_stand_ins(self) -> None:
        self.has_stand_ins, self._assumes_large, self._stand_in_sizes = False, False, {}

    def with_example(self, value: Any, example: Any) -> Any:
        """Give each tensor its example, and learn what the symbols in it stand for."""
        if isinstance(value, list | tuple) and isinstance(example, list | tuple):
            return list(map(self.with_example, value, example))
        if isinstance(value, Tensor) and isinstance(example, torch.Tensor):
            value.example, expr = example, value.expr
            if isinstance(value.place, Storage) and not self.has_stand_ins:
                value.place.example = example
            pairs = zip(expr.shape, example.shape, strict=False)
            differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
            if differ or expr.ndim != example.ndim:
                raise UnsupportedError(f"a result of shape {list(example.shape)} is not supported")
            for axis, symbolic in enumerate(example.shape):
                self.symbols.learn(symbolic, partial(size, expr, axis))
        elif isinstance(example, SYMBOLIC):
            self.symbols.learn(example, lambda: self.symbols.number(value))
            return example if isinstance(value, Number) else value
        return value

    def simulate(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result on the examples, or None. This is also where PyTorch checks the arguments."""
        given = leaves((args, kwargs), Tensor | Number)
        if any(isinstance(each, Number) or each.example is None for each in given):
            return None
        args, kwargs = mapped(lambda x: x.example if isinstance(x, Tensor) else x, (args, kwargs))
        if op._schema.name == "aten::lift_fresh":
            op = torch.ops.aten.clone.default
        try:
            with self.fake_mode:
                return op(*args, **kwargs)
        except _NEEDS_DATA:
            return None
        except RuntimeError as error:
            if op.namespace == "aten" and not self.has_stand_ins and _NO_DATA not in str(error):
                raise
            return None  # Not every extension says what its results look like.

    def record(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        try:
            with self.fake_mode:
                return Recorder(self).run(function, args, kwargs)
        except TVMError:
            raise
        except _NEEDS_DATA as error:
            if self._stand_in_sizes and not self._assumes_large:
                # Follow the general case, as torch.export does, instead of those for 0 and 1.
                self._assumes_large = True
                for symbol in self._stand_in_sizes.values():
                    torch._check(symbol >= 2)
                return self.record(function, args, kwargs)
            raise UnsupportedError(
                f"PyTorch cannot decompose it before the run ({_summary(error)})"
            ) from error

    def call(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any = None
    ) -> Any:
        schema = op._schema
        mapped(usable, (args, kwargs))
        if schema.name in QUERIES:
            return self._query(op, args, kwargs) if example is None else example
        if schema.name in self.custom:
            return self._call_custom(op, args, kwargs, example)
        if any(each.quantization for each in leaves(args, Tensor)) and not schema.is_mutable:
            if not (found := find_converter(schema)) or not found.takes_tensors:
                return quantization.through_floats(self.call, op, args, kwargs)
        if schema.is_mutable and functional_variant(op):
            return self._call_in_place(op, args, kwargs)
        result = NotImplemented
        if found := find_converter(schema):
            result = self._convert(found, op, args, kwargs, example)
        if result is NotImplemented:
            result = self.with_example(self._decompose(op, args, kwargs), example)
        return result

    def _query(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Without examples, a tensor counts as contiguous only if it surely is."""
        if (answer := self.simulate(op, args, kwargs)) is not None:
            return answer
        if op._schema.name.endswith("is_contiguous"):
            formats = {*args[1:], *kwargs.values()}
            return args[0].place.is_contiguous and formats <= {torch.contiguous_format}
        return Unknown(f"{op._schema.name} needs a tensor whose layout in memory is known")

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if is_random(op):
            raise UnsupportedError(
                "PyTorch's random numbers cannot be reproduced; if the model is in training mode, "
                "call eval() first"
            )
        decomposition = find_decomposition(op)
        if not decomposition or self._decomposing.count(op) >= MAX_REENTRIES:
            raise UnsupportedError(op._schema.name)
        self._decomposing.append(op)
        try:
            result = self.record(decomposition, args, kwargs)
        except RuntimeError as error:
            if _NO_DATA not in str(error):
                raise
            raise UnsupportedError(op._schema.name) from error
        except AssertionError as error:  # PyTorch's way to say that it leaves a case out.
            raise UnsupportedError(f"PyTorch cannot decompose it ({_summary(error)})") from error
        finally:
            self._decomposing.pop()
        if result is NotImplemented:
            raise UnsupportedError(op._schema.name)
        return result

    def _plain(self, value: Any) -> Any:
        return value.expr if isinstance(value, Tensor) else self.symbols.number(value)

    def _call_custom(
        self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> Any:
        rest = (kwargs.get(a.name, a.default_value) for a in op._schema.arguments[len(args) :])
        plain = mapped(self._plain, [*args, *rest])
        inputs = mapped(lambda x: x.expr if isinstance(x, Number) else x, plain)
        kinds = [x.dtype if isinstance(x, Expr) else type(x).__name__ for x in inputs]
        result = self.custom[op._schema.name](inputs, kinds)
        if result is None and not op._schema.returns and not op._schema.is_mutable:
            return None
        if isinstance(result, Expr) and not isinstance(result.checked_type, TensorType):
            result = TupleWrapper(result, len(result.checked_type.fields))
        result = list(result) if isinstance(result, TupleWrapper) else result
        if wrong := [type(x).__name__ for x in leaves(result) if not isinstance(x, Expr)]:
            raise InputError(
                f"the custom converter of {op._schema.name} must return Relay expressions, "
                f"not {wrong[0]}"
            )
        tensors = mapped(lambda x: Tensor(Storage(refined(x))), result)
        if op._schema.is_mutable and isinstance(tensors, Tensor):
            return self._write(args[0], tensors)
        return self.with_example(tensors, example)

    def _convert(
        self,
        found: Converter,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        example: Any,
    ) -> Any:
        if found.takes_tensors:
            bound = found.bind(op._schema, *mapped(self.symbols.number, (args, kwargs)))
            if bound is None:
                return NotImplemented
            example = self.simulate(op, args, kwargs) if found.is_view else None
            return self.with_example(found.function(*bound.args, **bound.kwargs), example)
        if (bound := found.bind(op._schema, *mapped(self._plain, (args, kwargs)))) is None:
            return NotImplemented
        # A program that was saved no longer says which examples share memory.
        simulated = self.simulate(op, args, kwargs) if example is None or found.may_copy else None
        example = simulated if example is None else example
        for each in leaves(example, torch.Tensor):
            type_of(each)
        if (result := found.function(*bound.args, **bound.kwargs)) is NotImplemented:
            return result
        inputs = leaves((args, kwargs), Tensor)
        if not found.is_view:
            dense = all(each.place.is_contiguous for each in inputs)
            dense &= kwargs.get("memory_format") not in (
                torch.channels_last,
                torch.channels_last_3d,
            )
            return self.with_example(self._stored(result, example, dense), example)

        def view(expr: Expr, index: int | None = None) -> Tensor:
            def apply(base: Expr) -> Any:
                parts = found.function(base, *bound.args[1:], **bound.kwargs)
                return parts if index is None else parts[index]

            def invert(base: Expr, new: Expr) -> Any:
                assert found.inverse
                return found.inverse(base, new, *bound.args[1:], **bound.kwargs)

            base, latest = inputs[0].place, (inputs[0].expr, refined(expr))
            dense = base.is_contiguous and found.inverse is keeps_order
            call = op, args[1:], kwargs, index
            return Tensor(View(base, apply, invert if found.inverse else None, dense, call, latest))

        if isinstance(result, list):
            return self.with_example(list(map(view, result, range(len(result)))), example)
        shares = not found.may_copy or self._shares(inputs[0], simulated, kwargs)
        tensor = view(result) if shares else Tensor(Storage(refined(result), shares is False))
        if shares is None:
            tensor.place.storage.may_be([inputs[0].place.storage])
        return self.with_example(tensor, example)

    def _shares(self, source: Tensor, result: Any, kwargs: Mapping[str, Any]) -> bool | None:
        """Whether a reshape gives a view, if that is known."""
        if result is not None and not self.has_stand_ins:
            return bool(result.untyped_storage() is source.example.untyped_storage())
        is_usual = kwargs.get("memory_format") in (None, torch.contiguous_format)
        return True if source.place.is_contiguous and is_usual else None

    def _stored(self, result: Any, example: Any, is_contiguous: bool) -> Any:
        if isinstance(result, list | tuple):
            examples = [None] * len(result) if example is None else example
            return list(map(partial(self._stored, is_contiguous=is_contiguous), result, examples))
        if not isinstance(result, Expr):
            return result
        if isinstance(example, torch.Tensor):
            result = as_expr(result, element_type(example.dtype))
        return Tensor(Storage(refined(result), is_contiguous))

    def _call_in_place(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        outs = [each.name for each in op._schema.arguments if each.is_out]
        others = {name: value for name, value in kwargs.items() if name not in outs}
        results = leaves(self.call(functional_variant(op), args, others))
        targets = leaves([kwargs[name] for name in outs] or args[0])
        for target, result in zip(targets, results, strict=True):
            if torch.Tag.inplace_view in op.tags or (outs and 0 in target.expr.shape):
                inner = context.scope.get()
                if inner.is_nested and target.place.storage.serial < inner.serial:
                    raise UnsupportedError("a tensor's shape cannot change in a branch or a loop")
                target.place, target.example = result.place, result.example
            else:
                self._write(target, result)
        return targets[0] if len(targets) == 1 else targets

    def _write(self, target: Tensor, value: Tensor) -> Tensor:
        old, new = target.expr, value.expr
        if not torch.can_cast(torch_type(new.dtype), torch_type(old.dtype)):
            raise ShapeError(f"a result that {old.dtype} can hold", new.dtype)
        if new is not old:
            target.place.write(reshaped(as_expr(new, old.dtype), sizes(old)))
        return target

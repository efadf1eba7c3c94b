"""Operators that users add from Python, with TVM's separate rules for type, shape and kernel.

Such an operator is a composite. Where its type has unknown sizes, it expands to a call of its shape
function, and a call of its kernel that takes the resulting sizes as values:

    my_op(%x)    =>    my_op.kernel(%x, my_op.shape(shape_of(%x)).0)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.error import DTypeError, ShapeError, UnsupportedError
from tvm.ir import type as types
from tvm.ir.base import Attrs
from tvm.ir.guards import collect_guards
from tvm.ir.type import TensorType, TupleType, Type
from tvm.relay.expr import Call, Expr, Tuple, TupleGetItem, Var
from tvm.relay.op import custom_kernels as kernels
from tvm.relay.op.creation import shape_of
from tvm.relay.op.registry import Op, OpPattern, get
from tvm.relay.op.strategy import OpImplementation
from tvm.relay.semantics import flatten, placeholders
from tvm.target.target import Target
from tvm.te.tensor import Tensor
from tvm.topi.checks import checked_sizes
from tvm.topi.elementwise import cast

Relation = Callable[[list[Type], Attrs], Type]


def _like(op_name: str) -> Relation:
    def relation(kinds: list[Type], _: Attrs) -> Type:
        kind: Type = Call(get(op_name), [Var("", each) for each in kinds]).checked_type
        return kind

    return relation


_RELATIONS: dict[str, Relation] = {
    "Identity": lambda kinds, _: kinds[0],
    "Broadcast": _like("add"),
    "BroadcastComp": _like("less"),
}


def _leaves(kind: Type) -> list[TensorType]:
    if not isinstance(kind, TensorType | TupleType):
        raise DTypeError("a tensor's type, or a tuple of them", repr(kind))
    return [kind] if isinstance(kind, TensorType) else [x for f in kind.fields for x in _leaves(f)]


def _fields(value: Expr) -> list[Expr]:
    if not isinstance(kind := value.checked_type, TupleType):
        return [value]
    return [leaf for n in range(len(kind.fields)) for leaf in _fields(TupleGetItem(value, n))]


def _type_of(value: Any) -> Type:
    is_tensor = isinstance(value, Tensor)
    return TensorType(value.shape, value.dtype) if is_tensor else TupleType(map(_type_of, value))


def _nested(kind: Type, leaves: Any) -> Any:
    return (
        [_nested(f, leaves) for f in kind.fields] if isinstance(kind, TupleType) else next(leaves)
    )


def _hidden(given: Mapping[str, Any]) -> dict[str, Any]:
    """Passes take attributes such as `layout` to mean what they do on built-in operators."""
    return {f"own_{name}": value for name, value in given.items()}


def _revealed(named: Mapping[str, Any]) -> Attrs:
    return Attrs({name.removeprefix("own_"): value for name, value in named.items()})


class CustomOp(Op):
    """Its rules are attached under TVM's names, such as "FTVMCompute" and "FShapeFunc"."""

    def __init__(self, name: str, description: str = "") -> None:
        super().__init__(name, self._expand, OpPattern.OPAQUE, is_composite=True)
        self._change(description=description, arguments=[], support_level=10, _parts={})

    def _change(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def set_attr(self, attr_name: str, value: Any, plevel: int = 10) -> None:
        super().set_attr(attr_name, value, plevel)
        pattern, is_pure = self.get_attr("TOpPattern"), not self.get_attr("TOpIsStateful")
        self._change(pattern=OpPattern(pattern), is_pure=is_pure, _parts={})

    def set_num_inputs(self, n: int) -> None:
        self._change(num_inputs=n)

    def add_argument(self, name: str, type: str, description: str) -> None:
        vars(self)["arguments"].append((name, type, description))

    def set_support_level(self, level: int) -> None:
        self._change(support_level=level)

    def set_attrs_type_key(self, key: str) -> None:
        self._change(attrs_type_key=key)

    def add_type_rel(self, rel_name: str, type_rel_func: Relation | None = None) -> None:
        """`type_rel_func(arg_types, attrs)` returns the result's type. A few are known by name."""
        if type_rel_func is None and rel_name not in _RELATIONS:
            raise UnsupportedError(
                f"no type relation {rel_name}; there are {', '.join(_RELATIONS)}"
            )
        self.set_attr("TypeRelation", type_rel_func or _RELATIONS[rel_name])

    def declared_type(self, kinds: Sequence[Type], given: Attrs) -> Type:
        if self.num_inputs not in (-1, len(kinds)):
            raise DTypeError(f"{self.num_inputs} arguments", str(len(kinds)))
        if (relation := self.get_attr("TypeRelation")) is None:
            raise UnsupportedError("it has no type relation: call add_type_rel")
        if (kind := relation(list(kinds), given)) is None:
            raise ShapeError("arguments that its type relation accepts", str(TupleType(kinds)))
        _leaves(kind)
        return kind  # type: ignore[no-any-return]

    def _anonymous_type(self, kinds: Sequence[Type], given: Attrs) -> Type:
        """A relation expects `Any` where shape analysis has put its variables."""
        return self.declared_type(list(map(types.anonymous, kinds)), given)

    def _part(self, role: str, rule: Callable[..., Any], pattern: OpPattern, **flags: Any) -> Op:
        """Types are memoised by operator, so each is made once."""
        parts, key = vars(self)["_parts"], (role, pattern, *flags.values())
        made = Op(f"{self.name}.{role}", rule, pattern, is_pure=self.is_pure, **flags)
        return parts.setdefault(key, made)  # type: ignore[no-any-return]

    def _expand(self, /, *args: Expr, **named: Any) -> Expr:
        kinds, given = [arg.checked_type for arg in args], _hidden(named)
        results = _leaves(self._anonymous_type(kinds, Attrs(named)))
        shapes: list[Expr] = []
        if self.has_attr("FShapeFunc") and not all(each.is_static for each in results):
            found = self._shapes(args, [len(each.shape) for each in results], given)
            shapes = [TupleGetItem(found, n) for n in range(len(results))]
        elif self.pattern <= OpPattern.INJECTIVE:
            return self._fusable(args, given)
        # Templates take over whatever has a higher pattern, and know only our own operators.
        pattern = OpPattern.COMM_REDUCE if self.pattern < OpPattern.TUPLE else OpPattern.OPAQUE
        rule = functools.partial(self._kernel, len(args), False)
        return Call(
            self._part("kernel", rule, pattern, values_from=len(args)), [*args, *shapes], given
        )

    def _fusable(self, args: Sequence[Expr], given: dict[str, Any]) -> Expr:
        """The pattern is a claim. Fusion gets only as much of it as the compute bears out."""
        tensors = [placeholders(arg.checked_type, set()) for arg in args]
        with collect_guards():
            result = self._kernel(len(args), True, *tensors, **given)
        is_injective = kernels.is_injective(flatten(result))
        if is_injective and self.pattern <= OpPattern.BROADCAST and self.is_pure:
            if mapped := kernels.as_map(result, tensors):
                rule, pattern = kernels.mapped, OpPattern.BROADCAST
                return Call(self._part("map", rule, pattern), args, mapped)
        rule = functools.partial(self._kernel, len(args), is_injective)
        pattern = OpPattern.INJECTIVE if is_injective else OpPattern.COMM_REDUCE
        return Call(self._part("kernel", rule, pattern, values_from=len(args)), args, given)

    def _shapes(self, args: Sequence[Expr], ranks: list[int], given: dict[str, Any]) -> Expr:
        flags = self.get_attr("TShapeDataDependent") or [False]
        if len(flags) not in (1, len(args)):
            raise ShapeError(f"1 or {len(args)} flags in data_dependent", str(len(flags)))
        inputs = [
            leaf if needs_data else shape_of(leaf, "int64")
            for arg, needs_data in zip(args, flags * (len(args) // len(flags)), strict=True)
            for leaf in _fields(arg)
        ]
        op = self._part("shape", self._shape_function, OpPattern.OPAQUE)
        return Call(op, [Tuple(inputs)], {**given, "out_ndims": ranks})

    def _shape_function(
        self, inputs: list[Tensor], /, out_ndims: Any, **given: Any
    ) -> list[Tensor]:
        shapes = flatten(self.get_attr("FShapeFunc")(_revealed(given), inputs, list(out_ndims)))
        if [tuple(getattr(each, "shape", "?")) for each in shapes] != [(n,) for n in out_ndims]:
            expected = f"its shape function to return vectors of the lengths {list(out_ndims)}"
            raise ShapeError(expected, str(shapes))
        return [cast(each, "int64") for each in shapes]

    def _implementation(self, *arguments: Any) -> OpImplementation:
        if strategy := self.get_attr("FTVMStrategy"):
            return strategy(*arguments, Target.current()).best()  # type: ignore[no-any-return]
        if not self.has_attr("FTVMCompute"):
            raise UnsupportedError("it has no kernel: call register_compute or register_strategy")
        return OpImplementation(self.get_attr("FTVMCompute"), self.get_attr("FTVMSchedule"))

    def _kernel(self, count: int, is_fused: bool, /, *operands: Any, **named: Any) -> Any:
        given, kinds = _revealed(named), list(map(_type_of, operands[:count]))
        declared = self._anonymous_type(kinds, given)
        results, sources = _leaves(declared), flatten(operands[:count])
        if shapes := operands[count:]:
            results = [
                kernels.with_sizes(kind, checked_sizes(sizes))
                for kind, sizes in zip(results, shapes, strict=True)
            ]
        remaining = iter(results)
        out_type = types.map_leaves(declared, lambda _: next(remaining))
        inputs = sources if is_fused else [placeholders(_type_of(x), set()) for x in sources]
        with Target.resolve(None), collect_guards() as guards:
            chosen = self._implementation(given, inputs, out_type)
            outputs = flatten(chosen.compute(given, inputs, out_type))
        graph = kernels.UserGraph(inputs, outputs, guards, results)
        if is_fused:
            return _nested(declared, iter(graph.outputs))
        schedule = chosen.schedule and functools.partial(chosen.schedule, given)
        return _nested(declared, iter(graph.sealed(self.name, sources, schedule)))

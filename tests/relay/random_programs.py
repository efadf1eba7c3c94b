"""Seeded programs in the functional language, and an interpreter that says what they compute."""

import random
from functools import partial

import numpy as np

from tvm import relay
from tvm.relay import Clause, Function, If, Let, Match, PatternConstructor, PatternVar, Var, const
from tvm.relay.prelude import Cons, List, Nil, Prelude

INT, VECTOR = relay.scalar_type("int32"), relay.TensorType([relay.Any()], "int32")
PAIR, VECTORS = relay.TupleType([INT, VECTOR]), List(VECTOR)
CHANGE, CELL = relay.FuncType([VECTOR], VECTOR), relay.RefType(PAIR)
KINDS = [INT, INT, VECTOR, VECTOR, VECTOR, PAIR, VECTORS, CHANGE, CELL]
OPERATORS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "less": np.less,
    "mod": np.fmod,
    "negative": np.negative,
    "sum": lambda x, **_: x.sum(dtype="int32"),
    "ndarray_size": lambda x, **_: np.int32(x.size),
    "concatenate": np.concatenate,
    "reshape": lambda x, newshape, **_: np.reshape(x, newshape),
    "reverse": lambda x, axis: x[::-1],
    "argwhere": lambda x: np.argwhere(x).astype("int32"),
    "strided_slice": lambda x, begin, end, **_: x[begin[0] : end[0]],
    "dyn.strided_slice": lambda x, begin, end, **_: x[begin[0] : end[0]],
}


class Writer:
    """`known` has the expressions in scope, each with its kind. Some are used without a `Let`."""

    def __init__(self, seed):
        self.rng, self.prelude = random.Random(seed), Prelude()

    def module(self, depth):
        mod, known = self.prelude.mod, []
        for name in ("helper", "main"):
            kinds = [VECTOR] if name == "helper" else [INT, VECTOR]
            params = [Var(f"p{n}", kind) for n, kind in enumerate(kinds)]
            inside = [*known, *zip(params, kinds, strict=True)]
            kind = VECTOR if name == "helper" else relay.TupleType([PAIR, VECTORS])
            mod[name] = Function(params, self.make(kind, inside, depth - (name == "helper")), kind)
            known.append((relay.GlobalVar(name), CHANGE))
        return mod

    def make(self, kind, known, depth):
        choices = [expr for expr, other in known if other == kind]
        if depth <= 0 and choices and self.rng.random() < 0.9:
            return self.rng.choice(choices)
        forms = [self.let, self.let, self.shared, self.branch, self.match, self.loop, self.write]
        form = self.rng.choice(forms) if depth > 0 and self.rng.random() < 0.6 else self.plain
        return form(kind, known, depth - 1)

    def variable(self, kind):
        return Var(
            "v", kind if kind in (VECTORS, CELL, CHANGE) or self.rng.random() < 0.5 else None
        )

    def let(self, kind, known, depth):
        var = self.variable(own := self.rng.choice(KINDS))
        value = self.make(own, known, depth)
        return Let(var, value, self.make(kind, [*known, (var, own), (var, own)], depth))

    def shared(self, kind, known, depth):
        vectors = [expr for expr, other in known if other == VECTOR]
        node = self.rng.choice([relay.negative, partial(relay.reverse, axis=0), self.positions])
        return self.make(kind, [*known, *[(node(self.rng.choice(vectors)), VECTOR)] * 3], depth + 1)

    def branch(self, kind, known, depth):
        a, b, first, second = (self.make(each, known, depth) for each in (INT, INT, kind, kind))
        return If(a < b, first, second)

    def match(self, kind, known, depth):
        head, rest = Var("head"), Var("rest")
        full = self.make(kind, [*known, (head, VECTOR), (rest, VECTORS)], depth)
        clauses = [
            Clause(PatternConstructor(Cons, [PatternVar(head), PatternVar(rest)]), full),
            Clause(PatternConstructor(Nil), self.make(kind, known, depth)),
        ]
        return Match(self.make(VECTORS, known, depth), self.rng.sample(clauses, 2))

    def loop(self, kind, known, depth):
        """The call is the last thing that a trip does, or else the first."""
        again, left, state = Var("again"), Var("left", INT), Var("state", kind)
        inside = [*known, (left, INT), (state, kind)]
        if self.rng.random() < 0.5:
            trip = again(left - const(1), self.make(kind, inside, depth))
        else:
            inner = Var("inner", kind)
            after = self.make(kind, [*inside, (inner, kind)], depth)
            trip = Let(inner, again(left - const(1), state), after)
        function = Function([left, state], If(const(0) < left, trip, state), kind)
        count = relay.mod(self.make(INT, known, depth), const(4))
        return Let(again, function, again(count, self.make(kind, known, depth)))

    def write(self, kind, known, depth):
        cell, value, rest = (self.make(each, known, depth) for each in (CELL, PAIR, kind))
        return Let(Var("_"), relay.RefWrite(cell, value), rest)

    def positions(self, vector):
        return relay.reshape(relay.argwhere(relay.mod(vector, const(2))), [-1])

    def plain(self, kind, known, depth):
        make = partial(self.make, known=known, depth=depth)
        if isinstance(kind, relay.TupleType):
            if kind == PAIR and depth >= 0 and self.rng.random() < 0.5:
                return relay.RefRead(make(CELL))
            return relay.Tuple([make(field) for field in kind.fields])
        if kind == CHANGE:
            x = Var("x", VECTOR)
            return Function([x], self.make(VECTOR, [*known, *[(x, VECTOR)] * 3], depth), VECTOR)
        if kind == CELL:
            return Let(pair := Var("pair", PAIR), make(PAIR), relay.RefCreate(pair))
        number = partial(self.rng.randint, -3, 5)
        if depth < 0:
            vector = const(np.int32([number() for _ in range(self.rng.randint(0, 3))]))
            nothing = Let(empty := Var("empty", VECTORS), Nil(), empty)
            return {INT: const(number()), VECTOR: vector, VECTORS: nothing}[kind]
        forms = {
            INT: [
                lambda: make(INT) + make(INT),
                lambda: make(INT) * const(number()),
                lambda: relay.sum(make(VECTOR)),
                lambda: relay.ndarray_size(make(VECTOR), "int32"),
                lambda: relay.TupleGetItem(make(PAIR), 0),
                lambda: self.prelude.length(make(VECTORS)),
            ],
            VECTOR: [
                lambda: make(VECTOR) - make(INT),
                lambda: relay.reshape(make(INT), [1]),
                lambda: relay.strided_slice(
                    relay.concatenate([make(VECTOR), make(VECTOR)], 0), [0], [7]
                ),
                lambda: relay.strided_slice(
                    make(VECTOR), *(relay.reshape(make(INT), [1]) for _ in range(2))
                ),
                lambda: relay.TupleGetItem(make(PAIR), 1),
                lambda: make(CHANGE)(make(VECTOR)),
                lambda: make(CHANGE)(make(VECTOR)),
            ],
            VECTORS: [
                lambda: Cons(make(VECTOR), make(VECTORS)),
                lambda: Cons(make(VECTOR), make(VECTORS)),
                lambda: self.prelude.map(make(CHANGE), make(VECTORS)),
                lambda: self.prelude.rev(make(VECTORS)),
            ],
        }
        return self.rng.choice(forms[kind])()


def _bindings(pattern, value):
    """None if the value does not fit. A value of a data type is its tag, and then its fields."""
    if isinstance(pattern, PatternVar):
        return {pattern.var: value}
    if pattern.constructor.tag != value[0]:
        return None
    return {part.var: field for part, field in zip(pattern.patterns, value[1:], strict=True)}


def interpret(node, mod, values):
    """Strictly, and from left to right."""
    value_of = partial(interpret, mod=mod, values=values)
    match node:
        case Var():
            return values[node]
        case relay.Constant(array):
            return array
        case relay.GlobalVar(name):
            return interpret(mod[name], mod, {})
        case relay.Constructor():
            return lambda *fields: (node.tag, *fields)
        case Function(params, body):
            return lambda *args: interpret(body, mod, values | dict(zip(params, args, strict=True)))
        case Let(var, value, body):
            inner = dict(values)
            inner[var] = interpret(value, mod, inner)
            return interpret(body, mod, inner)
        case If(condition, first, second):
            return value_of(first if value_of(condition) else second)
        case Match(data, clauses):
            value = value_of(data)
            for clause in clauses:
                if (bound := _bindings(clause.lhs, value)) is not None:
                    return interpret(clause.rhs, mod, values | bound)
    operands = list(map(value_of, node.children))
    match node:
        case relay.Call(None):
            return operands[0](*operands[1:])
        case relay.Call(name, _, attrs):
            return OPERATORS[name](*operands, **attrs)
        case relay.Tuple():
            return tuple(operands)
        case relay.TupleGetItem(_, index):
            return operands[0][index]
        case relay.RefCreate():
            return operands
        case relay.RefRead():
            return operands[0][0]
    operands[0][0] = operands[1]
    return ()

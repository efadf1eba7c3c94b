"""What a row of the operator table is made of, and how one is run."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
from graph_helpers import instance, outputs

from tvm import relay


def floats(*shape, dtype="float32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def ints(*shape, low=-9, high=10, dtype="int32", seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape), dtype)


def bools(*shape, seed=0):
    return np.asarray(floats(*shape, seed=seed) > 0)


@attrs.frozen
class Value:
    """An attribute that the operator also takes as a tensor, which selects its `dyn.*` form."""

    value: Any
    dtype: str | None = None

    @property
    def array(self):
        is_real = np.asarray(self.value).dtype.kind == "f" and np.size(self.value)
        return np.array(self.value, self.dtype or ("float32" if is_real else "int64"))


@attrs.frozen
class Fixed:
    """An input whose sizes the operator has to know."""

    array: np.ndarray


@attrs.frozen
class Row:
    """`reference` gets the builder's arguments as they are written, and returns NumPy's answer."""

    name: str
    reference: Callable[..., Any] | None
    args: tuple
    options: dict

    @property
    def has_values(self):
        return any(isinstance(arg, Value) for arg in (*self.args, *self.options.values()))

    @property
    def modes(self):
        """Sizes are fixed or unknown; "values" has them unknown and feeds each `Value` too."""
        return ["fixed", "unknown", *["values"] * self.has_values]

    def _call(self, function, convert):
        options = {name: convert(arg) for name, arg in self.options.items()}
        return function(*map(convert, self.args), **options)

    def build(self, mode):
        """The function, and its inputs."""
        params, feed = [], {}

        def variable(array, is_fixed):
            shape = array.shape if is_fixed else [relay.Any() for _ in array.shape]
            params.append(relay.var(f"x{len(feed)}", shape=shape, dtype=array.dtype.name))
            feed[params[-1].name_hint] = array
            return params[-1]

        def convert(arg):
            match arg:
                case np.ndarray():
                    return variable(arg, mode == "fixed")
                case Value(value) if mode != "values":
                    return value
                case Value() | Fixed():
                    return variable(arg.array, True)
                case [np.ndarray(), *_]:
                    return list(map(convert, arg))
            return arg

        body = self._call(functools.reduce(getattr, self.name.split("."), relay), convert)
        return relay.Function(params, body), feed

    def expected(self):
        def convert(arg):
            return (
                arg.value
                if isinstance(arg, Value)
                else arg.array
                if isinstance(arg, Fixed)
                else arg
            )

        with np.errstate(all="ignore"):
            results = self._call(self.reference, convert)
        return list(map(np.asarray, results if isinstance(results, list | tuple) else [results]))

    def check(self, mode):
        function, feed = self.build(mode)
        assert_same(outputs(instance(function), **feed), self.expected())


def row(name, reference, /, *args, **options):
    """An array among the arguments is an input; so is each array in a list."""
    return Row(name, reference, args, options)


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            tolerance = 4e-3 if wanted.dtype == "float16" else 3e-5
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)

"""The node tests of the installed onnx package, and the verdict on one of them."""

from __future__ import annotations

import pickle
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import onnx

from tvm import onnx_backend
from tvm.error import UnsupportedError
from tvm.runtime.system import replacing

ROOT = Path(__file__).parents[2]
VERDICTS = PASS, REFUSED, WRONG, CRASH = "pass", "refused", "wrong", "crash"
LEFT_OUT_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}

# (rtol, atol) for cases whose expected values are further from the exact ones than ours are.
TOLERANCES = {
    # NumPy's rounding error, 1.9e-7, where the answer is 0.
    **dict.fromkeys(["test_dft_inverse", "test_dft_inverse_opset19"], (1e-3, 2e-7)),
    # A softmax that rounds to float16 at every step. Two results differ by two units.
    "test_attention_4d_causal_fp16_expanded": (2e-3, 1e-7),
}


@attrs.frozen
class Case:
    name: str
    operator: str  # The operator under test, also where the model holds its function's body.
    data: bytes  # onnx's own test case, pickled so that only those that run are unpacked.


def _values(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_values(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, list):
        for each in value:
            yield from _arrays(each)
    elif value is not None:
        yield value


def _is_left_out(test: Any, node: onnx.NodeProto) -> bool:
    """Strings, images, classical ML, training, and answers drawn from NumPy's random stream."""
    inputs = _values(test.data_sets[0][0])
    drops = node.op_type == "Dropout" and len(inputs) == 3 and inputs[1] and inputs[2]
    return bool(
        drops
        or node.op_type in ("Bernoulli", "ImageDecoder")
        or node.domain in LEFT_OUT_DOMAINS
        or any(array.dtype.kind in "OSU" for array in _arrays(_values(test.data_sets)))
    )


def _collect() -> list[Case]:
    from onnx.backend.test.loader import load_model_tests  # Slow, and the cache avoids it.

    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in load_model_tests(kind="node")}
    cases = []
    for name, test in sorted(tests.items()):
        node = tests.get(name.partition("_expanded")[0], test).model.graph.node[-1]
        if not _is_left_out(test, node):
            cases.append(Case(name, node.op_type, pickle.dumps(test)))
    return cases


def cases() -> list[Case]:
    path = ROOT / "build" / f"node-tests-{onnx.__version__}.pickle"
    if not path.exists() or path.stat().st_mtime < Path(__file__).stat().st_mtime:
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(pickle.dumps(_collect()))
    return pickle.loads(path.read_bytes())


def _compare(actual: Any, expected: Any, rtol: float, atol: float) -> None:
    """As strict as onnx's runner for floats, and exact for everything else."""
    if expected is None:
        assert actual is None, f"{actual} for an empty optional"
    elif isinstance(expected, list):
        assert isinstance(actual, Sequence), f"{type(actual)} for a sequence"
        assert len(actual) == len(expected), f"{len(actual)} values for {len(expected)}"
        for pair in zip(actual, expected, strict=True):
            _compare(*pair, rtol, atol)
    else:
        got, wanted = (f"{each.dtype}{list(each.shape)}" for each in (actual, expected))
        assert got == wanted, f"{got} for {wanted}"
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            return
        if expected.dtype.name == "bfloat16":
            rtol = max(rtol, 2**-6)
        np.testing.assert_allclose(actual.astype("d"), expected.astype("d"), rtol, atol)


def check(case: Case) -> None:
    """Every input is fed at run time, so the compiler sees none of the values."""
    test = pickle.loads(case.data)
    compiled = onnx_backend.prepare(test.model)
    for inputs, outputs in test.data_sets:
        actual = compiled.run(_values(inputs))
        try:
            _compare(actual, _values(outputs), *TOLERANCES.get(case.name, (test.rtol, test.atol)))
        except AssertionError as error:
            raise WrongAnswer(str(error)) from None


class WrongAnswer(AssertionError):
    pass


def verdict(case: Case) -> tuple[str, str]:
    """Only an error that says what is unsupported is a refusal: the models are all valid."""
    try:
        check(case)
    except UnsupportedError as error:
        return REFUSED, str(error)
    except WrongAnswer as error:
        return WRONG, str(error)
    except Exception as error:
        return CRASH, f"{type(error).__name__}: {error}\n\n{traceback.format_exc()}"
    return PASS, ""

"""Scripted functions and modules: branches, loops, lists, and writes that views see."""

import math
from typing import Optional

import numpy as np
import pytest
import torch
from torch import Tensor
from torch_models import (
    assert_close,
    assert_matches_eager,
    build,
    capture,
    imported,
    randn,
    through,
)

import tvm
from tvm import relay
from tvm.error import ShapeError, UnsupportedError


def branch_on_data(x: Tensor):
    if x.sum() > 0:
        y = x * 2
        y += 1
    else:
        y = x[:1] - 1
    return y


def branch_on_size(x: Tensor):
    return x.t() if x.size(0) > 3 else x + x.size(1)


def early_return(x: Tensor):
    if bool(x.mean() < 0):
        return x.abs(), 1
    for n in range(3):
        if float(x[0, n]) > 1:
            return x + n, 2
    return x, 3


def write_in_branch(x: Tensor):
    y = x.clone()
    row = y[0]
    if x.sum() > 0:
        row.mul_(3)
    else:
        y[:, 1] = 7
    return y, row


def while_on_data(x: Tensor):
    steps, y = 0, x.abs()
    while y.sum() < 100:
        y = y * 1.5
        steps += 1
    return y, steps


def break_and_continue(x: Tensor):
    total = torch.zeros(x.size(1))
    for n in range(x.size(0)):
        if x[n, 0] < 0:
            continue
        total += x[n]
        if total.max() > 2:
            break
    return total


def long_loop(x: Tensor):
    for n in range(500):
        x = x * 0.99 + n / 1000
    return x


def long_loop_over_list(x: Tensor):
    rows: list[Tensor] = []
    for n in range(40):
        rows.append(x.sum() if n % 2 == 0 else x)
    return rows[-1] + rows[0]


def nested_loops(x: Tensor):
    y = torch.zeros_like(x)
    for i in range(x.size(0)):
        for j in range(i, x.size(1)):
            y[i, j] = x[i, : j + 1].sum()
    return y


def growing_tensor(x: Tensor):
    y = x[:1]
    for _ in range(x.size(0)):
        y = torch.cat([y, y[-1:] + 1])
    return y


def list_in_loop(x: Tensor):
    rows: list[Tensor] = []
    state = torch.zeros(x.size(1))
    for n in range(x.size(0)):
        state = torch.tanh(state + x[n])
        rows.append(state)
    return torch.stack(rows, 1), torch.cat(rows), rows[-1] + rows[0], len(rows)


def filtered_list(x: Tensor):
    kept = [x[:, :1]]
    for n in range(x.size(1)):
        if x[0, n] > 0:
            kept.append(x[:, : n + 1])
    total = 0
    for part in kept:
        total += part.size(1)
    return torch.cat(kept, 1), total


def index_from_data(x: Tensor):
    choices = [x, x + 1, x * 2, -x]
    choices[int(x[1].argmin())] = x * x
    return choices[int(x[0].argmax())] + choices[1]


def optional_in_loop(x: Tensor):
    best: Optional[Tensor] = None  # noqa: UP045
    for n in range(x.size(0)):
        best = x[n] if best is None else torch.maximum(best, x[n])
    assert best is not None
    return best


def containers(x: Tensor):
    named = {"a": x + 1, "b": x * 2}
    named["c"] = named["a"] - named.pop("b")
    shape = list(x.shape[::-1])
    shape.insert(0, 1)
    return named, (x.reshape(shape), [x.sum(), x.mean()]), 1.5 * len(named)


def python_numbers(x: Tensor):
    n, f = x.size(0), float(x[0, 0])
    return -n // 3, -n % 3, n / 2, f // 0.3, int(f * 10), max(n, 4), n * n, abs(f) ** 0.5


def powers_and_logarithms(x: Tensor):
    n = x.size(0)
    return 2**-n, math.log(n + 0.5), math.log(n + 0.5, 2.0)


def type_of_optional(x: Tensor):
    y: Optional[Tensor] = None  # noqa: UP045
    if x.sum() > 0:
        y = x + 1
    return y if isinstance(y, Tensor) else x


def questions_to_tensors(x: Tensor):
    assert x.is_contiguous(), "the strides of " + str(x.shape) + f" and {x.size(0)} rows"
    return x.is_same_size(x + 1), x.is_same_size(x.t()), x.t().is_contiguous()


def computed_arguments(x: Tensor):
    k = int((x[0] > 0).sum()) + 1
    return (
        torch.arange(k, 2 * k + x.size(0), 2),
        x[:, 1:k],
        x.flatten().topk(k)[0],
        torch.full([k, 2], float(x.max())),
        x.repeat(1, k).reshape(k, -1),
        torch.nn.functional.interpolate(x[None], size=[k + 2], mode="linear"),
        torch.nn.functional.interpolate(x[None], size=[k + 1], mode="area"),
        torch.nn.functional.interpolate(x[None], scale_factor=k * 0.7),
    )


def rank_from_scaled_size(x: Tensor):
    """As in torchvision's detectors, on an image of unknown size."""
    return x if math.ceil(x.size(0) / 32) > 0 else x.flatten()


def decomposed(x: Tensor):
    a, b = x.chunk(2, 1)
    return torch.einsum("ij,kj->ik", a, b), x.std(0), x.norm(2, 1), torch.logsumexp(x, 0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        *(branch_on_data, branch_on_size, early_return, write_in_branch, while_on_data),
        *(break_and_continue, long_loop, long_loop_over_list, nested_loops, growing_tensor),
        *(list_in_loop, filtered_list, index_from_data, optional_in_loop, containers),
        *(python_numbers, computed_arguments, decomposed, powers_and_logarithms),
        *(type_of_optional, questions_to_tensors, rank_from_scaled_size),
    ],
)
def test_scripted_function(function, dynamic):
    shapes = (
        [(5, 4), (2, 6), (4, 4)] if dynamic and function is not index_from_data else [(3, 4)] * 3
    )
    others = [(randn(*shape, seed=seed),) for seed, shape in enumerate(shapes, 1)]
    assert_matches_eager("script", function, (randn(3, 4),), *others, dynamic=dynamic)


def test_what_is_known_leaves_no_control_flow():
    inputs = (randn(3, 4),)
    mod, _ = imported(capture("script", list_in_loop, inputs), inputs)
    assert "if (" not in str(mod)
    assert mod["main"].body.checked_type.fields[0].shape == (4, 3)


def test_a_long_loop_is_not_unrolled():
    inputs = (randn(3, 4),)
    mod, _ = imported(capture("script", long_loop, inputs), inputs)
    assert str(mod).count("multiply") == 1


def test_a_list_of_unknown_length_is_returned_as_a_list():
    def rows(x: Tensor):
        return [x[n, :n] for n in range(x.size(0))]

    x = randn(3, 4)
    mod, _ = imported(capture("script", rows, (x,)), (x,), dynamic=True)
    result, found = relay.create_executor("vm", mod, tvm.cpu(), "llvm").evaluate()(x.numpy()), []
    while len(result.fields):
        first, result = result.fields
        found.append(first.numpy())
    assert_close(found, [each.numpy() for each in rows(x)])


def test_lists_tuples_and_numbers_as_inputs():
    def combine(xs: list[Tensor], pair: tuple[Tensor, Tensor], n: int, scale: float = 0.5):
        return (torch.cat(xs) + pair[0] * pair[1])[:n] * scale

    inputs = [randn(1, 3), randn(2, 3)], (randn(3), randn(3, 1)), 2
    assert_matches_eager("script", combine, inputs, (*inputs[:2], 1))


def test_an_exception_in_the_script_ends_the_run():
    def checked(x: Tensor):
        if x.min() < 0:
            raise ValueError("negative input")
        return x.sqrt()

    run = through("script", checked, (randn(3),))
    np.testing.assert_allclose(run(torch.full([3], 4.0))[0], 2)
    with pytest.raises(ShapeError, match="negative input"):
        run(-torch.ones(3))


def write_to_either(x: Tensor):
    y = x.clone()
    z = y if x.sum() > 0 else y * 2
    z += 1
    return y


def write_after_append(x: Tensor):
    rows, y = [x], x.clone()
    while y.sum() < 10:
        rows.append(y)
        y += 1
    return torch.stack(rows)


def write_to_carried(x: Tensor):
    rows, y = [x], x.clone()
    while y.sum() < 10:
        y += 1
        y = y * 2
        rows.append(y)
    return torch.stack(rows)


def write_after_copy(x: Tensor):
    rows, y = [x], x.clone()
    for _ in range(int(x.argmax())):
        rows.append(y)
    copy = list(rows)
    y += 1
    return torch.stack(copy)


def get_by_data(x: Tensor):
    return {0: 1.0}.get(int(x.argmax()), 2.0)


def pop_by_data(x: Tensor):
    return {0: 1.0}.pop(int(x.argmax()), 2.0)


def text_from_data(x: Tensor):
    return f"class {int(x.argmax())}" == "class 0"


def stride_from_data(x: Tensor):
    return x[:, : int(x.argmax())].contiguous().stride(0)


def rank_from_data(x: Tensor):
    return x if x.sum() > 0 else x[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (write_to_either, "share memory"),
        (write_after_append, "share memory"),
        (write_to_carried, "share memory"),
        (write_after_copy, "share memory"),
        (get_by_data, "a key must be known"),
        (pop_by_data, "a key or a position must be known"),
        (text_from_data, "a string that is compared"),
        (stride_from_data, "layout in memory"),
        (rank_from_data, "only sizes can depend on data"),
    ],
)
def test_what_only_the_run_could_decide_is_refused(function, message):
    with pytest.raises(UnsupportedError, match=message):
        through("script", function, (randn(3, 4),))


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_element_types_by_their_codes(dtype):
    def cast_like(x: Tensor, other: Tensor):
        return x.to(dtype), x.to(other.dtype)

    assert_matches_eager("trace", cast_like, (torch.arange(3), torch.zeros(1, dtype=dtype)))


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(2))
        self.cell = torch.nn.LSTMCell(4, 4)

    def forward(self, x):
        h, c = torch.zeros(1, 4), torch.zeros(1, 4)
        for row in x.unsqueeze(1):
            h, c = self.cell(row, (h, c))
            for layer in self.layers:
                if h.sum() > 0:
                    h = layer(h)
        return {"hidden": h, "cell": c}


def test_a_saved_module_with_weights_in_a_loop(tmp_path):
    model, inputs, longer = Gated().eval(), (randn(3, 4),), randn(7, 4, seed=1)
    capture("script", model, inputs).save(tmp_path / "gated.pt")
    mod, params = imported(torch.jit._serialization.load(tmp_path / "gated.pt"), inputs, [0])
    assert params.keys() == model.state_dict().keys()
    assert_close(build(mod, params)(longer), [x.detach().numpy() for x in model(longer).values()])

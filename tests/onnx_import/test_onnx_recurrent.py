"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import (
    Graph,
    Weight,
    assert_matches_onnxruntime,
    assert_matches_reference,
    compile_model,
    fixed_and_unknown,
    floats,
    node,
    table,
)

from tvm.error import ShapeError

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.array([5, 0, 3], "int32")


def layer(kind, hidden, batch=3, inputs="b", dtype="float32", **attributes):
    """`inputs` picks from bias, lengths, hidden state, cell state and peepholes, by initial."""
    directions = 1 + (attributes.get("direction") == "bidirectional")
    rows, is_lstm = GATES[kind] * hidden, kind == "LSTM"
    state = (batch, directions) if attributes.get("layout") else (directions, batch)

    def small(*shape, seed=1):
        return Weight(floats(directions, *shape, dtype=dtype, seed=seed) * shape[-1] ** -0.5)

    optional = {
        "b": Weight(floats(directions, 2 * rows, dtype=dtype)),
        "l": LENGTHS,
        "h": floats(*state, hidden, dtype=dtype),
        "c": floats(*state, hidden, dtype=dtype, seed=2),
        "p": small(3 * hidden),
    }
    given = [value if key in inputs else None for key, value in optional.items()]
    x = floats(*((batch, 5) if attributes.get("layout") else (5, batch)), 6, dtype=dtype)
    operands = x, small(rows, 6), small(rows, hidden), *given[: 5 if is_lstm else 3]
    return node(kind, *operands, hidden_size=hidden, outputs=2 + is_lstm, **attributes)


BOTH = {"direction": "bidirectional"}
ROWS = {
    "rnn": layer("RNN", 7, inputs=""),
    "rnn-activations": layer(
        "RNN",
        20,
        inputs="blh",
        activations=["LeakyRelu", "Softsign"],
        activation_alpha=[0.3],
        **BOTH,
    ),
    "gru": layer("GRU", 33, inputs="blh", direction="reverse"),
    "gru-shared-by-threads": layer("GRU", 200, batch=2),
    "gru-reset-after": layer("GRU", 16, inputs="bh", linear_before_reset=1, clip=0.7, **BOTH),
    "gru-no-bias": layer("GRU", 5, inputs="", linear_before_reset=1),
    "lstm-shared-by-threads": layer("LSTM", 150, batch=1),
    "lstm-large-batch": layer("LSTM", 40, batch=23, opset=7),
    "lstm-everything": layer("LSTM", 19, inputs="blhcp", clip=0.9, **BOTH),
    "lstm-coupled": layer("LSTM", 8, inputs="bc", input_forget=1),
    "lstm-activations": layer(
        "LSTM",
        9,
        activations=["HardSigmoid", "ScaledTanh", "Elu", "Sigmoid", "Affine", "Softplus"],
        activation_alpha=[0.3, 0.8, 1.2, 0.4],
        activation_beta=[0.4, 1.5, 0.1],
        **BOTH,
    ),
}


@fixed_and_unknown
@table(ROWS)
def test_layer(row, dynamic: bool) -> None:
    row.check(dynamic)


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_in_float64(kind: str) -> None:
    """ONNX Runtime has neither."""
    assert_matches_reference(*layer(kind, 10, dtype="float64", layout=1).build())


def test_one_build_takes_any_length_batch_and_weights() -> None:
    g = Graph(dynamic=True)
    results = g.results(
        "LSTM", 3, floats(4, 1, 3), floats(1, 20, 3), floats(1, 20, 5), hidden_size=5
    )
    feeds = [g.feed | {"x0": floats(steps, batch, 3)} for steps, batch in [(1, 1), (2, 7), (9, 2)]]
    assert_matches_onnxruntime(g.model(*results), *feeds)


@pytest.mark.parametrize("length", [-1, 6])
def test_a_length_outside_the_sequence_is_an_error(length: int) -> None:
    model, feed = layer("GRU", 4, inputs="l").build()
    with pytest.raises(ShapeError, match=rf"(?s)GRU_0.*length from 0 to 5.*{length}"):
        compile_model(model).run(**feed | {"x1": np.array([1, length, 1], "int32")})

"""Random operators, against their distributions. Seeds make the tests repeatable."""

import math

import numpy as np
import pytest
from onnx_models import Graph, compile_model, floats, node, results

COUNT = 40_000
normal_cdf = np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)
# Each with the function that makes it uniform on [0, 1).
DISTRIBUTIONS = {
    "uniform": (
        node("RandomUniform", shape=[COUNT], low=-1.0, high=3.0, seed=1.0),
        lambda x: (x + 1) / 4,
    ),
    "uniform-like": (node("RandomUniformLike", floats(200, 200, dtype="d"), seed=2.0), lambda x: x),
    "normal": (node("RandomNormal", shape=[COUNT], dtype=11, seed=3.0), normal_cdf),
    "normal-like": (
        node("RandomNormalLike", floats(COUNT), mean=5.0, scale=2.0, seed=4.0),
        lambda x: normal_cdf((x - 5) / 2),
    ),
}


@pytest.mark.parametrize(("row", "cdf"), DISTRIBUTIONS.values(), ids=list(DISTRIBUTIONS))
def test_distribution(row, cdf) -> None:
    u = cdf(results(*row.build(dynamic=True))[0].ravel())
    # Kolmogorov's bound for one chance in a thousand, and four standard errors.
    assert abs(np.sort(u) - np.linspace(0, 1, COUNT)).max() < 1.95 / math.sqrt(COUNT)
    assert abs(np.corrcoef(u[1:], u[:-1])[0, 1]) < 4 / math.sqrt(COUNT)


def test_bernoulli_and_multinomial() -> None:
    p = np.float32([0, 0.1, 0.9, 1])
    (flips,) = results(*node("Bernoulli", np.tile(p, (COUNT, 1)), seed=1.0).build())
    np.testing.assert_allclose(flips.mean(0), p, rtol=0.05)
    logits = np.float32([[-np.inf, 0, math.log(3)]])
    (picks,) = results(*node("Multinomial", logits, sample_size=COUNT, seed=1.0).build())
    np.testing.assert_allclose(np.bincount(picks[0]) / COUNT, [0, 0.25, 0.75], rtol=0.05)


@pytest.mark.parametrize("training", [False, True])
def test_dropout_keeps_the_mean(training: bool) -> None:
    x = floats(COUNT)
    y, kept = results(*node("Dropout", x, 0.2, np.array(training), seed=1, outputs=2).build())
    assert kept.mean() == pytest.approx(0.8 if training else 1, abs=0.01)
    np.testing.assert_allclose(y, x * kept / (0.8 if training else 1), rtol=1e-6)


@pytest.mark.parametrize(("opset", "dtype"), [(7, "float32"), (10, "bool")])
def test_the_mask_of_dropout_became_boolean(opset: int, dtype: str) -> None:
    _, kept = results(*node("Dropout", floats(3), outputs=2, opset=opset).build())
    np.testing.assert_array_equal(kept, np.ones(3, dtype), strict=True)


@pytest.mark.parametrize("seed", [{}, {"seed": 7.0}], ids=["unseeded", "seeded"])
def test_each_node_and_run_draws_anew_and_a_seed_repeats_the_series(seed) -> None:
    g = Graph()
    model = g.model(*(g("RandomUniform", shape=[4], **seed) for _ in range(2)))

    def series() -> list[bytes]:
        module, drawn = compile_model(model), []
        for _ in range(2):
            module.run()
            drawn += [module.get_output(n).numpy().tobytes() for n in range(2)]
        return drawn

    assert len(set(first := series())) == 4
    assert (series() == first) == bool(seed)

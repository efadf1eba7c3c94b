"""`tvmc` on Relay text, and on the archive of a saved `TVMCModel`."""

import numpy as np
import pytest

from tvm import relay
from tvm.driver import tvmc
from tvm.driver.tvmc.main import main

TEXT = """#[version = "0.0.5"]
def @main(%x: Tensor[(1, 4), float32], %w: Tensor[(3, 4), float32]) { nn.dense(%x, %w) }"""


def test_parameters_with_no_shape_given_become_weights(tmp_path):
    (tmp_path / "m.relay").write_text(TEXT)
    assert not tvmc.load(tmp_path / "m.relay").params
    tvmc.load(tmp_path / "m.relay", shape_dict={"x": [2, 4]}).save(tmp_path / "saved.tar")
    model, x = tvmc.TVMCModel(model_path=tmp_path / "saved.tar"), np.eye(2, 4, dtype="float32")
    for is_mixed, dtype in ((False, "float32"), (True, "float16")):
        result = tvmc.run(tvmc.compile(model, mixed_precision=is_mixed), inputs={"x": x})
        expected = model.params["w"].numpy().T[:2].astype(dtype)
        np.testing.assert_array_equal(result.get_output("output_0"), expected, strict=True)


@pytest.mark.parametrize("kind", ["Tensor[(?), float32]", "(float32, int32)"])
def test_a_parameter_that_cannot_be_filled_stays_an_input(kind, tmp_path):
    (tmp_path / "m.relay").write_text(TEXT.replace("(%x: ", f"(%other: {kind}, %x: "))
    assert list(tvmc.load(tmp_path / "m.relay", shape_dict={"x": [2, 4]}).params) == ["w"]


@pytest.mark.parametrize(("text", "message"), [
    (lambda: TEXT.replace("%w)", "%v)"), "m.relay:2:84: the variable %v"),
    (lambda: TEXT.replace("main", "other"), 'named "main"'),
    (lambda: relay.optimize(relay.parse(TEXT))[0].astext(), "lowered already"),
])  # fmt: skip
def test_a_bad_file_is_one_line(text, message, tmp_path, capsys):
    (tmp_path / "m.relay").write_text(text())
    assert main(["compile", str(tmp_path / "m.relay"), "-o", str(tmp_path / "m.tar")]) == 4
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line

"""Damaged files are read or refused, and reach nothing outside. `make fuzz-readers` tries more."""

import io
import re
import runpy
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tvm
from tvm import relay
from tvm.error import ModelError, PackageError

FUZZER = Path(__file__).with_name("reader_fuzz.py")


def test_mutations_are_read_or_refused(run_python):
    script = f"import runpy; runpy.run_path({str(FUZZER)!r}, run_name='__main__')"
    printed = run_python(script, "--seed=0", "--count=400")
    counts = re.findall(r"(\d+) read, (\d+) refused", printed)
    assert len(counts) == len(runpy.run_path(str(FUZZER))["READERS"])
    assert min(int(count) for pair in counts for count in pair) > 20, printed


@pytest.mark.parametrize("in_node", [False, True], ids=["initializer", "attribute"])
@pytest.mark.parametrize(
    "location", ["../data", "a/../../data", "{outside}/data", "link", "up/data"]
)
def test_external_data_stays_in_the_model_s_folder(tmp_path, location, in_node):
    (folder := tmp_path / "model").joinpath("a").mkdir(parents=True)
    for place in (tmp_path, folder):
        (place / "data").write_bytes(np.float32([1, 2]).tobytes())
    (folder / "link").symlink_to(tmp_path / "data")
    (folder / "up").symlink_to(tmp_path)

    def load(location):
        weight = numpy_helper.from_array(np.float32([0, 0]), "w")
        onnx.external_data_helper.set_external_data(weight, location)
        weight.ClearField("raw_data")
        nodes = [helper.make_node("Constant", [], ["w"], value=weight)] * in_node
        nodes.append(helper.make_node("Neg", ["w"], ["y"]))
        result = helper.make_tensor_value_info("y", weight.data_type, [2])
        graph = helper.make_graph(nodes, "g", [], [result], [weight] * (not in_node))
        (folder / "m.onnx").write_bytes(helper.make_model(graph).SerializeToString())
        return relay.frontend.from_onnx(folder / "m.onnx")

    load("data")
    with pytest.raises(ModelError):
        load(location.format(outside=tmp_path))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE], ids=["symbolic", "hard"])
def test_a_link_in_a_package_is_not_followed(tmp_path, kind):
    sample = Path(__file__).parents[1] / "runtime" / "layer-version-1.tar"
    with tarfile.open(sample) as old, tarfile.open(tmp_path / "m.tar", "w") as new:
        for member in old:
            data = old.extractfile(member).read()
            if member.name == "constants.bin":
                (outside := tmp_path / "outside").write_bytes(data)
                member.type, member.linkname, member.size = kind, str(outside), 0
            new.addfile(member, io.BytesIO(data))
    with pytest.raises(PackageError, match=r"has no constants\.bin"):
        tvm.runtime.load_module(tmp_path / "m.tar")

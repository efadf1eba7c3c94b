"""Files as people have them, and onnx's backend interface."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx_models import (
    Graph,
    assert_close,
    assert_matches_onnxruntime,
    floats,
    node,
    onnxruntime_results,
    weight,
)

from tvm import onnx_backend
from tvm.error import InputError, ModelError, UnsupportedError
from tvm.relay.frontend import from_onnx

X = floats(2, 40)


def layers() -> tuple[onnx.ModelProto, dict]:
    g = Graph()
    shift = g("Constant", value=numpy_helper.from_array(floats(30)))
    return g.model(g("Relu", g("Add", g("MatMul", X, weight(40, 30)), shift))), g.feed


def list_initializers_as_inputs(model: onnx.ModelProto) -> None:
    model.graph.input.insert(0, helper.make_tensor_value_info("w0", 1, [40, 30]))


def annotate_wrongly(model: onnx.ModelProto) -> None:
    model.graph.value_info.append(helper.make_tensor_value_info("Add_2:0", 7, [9]))
    model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(1, [1, "n", 5]))


def reverse_nodes(model: onnx.ModelProto) -> None:
    model.graph.node.reverse()


def use_any_names(model: onnx.ModelProto) -> None:
    graph = model.graph
    for each in (*graph.input, *graph.output, *graph.initializer, *graph.node):
        each.name = f'{{0}} "%\\é\n/{each.name}'
    for names in (side for each in graph.node for side in (each.input, each.output)):
        names[:] = [f'{{0}} "%\\é\n/{name}' for name in names]


def move_into_a_function(model: onnx.ModelProto, opset: int = 20) -> None:
    """Relu is the same from opset 14 on."""
    body = [helper.make_node("Relu", ["x"], ["w0"]), helper.make_node("Relu", ["w0"], ["y"])]
    imports = [helper.make_opsetid("", opset)]
    model.functions.append(helper.make_function("local", "Relu", ["x"], ["y"], body, imports))
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.graph.node[-1].domain = "local"


@pytest.mark.parametrize(
    "edit",
    [
        list_initializers_as_inputs,
        annotate_wrongly,
        reverse_nodes,
        use_any_names,
        move_into_a_function,
    ],
)
@pytest.mark.parametrize("is_external", [False, True], ids=["in-memory", "external-data"])
def test_a_quirk_changes_nothing(edit, is_external: bool, tmp_path: Path) -> None:
    model, feed = layers()
    (expected,) = onnxruntime_results(model, feed)
    edit(model)
    path = tmp_path / "model.onnx"
    if is_external:
        onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    before = model.SerializeToString()
    assert_close(onnx_backend.run_model(path if is_external else model, [X])[0], expected)
    assert model.SerializeToString() == before


def test_a_function_must_agree_with_the_model_on_its_operators() -> None:
    model, _ = layers()
    move_into_a_function(model, opset=13)
    with pytest.raises(ModelError, match="Relu differs between opset 13"):
        from_onnx(model)


def test_a_cycle_is_an_error() -> None:
    model, _ = layers()
    model.graph.node[1].input[0] = model.graph.output[0].name
    with pytest.raises(ModelError, match="nothing before it defines"):
        from_onnx(model)


def test_external_data_that_is_cut_short(tmp_path: Path) -> None:
    onnx.save(layers()[0], path := tmp_path / "m.onnx", save_as_external_data=True, location="data")
    (tmp_path / "data").write_bytes(bytes(100))
    with pytest.raises(ModelError, match='the data of "w0" is not complete'):
        from_onnx(path)


def with_sparse_weights(indices: list, in_node: bool) -> tuple[onnx.ModelProto, dict]:
    values = numpy_helper.from_array(np.float32([5, -2]), "s")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 40])
    g = Graph()
    if not in_node:
        g.proto.sparse_initializer.append(sparse)
    return g.model(g("Add", X, g("Constant", sparse_value=sparse) if in_node else "s")), g.feed


@pytest.mark.parametrize("in_node", [False, True])
@pytest.mark.parametrize("indices", [[3, 41], [[0, 3], [1, 1]]], ids=["flat", "coordinates"])
def test_sparse_tensors(indices: list, in_node: bool) -> None:
    assert_matches_onnxruntime(*with_sparse_weights(indices, in_node))


def test_a_sparse_index_out_of_range() -> None:
    with pytest.raises(ModelError, match='the sparse tensor "s" is not valid'):
        from_onnx(with_sparse_weights([3, 80], False)[0])


def test_two_expansions_keep_their_names_apart() -> None:
    g = Graph()
    first = g("Shrink", X, lambd=0.1)
    assert_matches_onnxruntime(g.model(g("Shrink", first, bias=1.0), first), g.feed)


def test_the_backend_takes_inputs_and_gives_outputs_by_name_or_position() -> None:
    model, feed = node("Sub", X, X + 1).build()
    compiled = onnx_backend.prepare(model)
    assert_close(compiled.run(feed)["Sub_0:0"], X - (X + 1))
    assert_close(compiled.run([X + 1, X])[0], (X + 1) - X)
    with pytest.raises(InputError, match="2 inputs, not 1"):
        compiled.run(X)
    with pytest.raises(UnsupportedError, match="CUDA"):
        onnx_backend.prepare(model, "CUDA")


def test_the_backend_runs_one_node() -> None:
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_close(onnx_backend.run_node(clip, [X, np.float32(0.5)]).y, np.minimum(X, 0.5))

"""A model file or a package in, a description of it out."""

from __future__ import annotations

import tarfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from tvm.driver.tvmc.errors import concerning, one_line, require_contents
from tvm.driver.tvmc.inputs import File, Shapes
from tvm.driver.tvmc.progress import Progress
from tvm.error import UnsupportedError
from tvm.runtime.package import load_module
from tvm.runtime.profiling import printable


@attrs.frozen
class Description:
    """`inputs` and `outputs` have a type for each name. `operators` counts a package's kernels."""

    kind: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    operators: Mapping[str, int]
    unsupported: Sequence[str] = ()

    def __str__(self) -> str:
        lines = [self.kind]
        counts = dict(Counter(self.operators).most_common())
        for title, rows in (
            ("Inputs", self.inputs),
            ("Outputs", self.outputs),
            ("Operators", counts),
        ):
            width = max(map(len, rows), default=0)
            lines += [f"{title}:", *(f"  {name:{width}}  {rows[name]}" for name in rows)]
        lines.append("Unsupported:" if self.unsupported else "Unsupported: nothing")
        return "\n".join(map(printable, [*lines, *(f"  {each}" for each in self.unsupported)]))


def _is_package(path: File) -> bool:
    with open(path, "rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    return start.startswith(b"\x7fELF") or start[257:262] == b"ustar"


def _package(path: File) -> Description:
    with concerning(None):
        executable = load_module(path)
    executable.require_model()
    inputs, outputs = (
        {info.name: str(info) for info in infos}
        for infos in (executable.inputs, executable.outputs)
    )
    kernels = Counter(step.operators for step in executable.steps if step.kernel)
    needs = " ".join([executable.code.architecture, *executable.code.features])
    return Description(f'A package for "{executable.target}" ({needs})', inputs, outputs, kernels)


def _onnx(path: File, shapes: Shapes) -> Description:
    """From the file itself, so that a model which cannot be imported is described too."""
    import onnx

    from tvm.driver.tvmc.frontends import read_onnx
    from tvm.relay.frontend import from_onnx
    from tvm.relay.frontend.onnx.loading import all_nodes, standard_opset
    from tvm.relay.frontend.onnx.registry import operator_name

    def declared(kind: onnx.TypeProto) -> str:
        if not (tensor := kind.tensor_type).elem_type:
            return str(kind.WhichOneof("value") or "?").removesuffix("_type")
        sizes = (
            str(d.dim_value) if d.HasField("dim_value") else d.dim_param or "?"
            for d in tensor.shape.dim
        )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return f"{dtype}[{', '.join(sizes) if tensor.HasField('shape') else '...'}]"

    model, unsupported = read_onnx(path), []
    try:
        from_onnx(model, shapes)
    except UnsupportedError as error:
        unsupported.append(one_line(error))
    graph, opset = model.graph, standard_opset(model.opset_import)
    weights = {each.name for each in graph.initializer}
    size = sum(each.ByteSize() for each in graph.initializer) / 1e6
    return Description(
        f"An ONNX model of opset {opset}, with {size:.1f} MB of weights",
        {info.name: declared(info.type) for info in graph.input if info.name not in weights},
        {info.name: declared(info.type) for info in graph.output},
        Counter(map(operator_name, all_nodes(graph.node))),
        unsupported,
    )


def _types(named: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """Of Relay's tensor types and of PyTorch's tensors alike."""

    def text(kind: Any) -> str:
        if not hasattr(kind, "shape"):
            return str(kind)
        sizes = (str(n) if isinstance(n, int) else "?" for n in kind.shape)
        return f"{str(kind.dtype).removeprefix('torch.')}[{', '.join(sizes)}]"

    return {name: text(kind) for name, kind in named}


def _signature(mod: Any, weights: Iterable[str]) -> tuple[dict[str, str], dict[str, str]]:
    from tvm.relay.transform import InferType

    main = InferType()(mod)["main"]
    results = getattr(main.ret_type, "fields", [main.ret_type])
    return (
        _types((x.name_hint, x.checked_type) for x in main.params if x.name_hint not in weights),
        _types((f"output_{n}", kind) for n, kind in enumerate(results)),
    )


def _pytorch(path: File, shapes: Shapes) -> Description:
    from tvm.driver.tvmc.pytorch_files import read_pytorch
    from tvm.relay.frontend import from_pytorch

    model, infos = read_pytorch(path, shapes)
    if hasattr(model, "graph_signature"):
        kind, nodes = "A program from torch.export", model.graph.nodes
        operators = Counter(str(node.target) for node in nodes if node.op == "call_function")
        examples = {node.name: node.meta.get("val") for node in nodes}
        inputs = _types((name, examples[name]) for name, _ in infos)
    else:
        kind, inputs = "A TorchScript model", {name: str(list(shape)) for name, shape in infos}
        kinds = (node.kind() for node in model.inlined_graph.nodes())
        operators = Counter(x for x in kinds if x not in ("prim::Constant", "prim::GetAttr"))
    try:
        return Description(kind, *_signature(*from_pytorch(model, infos)), operators)
    except UnsupportedError as error:
        return Description(
            kind, inputs, {}, operators, [x.strip() for x in str(error).splitlines()]
        )


def _relay(path: File, shapes: Shapes) -> Description:
    from tvm.driver.tvmc.relay_files import read_text
    from tvm.relay.analysis import every_node
    from tvm.relay.expr import Call

    mod, weights = read_text(path, shapes)
    nodes = (node for function in mod.functions.values() for node in every_node(function))
    operators = Counter(str(node.name) for node in nodes if isinstance(node, Call) and node.name)
    return Description("Relay text", *_signature(mod, weights), operators)


def inspect_file(
    path: File, model_format: str | None = None, shape_dict: Shapes = None
) -> Description:
    """A model is imported, to find what is unsupported. A package needs no compiler."""
    require_contents(path)
    with concerning(path), Progress(f"Reading {path}"):
        if not model_format and _is_package(path):
            return _package(path)
        from tvm.driver.tvmc.frontends import format_of

        describe = {"onnx": _onnx, "pytorch": _pytorch, "relay": _relay}
        return describe[format_of(path, model_format)](path, shape_dict)

"""Models in Relay's own formats: a .relay text, and the archive that `TVMCModel.save` writes."""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tvm import relay
from tvm.driver.tvmc.inputs import File, Shapes
from tvm.error import InputError, ModelError
from tvm.ir.module import IRModule
from tvm.relay.analysis import every_node
from tvm.relay.command import Command
from tvm.relay.formats.nodes import load_json, save_json
from tvm.runtime.system import replacing

GRAPH, WEIGHTS = "model.json", "model.params"


def _checked(mod: Any) -> IRModule:
    """The commands of a lowered program are not checked again, so they could read anywhere."""
    if not isinstance(mod, IRModule) or "main" not in mod:
        raise ModelError('it holds no module with a function named "main"')
    nodes = (node for function in mod.functions.values() for node in every_node(function))
    if mod.attrs.get("is_lowered") or any(isinstance(node, Command) for node in nodes):
        raise ModelError("it holds a graph that is lowered already; save it before optimizing")
    return mod


def read_text(path: File, shapes: Shapes) -> tuple[IRModule, dict[str, np.ndarray]]:
    """If `shapes` names any parameters, the other tensors of fixed shape get random values."""
    try:
        mod = _checked(relay.parse(Path(path).read_text("utf-8"), Path(path).name))
    except UnicodeDecodeError:
        raise ModelError("not Relay text") from None
    main, sized = mod["main"], dict[relay.Var, relay.Expr]()
    by_name = {param.name_hint: param for param in main.params}
    for name, shape in (shapes or {}).items():
        if name not in by_name:
            raise InputError(f'unknown input "{name}"; the inputs are: {", ".join(by_name)}')
        sizes = [relay.Any() if size is None else size for size in shape]
        sized[by_name[name]] = relay.var(name, shape=sizes, dtype=by_name[name].dtype)
    if not sized:
        return mod, {}
    params: list[Any] = [sized.get(param, param) for param in main.params]
    mod["main"] = relay.Function(params, relay.bind(main.body, sized), attrs=main.attrs)
    random = np.random.default_rng(0)
    others = {param.name_hint: param.checked_type for param in main.params if param not in sized}
    return mod, {
        name: random.uniform(-1, 1, kind.concrete_shape).astype(kind.dtype)
        for name, kind in others.items()
        if isinstance(kind, relay.TensorType) and kind.is_static
    }


def write_archive(path: File, mod: IRModule, params: Mapping[str, Any]) -> None:
    members = {GRAPH: save_json(mod).encode(), WEIGHTS: bytes(relay.save_param_dict(params))}
    with replacing(path) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def read_archive(path: File) -> tuple[IRModule, Mapping[str, Any]]:
    try:
        with tarfile.open(path) as tar:
            files = {os.path.normpath(each.name): each for each in tar if each.isfile()}
            graph, weights = (tar.extractfile(files[name]).read() for name in (GRAPH, WEIGHTS))  # type: ignore[union-attr]
    except (tarfile.TarError, KeyError, EOFError):
        raise ModelError(f"not an archive with {GRAPH} and {WEIGHTS}") from None
    return _checked(load_json(graph)), relay.load_param_dict(weights)

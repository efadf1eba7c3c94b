"""The PyTorch importer. torch is imported only when it is used.

Exported programs, TorchScript and Dynamo's graphs all come down to calls of ATen operators, which
`dispatch.py` hands to the converters in `aten/`, or else to PyTorch's own decompositions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.error import InputError, ModelError, OpAttributeUnImplemented
from tvm.ir.module import IRModule
from tvm.runtime.ndarray import NDArray


def from_pytorch(
    script_module: Any,
    input_infos: Sequence[tuple[str, Any]] | None = None,
    custom_convert_map: Mapping[str, Callable[..., Any]] | None = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: str | None = None,
    preserve_pytorch_scopes: bool = False,
) -> tuple[IRModule, dict[str, NDArray]]:
    """Import a `torch.export.ExportedProgram`, or a traced or scripted module or function.

    `input_infos` has a `(name, shape)` or `(name, (shape, dtype))` for each input, in order. A size
    may be `relay.Any()`. An exported program needs none, and keeps its own dynamic dimensions.
    `custom_convert_map` maps names such as "aten::relu" to functions of `(inputs, input_types)`.

    `main` takes the inputs and then the weights, whose values are in the returned dict. Quantised
    weights always stay integers, and spans always name the module that an operator comes from.
    """
    if export_renamed_c_graph_path is not None:
        raise OpAttributeUnImplemented("export_renamed_c_graph_path is not supported")
    torch, custom = sys.modules.get("torch"), custom_convert_map or {}
    if not isinstance(custom, Mapping):
        raise InputError(f"custom_convert_map must be a dict, not a {type(custom).__name__}")
    if torch and isinstance(script_module, torch.export.ExportedProgram):
        from tvm.relay.frontend.pytorch.exported import import_exported

        return import_exported(script_module, input_infos, custom, use_parser_friendly_name)
    if not torch or not isinstance(script_module, torch.jit.ScriptModule | torch.ScriptFunction):
        raise ModelError(
            "from_pytorch takes what torch.export.export, torch.jit.trace or torch.jit.script "
            f"returns, not a {type(script_module).__name__}"
        )
    if input_infos is None:
        raise InputError('TorchScript needs input_infos, such as [("x", (1, 3, 224, 224))]')
    from tvm.relay.frontend.pytorch.script import import_script

    return import_script(
        script_module, input_infos, custom, default_dtype, use_parser_friendly_name
    )

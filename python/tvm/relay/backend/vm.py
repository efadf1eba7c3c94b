"""`relay.vm`: compile a module for the virtual machine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvm.ir.module import IRModule
from tvm.relay.analysis import with_distinct_names
from tvm.relay.build_module import as_module, build
from tvm.relay.expr import Function
from tvm.relay.transform.control import can_be_entry
from tvm.relay.type_inference import infer_module
from tvm.runtime.vm import Executable
from tvm.target.target import Target


def compile(
    mod: IRModule | Function,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    params: Mapping[str, Any] | None = None,
) -> Executable:
    """As `relay.build`, and the module's other functions can be invoked too.

    That leaves out the prelude's, generic ones, and those that take or return functions.
    """
    mod = as_module(mod)
    mod = mod.with_functions({k: with_distinct_names(f) for k, f in mod.functions.items()})
    others = [key for key, each in mod.functions.items() if not each.attrs.get("Prelude")]
    if len(others) > 1 and not mod.attrs.get("is_lowered"):
        typed = infer_module(mod)
        entries = [key.name_hint for key in others if can_be_entry(typed[key])]
        mod = mod.with_attr("entries", list(dict.fromkeys(["main", *entries])))
    return Executable(build(mod, target, target_host, params=params))

"""`relay.build`: a module in, an executable out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any
from weakref import WeakValueDictionary

import attrs
import numpy as np

from tvm._lazy import lazy_names
from tvm.error import DTypeError, InputError, ModelError, ShapeError, UnsupportedError
from tvm.ir.module import IRModule
from tvm.ir.transform import PassContext
from tvm.ir.type import TensorType, compatible
from tvm.relay import transform
from tvm.relay.analysis import bind, mentioned_functions
from tvm.relay.backend import Executor, Runtime
from tvm.relay.backend.graph_json import graph_json
from tvm.relay.backend.kernels import KernelCompiler, checks_bounds
from tvm.relay.backend.memory import ConstantPool
from tvm.relay.backend.planner import plan
from tvm.relay.expr import Constant, Expr, Function, TupleWrapper, Var
from tvm.runtime.dtype import convert
from tvm.runtime.executable import Executable, fingerprint
from tvm.runtime.ndarray import as_numpy
from tvm.target.code import CodeGenerator
from tvm.target.target import Target

__getattr__ = lazy_names(__name__, {"create_executor": "tvm.relay.executor:create_executor"})

GRAPH_PASSES = [
    transform.DefuseOps(),
    transform.Legalize(),  # Only users attach rules for it.
    transform.LowerControlFlow(),  # From here on, each function is a plain graph.
    transform.SymbolicShapes(),  # Everything after it sees exact shapes, and keeps its guards.
    transform.SimplifyInference(),  # Turns batch norm into arithmetic that can fold.
    transform.CanonicalizeOps(),
    transform.FoldConstant(),
    transform.EliminateCommonSubexpr(),  # Patterns compare nodes by identity.
    transform.UseIntegerKernels(),  # Before the passes that need constant weights.
    transform.SimplifyExpr(),
    transform.FoldScaleAxis(),
    transform.MergeProjections(),
    transform.AlterOpLayout(),
    transform.FoldConstant(),  # The constants that the new layout transposed.
    transform.SimplifyExpr(),
    transform.EliminateCommonSubexpr(),
    transform.FuseOps(),  # Last: the passes above do not look inside groups.
]
# A `Sequential` of the user's follows TVM's levels. A build optimizes fully from level 2 on.
BUILD_LEVELS = {"SimplifyExpr": 1}
FULL_LEVEL = 2
REQUIRED_PASSES = ("DefuseOps", "LowerControlFlow", "SymbolicShapes", "FuseOps")
# Programs bind weights, run passes that fold them away, and then pass them to `build` as well.
_bound_before: WeakValueDictionary[tuple[str, int], np.ndarray] = WeakValueDictionary()


def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """Replace parameters by constants. An array that has been bound before may be passed again."""
    if not hasattr(params, "items"):
        raise TypeError(f"params maps names to arrays, so it cannot be a {type(params).__name__}")
    by_name = {param.name_hint: param for param in func.params}
    counts = Counter(param.name_hint for param in func.params)
    binds: dict[Var, Expr] = {}
    for name, value in params.items():
        array = as_numpy(value)
        if name not in by_name:
            if _bound_before.get((name, id(array))) is array:
                continue
            raise InputError(f'unknown parameter "{name}"; the function has: {", ".join(by_name)}')
        if counts[name] > 1:
            raise ModelError(f'two parameters have the name "{name}"')
        param, where = by_name[name], f'parameter "{name}"'
        declared = param.type_annotation
        if not isinstance(declared, TensorType | None):
            raise DTypeError(str(declared), "a tensor", where)
        binds[param] = bound = Constant(convert(array, param.dtype, where) if declared else array)
        if declared and not compatible(declared, bound.checked_type):
            raise ShapeError(str(declared), str(bound.checked_type), where)
        _bound_before[name, id(array)] = array
    return bind(func, binds)


def as_module(given: IRModule | Expr) -> IRModule:
    """An expression becomes the `main` of a module."""
    if isinstance(given, IRModule):
        return given
    if not isinstance(given, Expr | TupleWrapper):
        hint = ": an importer returns (mod, params)" * isinstance(given, tuple)
        raise TypeError(f"expected a module or a function, not {type(given).__name__}{hint}")
    return IRModule.from_expr(given)


def _with_params(mod: IRModule, params: Mapping[str, Any]) -> IRModule:
    if not params:
        return mod
    main, functions = mod["main"], {key.name_hint: each for key, each in mod.functions.items()}
    if any("main" in mentioned_functions(mod, name) for name in functions):
        raise UnsupportedError("parameters cannot be bound into a main function that is recursive")
    return mod.with_functions(functions | {"main": bind_params_by_name(main, params)})


def optimize(
    mod: IRModule | Function, target: Any = None, params: Mapping[str, Any] | None = None
) -> tuple[IRModule, dict[str, np.ndarray]]:
    """The module as the code generator sees it. Parameters become constants, so none remain."""
    mod = as_module(mod)
    if "main" not in mod:
        raise ModelError('the module has no function named "main"')
    if not mod.attrs.get("is_lowered"):
        mod = transform.RemoveUnusedFunctions(mod.attrs.get("entries"))(mod)
    result = _with_params(mod, params or {})
    with Target.resolve(target):
        for step in GRAPH_PASSES:
            level = BUILD_LEVELS.get(step.info.name, min(step.info.opt_level, FULL_LEVEL))
            if step.info.name in REQUIRED_PASSES:
                result = step.run_regardless(result)
            elif PassContext.current().enables(attrs.evolve(step.info, opt_level=level)):
                result = step(result)
    return result, {}


def build(
    ir_mod: IRModule | Function,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    executor: Executor | None = None,
    runtime: Runtime | None = None,
    workspace_memory_pools: None = None,
    constant_memory_pools: None = None,
    params: Mapping[str, Any] | None = None,
    mod_name: str = "default",
) -> Executable:
    """Compile for `target`, which is this machine by default. Sizes may be `Any`."""
    if isinstance(target_host, Mapping):
        raise TypeError("the third argument of build is target_host; pass weights as params=...")
    if not isinstance(executor, Executor | None) or not isinstance(runtime, Runtime | None):
        raise TypeError("build takes an Executor and a Runtime; pass weights as params=...")
    if workspace_memory_pools or constant_memory_pools:
        raise UnsupportedError("memory pools are not supported: a model plans its own memory")
    levels = Target.resolve(target, target_host).levels
    return Executable.best_of([_build_level(ir_mod, each, params, mod_name) for each in levels])


def _build_level(
    ir_mod: IRModule | Function, machine: Target, params: Mapping[str, Any] | None, mod_name: str
) -> Executable:
    mod, _ = optimize(ir_mod, machine, params)
    with CodeGenerator(machine, optimizes=not checks_bounds()) as code:
        compiler = KernelCompiler(code)
        program = plan(mod, compiler, pool := ConstantPool())
        constants = pool.build()
        # An entry runs once and may be very long, so only the other functions are worth optimizing.
        for is_entry in (False, True):
            if functions := program.native_functions(is_entry):
                code.add_host(functions, optimize=not is_entry)
        native, gpu_code = code.machine_code(), code.gpu_code()
    # Texts, not the graph: that would keep the original weights alive.
    graph, kernels = str(mod), compiler.distinct()
    nodes = graph_json(mod["main"], mod_name)
    return Executable(
        name=mod_name,
        target=str(machine),
        entries=program.entries,
        folded={name: fingerprint(as_numpy(value)) for name, value in (params or {}).items()},
        steps=program.steps,
        bytecode=str(program),
        code=native,
        gpu_code=gpu_code,
        constants=constants,
        sources={
            "relay": lambda: graph,
            "json": lambda: nodes,
            "tir": lambda: "\n\n".join(
                each.lowered.function.definition(each.name) for each in kernels
            ),
            **code.sources(),
        },
    )

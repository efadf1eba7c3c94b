"""Fused functions with symbolic shapes in; a program and its constants out.

A function is a series of *stages*: some kernels, and then a command that may give values to new
variables. Each stage first checks the guards that can be checked by then, and sizes its own arena.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tvm.error import ModelError
from tvm.ir import scalar
from tvm.ir.arith import product, simplify
from tvm.ir.base import dependency_order
from tvm.ir.guards import Guard, collect_guards, require
from tvm.ir.module import IRModule
from tvm.ir.scalar import HANDLE, Size, itemsize
from tvm.ir.type import TensorType
from tvm.relay.backend import lists, objects
from tvm.relay.backend.formulas import Formulas
from tvm.relay.backend.instructions import (
    Address,
    Allocate,
    Check,
    Code,
    ComputeSize,
    Copy,
    GpuCode,
    Instruction,
    Invoke,
    LoadElement,
    LoadInput,
    Port,
    SetShape,
)
from tvm.relay.backend.kernels import Kernel, KernelCompiler, operators
from tvm.relay.backend.memory import Arena, ConstantPool, Region, require_addressable
from tvm.relay.backend.program import Program, Routine
from tvm.relay.command import Action, Command, steps_and_result
from tvm.relay.expr import Call, Constant, Expr, Function
from tvm.relay.op.registry import OpPattern
from tvm.relay.semantics import blaming, flatten, location
from tvm.relay.sequences import contents
from tvm.relay.transform.control import is_entry
from tvm.runtime.executable import OBJECT, Entry, Step, TensorInfo
from tvm.te.evaluate import evaluate
from tvm.te.tensor import Tensor, dependencies, placeholder

Arrays = dict[Tensor, np.ndarray]


def _bytes(tensor: Expr | Tensor) -> Size:
    return product([*tensor.shape, itemsize(tensor.dtype)])


def _is_tensor(node: Expr) -> bool:
    return isinstance(node.checked_type, TensorType)


def _info(name: str, value: Expr) -> TensorInfo:
    if not _is_tensor(value):
        return TensorInfo(name, OBJECT, (), contents(value.checked_type))
    shape: Iterable[Any] = [size if isinstance(size, int) else None for size in value.shape]
    return TensorInfo(name, value.dtype, shape)


def _is_view(node: Expr) -> bool:
    if isinstance(node, Call):
        return len(node.args) == 1 and all(inner.op.is_reshape for inner in operators(node.op))
    return isinstance(node, Command) and node.action is Action.VIEW


def _is_lookup(call: Call) -> bool:
    return str(call.name).startswith(("take", "gather"))


def _where(call: Call) -> str:
    """The operator to blame if the kernel fails: one that indexes, or else the main one."""

    def suspicion(inner: Call) -> tuple[bool, bool]:
        return _is_lookup(inner), inner.op.pattern > OpPattern.INJECTIVE

    return location(max(operators(call.op), key=suspicion))


def _derive(tensor: Tensor, arrays: Arrays, vectors: Arrays, where: str) -> np.ndarray:
    with blaming(where):
        return evaluate(tensor, arrays, vectors)


class _Planner:
    def __init__(
        self, name: str, function: Function, compiler: KernelCompiler, constants: ConstantPool
    ) -> None:
        self.name, self.function = name, function
        self.compiler, self.constants = compiler, constants
        self.code: list[Instruction] = []
        self._addresses: dict[Expr, Address] = {}
        self._objects: dict[Expr, scalar.Var] = {}
        self._holders: dict[scalar.Var, scalar.Var] = {}  # As `with_counting` takes them.
        self._known: set[scalar.Var] = set()
        self._guards: list[tuple[Guard, str]] = list(function.attrs["guards"])
        self._definitions: list[tuple[Size, scalar.Var]] = list(function.attrs["definitions"])
        self._numbers = itertools.count()
        self._first_arena = is_entry(function)
        inputs = function.params if is_entry(function) else ()
        self._formulas = Formulas(inputs)
        self._values: dict[Expr, str] = {each: f"input {each.name_hint}" for each in inputs}

        steps, self.result = steps_and_result(function.body)
        self.nodes = list(dependency_order([*steps, self.result], lambda node: node.children))
        self._owners: dict[Expr, Expr] = {}  # A view shares the memory of its owner.
        for node in filter(_is_view, self.nodes):
            self._owners[node] = self._owner(node.children[0])
        users = [node for node in self.nodes if node not in self._owners]
        self._last_use = {self._owner(arg): node for node in users for arg in node.children}
        passing = (n for n in users if isinstance(n, Command) and n.action is not Action.READ)
        self._passed = {self._owner(arg) for node in passing for arg in node.args}
        self._outputs: dict[Expr, Port] = {}  # For the kernels that write straight into one.

    def _owner(self, node: Expr) -> Expr:
        return self._owners.get(node, node)

    def _register(self, prefix: str) -> scalar.Var:
        return scalar.Var(f"{prefix}{next(self._numbers)}", HANDLE)

    def _new_object(self, node: Expr | None = None, data: scalar.Var | None = None) -> scalar.Var:
        register = self._register("object")
        self._holders[register] = self._holders[register if data is None else data] = register
        if node is not None:
            self._objects[node] = register
        return register

    def _step(self, node: Expr | None = None) -> Step:
        return Step(str((node and node.span) or f"function @{self.name}"))

    def _address(self, node: Expr) -> Address:
        owner = self._owner(node)
        if isinstance(owner, Constant):
            like = placeholder(owner.shape, owner.dtype)
            return self.constants.add(owner, like, lambda: owner.array)
        return self._addresses[owner]

    def _object(self, node: Expr) -> scalar.Var:
        if node not in self._objects:
            data = self._address(node)
            owner, kind = self._holders.get(data.base), node.checked_type
            self.code.append(
                objects.NewView(self._new_object(node), data, owner, kind, self._step(node))
            )
        return self._objects[node]

    def _size_register(self, size: Size, axis: int, where: str) -> scalar.Var:
        """Where to load a size: into its own variable if that is new, or else to be compared."""
        actual = (
            size if isinstance(size, scalar.Var) and size not in self._known else scalar.Var("size")
        )
        self._known.add(actual)
        with collect_guards() as guards:
            require(actual == size, "size {} on axis {}", size, axis, got=actual)
        self._guards[:0] = [(guard, where) for guard in guards]
        return actual

    def _open(self, node: Expr) -> None:
        if _is_tensor(node):
            data, step = self._register("data"), self._step(node)
            self._addresses[node], self._holders[data] = Address(data), self._objects[node]
            sizes = [self._size_register(n, axis, step.where) for axis, n in enumerate(node.shape)]
            self.code.append(
                objects.OpenTensor(data, sizes, self._objects[node], node.checked_type, step)
            )

    def _check_what_is_known(self) -> None:
        for size, var in self._definitions:
            if var not in self._known and scalar.as_expr(size).variables <= self._known:
                self.code.append(ComputeSize(var, size))
                self._known.add(var)
        waiting = []
        for guard, where in self._guards:
            if all(each.variables <= self._known for each in (guard.condition, *guard.sizes)):
                self.code.append(Check(guard, Step(where)))
            else:
                waiting.append((guard, where))
        self._guards = waiting

    def _require_known(self, sizes: Iterable[Size], where: str) -> None:
        for size in sizes:
            if missing := sorted(var.name for var in scalar.as_expr(size).variables - self._known):
                raise ModelError(
                    f"{where} has the size {size}, but no input has an axis of size {missing[0]}"
                )

    def entry(self, symbol: str) -> Routine:
        params, results, given = self.function.params, flatten(self.result), self.function.attrs
        inputs = tuple(_info(param.name_hint, param) for param in params)
        if len({info.name for info in inputs}) < len(inputs):
            raise ModelError(f"two inputs have the same name: {', '.join(i.name for i in inputs)}")
        outputs = tuple(_info(f"output_{n}", result) for n, result in enumerate(results))
        entry = Entry(symbol, inputs, outputs, given["parameters"], given["result"])
        starts = iter(entry.slots)
        for position, param in enumerate(params):
            self._load_input(param, Port(f"input {position}", next(starts)), param.name_hint)
        for param in filter(_is_tensor, params):
            self._require_known(param.shape, f'input "{param.name_hint}"')
        ports = [Port(f"output {position}", next(starts)) for position in range(len(results))]
        for port, owner in zip(ports, map(self._owner, results), strict=True):
            if isinstance(owner, Call):
                self._outputs.setdefault(owner, port)
        self._run_stages()
        for port, result in zip(ports, results, strict=True):
            self._store_output(result, port)
        return Routine(objects.with_counting(self.code, self._holders), entry)

    def _load_input(self, param: Expr, port: Port, name: str) -> None:
        if not _is_tensor(param):
            self.code.append(LoadInput(self._new_object(param), port))
            return
        self._addresses[param] = Address(self._register("input"))
        self.code.append(LoadInput(self._addresses[param].base, port))
        for axis, size in enumerate(param.shape):
            if not isinstance(size, int):  # The caller has compared the fixed sizes.
                self.code.append(
                    LoadInput(self._size_register(size, axis, f'input "{name}"'), port, axis)
                )

    def _store_output(self, result: Expr, port: Port) -> None:
        if not _is_tensor(result):
            self.code.append(objects.SetOutput(port, [self._objects[result]]))
            return
        self._require_known(result.shape, str(port))
        if self._outputs.get(self._owner(result)) is not port:
            self.code.append(
                Copy(self._allocate_output(result, port), self._address(result), _bytes(result))
            )
        self.code.append(SetShape(port, result.shape))

    def _allocate_output(self, tensor: Expr, port: Port) -> Address:
        data = self._register("output")
        self.code.append(Allocate(data, _bytes(tensor), Step(str(port)), port))
        return Address(data)

    def inner(self) -> Routine:
        self._passed.add(self._owner(self.result))
        self.code.append(objects.Receive(list(map(self._new_object, self.function.params))))
        for param in self.function.params:
            self._open(param)
        self._run_stages()
        if not self.code or not isinstance(self.code[-1], objects.Transfer):
            self.code.append(objects.Return([self._object(self.result)]))
        return Routine(objects.with_counting(self.code, self._holders))

    def _run_stages(self) -> None:
        calls: list[Call] = []
        for node in self.nodes:
            if isinstance(node, Call):
                calls.append(node)
            elif isinstance(node, Command) and node not in self._owners:
                self._run_kernels(calls)
                self._run_command(node)
                calls = []
        self._run_kernels(calls)
        for guard, where in self._guards:
            self._require_known([guard.condition, *guard.sizes], where)

    def _run_kernels(self, calls: Sequence[Call]) -> None:
        for call in {call.checked_type: call for call in reversed(calls)}.values():
            with collect_guards() as guards, blaming(_where(call)):
                require_addressable(call)
            self._guards += [(guard, _where(call)) for guard in guards]
        self._check_what_is_known()
        start, arena, regions = len(self.code), Arena(), dict[Expr, Region]()
        for call in (call for call in calls if call not in self._owners):
            self._require_known(call.shape, _where(call))
            if call in self._outputs:
                self._addresses[call] = self._allocate_output(call, self._outputs[call])
            elif call in self._passed:
                self._addresses[call] = Address(data := self._register("data"))
                tensor = self._new_object(call, data)
                self.code.append(
                    objects.NewTensor(tensor, data, call.checked_type, Step(_where(call)))
                )
            else:
                regions[call] = arena.take(_bytes(call))
                self._addresses[call] = regions[call].address
            self.code.append(self._invoke(call))
            for owner in map(self._owner, call.args):
                if self._last_use[owner] is call and owner in regions:
                    arena.release(regions.pop(owner))
        self.code[start:start] = self._allocate_arena(arena)

    def _allocate_arena(self, arena: Arena) -> list[Instruction]:
        (offsets, size), step = arena.layout(), Step("intermediate tensors")
        if not offsets:
            return []
        if self._first_arena:
            self._first_arena = False
            return [*offsets, Allocate(arena.base, size, step)]
        holder = self._new_object(data=arena.base)
        return [*offsets, objects.NewTensor(holder, arena.base, TensorType([size], "uint8"), step)]

    def _invoke(self, call: Call) -> Invoke:
        (kernel, renamed), where = self.compiler.kernel(call), _where(call)
        sizes = [renamed[size] for size in kernel.lowered.sizes]
        self._require_known(sizes, where)
        args, addresses = dict(zip(kernel.inputs, call.args, strict=True)), [self._addresses[call]]
        vectors: Arrays = {}
        for tensor in kernel.lowered.tensors:
            if tensor in args:
                addresses.append(self._address(args[tensor]))
                continue
            sources = {leaf: args[leaf] for leaf in dependencies([tensor]) if leaf in args}
            arrays = {leaf: x.array for leaf, x in sources.items() if isinstance(x, Constant)}
            derive = partial(_derive, tensor, arrays, vectors, where)
            addresses.append(self.constants.add((tensor, *sources.values()), tensor, derive))
        return Invoke(addresses, sizes, self._kernel_step(call, kernel, renamed))

    def _kernel_step(self, call: Call, kernel: Kernel, renamed: Mapping[Any, Size]) -> Step:
        """What a profile says of the call."""

        def own(size: Size) -> Size:
            return size if isinstance(size, int) else scalar.substitute(size, renamed)

        inner, written = operators(call.op), _bytes(call)
        read = [own(_bytes(tensor)) for tensor in kernel.lowered.tensors]
        if any(map(_is_lookup, inner)):  # Most of a table is never touched.
            read = [simplify(scalar.minimum(size, written)) for size in read]
        work = own(kernel.flops), sum(read, written)
        flops, traffic = (amount if isinstance(amount, int) else 0 for amount in work)
        is_fixed = all(isinstance(amount, int) for amount in work)
        self._values[call] = f"@{self.name} {len(self._values)}"
        return Step(
            *(_where(call), kernel.name, flops, traffic),
            work=() if is_fixed else map(self._formulas.text, work),
            nodes=dict.fromkeys(each.span.source_name.name for each in inner if each.span),
            value=self._values[call],
            reads=dict.fromkeys(filter(None, map(self._values.get, map(self._owner, call.args)))),
        )

    def _run_command(self, node: Command) -> None:
        given, step = node.attrs, self._step(node)
        self._known.update(given.get("into", ()))
        if node.action is Action.READ:
            tensor = self._address(node.args[0])
            self.code += [LoadElement(var, tensor, n) for n, var in enumerate(given.into)]
            return
        args, into = list(map(self._object, node.args)), self._new_object(node)
        match node.action:
            case Action.CALL | Action.APPLY:
                functions, condition = given.get("functions", ()), given.get("condition", True)
                self.code.append(objects.Transfer(functions, condition, args, step))
                is_last = node is self.result is self.nodes[-1] and not self._guards
                if is_last and not is_entry(self.function):
                    return
                self.code.append(objects.Receive([into]))
            case Action.OBJECT | Action.CLOSURE:
                tag = given.tag if node.action is Action.OBJECT else given.function
                self.code.append(objects.NewObject(into, tag, args, step))
            case Action.FIELD:
                self.code.append(objects.GetField(into, args[0], given.index, step))
            case Action.ASSIGN:
                self.code.append(objects.Assign(args[0], args[1:], step))
            case Action.MATCHES:
                self.code.append(objects.Matches(given.into[0], args[0], given.pattern))
            case Action.JOIN:
                self.code.append(lists.Join(into, args[0], node.checked_type, step))
            case Action.LENGTH:
                self.code.append(lists.Length(into, args[0], step))
            case Action.SKIP:
                self.code.append(lists.Skip(into, args[0], args[1]))
        self._open(node)


def plan(mod: IRModule, compiler: KernelCompiler, constants: ConstantPool) -> Program:
    routines = {}
    for number, (key, function) in enumerate(mod.functions.items()):
        name = key.name_hint
        planner = _Planner(name, function, compiler, constants)
        symbol = "tvm_main" if name == "main" else f"tvm_entry{number}"
        routines[name] = planner.entry(symbol) if is_entry(function) else planner.inner()
    return Program(routines, GpuCode if compiler.target.is_gpu else Code)

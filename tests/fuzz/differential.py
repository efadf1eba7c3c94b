"""Build one case in several ways, and compare each with its reference. A fault raises."""

from contextlib import contextmanager
from random import Random

import attrs
import numpy as np
from graph_cases import Graph
from graph_helpers import outputs
from graph_writer import random_graph
from operator_rows import assert_same
from operator_settings import Setting
from random_programs import Writer, interpret

import tvm
from tvm import relay
from tvm.relay import transform
from tvm.relay.build_module import bind_params_by_name
from tvm.runtime.abi import Context, Pool
from tvm.runtime.native import host_features
from tvm.runtime.vm import VirtualMachine

FOLDED = "numpy"  # In place of a target: the graph passes, and then the constant folder.
# The share of the graphs for each level, whether it is checked, and whether sizes are unknown.
# Nearly all the time goes into compiling, so a new graph finds more than a second build of one.
BUILDS = {
    (3, False, False): 30,
    (3, True, False): 16,
    (3, False, True): 16,
    (3, True, True): 28,
    (0, False, False): 5,
    (0, True, True): 5,
}
PROGRAM_EVERY, OPERATOR_EVERY = 16, 8
PROGRAM_INPUTS = [(3, [1, -2, 5]), (-1, []), (2, [4]), (7, [0, 3, 3, -1, 2])]
PASSES = [
    transform.DeadCodeElimination,
    transform.DynamicToStatic,
    transform.EliminateCommonSubexpr,
    transform.FoldConstant,
    transform.FuseOps,
    transform.InferType,
    transform.SimplifyExpr,
]


class WrongAnswer(Exception):
    pass


@attrs.frozen
class Build:
    target: str
    level: int
    is_checked: bool = False
    is_symbolic: bool = False

    def context(self):
        config = {"tir.instrument_bound_checkers": self.is_checked and self.target != "cuda"}
        return tvm.transform.PassContext(self.level, config=config)


@contextmanager
def _one_thread(library):
    """A run that finds the pool busy stays on its caller's thread."""
    library.library.pool[Pool.BUSY] = 1
    try:
        yield
    finally:
        library.library.pool[Pool.BUSY] = 0


def _compare(graph, name, actual):
    if difference := graph.difference(name, actual):
        shapes = [x.shape for x in graph.inputs.values()]
        raise WrongAnswer(f"{name} for inputs of {shapes}: {difference}")


def _run(model, graph):
    model.run(**graph.inputs)
    for position, name in enumerate(graph.outputs):
        _compare(graph, name, model.get_output(position).numpy())


@attrs.frozen
class GraphTrial:
    graph: Graph
    builds: list[Build]

    def check(self):
        for build in self.builds:
            mod, _ = relay.frontend.from_onnx(self.graph.model(build.is_symbolic))
            with build.context():
                if build.target == FOLDED:
                    self._check_folded(relay.optimize(mod, "llvm")[0])
                    continue
                library = relay.build(mod, build.target)
            model = library["default"](library.default_device)
            _run(model, self.graph)
            if build.target != "cuda":
                with _one_thread(library):
                    _run(model, self.graph)
            for graph in self._other_sizes() if build.is_symbolic else ():
                _run(model, graph)

    def _check_folded(self, mod):
        """With its inputs as constants, what the passes left folds, but for loops and scatters."""
        main = bind_params_by_name(transform.DefuseOps()(mod)["main"], self.graph.inputs)
        body = transform.FoldConstantExpr(main.body, fold_qnn=True, is_final=True)
        for name, result in zip(self.graph.outputs, getattr(body, "fields", [body]), strict=False):
            if isinstance(result, relay.Constant):
                _compare(self.graph, name, result.array)

    def _other_sizes(self):
        sizes = sorted({self.graph.inputs[x].shape[axis] for x, axis in self.graph.unknown} - {0})
        changes = [(n, m) for n in sizes[-3:] for m in {1, n + 1, 2 * n + 3} - {n}]
        changes += [(n, m) for n in sizes[:1] for m in {0, n // 2}]
        return filter(None, (self.graph.resized(n, m, True) for n, m in changes))

    def simpler(self):
        if len(self.builds) > 1:
            yield from (GraphTrial(self.graph, [build]) for build in self.builds)
        else:
            yield from (GraphTrial(graph, self.builds) for graph in self.graph.simpler())

    def __str__(self):
        return f"{self.builds}\n{self.graph}"


@attrs.frozen
class ProgramTrial:
    """Branches, loops, closures, references and lists, after some passes of the user's."""

    seed: int
    depth: int
    build: Build

    def check(self):
        mod, rng = Writer(self.seed).module(self.depth), Random(self.seed)
        with self.build.context():
            passes = [make() for make in rng.sample(PASSES, rng.choice([0, 2, 4]))]
            library = relay.build(transform.Sequential(passes)(mod), self.build.target)
        vm = VirtualMachine(library, library.default_device)
        for number, vector in PROGRAM_INPUTS:
            args = np.int32(number), np.int32(vector)
            if (actual := self._actual(vm, args)) != (wanted := self._expected(mod, args)):
                raise WrongAnswer(f"{actual} for {args} should be {wanted}")
            # Only the returned list is left: its end, and a cell, a view and a tensor each.
            assert vm._context.words[Context.LIVE] <= 1 + 3 * (len(wanted) - 2), "a leak"

    @staticmethod
    def _expected(mod, args):
        with np.errstate(over="ignore"):
            (number, vector), cell = interpret(relay.GlobalVar("main"), mod, {})(*args)
        values = [number.tolist(), vector.tolist()]
        while len(cell) > 1:
            _, item, cell = cell
            values.append(item.tolist())
        return values

    @staticmethod
    def _actual(vm, args):
        items, cell = vm.run(*args)
        items = list(items)
        while cell:
            item, cell = cell
            items.append(item)
        return [item.numpy().tolist() for item in items]

    def simpler(self):
        return (attrs.evolve(self, depth=depth) for depth in range(1, self.depth))

    def __str__(self):
        return f"{self.build}\n{Writer(self.seed).module(self.depth)}"


@attrs.frozen
class OperatorTrial:
    seed: int
    depth: int
    build: Build

    def check(self):
        setting = Setting(self.seed, self.depth)
        with self.build.context():
            library = relay.build(setting.function, self.build.target)
        model = library["default"](library.default_device)
        assert_same(outputs(model, **setting.feed), setting.expected)

    def simpler(self):
        return (attrs.evolve(self, depth=depth) for depth in range(self.depth))

    def __str__(self):
        return f"{self.build}\n{Setting(self.seed, self.depth).function}"


def trial(seed, target="llvm", is_thorough=False):
    """Plain "llvm" stands for this CPU and, now and then, an older one that it can stand in for."""
    rng = Random(f"builds {seed}")
    if target == FOLDED:
        return GraphTrial(random_graph(seed), [Build(FOLDED, 3)])
    if target == "llvm":
        older = [" -mcpu=haswell", " -mcpu=haswell", " -mcpu=x86-64"] * ("avx2" in host_features())
        target += rng.choice([""] * 4 + older) + rng.choice(["", "", " -num-cores=16"])
    if seed % PROGRAM_EVERY == 0:
        return ProgramTrial(
            seed, rng.choice([3, 3, 4]), Build(target, rng.randrange(4), rng.random() < 0.5)
        )
    if seed % OPERATOR_EVERY == 4:
        return OperatorTrial(seed, 2, Build(target, 3, rng.random() < 0.6))
    graph = random_graph(seed)
    kinds = list(BUILDS) if is_thorough else rng.choices(list(BUILDS), list(BUILDS.values()))
    return GraphTrial(graph, [Build(target, *kind) for kind in kinds])

"""A fused tensor expression in, GPU kernels out: by a template where one fits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm.ir.scalar import HANDLE, Var
from tvm.target.target import Target
from tvm.te.tensor import Computed, Extern, Tensor, dependencies
from tvm.tir.stmt import Buffer
from tvm.topi.coordinates import Nonzero
from tvm.topi.cpu.weights import Traits
from tvm.topi.cuda.attention import attend
from tvm.topi.cuda.contraction import contract
from tvm.topi.cuda.epilogue import Epilogue
from tvm.topi.cuda.generic import write_generic
from tvm.topi.cuda.kernel import Kernel
from tvm.topi.cuda.problems import is_contraction
from tvm.topi.cuda.recurrent import recur
from tvm.topi.cuda.scan import accumulate, find_nonzero
from tvm.topi.cuda.scatter import scatter
from tvm.topi.cuda.sorting import group_rows, order_rows
from tvm.topi.cuda.suppression import suppress
from tvm.topi.cuda.transposition import Transposition
from tvm.topi.indexing import Scattering
from tvm.topi.kernel import LoweredKernel
from tvm.topi.matmul import MatrixProduct
from tvm.topi.normalization import Softmax
from tvm.topi.recurrent import Recurrence
from tvm.topi.reduction import Accumulation
from tvm.topi.sorting import Grouping, Ordering
from tvm.topi.suppression import Suppression

# For each structure that an `Extern` may have, what replaces its loops.
ALGORITHMS: dict[type, Callable[[Kernel, Extern, Any, Buffer], None]] = {
    Accumulation: accumulate,
    Grouping: group_rows,
    Nonzero: find_nonzero,
    Ordering: order_rows,
    Scattering: scatter,
    Suppression: suppress,
}


class _Kernel(Kernel):
    def stages(self, tensor: Tensor) -> list[Computed]:
        every = dependencies([tensor], self.buffers)
        return [each for each in every if isinstance(each, Computed) and each not in self.buffers]

    def compute(self, tensor: Tensor, into: Buffer) -> None:
        if isinstance(tensor, Computed) and is_contraction(tensor):
            contract(self, Epilogue(self, tensor, tensor, into))
        elif isinstance(tensor, Recurrence):
            recur(self, tensor, into)
        elif isinstance(tensor, Extern) and type(tensor.structure) in ALGORITHMS:
            ALGORITHMS[type(tensor.structure)](self, tensor, tensor.structure, into)
        else:
            for stage in filter(is_contraction, self.stages(tensor)):
                self.materialize(stage)
            copy = Transposition.find(self, tensor)
            for is_tiled in self.cases(copy.fills_tiles if copy else False):
                copy.write(self, into) if copy and is_tiled else write_generic(self, tensor, into)

    def compute_group(self, output: Tensor, out: Buffer) -> None:
        """Fusion has seen to it that what follows the last product can be its epilogue."""
        stages = self.stages(output)
        products = [each for each in stages if isinstance(each.structure, MatrixProduct)]
        between = [each for each in stages if isinstance(each.structure, Softmax)]
        if len(products) == 2 and between:
            if attend(self, products[0], between[0], Epilogue(self, products[1], output, out)):
                return
        if anchors := [each for each in products[-1:] or stages if is_contraction(each)]:
            contract(self, Epilogue(self, anchors[-1], output, out))
        else:
            self.compute(output, out)


def lower_kernel(
    output: Tensor, inputs: Sequence[Tensor], constants: Mapping[Tensor, Traits], target: Target
) -> LoweredKernel:
    k = _Kernel(target, inputs, constants)
    k.bind_views(output)
    k.compute_group(output, out := Buffer(Var("out", HANDLE), output.dtype, output.shape))
    return k.lowered(out)

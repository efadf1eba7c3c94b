"""The builders of all operators. Importing this package registers them."""

import importlib
from collections.abc import Callable

from tvm._lazy import also_known_as
from tvm.relay.expr import Expr
from tvm.relay.op import image, nn, random, vision
from tvm.relay.op import markers as annotation
from tvm.relay.op.contraction import einsum
from tvm.relay.op.coordinates import *
from tvm.relay.op.creation import *
from tvm.relay.op.elementwise import *
from tvm.relay.op.elementwise import BUILDERS
from tvm.relay.op.fast import *
from tvm.relay.op.indexing import *
from tvm.relay.op.markers import debug, device_copy, on_device
from tvm.relay.op.rearranging import *
from tvm.relay.op.reduction import *
from tvm.relay.op.registry import Op, OpPattern, get, is_registered
from tvm.relay.op.shape import *
from tvm.relay.op.signal import *
from tvm.relay.op.sorting import *
from tvm.relay.op.sparse import *
from tvm.relay.op.statistics import (
    logsumexp,
    mean_std,
    mean_variance,
    std,
    variance,
)

globals().update(BUILDERS)
also_known_as(__name__, "tensor", "transform", "reduce", "algorithm")
also_known_as(annotation.__name__, "annotation", package=__name__)


def __getattr__(name: str) -> Callable[..., Expr]:
    """Tells type checkers about the builders above, and loads what registers new operators."""
    if name in ("op", "strategy", "OpStrategy") or name.partition("_")[0] == "register":
        module = importlib.import_module(f"{__name__}.op")
        return module if name == "op" else getattr(module, name)  # type: ignore[return-value]
    raise AttributeError(f"there is no operator {name!r}")

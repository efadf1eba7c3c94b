"""The builders of all operators. Importing this package registers them."""

from collections.abc import Callable

from tvm.relay.expr import Expr
from tvm.relay.op import image, nn, random, vision
from tvm.relay.op.coordinates import *
from tvm.relay.op.creation import *
from tvm.relay.op.elementwise import *
from tvm.relay.op.elementwise import BUILDERS
from tvm.relay.op.fast import *
from tvm.relay.op.indexing import *
from tvm.relay.op.reduction import *
from tvm.relay.op.registry import Op, OpPattern, get, is_registered
from tvm.relay.op.shape import *
from tvm.relay.op.signal import *
from tvm.relay.op.sorting import *

globals().update(BUILDERS)


def __getattr__(name: str) -> Callable[..., Expr]:
    """Tells type checkers about the builders above."""
    raise AttributeError(f"there is no operator {name!r}")

"""The graph level: expressions, operators, passes, importers and `build`."""

from tvm._lazy import lazy_names
from tvm.ir.base import SourceName, Span
from tvm.ir.module import GlobalVar
from tvm.ir.type import Any, FuncType, TensorType, TupleType, Type
from tvm.relay import analysis, build_module, op, qnn, transform
from tvm.relay.analysis import bind
from tvm.relay.build_module import build, optimize
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    const,
    var,
)
from tvm.relay.op import image, nn, random, vision

# Every operator's builder is also a name here.
globals().update({name: value for name, value in vars(op).items() if op.is_registered(name)})

__getattr__ = lazy_names(__name__, {"frontend": ".frontend"})

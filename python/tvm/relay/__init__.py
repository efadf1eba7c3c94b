"""The graph level: expressions, operators, passes, importers and `build`."""

from tvm._lazy import lazy_names
from tvm.ir.base import SourceName, Span
from tvm.ir.type import (
    Any,
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeKind,
    TypeVar,
    scalar_type,
)
from tvm.relay import (
    adt,
    analysis,
    build_module,
    dataflow_pattern,
    function,
    loops,
    op,
    prelude,
    printer,
    qnn,
    transform,
    ty,
)
from tvm.relay.adt import (
    Clause,
    Constructor,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    TypeData,
)
from tvm.relay.analysis import bind_closed as bind
from tvm.relay.backend import vm
from tvm.relay.build_module import build, optimize
from tvm.relay.executor import create_executor
from tvm.relay.expr import (
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    Let,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    TupleWrapper,
    Var,
    const,
    var,
)
from tvm.relay.expr_functor import ExprFunctor, ExprMutator, ExprVisitor
from tvm.relay.formats.parser import fromtext, parse, parse_expr
from tvm.relay.op import (
    annotation,
    image,
    logsumexp,
    mean_std,
    mean_variance,
    nn,
    random,
    std,
    vision,
)
from tvm.relay.op.rearranging import reverse_reshape
from tvm.relay.op.sparse import segment_sum
from tvm.relay.prelude import Prelude
from tvm.relay.scope_builder import ScopeBuilder
from tvm.relay.transform import build_config
from tvm.runtime.params import load_param_dict, save_param_dict

# Every operator's builder is also a name here.
globals().update({name: value for name, value in vars(op).items() if op.is_registered(name)})

__getattr__ = lazy_names(__name__, {"frontend": ".frontend", "testing": ".testing"})

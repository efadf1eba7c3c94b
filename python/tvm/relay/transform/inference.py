"""Break composite operators down into arithmetic that can fold and fuse."""

from __future__ import annotations

from tvm.ir.transform import Pass
from tvm.relay import op
from tvm.relay.analysis import picked_field
from tvm.relay.expr import Call, Expr, Tuple, TupleGetItem, const
from tvm.relay.transform.base import Rules, Uses, graph_pass

inference_rules = Rules()
canonical_rules = Rules()


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector, shaped to broadcast along one axis."""
    trailing = rank - 1 - axis % rank
    return op.expand_dims(vector, 1, trailing) if trailing else vector


@inference_rules.on("nn.batch_norm")
def batch_norm_is_scale_and_shift(call: Call, _: Uses) -> Expr:
    (data, gamma, beta, mean, variance), attrs = call.args, call.attrs
    scale = op.rsqrt(variance + const(attrs.epsilon, data.dtype))
    scale = scale * gamma if attrs.scale else scale
    shift = beta - mean * scale if attrs.center else -mean * scale
    result = data * along(scale, attrs.axis, data.ndim) + along(shift, attrs.axis, data.ndim)
    return Tuple([result, mean, variance])


@inference_rules.on("nn.dropout")
def dropout_does_nothing(call: Call, _: Uses) -> Expr:
    return call.args[0]


inference_rules.on(TupleGetItem)(lambda item, _: picked_field(item))


@canonical_rules.on("nn.bias_add")
def bias_is_a_broadcast(call: Call, _: Uses) -> Expr:
    data, bias = call.args
    return data + along(bias, call.attrs.axis, data.ndim)


def SimplifyInference() -> Pass:
    return graph_pass("SimplifyInference", 0, inference_rules.apply)


def CanonicalizeOps() -> Pass:
    return graph_pass("CanonicalizeOps", 3, canonical_rules.apply)

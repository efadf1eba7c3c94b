"""`Op`, under the name that TVM has for it."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(__name__, {"Op": "tvm.relay.op.registry:Op"})

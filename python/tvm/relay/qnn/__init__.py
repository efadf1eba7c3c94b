"""Quantised operators. A number `q` with a scale and a zero point stands for (q - zero) * scale."""

from tvm._lazy import lazy_names
from tvm.relay.qnn import op
from tvm.relay.qnn.op import *

__getattr__ = lazy_names(__name__, {"transform": ".transform"})

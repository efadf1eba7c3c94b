"""Quantised operators. A number `q` with a scale and a zero point stands for (q - zero) * scale."""

from tvm.relay.qnn import op
from tvm.relay.qnn.op import *

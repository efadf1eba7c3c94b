"""Neural network operators, also known as `relay.nn`."""

from tvm.relay.op.nn.deformable import *
from tvm.relay.op.nn.layers import *
from tvm.relay.op.nn.recurrent import *
from tvm.relay.op.nn.sparse import *
from tvm.relay.op.nn.special import *
from tvm.relay.op.nn.window import *

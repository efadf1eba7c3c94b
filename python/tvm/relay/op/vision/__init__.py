"""Operators for object detection, also known as `relay.vision`."""

from tvm.relay.op.vision.anchors import *
from tvm.relay.op.vision.regions import *
from tvm.relay.op.vision.suppression import *

"""Patterns over graphs: find them, rewrite what they find, or cut it out into functions."""

from tvm.relay.dataflow_pattern.matcher import match
from tvm.relay.dataflow_pattern.patterns import *
from tvm.relay.dataflow_pattern.rewriting import DFPatternCallback, partition, rewrite

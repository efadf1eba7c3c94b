"""The older home of `relay.parse`."""

from tvm.relay.formats.parser import fromtext, parse, parse_expr

__all__ = ["fromtext", "parse", "parse_expr"]

"""What nodes hold their lists and mappings in, under TVM's names."""

from collections.abc import Mapping

Array, Map = tuple, Mapping

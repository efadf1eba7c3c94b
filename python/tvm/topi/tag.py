"""The tags by which a schedule can tell kinds of stages apart."""

ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE = "elemwise", "broadcast", "injective", "comm_reduce"


def is_broadcast(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))

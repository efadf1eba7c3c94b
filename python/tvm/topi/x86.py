"""The schedules for x86, which are the generic ones: those read the current target."""

from tvm.topi.generic import __getattr__, schedule_injective

__all__ = ["__getattr__", "schedule_injective"]

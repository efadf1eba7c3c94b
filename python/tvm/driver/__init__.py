"""Programs that drive the compiler."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(
    __name__, {"tvmc": ".tvmc", "build": "tvm.te.function:build", "lower": "tvm.te.function:lower"}
)

"""An ML compiler with the interface of Apache TVM's Relay.

Names load on first use, so a process that only runs a saved model never imports the compiler.
"""

from tvm._lazy import lazy_names

__version__ = "0.19.0"

__getattr__ = lazy_names(
    __name__,
    {
        **{name: f".{name}" for name in ("contrib", "driver", "error", "ir", "relay", "runtime")},
        **{name: f".{name}" for name in ("onnx_backend", "target", "te", "tir", "topi")},
        **{name: f".runtime.devices:{name}" for name in ("cpu", "cuda", "device", "gpu")},
        **{name: f".{name}" for name in ("parser", "testing")},
        "IRModule": ".ir.module:IRModule",
        "TVMError": ".error:TVMError",
        "build": ".te.function:build",
        "get_global_func": ".runtime.functions:get_global_func",
        "instrument": ".ir.instrument",
        "register_func": ".runtime.functions:register_func",
        "lower": ".te.function:lower",
        "nd": ".runtime.ndarray",
        "transform": ".ir.transform",
    },
)

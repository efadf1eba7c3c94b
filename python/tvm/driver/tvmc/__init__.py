"""`tvmc` from Python: `run(compile(load("model.onnx")), inputs=...)`."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(
    __name__,
    {
        **{name: f".{name}" for name in ("compiler", "frontends", "model", "runner")},
        **{name: f".model:{name}" for name in ("TVMCModel", "TVMCPackage", "TVMCResult")},
        "TVMCException": ".errors:TVMCException",
        "compile": ".compiler:compile_model",
        "load": ".frontends:load_model",
        "run": ".runner:run_module",
    },
)

"""`tvmc` from Python: `run(compile(load("model.onnx")), inputs=...)`."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(
    __name__,
    {
        **{name: f".{name}" for name in ("autotuner", "compiler", "frontends", "model", "runner")},
        **{name: f".model:{name}" for name in ("TVMCModel", "TVMCPackage", "TVMCResult")},
        "TVMCException": ".errors:TVMCException",
        "check": ".checker:check_model",
        "compile": ".compiler:compile_model",
        "inspect": ".inspector:inspect_file",
        "load": ".frontends:load_model",
        "run": ".runner:run_module",
        "tune": ".autotuner:tune_model",
    },
)

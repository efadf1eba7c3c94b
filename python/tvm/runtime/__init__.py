"""Runs compiled models. Nothing here imports the compiler."""

from tvm._lazy import lazy_names

__getattr__ = lazy_names(
    __name__,
    {
        "BenchmarkResult": ".timing:BenchmarkResult",
        "Device": ".devices:Device",
        "Module": ".executable:Executable",
        "NDArray": ".ndarray:NDArray",
        "container": ".container",
        "const": "tvm.tir.op:const",
        "convert": "tvm.tir.op:convert",
        "cpu": ".devices:cpu",
        "cuda": ".devices:cuda",
        "device": ".devices:device",
        "enabled": ".devices:enabled",
        "gpu": ".devices:gpu",
        "include_dir": ".c_interface:include_dir",
        "load_module": ".package:load_module",
        "ndarray": ".ndarray",
        "num_threads": ".system:thread_count",
        "vm": ".vm",
        **{
            name: f".params:{name}"
            for name in (
                *("save_param_dict", "save_param_dict_to_file"),
                *("load_param_dict", "load_param_dict_from_file"),
            )
        },
    },
)

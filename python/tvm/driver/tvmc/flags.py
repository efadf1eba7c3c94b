"""The flags of each command. Most have the name of a keyword of the command's Python function."""

from __future__ import annotations

import argparse
import math

from tvm.driver.tvmc.shape_parser import parse_shape_string


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of 0 or more, got {text!r}")


def _model(parser: argparse.ArgumentParser, what: str = "the model") -> None:
    add = parser.add_argument
    add("FILE", help=f"{what}: ONNX, PyTorch (.pt2 or TorchScript), or Relay text (.relay)")
    add(
        "--input-shapes",
        type=parse_shape_string,
        action="append",
        metavar="SHAPES",
        help='such as "a:[1,3,224,224] b:[?,10]" (default: as in the model)',
    )
    add("--model-format", metavar="FORMAT", help="onnx, pytorch or relay, whatever the suffix says")


def _code(parser: argparse.ArgumentParser) -> None:
    note = "--target-KIND-OPTION VALUE adds to the target, as in --target-llvm-mcpu x86-64-v3"
    add = parser.add_argument_group("the code", note).add_argument
    add("--target", help='such as "llvm -mcpu=x86-64-v3" or "cuda" (default: llvm)')
    add("--target-host", metavar="TARGET", help="the CPU that launches a GPU's kernels")
    add("-O", "--opt-level", type=int, choices=range(4), help="(default: 3)")
    add("--disabled-pass", metavar="PASSES", help="passes to skip, separated by commas")
    add(
        "--pass-config",
        dest="pass_context_configs",
        action="append",
        metavar="NAME=VALUE",
        help="an option of PassContext",
    )
    add("--desired-layout", metavar="LAYOUTS", help="convert the convolutions to it first")
    add("--desired-layout-ops", nargs="+", metavar="OP", help="convert these operators instead")
    add("--mixed-precision", action="store_true", help="run products in 16 bits")
    add("--mixed-precision-ops", nargs="+", metavar="OP", help="these operators too")
    add("--mixed-precision-calculation-type", metavar="TYPE", help="float16 (default) or bfloat16")
    add("--mixed-precision-acc-type", metavar="TYPE", help="of sums: the same (default) or float32")


def _inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-i", "--inputs", help="an .npz file with an array for each input's name")
    parser.add_argument(
        "--fill-mode",
        choices=("zeros", "ones", "random"),
        help="fill inputs that are not given (default: random without -i; an error with it)",
    )


def for_compile(parser: argparse.ArgumentParser) -> None:
    _model(parser)
    _code(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        default="module.tar",
        help="the .tar or .so to write (default: module.tar)",
    )
    add("--tuning-records", metavar="PATH", help="use the choices that `tvmc tune` wrote there")
    add("--module-name", dest="mod_name", metavar="NAME", help='as in lib["default"](device)')
    add("--cross-compiler", dest="cross", metavar="CC", help="the C compiler that links a .so")
    add("--cross-compiler-options", dest="cross_options", metavar="FLAGS", help="and its flags")
    add("--dump-code", metavar="KINDS", help="any of relay,tir,ll,asm,cu; writes OUTPUT.KIND")
    add("--print-pass-times", action="store_true", help="show the time that each pass takes")
    add("--print-ir-before", metavar="PASSES", help="show the graph before these passes")
    add("--print-ir-after", metavar="PASSES", help="show the graph after these passes")
    add("-f", "--output-format", metavar="so", help="the only format; the suffix of -o decides")
    add("--executor", metavar="graph", help="the only executor, which takes dynamic models too")
    add("--runtime", metavar="cpp", help="the only runtime")


def for_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("PATH", help="a package that `tvmc compile` wrote")
    add("--device", help="cpu, cuda or cuda:N (default: the kind that the package was built for)")
    _inputs(parser)
    add("-o", "--outputs", help="the .npz file to write output_0, output_1, ... to")
    add("--print-time", dest="benchmark", action="store_true", help="time the model")
    add("--print-top", type=_count, metavar="N", help="show the N largest in row 0 of output_0")
    add("--profile", action="store_true", help="time each kernel, against this machine's limits")
    add("--report", metavar="PAGE", help="write the profile as HTML, with a graph and a roofline")
    add("--end-to-end", action="store_true", help="also time copying inputs in and outputs out")
    add("--repeat", type=_count, default=1, metavar="N", help="timings to take (default: 1)")
    add("--number", type=_count, default=1, metavar="N", help="runs in each timing (default: 1)")


def for_inspect(parser: argparse.ArgumentParser) -> None:
    _model(parser, "a package, or a model")


def for_check(parser: argparse.ArgumentParser) -> None:
    _model(parser)
    _code(parser)
    _inputs(parser)
    add = parser.add_argument
    add("--tolerance", type=_amount, help="relative L2 error (default: 1e-4, or 1e-2 in 16 bits)")
    add("--tuning-records", metavar="PATH", help="use the choices that `tvmc tune` wrote there")


def for_tune(parser: argparse.ArgumentParser) -> None:
    _model(parser)
    _code(parser)
    _inputs(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, help="the records to write, or to go on from")
    add("--tuning-records", dest="prior_records", metavar="PATH", help="go on from these too")
    add("--time-budget", type=_amount, metavar="SECONDS", help="(default: 120)")
    add("--trials", type=_count, default=1000, metavar="N", help="at most (default: 1000)")
    add("--early-stopping", type=_count, metavar="N", help="leave a kernel after N with no gain")
    add("--tasks", help='the kernels to tune, such as "0,3-5"; "list" shows them (default: all)')
    add("--number", type=_count, metavar="N", help="runs in each timing (default: 3)")
    add("--repeat", type=_count, metavar="N", help="timings in each trial (default: 5)")
    add("--min-repeat-ms", type=_amount, metavar="MS", help="least time for each (default: 100)")
    add("--num-cores", dest="target-llvm-num-cores", metavar="N", help="as --target-llvm-num-cores")

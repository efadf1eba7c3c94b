"""The `tvmc` command line. Each command imports what it needs only once it has been chosen."""

from __future__ import annotations

import argparse
import sys
import traceback
from collections.abc import Sequence
from enum import IntEnum
from typing import NoReturn

import tvm
from tvm.driver import tvmc
from tvm.driver.tvmc.errors import one_line, require_destination
from tvm.driver.tvmc.shape_parser import parse_shape_string
from tvm.error import TVMError


class Exit(IntEnum):
    SUCCESS = 0
    FAILURE = 1  # No command, or a bug of ours.
    USAGE = 2
    ERROR = 4
    MISSING_PACKAGE = 5
    INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.USAGE, f"Error: {message} (see `{self.prog} --help`)\n")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _compile(args: argparse.Namespace) -> None:
    require_destination(args.output)
    shapes = {name: shape for given in args.input_shapes for name, shape in given.items()}
    tvmc.compile(
        tvmc.load(args.FILE, args.model_format, shapes),
        args.target,
        args.opt_level,
        package_path=args.output,
        dump_code=args.dump_code,
        disabled_pass=args.disabled_pass,
        mod_name=args.module_name,
        desired_layout=args.desired_layout,
        mixed_precision=args.mixed_precision,
    )


def _compile_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_compile)
    add = parser.add_argument
    add("FILE", help="the model: ONNX, PyTorch (.pt2 or TorchScript), or Relay text (.relay)")
    add("--target", default="llvm", help='such as "llvm -mcpu=x86-64-v3" or "cuda" (default: llvm)')
    add("-o", "--output", default="module.tar", help="the package to write (default: module.tar)")
    add("-O", "--opt-level", type=int, choices=range(4), default=3, help="(default: 3)")
    add(
        "--input-shapes",
        type=parse_shape_string,
        action="append",
        default=[],
        metavar="SHAPES",
        help='such as "a:[1,3,224,224] b:[?,10]" (default: as in the model)',
    )
    add("--model-format", metavar="FORMAT", help="onnx, pytorch or relay, whatever the suffix says")
    add("--dump-code", metavar="KINDS", help="any of relay,tir,ll,asm,cu; writes OUTPUT.KIND")
    add("--disabled-pass", metavar="PASSES", help="passes to skip, separated by commas")
    add("--desired-layout", metavar="LAYOUT", help="convert the convolutions to it first")
    add("--mixed-precision", action="store_true", help="run products in float16")
    add("--module-name", default="default", metavar="NAME", help='as in lib["default"](device)')


def _run(args: argparse.Namespace) -> None:
    if args.outputs is not None:
        require_destination(args.outputs)
    result = tvmc.run(
        tvmc.TVMCPackage(args.PATH),
        args.device,
        inputs=args.inputs,
        fill_mode=args.fill_mode,
        benchmark=args.print_time,
        repeat=args.repeat,
        number=args.number,
        profile=args.profile,
        end_to_end=args.end_to_end,
    )
    if args.outputs is not None:
        result.save(args.outputs)
    if args.profile:
        print(result.profile)
    if args.print_time:
        print(result.format_times())
    if args.print_top:
        print(result.format_top(args.print_top))


def _run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_run)
    add = parser.add_argument
    add("PATH", help="a package that `tvmc compile` wrote")
    add("--device", help="cpu or cuda (default: the kind that the package was built for)")
    add("-i", "--inputs", help="an .npz file with an array for each input's name")
    add("-o", "--outputs", help="the .npz file to write output_0, output_1, ... to")
    add(
        "--fill-mode",
        choices=("zeros", "ones", "random"),
        help="fill inputs that are not given (default: random without -i; an error with it)",
    )
    add("--print-time", action="store_true", help="time the model")
    add("--print-top", type=_count, metavar="N", help="show the N largest in row 0 of output_0")
    add("--profile", action="store_true", help="time each kernel")
    add("--end-to-end", action="store_true", help="also time copying inputs in and outputs out")
    add("--repeat", type=_count, default=1, metavar="N", help="timings to take (default: 1)")
    add("--number", type=_count, default=1, metavar="N", help="runs in each timing (default: 1)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tvmc", description="Compile models to native code, and run them.")
    parser.set_defaults(command=None)
    parser.add_argument("--version", action="version", version=tvm.__version__)
    parser.add_argument("-v", "--verbose", action="store_true", help="show an error's traceback")
    commands = parser.add_subparsers(title="commands")
    _compile_arguments(commands.add_parser("compile", help="compile a model to a package"))
    _run_arguments(commands.add_parser("run", help="run a package"))
    return parser


def _verdict(error: BaseException) -> tuple[Exit, str]:
    match error:
        case KeyboardInterrupt():
            return Exit.INTERRUPTED, "interrupted"
        case TVMError() | OSError() | MemoryError():
            return Exit.ERROR, one_line(error)
        case ModuleNotFoundError():
            return Exit.MISSING_PACKAGE, f'the Python package "{error.name}" is not installed'
    cause = f"{type(error).__name__}: {one_line(error)}"
    return Exit.FAILURE, f"a bug in tvmc ({cause}); `tvmc -v ...` shows where"


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help(sys.stderr)
        return Exit.FAILURE
    try:
        args.command(args)
    except (Exception, KeyboardInterrupt) as error:
        if args.verbose:
            traceback.print_exc()
        code, message = _verdict(error)
        print(f"Error: {message}", file=sys.stderr)
        return code
    return Exit.SUCCESS

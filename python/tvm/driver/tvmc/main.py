"""The `tvmc` command line. Each command imports what it needs only once it has been chosen."""

from __future__ import annotations

import argparse
import os
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NoReturn

import tvm
from tvm.driver import tvmc
from tvm.driver.tvmc import flags
from tvm.driver.tvmc.errors import one_line, require_destination
from tvm.driver.tvmc.refusals import reason_against
from tvm.driver.tvmc.shape_parser import rejoined
from tvm.error import TVMError

Options = dict[str, Any]


class Exit(IntEnum):
    SUCCESS = 0
    FAILURE = 1  # No command, or a bug of ours.
    USAGE = 2
    FINDING = 3  # Something differs, or is unsupported.
    ERROR = 4
    MISSING_PACKAGE = 5
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(Exit.USAGE, f"Error: {message} (see `{self.prog} --help`)\n")


def _source(options: Options) -> Options:
    """Take out the arguments of `tvmc.load`."""
    shapes = {name: x for given in options.pop("input_shapes", ()) for name, x in given.items()}
    kind = options.pop("model_format", None)
    return {"path": options.pop("FILE"), "model_format": kind, "shape_dict": shapes}


def _compile(options: Options) -> Exit:
    require_destination(
        output := options.pop("output"), options["FILE"], options.get("tuning_records")
    )
    tvmc.compile(tvmc.load(**_source(options)), package_path=output, **options)
    return Exit.SUCCESS


def _run(options: Options) -> Exit:
    outputs, report, top, table = (
        options.pop(x, None) for x in ("outputs", "report", "print_top", "profile")
    )
    for path in (outputs, report):
        if path is not None:
            require_destination(path, options["PATH"], options.get("inputs"))
    package = tvmc.TVMCPackage(options.pop("PATH"))
    result = tvmc.run(package, profile=bool(table or report), **options)
    if outputs is not None:
        result.save(outputs)
    if report is not None:
        result.save_report(report, package.package_path)
    if table:
        print(result.profile)
    if result.times:
        print(result.format_times())
    if top:
        print(result.format_top(top))
    return Exit.SUCCESS


def _inspect(options: Options) -> Exit:
    print(description := tvmc.inspect(**_source(options)))
    return Exit.FINDING if description.unsupported else Exit.SUCCESS


def _check(options: Options) -> Exit:
    print(verdict := tvmc.check(**_source(options), **options))
    return Exit.SUCCESS if verdict.agrees else Exit.FINDING


def _tune(options: Options) -> Exit:
    require_destination(output := options.pop("output"))
    tvmc.tune(tvmc.load(**_source(options)), tuning_records=output, **options)
    return Exit.SUCCESS


COMMANDS = {
    "compile": (_compile, flags.for_compile, "compile a model to a package"),
    "run": (_run, flags.for_run, "run, time or profile a package"),
    "inspect": (
        _inspect,
        flags.for_inspect,
        "list inputs, outputs, operators and what is unsupported",
    ),
    "check": (_check, flags.for_check, "compare a model with ONNX Runtime or PyTorch"),
    "tune": (_tune, flags.for_tune, "measure the choices for each kernel, and record the fastest"),
}
TARGET_OPTION = re.compile(r"target-(llvm|cuda)-(.+)")


def _parse(words: Sequence[str]) -> tuple[argparse.ArgumentParser, Options]:
    """A flag that is not given is left out, so that the Python function's default holds."""
    parser = _Parser(prog="tvmc", description="Compile models to native code, and run them.")
    parser.add_argument("--version", action="version", version=tvm.__version__)
    parser.add_argument("-v", "--verbose", action="store_true", help="show an error's traceback")
    named = {word[2:].partition("=")[0] for word in words if word.startswith("--")}
    for flag in sorted(named):
        if reason := reason_against(flag):
            parser.exit(Exit.USAGE, f"Error: --{flag} is not supported: {reason}\n")
    commands = parser.add_subparsers(title="commands")
    for name, (command, add_flags, text) in COMMANDS.items():
        inner = commands.add_parser(name, help=text, argument_default=argparse.SUPPRESS)
        inner.set_defaults(command=command)
        add_flags(inner)
        for flag in filter(
            TARGET_OPTION.fullmatch, named if name in ("compile", "check", "tune") else ()
        ):
            inner.add_argument(f"--{flag}", dest=flag, help=argparse.SUPPRESS)
    options = vars(parser.parse_args(rejoined(words)))
    for found in filter(None, map(TARGET_OPTION.fullmatch, list(options))):
        of_kind = options.setdefault("additional_target_options", {}).setdefault(found[1], {})
        of_kind[found[2]] = options.pop(found[0])
    return parser, options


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


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    parser, options = _parse(sys.argv[1:] if argv is None else argv)
    command, is_verbose = options.pop("command", None), options.pop("verbose")
    if command is None:
        parser.print_help(sys.stderr)
        return Exit.FAILURE
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = int(command(options))
        sys.stdout.flush()
    except BrokenPipeError:  # As in `tvmc inspect model.onnx | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    except (Exception, KeyboardInterrupt) as error:
        if is_verbose:
            traceback.print_exc()
        code, message = _verdict(error)
        print(f"Error: {message}", file=sys.stderr)
        return code
    return status

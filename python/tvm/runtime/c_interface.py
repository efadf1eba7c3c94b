"""The sources of a library's C interface: the fixed ones in `c/`, and tables for one model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tvm.runtime import abi, system
from tvm.runtime.built import FunctionModule
from tvm.runtime.dtype import DTYPES, bit_width
from tvm.runtime.executable import OBJECT, Entry, Executable, TensorInfo

_HERE = Path(__file__).parent
_DLPACK_CODES = {
    **{"int": 0, "uint": 1, "float": 2, OBJECT: 3, "bfloat": 4, "bool": 6, "float8_e4m3fn": 10},
    **{"float8_e4m3fnuz": 11, "float8_e5m2": 12, "float8_e5m2fnuz": 13, "float8_e8m0fnu": 14},
    **{"float6_e2m3fn": 15, "float6_e3m2fn": 16, "float4_e2m1fn": 17},
}


def include_dir() -> str:
    """The folder that has `tvm_relay.h`."""
    return str(_HERE / "include")


def quoted(text: str) -> str:
    """A C string. Everything but letters and digits is escaped, so a name stays a name."""
    data = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w ]", lambda match: b"\\%03o" % match[0][0], data).decode() + '"'


def _array(kind: str, items: Iterable[object]) -> str:
    """It ends with a zero, so it is never empty."""
    return f"({kind} const[]){{{''.join(f'{item}, ' for item in items)}0}}"


def _code_and_bits(dtype: str) -> str:
    code = _DLPACK_CODES[dtype if dtype in _DLPACK_CODES else dtype.rstrip("0123456789")]
    return f"{code}, {64 if dtype == OBJECT else bit_width(dtype)}"


def _tensor(info: TensorInfo) -> str:
    dtype = _code_and_bits(info.dtype if info.dtype in DTYPES else OBJECT)
    shape = _array("int64_t", (-1 if size is None else size for size in info.shape))
    return f"{{{quoted(info.name)}, {{{dtype}, 1}}, {len(info.shape)}, {shape}}}"


def _function(name: str, entry: Entry) -> str:
    lists = (_array("TVMTensorInfo", map(_tensor, each)) for each in (entry.inputs, entry.outputs))
    return f"{{{quoted(name)}, {len(entry.inputs)}, {len(entry.outputs)}, {', '.join(lists)}}}"


def _refusal(model: Executable) -> str:
    if isinstance(model, FunctionModule):
        return quoted("the library holds functions from tvm.build, which only Python can call")
    if model.gpu_code:
        return quoted(f'the model was built for "{model.target}", and only Python runs GPU builds')
    return "NULL"


def _abi_header(entries: Sequence[Entry], levels: int) -> str:
    names = ("ALIGNMENT", "CONTEXT_WORDS", "LINE", "MAX_RANK", "PAUSED")
    values = {
        **{name: getattr(abi, name) for name in names},
        **{
            f"{layout.__name__}_{name}": word.value
            for layout in (abi.Context, abi.Object, abi.Pool, abi.Slot)
            for name, word in layout.__members__.items()
        },
        "MAX_THREADS": system.MAX_THREADS,
        "DTYPES": ", ".join(f'{{{_code_and_bits(name)}, "{name}"}}' for name in DTYPES),
        "LEVELS": levels,
        "FUNCTIONS": len(entries),
        "FRAME_WORDS": max(1, *(entry.slots[-1] for entry in entries)),
        "OUTPUTS": max(1, sum(len(entry.outputs) for entry in entries)),
    }
    return "".join(f"#define {name} {value}\n" for name, value in values.items())


def sources(
    levels: Sequence[Executable], symbols: Sequence[Mapping[str, str]], offsets: Sequence[int]
) -> dict[str, bytes]:
    """For each level, slowest first: its entries' symbols, and its weights' offset."""
    model, lines, rows = levels[0], ['#include "library.h"', "extern const char package[];"], []
    names = sorted(model.entries, key=lambda name: name != "main")
    for number, (level, symbol, offset) in enumerate(zip(levels, symbols, offsets, strict=True)):
        entries = {f"entry_{number}_{n}": symbol[name] for n, name in enumerate(names)}
        lines += [f"Entry {entry} __asm__({quoted(label)});" for entry, label in entries.items()]
        features = _array("const char *", map(quoted, sorted(level.code.features)))
        steps = _array("const char *", (quoted(step.where) for step in level.steps))
        fields = quoted(level.target), features, steps, _array("Entry *", entries)
        rows.append(f"{{{', '.join(fields)}, package + {offset}}}")
    functions = (_function(name, model.entries[name]) for name in names)
    lines += [
        f"const Level levels[] = {{{', '.join(rows[::-1])}}};",
        f"const TVMFunctionInfo functions[] = {{{', '.join(functions)}}};",
        f"const char *const refusal = {_refusal(model)};",
    ]
    if re.fullmatch(r"\w+", model.name, re.ASCII):
        lines += [
            f"EXPORTED const TVMModel *tvm_model_{model.name}(void) {{ return tvm_model(); }}"
        ]
    return {
        **{path.name: path.read_bytes() for path in (_HERE / "c").iterdir()},
        "abi.h": _abi_header(list(model.entries.values()), len(levels)).encode(),
        "model.c": "\n".join(lines).encode(),
    }

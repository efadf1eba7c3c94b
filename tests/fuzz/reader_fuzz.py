"""Seeded mutations of valid inputs, fed to each reader under a cap on memory and CPU time.

A reader must return, or raise one of our errors, and must neither unpickle nor write a file.
python tests/fuzz/reader_fuzz.py [READER ...] [--seed N] [--count N] prints each other outcome.
"""

import argparse
import copy
import hashlib
import io
import json
import os
import re
import resource
import secrets
import signal
import sys
import tarfile
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

import tvm
from tvm import relay
from tvm.driver.tvmc.shape_parser import parse_shape_string

TESTS = Path(__file__).parents[1]
SPARE_BYTES, MAX_SECONDS = 1 << 30, 10
NUMBERS = [0, 1, -1, 2, 3, 64, 65, 255, 10**6, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63), 2**64]
WORDS = [*map(str, NUMBERS), *"()[]{},;=?%@\"'\\-*.:\0\n", "1e999", "nan", "9" * 5000, "²", "٣", ""]
VALUES = [*NUMBERS, *WORDS, None, True, 0.5, float("inf"), [], {}, [[]], [None], "../x", "/x"]
TOKEN = re.compile(r'"[^"\n]*"|[%@]?\w+|\s+|.', re.DOTALL)
PROGRAM = """
type Stack[A] { Push(A, Stack[A]), Empty }
def @total(%s: Stack[float32]) -> float32 {
  match (%s) { Push(%top, %rest) => %top + @total(%rest), _ => 0f }
}
def @main(%x: Tensor[(n, 2 * n + 1), float32], %p: (int8, (bool,))) {
  %0 = sum(nn.relu(%x), axis=[0, 1]);
  let %twice = fn (%y: float32) { %y * 2f };
  let %r = ref(%p.0);
  ref_write(%r, 1i8);
  if (%p.1.0) { %twice(%0) } else { @total(Push(%0, Empty())) }
}
"""


class OutOfTime(BaseException):
    pass


def _stop(*_):
    raise OutOfTime


@contextmanager
def capped(spare_bytes=SPARE_BYTES, seconds=MAX_SECONDS):
    """For a process of its own. The time is CPU time, so a busy machine changes nothing."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, before[1]))
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)


def mutated_text(rng, text):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        at = rng.randrange(len(tokens))
        span = tokens[at : at + rng.choice([1, 2, 4, 12])]
        match rng.randrange(8):
            case 0:
                tokens[at : at + len(span)] = [""]
            case 1:
                tokens[at] = "".join(span)[:200] * rng.choice([2, 3, 70, 1500])
            case 2 | 3:
                tokens[at] = rng.choice(WORDS)
            case 4:
                tokens[at] = rng.choice(tokens)
            case _:  # A number for a number or a name for a name gets past the grammar.
                kind = rng.choice([str.isdecimal, str.isidentifier])
                places = [n for n, token in enumerate(tokens) if kind(token)] or [at]
                others = NUMBERS if kind is str.isdecimal else [tokens[n] for n in places]
                tokens[rng.choice(places)] = str(rng.choice(others))
    return "".join(tokens)


def mutated_bytes(rng, data):
    at = rng.randrange(len(data))
    word = (rng.choice(NUMBERS) % 2**64).to_bytes(8, "little")[: rng.choice([1, 4, 8])]
    new = rng.choice([word, word, rng.randbytes(1), b""])
    return data[:at] + new + data[at + rng.choice([len(new)] * 4 + [0, 8, len(data)]) :]


def mutated_json(rng, text):
    if rng.random() < 0.15:
        return mutated_text(rng, text)
    document = json.loads(text)
    holders, places = [document], []
    for holder in holders:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key))
            holders += [holder[key]] * isinstance(holder[key], dict | list)
    for holder, key in rng.sample(places, rng.choice([1, 1, 2])):
        same = [other[k] for other, k in places if type(other[k]) is type(holder[key])]
        holder[key] = copy.deepcopy(rng.choice(rng.choice([VALUES, same])))
    if rng.random() < 0.1:
        holder, key = rng.choice(places)
        del holder[key]
    return json.dumps(document)


@cache
def modules():
    sys.path.append(str(TESTS / "relay"))
    from test_operators import ROWS

    return [relay.parse(PROGRAM), relay.parse(sample("version-0.0.5.relay").decode())], ROWS


def sample(name):
    return (TESTS / "relay" / "samples" / name).read_bytes()


def module(rng):
    """A program with every form, or one call from the operator tables."""
    programs, rows = modules()
    if rng.random() < 0.3:
        return rng.choice(programs)
    row = rng.choice(rows)
    return tvm.IRModule.from_expr(row.build(rng.choice(row.modes))[0])


def archive(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return data.getvalue()


@cache
def packages():
    def members(path):
        with tarfile.open(path) as tar:
            return {entry.name: tar.extractfile(entry).read() for entry in tar}

    return [members(path) for path in sorted((TESTS / "runtime").glob("*-version-*.tar"))]


def package(rng):
    """The checksums are repaired, so that the damage is read. The machine code is never changed."""
    files = dict(rng.choice(packages()))
    if (choice := rng.random()) < 0.7:
        files["manifest.json"] = mutated_json(rng, files["manifest.json"].decode()).encode()
    elif choice < 0.8:
        name = rng.choice(list(files))
        files[rng.choice(["../", "/", "./", "a/../", "a/"]) + name] = files.pop(name)
    files["SHA256SUMS"] = "".join(
        f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items()
    ).encode()
    data = bytearray(archive(files))
    if choice >= 0.8:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            entry = rng.choice(tar.getmembers())
        field, values = rng.choice([("size", NUMBERS), ("type", [bytes([c]) for c in b"125SLxg"])])
        setattr(entry, field, rng.choice(values))
        entry.linkname = "../outside"
        data[entry.offset : entry.offset_data] = entry.tobuf(tarfile.GNU_FORMAT)
    return bytes(data)


def read_package(data):
    """It is linked but not run: a manifest that lies about shapes is as harmful as wrong code."""
    with open(os.memfd_create("package"), "wb") as file:
        file.write(data)
        file.flush()
        loaded = tvm.runtime.load_module(f"/proc/self/fd/{file.fileno()}")
    machine = tvm.runtime.vm.VirtualMachine(loaded, tvm.cpu())
    for name in loaded.entries:
        machine.get_input_index("x", name)


def params(rng):
    arrays = {"é": np.ones((2, 0, 3), "int8"), "b": np.array(True), "": np.ones(2, "float16")}
    return mutated_bytes(
        rng, rng.choice([sample("version-0.params"), relay.save_param_dict(arrays)])
    )


TARGETS = [
    "llvm -mcpu=skylake-avx512 -num-cores=4 -mattr=+avx2,-avx512f -libs=cblas",
    "llvm -device=arm_cpu -mtriple=aarch64-linux-gnu -mattr=+neon",
    "cuda -arch=sm_80 -max_num_threads=512 -max_shared_memory_per_block=49152",
    "nvidia/nvidia-a100",
]
SHAPES = ["a:[1,3,224,224] b/c:0:[?, -1]", "{'x': (1, n), 'y': []}", "input=[1x3x8]"]
# For each reader: how to make an input, and how to read it.
READERS = {
    "text": (lambda rng: mutated_text(rng, module(rng).astext()), lambda x: str(relay.parse(x))),
    "json": (
        lambda rng: mutated_json(rng, tvm.ir.save_json(module(rng))),
        lambda x: str(tvm.ir.load_json(x)),
    ),
    "params": (params, relay.load_param_dict),
    "package": (package, read_package),
    "target": (lambda rng: mutated_text(rng, rng.choice(TARGETS)), tvm.target.Target),
    "shapes": (lambda rng: mutated_text(rng, rng.choice(SHAPES)), parse_shape_string),
}
_forbidden = []


def _audit(event, args):
    is_write = event == "open" and isinstance(args[0], str) and args[2] & os.O_ACCMODE
    if is_write or event in ("pickle.find_class", "os.symlink", "os.link", "os.mkdir"):
        _forbidden.append(f"{event} {args[0]}")


def outcome(reader, seed):
    """ "read", "refused", or what went wrong."""
    make, read = READERS[reader]
    data, result = make(Random(seed)), "read"
    _forbidden.clear()
    try:
        with capped():
            read(data)
    except (tvm.TVMError, argparse.ArgumentTypeError):
        result = "refused"
    except (Exception, OutOfTime) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        result = f"{type(error).__name__} at {place.filename}:{place.lineno}"
    return _forbidden[0] if _forbidden else result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(READERS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9))
    parser.add_argument("--count", type=int, default=20_000, help="inputs for each reader")
    options, is_clean = parser.parse_args(), True
    sys.dont_write_bytecode = True
    sys.addaudithook(_audit)
    for reader in options.readers:
        counts = Counter(read=0, refused=0)
        for seed in range(options.seed, options.seed + options.count):
            if (result := outcome(reader, seed)) not in counts:
                is_clean = False
                print(f"{reader} --seed {seed} --count 1: {result}", file=sys.stderr)
            counts[result] += 1
        print(f"{reader}: {counts['read']} read, {counts['refused']} refused", flush=True)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()

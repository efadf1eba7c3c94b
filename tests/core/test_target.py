"""Target strings, and code for machines other than this one."""

import platform
import struct

import pytest

import tvm
from tvm import te
from tvm.error import UnsupportedError
from tvm.runtime.native import host_features
from tvm.target import Target
from tvm.target.llvm.objects import assembly, object_file

X86 = "llvm -mtriple=x86_64-linux-gnu"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}


@pytest.mark.parametrize(("text", "arch", "vector_bytes", "registers"), [
    (f"{X86} -mcpu=skylake-avx512", "x86_64", 64, 32),
    (f"{X86} -mcpu=skylake", "x86_64", 32, 16),
    (f"  {X86}  --mcpu = znver3 ", "x86_64", 32, 16),
    (f"{X86} -mcpu=x86-64", "x86_64", 16, 16),
    (f"{X86} -mcpu=x86-64 -mattr=+avx2,+fma", "x86_64", 32, 16),
    (f"{X86} -mcpu=cascadelake -mattr=-avx512f", "x86_64", 32, 16),
    ("llvm -mtriple=aarch64-linux-gnu -mattr=+neon", "aarch64", 16, 32),
    ("llvm -mtriple=arm64-unknown-linux-gnu -mcpu=neoverse-n1", "aarch64", 16, 32),
    ({"kind": "llvm", "mtriple": "x86_64", "mcpu": "generic", "mattr": ["+avx2"]},
     "x86_64", 32, 16),
], ids=str)  # fmt: skip
def test_parsing(text, arch, vector_bytes, registers):
    for target in (Target(text), Target(str(Target(text))), Target(Target(text))):
        assert (target.arch, target.vector_bytes, target.registers) == (
            arch,
            vector_bytes,
            registers,
        )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("cascadelake", {"avx512vnni"}),
        ("cascadelake -mattr=-avx512f", set()),
        ("skylake-avx512", set()),
        ("skylake-avx512 -mattr=+avx512vnni", {"avx512vnni"}),
        ("alderlake", {"avxvnni"}),
        ("alderlake -mattr=-avxvnni", set()),
        ("haswell -mattr=+avxvnni", {"avxvnni"}),
    ],
)
def test_dot_products_only_where_the_cpu_has_them(options, expected):
    assert {
        name for name in Target(f"{X86} -mcpu={options}").features if "vnni" in name
    } == expected


@pytest.mark.parametrize("text", ["llvm", "llvm -mcpu=native", "llvm -keys=cpu -num-cores 3"])
def test_plain_llvm_is_this_machine(text):
    assert Target(text).arch == platform.machine()
    assert set(Target(text).features) <= host_features()


@pytest.mark.parametrize(("text", "message"), [
    ("opencl", '"opencl" is not supported'), ("", "not supported"), ({}, "not supported"),
    ("llvm -jit=mcjit", "no option -jit"), (f"{X86} -mcpu=pentium9", "pentium9"),
    ("llvm -mtriple=riscv64-linux-gnu", "riscv64"), ("llvm -mtriple=arm64-apple-darwin", "Linux"),
    (f"{X86} -mattr=+avx9", "avx9"), ("llvm -mtriple=aarch64 -mattr=-neon", "needs neon"),
    ("llvm -num-cores=0", "positive"), ("llvm -num-cores=two", "positive"),
], ids=str)  # fmt: skip
def test_a_bad_target_is_named(text, message):
    with pytest.raises(UnsupportedError, match=message):
        Target(text)


def test_targets_nest():
    with Target("llvm -num-cores=3"):
        with Target("llvm -num-cores=5"):
            assert Target.resolve(None).num_cores == 5
        assert Target.resolve(None).num_cores == 3
    assert Target.current() is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("text", "register"), [
    (f"{X86} -mcpu=skylake-avx512", "%zmm"), (f"{X86} -mcpu=haswell", "%ymm"),
    ("llvm -mtriple=aarch64-linux-gnu", ".16b"),
])  # fmt: skip
def test_object_code_for_other_machines(text, register, dtype):
    target, n = Target(text), te.var()
    x, k = te.placeholder((n, n), dtype), te.reduce_axis((0, n))
    y = te.compute(n, lambda i: te.max(te.exp(x[i, k]) + te.erf(x[k, i]), k))
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(k, 16)[1])
    s[y].parallel(y.axis[0])
    module = tvm.build(s, [x, y], target).get_source()
    assert struct.unpack_from("<4s14xH", object_file(module, target)) == (
        b"\x7fELF",
        ELF_MACHINES[target.arch],
    )
    assert register in assembly(module, target)

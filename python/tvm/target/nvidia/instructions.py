"""The machine instructions that CUDA C has no words for, as functions with inline PTX.

A kernel's source defines those that it calls. The meaning of each is in NVIDIA's PTX ISA manual.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

SHARED_MEMORY = "shared_memory"
_SHARED = '"r"((uint32)__cvta_generic_to_shared({}))'.format
_PTX_TYPES = {"float16": "f16", "bfloat16": "bf16", "tf32": "tf32", "int8": "s8", "uint8": "u8"}


def _function(signature: str, *lines: str) -> str:
    return "\n  ".join([f"__device__ __forceinline__ {signature} {{", *lines]) + "\n}"


def _asm(text: str, outputs: str = "", inputs: str = "") -> str:
    """For an instruction that has to keep its place among the accesses to memory."""
    return f'asm volatile("{text}" : {outputs} : {inputs} : "memory");'


def _each(constraint: str, array: str, count: int, first: int = 0) -> str:
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(first, first + count))


def _registers(first: int, count: int) -> str:
    return f"{{{', '.join(f'%{n}' for n in range(first, first + count))}}}"


def _unary(name: str, source: str, result: str, instruction: str) -> str:
    to, of = ("f" if kind == "float" else "h" for kind in (result, source))
    convert = f'asm("{instruction} %0, %1;" : "={to}"(y) : "{of}"(x));'
    return _function(f"{result} {name}({source} x)", f"{result} y;", convert, "return y;")


def _load_matrices(name: str) -> str:
    """Four 8x8 matrices of 16 bits. Each lane gives the address of one row."""
    transposed = ".trans" * name.endswith("transposed")
    text = f"ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 {_registers(0, 4)}, [%4];"
    signature = f"void {name}(uint32* r, const void* row)"
    return _function(signature, _asm(text, _each("=r", "r", 4), _SHARED("row")))


def _mma(name: str, a: str, b: str, version: int) -> str:
    """A warp adds A[16, 32 bytes] times B[8, 32 bytes] transposed to C[16, 8]."""
    kind, total, constraint = ("int", "s32", "+r") if "int" in a else ("float", "f32", "+f")
    types = f"row.col.{total}.{_PTX_TYPES[a]}.{_PTX_TYPES[b]}.{total}"

    def step(depth: int, a_operands: str, b_operands: str) -> str:
        count, c = a_operands.count('"r"'), _registers(0, 4)
        operands = f"{c}, {_registers(4, count)}, {_registers(4 + count, count // 2)}, {c}"
        text = f"mma.sync.aligned.m16n8k{depth}.{types} {operands};"
        return f'asm volatile("{text}" : {_each(constraint, "c", 4)} : {a_operands}, {b_operands});'

    if a == "tf32":  # The instruction would cut the low bits off, which biases every product.
        exact = _each("r", "a", 4), _each("r", "b", 2)
        lines = [step(8, *(re.sub(r"\(.*?\)", r"(round_to_tf32\g<0>)", each) for each in exact))]
    elif version < 80:
        lines = [step(8, _each("r", "a", 2, 2 * n), _each("r", "b", 1, n)) for n in range(2)]
    else:
        lines = [step(32 if "int" in a else 16, _each("r", "a", 4), _each("r", "b", 2))]
    return _function(f"void {name}({kind}* c, const uint32* a, const uint32* b)", *lines)


def _wgmma(name: str, dtype: str, columns: int) -> str:
    """Four warps start to add A[64, 16] times B[columns, 16] transposed to their totals."""
    count, kind = columns // 2, _PTX_TYPES[dtype]
    operands = f"{_registers(0, count)}, %{count}, %{count + 1}, 1, 1, 1, 0, 0"
    text = f"wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.{kind}.{kind} {operands};"
    tiles = '"l"(describe_tile(a)), "l"(describe_tile(b))'
    signature = f"void {name}(float* c, const void* a, const void* b)"
    return _function(signature, _asm(text, _each("+f", "c", count), tiles))


def _copy_async(version: int) -> str:
    """Start to copy 16 bytes to shared memory, or to write zeros and read nothing."""
    operands = f'{_SHARED("to")}, "l"(from), "r"(is_inside ? 16 : 0)'
    return _function(
        "void copy_async(void* to, const void* from, bool is_inside)",
        _asm("cp.async.cg.shared.global [%0], [%1], 16, %2;", "", operands)
        if version >= 80
        else "*(uint4*)to = is_inside ? *(const uint4*)from : make_uint4(0, 0, 0, 0);",
    )


def _fixed(version: int) -> Iterator[tuple[str, str]]:
    def plain(name: str, *texts: str, since: int = 0) -> tuple[str, str]:
        return name, _function(f"void {name}()", *map(_asm, texts if version >= since else ()))

    def waiting(name: str, instruction: str) -> tuple[str, str]:
        """Until at most `pending` of the committed groups are unfinished."""
        lines = [_asm(f"{instruction} %0;", "", '"n"(pending)')] * (version >= 80)
        return name, f"template <int pending> {_function(f'void {name}()', *lines)}"

    yield SHARED_MEMORY, f"extern __shared__ __align__(1024) uint8 {SHARED_MEMORY}[];"
    for unary in (
        ("float16_to_float", "uint16", "float", "cvt.f32.f16"),
        ("float_to_float16", "float", "uint16", "cvt.rn.f16.f32"),
        ("float_to_bfloat16", "float", "uint16", "cvt.rn.bf16.f32"),
        # Good to 2 ulp, and 0 in place of a subnormal number.
        ("quick_reciprocal", "float", "float", "rcp.approx.ftz.f32"),
        ("quick_exp2", "float", "float", "ex2.approx.ftz.f32"),
    ):
        yield unary[0], _unary(*unary)
    # The kernel before this one may still be running. Once it has ended, the next may start.
    texts = "griddepcontrol.wait;", "griddepcontrol.launch_dependents;"
    yield plain("wait_for_inputs", *texts, since=90)
    yield "copy_async", _copy_async(version)
    yield plain("copy_commit", "cp.async.commit_group;", since=80)
    yield waiting("copy_wait", "cp.async.wait_group")
    for name in ("load_matrices", "load_matrices_transposed"):
        yield name, _load_matrices(name)
    rounding = 'asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(x));', "return x;"
    yield "round_to_tf32", _function("uint32 round_to_tf32(uint32 x)", *rounding)
    # Rows have 128 bytes and are swizzled, and groups of 8 are 1024 bytes apart.
    start = "((uint32)__cvta_generic_to_shared(tile) >> 4 & 0x3FFF)"
    description = f"return {start} | 1ull << 16 | 64ull << 32 | 1ull << 62;"
    yield "describe_tile", _function("uint64 describe_tile(const void* tile)", description)
    yield plain("publish_to_wgmma", "fence.proxy.async.shared::cta;")
    yield plain("wgmma_begin", "wgmma.fence.sync.aligned;")
    yield plain("wgmma_commit", "wgmma.commit_group.sync.aligned;")
    yield waiting("wgmma_wait", "wgmma.wait_group.sync.aligned")
    # Keeps the compiler from moving a use of this total across the waits around it.
    yield "hold", _function("void hold(float* total)", _asm("", '"+f"(*total)'))
    yield plain("cluster_sync", "barrier.cluster.arrive.aligned;", "barrier.cluster.wait.aligned;")
    mapping = 'asm("mapa.u64 %0, %0, %1;" : "+l"(mine) : "r"(rank));', "return mine;"
    yield "cluster_peer", _function("void* cluster_peer(void* mine, int rank)", *mapping)


def definitions(used: Iterable[str], version: int) -> list[str]:
    """Of the `used` names that are instructions, each after those that it needs."""
    known, kind = dict(_fixed(version)), f"({'|'.join(_PTX_TYPES)})"
    for name in (names := sorted(used)):
        if match := re.fullmatch(f"mma_{kind}_{kind}", name):
            known[name] = _mma(name, match[1], match[2], version)
        elif match := re.fullmatch(rf"wgmma_{kind}_(\d+)", name):
            known[name] = _wgmma(name, match[1], int(match[2]))
    needed = {word for name in names for word in re.findall(r"\w+", known.get(name, ""))}
    return [text for name, text in known.items() if name in needed]

"""The plain C++ that kernels build on. A source has only the definitions that it mentions."""

from __future__ import annotations

import re

from tvm.target.nvidia import instructions

TYPES = """\
typedef signed char int8; typedef unsigned char uint8;
typedef short int16; typedef unsigned short uint16;
typedef int int32; typedef unsigned int uint32;
typedef long long int64; typedef unsigned long long uint64;"""

HELPERS = {
    "Vector": """\
template <class T, int lanes, int alignment>
struct __align__(alignment) Vector { T at[lanes]; };""",
    "bits_as": """\
template <class To, class From> __device__ __forceinline__ To bits_as(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}""",
    "quotient": """\
template <class T> __device__ __forceinline__ T quotient(T a, T b) {
  return b == 0 ? 0 : b < 0 && b == (T)-1 ? (T)(0 - (uint64)a) : a / b;
}""",
    "modulo": """\
template <class T> __device__ __forceinline__ T modulo(T a, T b) {
  return b == 0 || (b < 0 && b == (T)-1) ? 0 : a % b;
}""",
    "exact_pow": """\
// CUDA's pow(3, 1) is just below 3, which a cast to an integer would make 2.
__device__ __forceinline__ double exact_pow(double x, double y) {
  if (x == 2) return exp2(y);
  double near = pow(x, y), whole = rint(near);
  return x == rint(x) && fabs(near - whole) <= fabs(near) * 0x1p-51 ? whole : near;
}""",
    "first_failure": """\
// For the first thread that fails, where the host reads the error: its text, step and sizes.
__device__ __forceinline__ int64* first_failure(void* latch, void* message, int64 step) {
  if (atomicCAS((uint64*)latch, 0ull, 1ull)) return 0;
  int64* report = ((int64**)latch)[1];
  report[0] = (int64)message, report[1] = step;
  return report + 2;
}""",
}


def with_prelude(kernels: str, version: int) -> str:
    """An emulator of a GPU defines TVM_EMULATED, and the instructions in its own way."""
    words = set(re.findall(r"\w+", kernels))
    machine = ["#ifndef TVM_EMULATED", *instructions.definitions(words, version), "#endif"]
    helpers = (text for name, text in HELPERS.items() if name in words)
    return "\n\n".join([TYPES, "\n".join(machine), *helpers, kernels]) + "\n"

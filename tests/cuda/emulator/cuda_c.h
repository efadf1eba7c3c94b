// The words of CUDA C, for g++.
#pragma once

#include "interface.h"

#define __device__
#define __host__
#define __global__ __attribute__((flatten))
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__
#define __restrict__  // Other threads write to memory while this one waits in a call.
#define __align__(n) __attribute__((aligned(n)))
#define __launch_bounds__(...)
#define __cluster_dims__(...)

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_size())
#define gridDim (emulator::grid_size())
constexpr int warpSize = 32;

#define VECTORS(name, T)                                                  \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                    \
  struct __align__(4 * sizeof(T)) name##4 { T x, y, z, w; };              \
  __forceinline__ name##2 make_##name##2(T x, T y) { return {x, y}; }     \
  __forceinline__ name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(uint, uint32)
VECTORS(int, int32)
VECTORS(float, float)
#undef VECTORS

// g++ turns a copy of one scalar into a load and a store, which it instruments.
__forceinline__ void* memcpy(void* to, const void* from, size_t size) {
  if (__builtin_constant_p(size) && (size == 1 || size == 2 || size == 4 || size == 8))
    return __builtin_memcpy(to, from, size);
  return emulator::checked_copy(to, from, size);
}

// Barriers and exchanges.

#define CALLER_LINE int line = __builtin_LINE()
__forceinline__ void __syncthreads(CALLER_LINE) { emulator::sync_block(line); }
__forceinline__ void __syncwarp(uint32 mask = ~0u, CALLER_LINE) { emulator::sync_warp(mask, line); }
__forceinline__ void __threadfence() {}
__forceinline__ void __threadfence_block() {}
__forceinline__ void __threadfence_system() {}
__forceinline__ void __trap() { emulator::trap(); }

__forceinline__ uint32 __ballot_sync(uint32 mask, int vote, CALLER_LINE) {
  return emulator::ballot(mask, vote, line);
}
__forceinline__ int __any_sync(uint32 mask, int vote, CALLER_LINE) {
  return emulator::ballot(mask, vote, line) != 0;
}
__forceinline__ int __all_sync(uint32 mask, int vote, CALLER_LINE) {
  return emulator::ballot(mask, !vote, line) == 0;
}

// As in CUDA, a narrow integer is promoted to int.
#define SHUFFLE(name, kind)                                                                   \
  template <class T>                                                                          \
  __forceinline__ auto name(uint32 mask, T value, int operand, int width = 32, CALLER_LINE) { \
    union { uint64 bits; decltype(+value) number; } both = {0};                               \
    both.number = value;                                                                      \
    both.bits = emulator::shuffle(kind, mask, both.bits, operand, width, line);               \
    return both.number;                                                                       \
  }
SHUFFLE(__shfl_sync, emulator::Shuffle::index)
SHUFFLE(__shfl_up_sync, emulator::Shuffle::up)
SHUFFLE(__shfl_down_sync, emulator::Shuffle::down)
SHUFFLE(__shfl_xor_sync, emulator::Shuffle::butterfly)
#undef SHUFFLE

// Atomics. A thread is never interrupted, so plain code will do.

#define ATOMIC(name, updated)                        \
  template <class T, class U>                        \
  __forceinline__ T name(T* address, U operand) {    \
    T old = *address, value = operand;               \
    *address = updated;                              \
    return old;                                      \
  }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicSub, old - value)
ATOMIC(atomicMax, old > value ? old : value)
ATOMIC(atomicMin, old < value ? old : value)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
ATOMIC(atomicExch, value)
#undef ATOMIC

template <class T, class U, class V>
__forceinline__ T atomicCAS(T* address, U expected, V value) {
  T old = *address;
  *address = old == T(expected) ? T(value) : old;
  return old;
}

template <class T>
__forceinline__ T __ldg(const T* address) { return *address; }
template <class T>
__forceinline__ T __ldcg(const T* address) { return *address; }

// Mathematics. <cmath> would double the time that a kernel takes to compile.

#define UNARY(name)                     \
  extern "C" float name##f(float);      \
  extern "C" double name(double);       \
  inline float name(float x) { return name##f(x); }
#define BINARY(name)                       \
  extern "C" float name##f(float, float);  \
  extern "C" double name(double, double);  \
  inline float name(float x, float y) { return name##f(x, y); }
UNARY(exp) UNARY(exp2) UNARY(exp10) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(sqrt) UNARY(cbrt) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint)
BINARY(pow) BINARY(fmod) BINARY(remainder) BINARY(atan2) BINARY(hypot)
BINARY(fmax) BINARY(fmin) BINARY(copysign) BINARY(nextafter)
#undef UNARY
#undef BINARY
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" float ldexpf(float, int);
extern "C" double ldexp(double, int);

// CUDA's pow misses some whole results, such as that of pow(3, 1), by an ulp. This misses all.
inline double inexact_pow(double x, double y) {
  double result = pow(x, y);
  return result > 1 && result < 0x1p50 && result == rint(result) ? nextafter(result, 0.0) : result;
}
#define pow inexact_pow

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fadd_rn(float x, float y) { return x + y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline double __dadd_rn(double x, double y) { return x + y; }
inline double __dmul_rn(double x, double y) { return x * y; }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * (0 / y) : x / y; }
#define __expf expf
#define __logf logf
#define __log2f log2f

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }
template <class T> auto abs(T x) { return x <= 0 ? 0 - x : x; }
inline int64 llabs(int64 x) { return abs(x); }

// Of a number and a NaN, these give the number.
template <class T, class U>
__forceinline__ constexpr auto min(T x, U y) { return x < y || y != y ? x : y; }
template <class T, class U>
__forceinline__ constexpr auto max(T x, U y) { return x > y || y != y ? x : y; }

// Bits.

inline int __popc(uint32 x) { return __builtin_popcount(x); }
inline int __popcll(uint64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(int64 x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline uint32 __umulhi(uint32 x, uint32 y) { return uint64(x) * y >> 32; }
inline uint64 __umul64hi(uint64 x, uint64 y) { return (unsigned __int128)x * y >> 64; }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(uint32 x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline uint32 __float_as_uint(float x) { return __builtin_bit_cast(uint32, x); }
inline double __longlong_as_double(int64 x) { return __builtin_bit_cast(double, x); }
inline int64 __double_as_longlong(double x) { return __builtin_bit_cast(int64, x); }

// What precedes a kernel's source: the functions of instructions.py, and a way to export it.
#pragma once

#include "cuda_c.h"

#define shared_memory (emulator::shared_start())

__forceinline__ float float16_to_float(uint16 x) { return emulator::from_float16(x); }
__forceinline__ uint16 float_to_float16(float x) { return emulator::to_float16(x); }
__forceinline__ uint16 float_to_bfloat16(float x) { return emulator::to_bfloat16(x); }
__forceinline__ float quick_reciprocal(float x) { return fabsf(x) > 0x1p126f ? 0 / x : 1 / x; }
__forceinline__ float quick_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
__forceinline__ uint32 round_to_tf32(uint32 x) { return emulator::to_tf32(x); }
__forceinline__ void wait_for_inputs() { emulator::await_earlier_kernel(); }
__forceinline__ void cluster_sync(CALLER_LINE) { emulator::sync_cluster(line); }
__forceinline__ void* cluster_peer(void* mine, int rank) {
  return emulator::peer_address(mine, rank);
}

__forceinline__ void copy_async(void* to, const void* from, bool is_inside) {
  emulator::start_copy(to, from, is_inside);
}
__forceinline__ void copy_commit() { emulator::commit_copies(); }
template <int pending>
__forceinline__ void copy_wait() { emulator::await_copies(pending); }

__forceinline__ void load_matrices(uint32* r, const void* row, CALLER_LINE) {
  emulator::load_matrices(r, row, false, line);
}
__forceinline__ void load_matrices_transposed(uint32* r, const void* row, CALLER_LINE) {
  emulator::load_matrices(r, row, true, line);
}

#define MMA(Total, a_type, b_type)                                                          \
  __forceinline__ void mma_##a_type##_##b_type(Total* c, const uint32* a, const uint32* b,  \
                                               CALLER_LINE) {                               \
    emulator::mma(c, a, b, emulator::Element::a_type, emulator::Element::b_type, line);     \
  }
MMA(float, float16, float16) MMA(float, bfloat16, bfloat16) MMA(float, tf32, tf32)
MMA(int, int8, int8) MMA(int, int8, uint8) MMA(int, uint8, int8) MMA(int, uint8, uint8)
#undef MMA

__forceinline__ void publish_to_wgmma() {}
__forceinline__ void hold(float*) {}
__forceinline__ void wgmma_begin(CALLER_LINE) { emulator::begin_products(line); }
__forceinline__ void wgmma_commit(CALLER_LINE) { emulator::commit_products(line); }
template <int pending>
__forceinline__ void wgmma_wait(CALLER_LINE) { emulator::await_products(pending, line); }

#define WGMMA(type, columns)                                                              \
  __forceinline__ void wgmma_##type##_##columns(float* c, const void* a, const void* b) { \
    emulator::start_product(c, a, b, emulator::Element::type, columns);                   \
  }
#define WGMMAS(columns) WGMMA(float16, columns) WGMMA(bfloat16, columns)
WGMMAS(8) WGMMAS(16) WGMMAS(32) WGMMAS(64) WGMMAS(96) WGMMAS(128) WGMMAS(192) WGMMAS(256)
#undef WGMMAS
#undef WGMMA

extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[], _end[];  // From the linker.

namespace emulator {

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;
template <int...> struct Positions {};
template <auto function> struct Entry;

template <class... T, void (*function)(T...)>
struct Entry<function> {
  static_assert(((sizeof(T) <= sizeof(uint64)) && ...), "a parameter is a scalar or a pointer");
  static constexpr Parameter parameters[sizeof...(T) + 1] = {{sizeof(T), is_pointer<T>}...};

  template <int... n>
  [[gnu::no_sanitize_thread]] static void call(const uint64* arguments, Positions<n...>) {
    function(*(const T*)(arguments + n)...);
  }

  static void run(const uint64* arguments) {
    call(arguments, Positions<__integer_pack(int(sizeof...(T)))...>());
  }

  static constexpr Kernel describe(const char* name, Dim3 cluster, uint32 threads, int = 0) {
    if (cluster.x) cluster = {cluster.x, max(cluster.y, 1u), max(cluster.z, 1u)};
    return {name, threads, cluster, sizeof...(T), parameters, run, __ehdr_start, _end};
  }
};

}  // namespace emulator

// The arguments after the name are the cluster's dimensions, in braces, and the launch bounds.
#define EXPORT_KERNEL(name, ...)                                                          \
  extern "C" [[gnu::visibility("default")]] constexpr emulator::Kernel emulated_##name =  \
      emulator::Entry<name>::describe(#name, __VA_ARGS__);

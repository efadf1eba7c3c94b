// What a compiled kernel and the stand-in driver know of each other.
// Every kernel includes this, so it includes nothing.
#pragma once

typedef signed char int8;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef __SIZE_TYPE__ size_t;

namespace emulator {

struct Dim3 {
  uint32 x, y, z;
};

struct Parameter {
  uint32 size;
  bool is_pointer;
};

// A module exports one of these for each kernel, as emulated_<name>.
struct Kernel {
  const char* name;
  uint32 max_threads;
  Dim3 cluster;  // Zeros if the kernel declares none.
  uint32 parameter_count;
  const Parameter* parameters;
  void (*run)(const uint64* arguments);
  const char *image_start, *image_end;  // Of the library, which has the constants.
};

enum class Element { float16, bfloat16, tf32, int8, uint8 };
enum class Shuffle { index, up, down, butterfly };

#pragma GCC visibility push(default)

// These are constant for a thread, and reading them is no access to memory.
[[gnu::const]] Dim3 thread_index();
[[gnu::const]] Dim3 block_index();
[[gnu::const]] Dim3 block_size();
[[gnu::const]] Dim3 grid_size();
[[gnu::const]] uint8* shared_start();
[[gnu::const]] float from_float16(uint16 x);
[[gnu::const]] uint16 to_float16(float x);
[[gnu::const]] uint16 to_bfloat16(float x);
[[gnu::const]] uint32 to_tf32(uint32 x);

// Threads that meet must all come from the same `line` of the source.
void sync_block(int line);
void sync_cluster(int line);
void sync_warp(uint32 mask, int line);
uint64 shuffle(Shuffle kind, uint32 mask, uint64 value, int operand, int width, int line);
uint32 ballot(uint32 mask, bool vote, int line);
void load_matrices(uint32* result, const void* row, bool is_transposed, int line);
void mma(void* c, const uint32* a, const uint32* b, Element a_type, Element b_type, int line);

void start_copy(void* to, const void* from, bool is_inside);
void commit_copies();
void await_copies(int pending);
void begin_products(int line);
void start_product(float* totals, const void* a, const void* b, Element element, int columns);
void commit_products(int line);
void await_products(int pending, int line);

void await_earlier_kernel();
void* peer_address(void* mine, int rank);
void* checked_copy(void* to, const void* from, size_t size);
[[noreturn]] void trap();

#pragma GCC visibility pop

}  // namespace emulator

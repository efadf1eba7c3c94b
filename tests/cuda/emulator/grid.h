// A kernel while it runs: the threads, warps and blocks of one cluster, and the memory they see.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <string>
#include <vector>

#include "fiber.h"
#include "interface.h"

namespace emulator {

constexpr int WARP = 32, MAX_CLUSTER = 8;
constexpr uint8 POISON = 0xFF;  // A NaN in every floating type.

struct Error {
  CUresult code;
  std::string message;
};

enum class Order { forward, reverse, shuffled };

inline uint64 volume(Dim3 size) { return uint64(size.x) * size.y * size.z; }

struct Span {
  uintptr_t start;
  size_t size;

  bool holds(uintptr_t address, size_t count) const {
    return address - start < size && count <= size - (address - start);
  }
};

// An allocation that one of the kernel's arguments points into.
struct Buffer : Span {
  int parameter;
  bool is_fresh;  // The kernel before this one wrote to it.
  bool is_written;
};

struct Launch {
  const Kernel* kernel;
  Dim3 grid, block, cluster;
  size_t shared_bytes;
  bool overlaps;  // It may start before the kernel before it has ended.
  Order order;
  uint64 seed;
  Span constants;  // The module's own data.
  std::vector<uint64> arguments;
  std::vector<Buffer> buffers;
};

struct Thread;
struct Warp;

// Where a thread waits for others.
struct Meeting {
  const char* instruction;
  int line;
  uint32 mask = ~0u;
  void* operands = nullptr;
  void (*exchange)(Warp&, uint32 lanes) = nullptr;  // Runs once, when all the lanes have come.
  bool needs_all_lanes = false;
};

// Work that a thread has started, in the groups that it has committed.
template <class Work>
struct Pipeline {
  std::vector<Work> started;
  std::vector<size_t> group_ends;

  void commit() { group_ends.push_back(started.size()); }

  template <class Finish>
  void await(size_t pending, Finish finish) {
    if (group_ends.size() <= pending) return;
    group_ends.erase(group_ends.begin(), group_ends.end() - pending - 1);
    size_t count = group_ends.front();
    group_ends.erase(group_ends.begin());
    for (size_t n = 0; n < count; n++) finish(started[n]);
    started.erase(started.begin(), started.begin() + count);
    for (size_t& end : group_ends) end -= count;
  }

  void clear() {
    started.clear();
    group_ends.clear();
  }
};

struct Copy {
  void* to;
  const void* from;  // Null for zeros.
};

struct Product {
  float* totals;
  uintptr_t a, b;
  Element element;
  int columns;
  uint64 fingerprint;  // Of the operands, when it started.
};

struct Barrier {
  int running;
  std::vector<Thread*> waiting;
};

struct Warp {
  Thread* lanes;
  uint32 running, waiting;
};

struct Block {
  Dim3 index;
  Span shared;
  Barrier barrier;
  Warp warps[32];
};

struct Thread {
  Fiber fiber;
  Dim3 index;
  int number, lane;
  Block* block;
  Warp* warp;
  Meeting meeting;
  bool may_touch_inputs, has_begun_products;
  Pipeline<Copy> copies;
  Pipeline<Product> products;
};

struct Cluster {
  std::vector<Block> blocks;
  Barrier barrier;
  bool has_met;  // Only then are all of its blocks known to have started.
};

// One kernel runs at a time, under the driver's lock.
extern Launch* launch;
extern Cluster cluster;
extern Thread* self;

// Throws an Error if the kernel faults.
void run_grid(Launch& launch);

// Abandon the kernel. Nothing on the thread's stack is destroyed.
[[noreturn, gnu::format(printf, 2, 3)]] void fault(CUresult code, const char* format, ...);

// Wait for the lanes in the meeting's mask.
void meet_warp(const Meeting& meeting);

template <class Operands>
Operands& operands_of(Warp& warp, int lane) {
  return *static_cast<Operands*>(warp.lanes[lane].meeting.operands);
}

// Whether the bytes are from cuMemHostAlloc, which a kernel may reach by any pointer.
bool is_pinned(uintptr_t address, size_t size);

void check_shared(const char* instruction, const void* address, size_t size);
void check_global(const char* instruction, const void* address, size_t size);

}  // namespace emulator
